import numpy as np
import pytest
import torch

from placerec.retrieval.evaluation import evaluate
from placerec.retrieval.index import NOTHING, search
from placerec.retrieval.matching import pair_matrix
from placerec.retrieval.metrics import F1Max, PrecisionRecallAUC, RecallAtN


def brute_force(database, queries, searchable, truth):
    """Every metric from its definition, with sets and loops."""
    answers = []  # best distance, rank of the first right candidate, whether there is one
    for query, limit, true_frames in zip(queries, searchable, truth, strict=True):
        distances = np.sum((database[:limit].astype(float) - query) ** 2, axis=1)
        ranks = np.flatnonzero(np.isin(np.argsort(distances), list(true_frames)))
        answers.append((distances.min(initial=np.inf), ranks[0] if len(ranks) else np.inf, bool(true_frames)))
    distance, rank, loop = map(np.array, zip(*answers, strict=True))
    one_percent = max(1, round(len(database) / 100))
    figures = {f"recall@{name}": np.mean(rank[loop] < n) for name, n in [(1, 1), (5, 5), ("1%", one_percent)]}

    def counts(threshold):
        accepted = distance <= threshold
        return np.sum(accepted & (rank == 0)), np.sum(accepted & (rank > 0)), np.sum(~accepted & loop)

    textbook = [(tp / loop.sum(), tp / (tp + fp)) for tp, fp, _ in map(counts, np.unique(distance[distance < np.inf]))]
    official = sorted(
        (tp / (tp + fn) if fn else 1, tp / (tp + fp) if fp else 1) for tp, fp, fn in map(counts, np.arange(10000) / 1e4)
    )
    for suffix, curve in [("", textbook), ("_official", official)]:
        figures[f"f1_max{suffix}"] = max(2 * r * p / (r + p + 1e-10) for r, p in curve)
    recall, precision = np.transpose(textbook)
    figures["auc"] = np.sum(np.diff(recall, prepend=0) * precision)
    figures["auc_official"] = np.trapezoid(*np.transpose(official)[::-1])
    return figures


def check_against_brute_force(database, queries, searchable, pairs):
    truth = [set(pairs[pairs[:, 0] == query, 1].tolist()) for query in range(len(queries))]
    ours = evaluate(database, queries, searchable, pair_matrix(pairs, (len(queries), len(database))))
    assert ours.metrics == pytest.approx(brute_force(database, queries, searchable, truth), abs=1e-6)
    assert 0.1 < ours.metrics["recall@1"] < ours.metrics["recall@5"] < 1  # neither trivial nor hopeless
    return ours


def on_a_grid(values):
    """Coordinates whose distances float32 holds exactly, so that no case hangs on rounding."""
    return (np.round(values * 1024) / 1024).astype(np.float32)


def on_a_sphere(values):
    return on_a_grid(values / np.linalg.norm(values, axis=1, keepdims=True))


def test_metrics_match_a_case_worked_by_hand():
    # Right, wrong although a match exists, right, a false alarm, and a match that is found only second.
    hits = torch.tensor([[1, 0], [0, 0], [1, 1], [0, 0], [0, 1]], dtype=torch.bool)
    inputs = hits, torch.tensor([0.1, 0.2, 0.3, 0.4, 1.5]), torch.tensor([True, True, True, False, True])
    assert RecallAtN(1)(*inputs) == 2 / 4
    assert RecallAtN(2)(*inputs) == 3 / 4
    # (recall, precision): (1/4, 1), (1/4, 1/2), (2/4, 2/3), (2/4, 2/4), (2/4, 2/5)
    assert F1Max()(*inputs) == pytest.approx(4 / 7)
    assert PrecisionRecallAUC()(*inputs) == pytest.approx(1 / 4 + 1 / 4 * 2 / 3)
    # The accepted wrong answer is no longer a miss: (0, 1), (1/4, 1), (1/3, 1/2), (2/3, 2/3), (2/3, 1/2)
    assert F1Max(official=True)(*inputs) == pytest.approx(2 / 3)
    assert PrecisionRecallAUC(official=True)(*inputs) == pytest.approx(1 / 4 + 1 / 12 * 3 / 4 + 1 / 3 * 1 / 2)


@pytest.mark.parametrize("official", [False, True])
def test_wrong_answers_alone_have_no_area(official):
    hits, distances, has_match = torch.zeros(2, 1, dtype=torch.bool), torch.tensor([0.2, 0.4]), torch.ones(2).bool()
    assert PrecisionRecallAUC(official)(hits, distances, has_match) == 0


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_brute_force_on_random_descriptors(seed):
    rng = np.random.default_rng(seed)
    database, places = rng.normal(0, 0.3, (400, 8)), rng.integers(0, 400, 150)
    queries = database[places] + rng.normal(0, 0.17, (150, 8))
    searchable = rng.integers(0, 401, 150) if seed else np.full(150, 400)
    pairs = np.column_stack([np.arange(150), places])[places < searchable]
    check_against_brute_force(on_a_sphere(database), on_a_sphere(queries), searchable, pairs)


@pytest.mark.slow
def test_metrics_match_brute_force_on_the_published_kitti_loops(shared):
    pairs = np.loadtxt(shared / "expected/kitti00_loop_pairs.txt", int)
    positions = np.loadtxt(shared / "kitti/poses/00.txt")[:, [3, 11]]
    rng = np.random.default_rng(0)
    smooth = np.sin(positions @ rng.normal(0, 0.05, (2, 16)) + rng.uniform(0, 6, 16))
    descriptors = on_a_sphere(0.25 * smooth + rng.normal(0, 0.11, smooth.shape))
    searchable = np.maximum(np.arange(len(descriptors)) - 100, 0)
    assert (pairs[:, 1] < searchable[pairs[:, 0]]).all()
    assert check_against_brute_force(descriptors, descriptors, searchable, pairs).queries == 405


def test_frames_without_a_descriptor_never_match():
    database = np.array([[np.nan], [0], [1], [2]], np.float32)
    queries = np.array([[np.nan], [1.9], [0]], np.float32)
    found = search(database, queries, np.array([4, 3, 1]), k=3)
    assert found.indices.tolist() == [[NOTHING] * 3, [2, 1, NOTHING], [NOTHING] * 3]
    truth = pair_matrix(np.array([[0, 0], [1, 2], [2, 0]]), (3, 4))
    assert evaluate(database, queries, np.array([4, 3, 1]), truth).metrics["recall@1"] == pytest.approx(1 / 3)


def test_search_is_exact_across_tiles_with_any_limits_and_missing_rows():
    rng = np.random.default_rng(0)
    database, queries = (on_a_grid(rng.normal(size=(rows, 4)) / 4) for rows in (4500, 600))
    database[::7], queries[::50] = np.nan, np.nan
    searchable = rng.integers(0, 4501, len(queries))
    distances = np.nan_to_num(((queries[:, None] - database) ** 2).sum(axis=2), nan=np.inf)
    distances[np.arange(4500) >= searchable[:, None]] = np.inf

    found = search(database, queries, searchable, k=30)
    np.testing.assert_array_equal(found.distances, np.sort(distances)[:, :30])
    at_indices = np.take_along_axis(distances, found.indices, axis=1)
    np.testing.assert_array_equal(np.where(found.indices == NOTHING, np.inf, at_indices), found.distances)
