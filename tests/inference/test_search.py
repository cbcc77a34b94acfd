from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from scipy import sparse

from placerec.retrieval import evaluation, index


@pytest.fixture
def gpu_calls(device, monkeypatch):
    """The products asked of faiss-gpu. On a CPU, FAISS's own CPU product stands in for it."""
    if device == "cpu":
        monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
        monkeypatch.setattr(faiss, "StandardGpuResources", lambda: SimpleNamespace(setTempMemory=int), raising=False)
    elif not faiss.get_num_gpus():
        pytest.fail("FAISS sees no GPU. Install faiss-gpu with `make setup GPU=1`.", pytrace=False)
    calls, real = [], faiss.pairwise_distance_gpu

    def counted(resources, queries, rows, metric):
        calls.append(len(rows))
        if device == "cpu":
            return faiss.pairwise_distances(queries, rows, metric)
        return real(resources, queries, rows, metric=metric)

    monkeypatch.setattr(faiss, "pairwise_distance_gpu", counted)
    return calls


def test_the_search_runs_on_the_gpu_and_gives_the_same_metrics(gpu_calls, device, monkeypatch):
    rng, (frames, count, size) = np.random.default_rng(0), (20_000, 1500, 256) if device == "cuda" else (2500, 600, 32)
    database, places = rng.normal(size=(frames, size)).astype(np.float32), rng.integers(frames, size=count)
    queries = database[places] + rng.normal(0, size**0.5 / 4, (count, size)).astype(np.float32)
    database, queries = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (database, queries))
    database[5], queries[7] = np.nan, np.nan
    truth = sparse.csr_array((np.ones(count, bool), (np.arange(count), places)), (count, frames))
    arguments = database, queries, rng.integers(places + 1, frames + 1), truth

    on_gpu = evaluation.evaluate(*arguments)
    assert gpu_calls
    gpu_calls.clear()
    monkeypatch.setattr(evaluation, "search", lambda *given, **named: index.search(*given, on_gpu=False, **named))
    on_cpu = evaluation.evaluate(*arguments)
    assert not gpu_calls and 0.1 < on_cpu.metrics["recall@1"] < 0.9
    assert on_gpu.metrics == pytest.approx(on_cpu.metrics, abs=1e-4)
    np.testing.assert_allclose(on_gpu.candidates.distances, on_cpu.candidates.distances, atol=1e-5)
