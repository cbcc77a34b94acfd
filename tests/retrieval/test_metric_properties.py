from itertools import pairwise, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from placerec.retrieval.evaluation import evaluate, metric_names, random_recall
from tests.support.seeded import rngs, seeded

DEPTHS = 1, 2, 5, 30


@st.composite
def tasks(draw):
    """Descriptors, how far each query may search, and a dense truth with a match somewhere.

    The coordinates are sixteenths, so distances are exact and often tie between queries, but never within one.
    """
    rng, size, count = draw(rngs), draw(st.integers(1, 24)), draw(st.integers(1, 16))
    database = np.column_stack([rng.choice(32, size, replace=False) / 16, np.zeros(size)]).astype(np.float32)
    queries = np.column_stack([rng.integers(32, size=count) / 16 + 1 / 64, rng.integers(3, size=count) / 2])
    searchable = rng.integers(size + 1, size=count) if draw(st.booleans()) else np.full(count, size)
    searchable[0] = size
    near = np.abs(queries[:, :1] - database[:, 0]) < 0.1
    truth = near ^ (rng.random((count, size)) < draw(st.sampled_from([0, 0.1, 0.5])))
    truth[0, rng.integers(size)] = True
    return database, queries.astype(np.float32), searchable, truth & (np.arange(size) < searchable[:, None])


def scores(database, queries, searchable, truth, **more):
    return evaluate(database, queries, searchable, sparse.csr_array(truth), DEPTHS, **more).metrics


def brute_force(database, queries, searchable, truth):
    distances = ((queries[:, None] - database) ** 2).sum(axis=2).astype(float)
    ranked = [np.argsort(row[:limit]) for row, limit in zip(distances, searchable, strict=True)]
    findable = truth.any(axis=1)
    figures = {
        f"recall@{n}": sum(row[order[:n]].any() for row, order in zip(truth, ranked, strict=True)) / findable.sum()
        for n in DEPTHS
    }
    best = np.array([distances[q, order[0]] if len(order) else np.inf for q, order in enumerate(ranked)])
    right = np.array([truth[q, order[:1]].any() for q, order in enumerate(ranked)])
    f1, area, found = [0], 0, 0
    for threshold in np.unique(best[best < np.inf]):
        accepted = best <= threshold
        hits = (accepted & right).sum()
        f1.append(2 * hits / (accepted.sum() + findable.sum()))
        area, found = area + (hits - found) / findable.sum() * hits / accepted.sum(), hits
    return figures | {"f1_max": max(f1), "auc": area}


@seeded(100)
@given(task=tasks(), rng=rngs)
def test_metrics_agree_with_brute_force_in_any_order_of_queries(task, rng):
    database, queries, searchable, truth = task
    expected, order = brute_force(*task), rng.permutation(len(queries))
    found = scores(database, queries[order], searchable[order], truth[order])
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert list(found) == metric_names(DEPTHS)
    assert all(0 <= value <= 1 + 1e-12 for value in found.values())
    assert all(found[f"recall@{a}"] <= found[f"recall@{b}"] for a, b in pairwise(DEPTHS))
    assert found["recall@30"] == 1 and found["auc"] <= found["recall@1"] + 1e-12


@pytest.mark.slow
@seeded(100)
@given(task=tasks(), rng=rngs)
def test_the_official_f1_agrees_with_brute_force_whatever_the_descriptors_lengths(task, rng):
    *_, searchable, truth = task
    # Whole degrees, and a quarter more for the queries, so that no two distances of a query tie.
    angles = rng.choice(180, truth.shape[1], replace=False), rng.integers(180, size=len(truth)) + 0.25
    database, queries = (np.column_stack([np.cos(each), np.sin(each)]) for each in map(np.radians, angles))
    distances = ((queries[:, None] - database) ** 2).sum(axis=2)
    distances[np.arange(len(database)) >= searchable[:, None]] = np.inf
    best, right, f1 = distances.min(axis=1), truth[np.arange(len(truth)), distances.argmin(axis=1)], [0]
    for threshold in best[best <= 0.9999]:
        accepted = best <= threshold + 1e-9
        hits = (accepted & right).sum()
        f1.append(2 * hits / (accepted.sum() + hits + (truth.any(axis=1) & ~accepted).sum()))
    for longest in (1, 30):
        scaled = (np.float32(side * rng.uniform(1, longest, (len(side), 1))) for side in (database, queries))
        assert scores(*scaled, searchable, truth)["f1_max_official"] == pytest.approx(max(f1))


@pytest.mark.slow
@seeded(200)
@given(task=tasks(), rng=rngs)
def test_a_broken_database_frame_scores_like_an_absent_one(task, rng):
    database, queries, searchable, truth = task
    kept = (rng.random(len(database)) > 0.2) | truth[0]
    has_match = truth.any(axis=1)
    broken = scores(np.where(kept[:, None], database, np.nan), queries, searchable, truth, has_match=has_match)
    fewer = np.searchsorted(np.flatnonzero(kept), searchable)
    assert broken == scores(database[kept], queries, fewer, truth[:, kept], has_match=has_match)


def test_random_recall_is_the_mean_over_all_rankings():
    truth, searchable = (
        np.array([[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0]], bool),
        [5, 4, 5, 2],
    )
    for n in (1, 2, 5):
        expected = [
            np.mean([truth[q, order[:n]].any() for order in permutations(range(searchable[q]))]) for q in (0, 1, 3)
        ]
        found = random_recall(np.array(searchable), sparse.csr_array(truth), truth.any(axis=1), n)
        assert found == pytest.approx(np.mean(expected))
