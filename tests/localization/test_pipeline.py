"""The public steps from a scan to a pose, and `verify` as one of their users."""

from dataclasses import replace

import numpy as np
import pytest

from placerec import Map
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.localization.candidates import Hypothesis
from placerec.localization.drives import map_drive
from placerec.localization.registration import Guess
from placerec.localization.scoring import Verifier
from placerec.localization.settings import DEFAULT_SETTINGS
from placerec.localization.verification import Scope, verify
from tests.localization.worlds import at, first_lap, map_of, other_town, way_back, write_drive
from tests.support.sensors import pose_error


@pytest.fixture(scope="module")
def town_map():
    return map_of(first_lap())


def test_a_rough_6_dof_guess_is_refined_and_a_wrong_one_is_refused(town_map):
    places, (points, T_map_scan) = town_map.places, way_back()[3]
    scan, row = (
        next(town_map.queries(points)),
        np.linalg.norm(places.positions - T_map_scan[:3, 3], axis=1).argmin(),
    )
    T_place_scan = np.linalg.inv(places.pose(row)) @ T_map_scan
    slip = pose(rotation_from_rpy(np.radians([2, -2, 3])), np.array([0.5, -0.4, 0.3]))

    def verdict(T_guess):
        return verify(
            places, scan, [Hypothesis(row, Guess(T_guess))], Scope(np.ones(len(places), bool), 50), DEFAULT_SETTINGS
        )

    assert np.less(pose_error(T_map_scan, verdict(T_place_scan @ slip).accepted.pose(places)), (0.1, 0.5)).all()
    assert not verdict(T_place_scan @ at(8, 0, 70)).contenders


def test_a_verdict_keeps_the_rival_that_made_it_unknown():
    street = first_lap()[:8]
    twice = map_of([*street, *((points, at(500) @ T) for points, T in street)])
    verdict = twice.search(next(twice.queries(street[4][0])), Scope(np.ones(len(twice), bool), 50))
    first, second = (each.pose(twice.places)[:3, 3] for each in verdict.contenders)
    assert verdict.reason == "ambiguous" and abs(first - second) == pytest.approx([500, 0, 0], abs=0.2)


def test_the_settings_hold_the_threshold_for_unknown(town_map, monkeypatch):
    points = way_back()[3][0]
    assert town_map.locate(points).found
    monkeypatch.setattr(town_map, "settings", replace(DEFAULT_SETTINGS, min_agreement=9))
    assert not town_map.locate(points).found


@pytest.mark.slow
def test_verify_gives_the_poses_and_the_unknowns_of_locate(tmp_path):
    database = read_recording(write_drive(tmp_path / "database", first_lap()))
    queries = read_recording(write_drive(tmp_path / "queries", [*way_back()[:4], *other_town()[:2]]))
    map_drive(built := Map(), database)
    verifier, candidates, found = Verifier(by_signature=True), np.arange(len(database)), []
    for frame in queries:
        match, result = built.locate(frame.points), verifier(frame, database, candidates, np.zeros(len(database)))
        found.append(result.T_best_query is not None)
        assert found[-1] == match.found
        if match.found:
            best = result.scores.argmax()
            assert database.names[best] == match.place
            np.testing.assert_allclose(database.T_world_lidar[best] @ result.T_best_query, match.pose, atol=1e-6)
    assert found == [True] * 4 + [False] * 2
