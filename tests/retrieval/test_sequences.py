import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from placerec.datasets.pooled import pooled
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.retrieval.evaluation import hits_among
from placerec.retrieval.index import NOTHING, search
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.sequences import VOTES, match_sequences, odometer
from tests.support.builders import along, drive_through

ROAD = along((0, 0), (100, 0), (100, 100))


def seen(positions):
    """Descriptors that change smoothly with the place."""
    return np.float32(positions)


def answers(protocol, database, queries, length=10.0):
    found = search(database, queries, protocol.searchable, VOTES)
    matched = match_sequences(protocol, found, ~np.isnan(database[:, 0]), np.arange(len(queries)), length)
    return found.indices, np.array([each.candidates for each in matched])


def fooled(route):
    """A protocol and descriptors in which every fifth query looks like a place 60 m away."""
    queries = seen(route + 0.3)
    queries[4::5] = seen(route[(np.arange(len(route))[4::5] + 60) % len(route)] + 0.3)
    return (
        Protocol.database_query("set", drive_through(ROAD), drive_through(route), MatchRule(2.0)),
        seen(ROAD),
        queries,
    )


@pytest.mark.parametrize("route", [ROAD, ROAD[::-1], ROAD[::2]], ids=["forward", "reverse", "faster"])
def test_a_stretch_outvotes_a_frame_that_looks_like_another_place(route):
    protocol, *descriptors = fooled(route)
    alone, together = (hits_among(each, protocol.truth)[:, 0] for each in answers(protocol, *descriptors))
    assert alone.mean() < 0.85 and together.all()


def test_neither_the_queries_world_nor_queries_beyond_the_stretch_change_an_answer():
    protocol, database, queries = fooled(ROAD[::-1])
    _, expected = answers(protocol, database, queries)
    T_other_world = pose(rotation_from_rpy(np.array([0, 0, 1.0])), np.array([500, -70, 3]))
    earlier = protocol.queries.select(slice(120))
    moved = replace(earlier, T_world_lidar=T_other_world @ earlier.T_world_lidar)
    _, found = answers(Protocol.database_query("set", protocol.database, moved, protocol.rule), database, queries[:120])
    assert (np.abs(found[:114, 0] - expected[:114, 0]) <= 1).all()


def test_only_searchable_frames_with_a_descriptor_are_answers():
    route = along((0, 0), (60, 0), (60, 1), (0, 1))
    protocol, descriptors = (
        Protocol.loop_closure("set", drive_through(route), MatchRule(), exclude_frames=20),
        seen(route),
    )
    descriptors[[30, 100]] = np.nan
    _, found = answers(protocol, descriptors, descriptors)
    assert (found < protocol.searchable[:, None]).all() and 30 not in found
    assert (found[100] == NOTHING).all() and abs(found[101, 0] - 20) <= 1
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


def test_no_stretch_spans_two_drives_or_a_gap_in_one():
    drive = drive_through(along((0, 0), (30, 0), (30, 1), (0, 1)))
    steps = np.diff(odometer(pooled([drive.select(np.r_[:5, 56:61]), drive.select(slice(3))])))
    assert np.flatnonzero(steps > 1000).tolist() == [4, 9] and steps[steps < 1000] == pytest.approx(1)


@pytest.mark.slow
def test_the_command_scores_and_saves_sequences(small_towns, run, refusal):
    loops = "--data.first_query", 0, "--data.exclude_frames", 5, "--data.truth.radius", 12
    test = "test", "--config", "scan_context_demo", "--data.root", small_towns, *loops, "--evaluation.yaw_queries", 0
    results = json.loads(run(*test, "--evaluation.sequence", 45, "--evaluation.radii", "[20]"))
    (folder,) = Path("runs").iterdir()
    saved = np.load(folder / "candidates.npz")
    assert saved["00/correct_sequence"][saved["00/has_match"], 0].mean() == pytest.approx(results["recall@1_sequence"])
    assert results["sequence"] == 45 and "recall@5_sequence_within_20m" in results
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "With sequences of 45 m" in page and "Recall@1 within 20 m" in page
    assert "--evaluation.sequence must be above 0" in refusal(*test, "--evaluation.sequence", 0)
