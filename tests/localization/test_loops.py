"""Loops, online and together."""

from functools import cache

import numpy as np
import pytest

from placerec import DataError, LoopCloser, Map
from placerec.localization import consistency
from placerec.localization.consistency import consistent, contradicts_itself
from placerec.localization.drift import Drift, GrowingDrift
from placerec.localization.pose_graph import LOOP, edges_between, optimise
from placerec.localization.settings import DEFAULT_SETTINGS
from placerec.localization.steps import Step
from placerec.simulation.repetitive import SCENES
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, at, first_lap, map_of, poses_of
from tests.support.drift import drifted
from tests.support.sensors import pose_error

# Two laps of a circle in UTM-sized coordinates, a pose every 3°.
CIRCLE = np.array([at(7e5, 5e6) @ at(yaw=3 * step) @ at(y=-50) for step in range(240)])


def loops_between(*pairs):
    first, second = np.array(sorted(pairs, key=lambda pair: pair[1])).T
    return edges_between(first, second, LOOP, np.eye(4), np.diag([1e-4] * 3 + [1e-2] * 3))


def measured(odometry, truth):
    """The drift and the steps, as exact registration would measure them."""
    given, true = (np.linalg.inv(T[:-1]) @ T[1:] for T in (odometry, truth))
    yaws = [np.arctan2(*T[1::-1, 0]) for T in np.linalg.inv(given) @ true]
    steps = [Step(T, np.array([0, 0, yaw, 0, 0, 0]), 1e-2 * np.eye(6)) for T, yaw in zip(given, yaws, strict=True)]
    return Drift.of(odometry, steps), steps


@cache
def two_laps():
    return [*first_lap()[::2], *LIDAR.drive(TOWN, [Leg(RING[:3], 1)], 8, np.random.default_rng(0))]


def closed(scans, odometry):
    closer = LoopCloser()
    for (points, _), T in zip(scans, odometry, strict=True):
        closer.add(points, T)
    return closer


def false_loops(loops, truth):
    errors = (pose_error(np.linalg.inv(truth[each.match]) @ truth[each.query], each.T_match_query) for each in loops)
    return sum((error > (2, 5)).any() for error in errors)


def worst_error(poses, truth):
    return np.linalg.norm((truth[0] @ np.linalg.inv(poses[0]) @ poses - truth)[:, :3, 3], axis=1).max()


def test_the_largest_consistent_set_removes_a_long_drift_despite_a_run_of_false_loops():
    drift, steps = measured(odometry := drifted(CIRCLE, 0.08), CIRCLE)
    true = [(query - 120, query) for query in range(120, 240, 3)]
    loops = loops_between(*true, *((query - 60, query) for query in (151, 152, 154, 155)), (10, 200))
    loops = loops[consistent(loops, drift, drift, DEFAULT_SETTINGS.gate)]
    assert loops[["first", "second"]].tolist() == true
    result = optimise(odometry, np.concatenate([drift.edges(steps, 1.0), loops]), np.arange(240) > 0)
    before, after = (np.linalg.norm(T[120:, :3, 3] - T[:120, :3, 3], axis=1) for T in (odometry, result))
    assert before.min() > 15 and after.max() < 0.2 and (result[0] == odometry[0]).all()


@pytest.mark.slow
def test_the_drift_of_a_trajectory_is_that_of_sampled_errors():
    rng, truth = np.random.default_rng(0), CIRCLE[:40]
    variances = np.tile([0, 0, 1e-5, 1e-3, 0, 0], (39, 1))
    errors = []
    for _ in range(400):
        T = np.eye(4)
        for step in np.linalg.inv(truth[:-1]) @ truth[1:]:
            T = T @ step @ at(x=rng.normal(0, 1e-3**0.5), yaw=np.degrees(rng.normal(0, 1e-5**0.5)))
        errors.append((np.linalg.inv(truth[-1]) @ truth[0] @ T)[:2, 3])
    predicted = Drift(truth, variances, np.zeros(6)).between(np.array([0]), np.array([39]))[0, 3:5, 3:5]
    np.testing.assert_allclose(np.cov(np.transpose(errors)), predicted, atol=0.25 * predicted.max())


def test_a_drift_that_grows_is_the_drift_of_the_whole_trajectory():
    _, steps = measured(odometry := drifted(CIRCLE, 0.08), CIRCLE)
    steps[7], steps[90] = Step(steps[7].T_earlier_later), Step(np.eye(4), is_cut=True)
    growing = GrowingDrift()
    for count in (5, 6, 50, 240):
        growing.extend(odometry[:count], steps[: count - 1])
        ends = np.array([0, count - 1, 2]), np.array([count - 1, count // 2, 3])
        whole = Drift.of(odometry[:count], steps[: count - 1]).between(*ends)
        for found, expected in zip(growing.between(*ends), whole, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6 * expected.max())


def test_false_loops_are_dropped_when_only_a_sample_of_the_pairs_is_compared(monkeypatch):
    for name, value in {"_RUN": 1, "_NEAR_RUNS": 2, "_FAR_RUNS": 6}.items():
        monkeypatch.setattr(consistency, name, value)
    drift, _ = measured(drifted(CIRCLE, 0.02), CIRCLE)
    true = [(query - 120, query) for query in range(120, 240) if not 150 <= query < 162]
    loops = loops_between(*true, *((query - 60, query) for query in range(150, 162)))
    assert loops[consistent(loops, drift, drift, DEFAULT_SETTINGS.gate)][["first", "second"]].tolist() == true


@pytest.mark.slow
def test_searches_that_the_odometry_rules_out_are_skipped_and_no_loop_is_lost(monkeypatch):
    searches, search = [], Map.search
    monkeypatch.setattr(Map, "search", lambda *given: searches.append(0) or search(*given))
    odometry = drifted(poses_of(two_laps()), 0.05)
    screened, count = closed(two_laps(), odometry).loops, len(searches)
    monkeypatch.setattr(LoopCloser, "_is_promising", lambda *_: True)
    every = closed(two_laps(), odometry).loops
    assert len(every) > 5 and count < len(searches) - count
    assert [(loop.match, loop.query) for loop in screened] == [(loop.match, loop.query) for loop in every]


def test_a_loop_is_gated_by_how_good_the_scans_show_the_odometry_to_be():
    truth = poses_of(two_laps())
    street = first_lap()[:30:2]
    copied = np.concatenate([poses_of(street), at(z=30) @ poses_of(street)])  # as if on two storeys
    storeys = closed(street * 2, copied)
    assert not storeys.loops and storeys.beyond_odometry > 5 and (storeys.optimised_poses() == copied).all()
    poor = closed(two_laps(), odometry := drifted(truth, 0.15))
    assert worst_error(odometry, truth) > 20 and worst_error(poor.optimised_poses(), truth) < 1
    assert len(poor.loops) > 5 and not false_loops(poor.loops, truth)


@pytest.mark.slow
def test_good_poses_are_hardly_moved():
    closer = closed(two_laps(), truth := poses_of(two_laps()))
    assert len(closer.loops) > 5 and np.abs(closer.optimised_poses() - truth).max() < 0.05


@pytest.mark.slow
def test_odometry_that_restarts_at_its_origin_is_joined_again():
    truth = poses_of(two_laps())
    odometry = np.concatenate([np.linalg.inv(truth[0]) @ truth[:25], np.linalg.inv(truth[25]) @ truth[25:]])
    assert worst_error(closed(two_laps(), odometry).optimised_poses(), truth) < 0.5


def test_a_correction_that_folds_one_street_onto_another_contradicts_itself():
    places, count = map_of(two_laps()).places, len(first_lap()[::2])
    truth, pairs = places.T_map_lidar, np.column_stack([np.arange(2, 8), np.arange(2, 8) + count])
    edges = edges_between(*pairs.T, LOOP, np.linalg.inv(truth[pairs[:, 0]]) @ truth[pairs[:, 1]], np.eye(6))
    assert not contradicts_itself(places.scan, truth, pairs, edges, DEFAULT_SETTINGS)
    folded, other_street = truth.copy(), np.column_stack([np.arange(2, 8), np.arange(14, 20)])
    folded[14:20] = truth[2:8]
    assert contradicts_itself(places.scan, folded, other_street, edges, DEFAULT_SETTINGS)


@pytest.mark.slow
def test_earlier_laps_are_no_rivals_however_far_the_odometry_has_drifted():
    lap = first_lap()[::3]
    closer = closed(lap * 6, drifted(poses_of(lap * 6), 0.04))
    assert sum(loop.query >= 5 * len(lap) for loop in closer.loops) >= 0.9 * len(lap)


@pytest.mark.slow
def test_corrected_poses_do_not_mix_with_later_odometry_and_bad_ones_are_not_saved(tmp_path):
    scans, truth = two_laps(), poses_of(two_laps())
    closer = closed(scans[:-4], (odometry := drifted(truth, 0.1))[:-4])
    closer.map.places.T_map_lidar[:] = closer.optimised_poses()
    for (points, _), T in zip(scans[-4:], odometry[-4:], strict=True):
        closer.add(points, T)
    assert worst_error(closer.map.places.T_map_lidar, truth) < 2 and worst_error(closer.optimised_poses(), truth) < 1
    closer.map.places.T_map_lidar[3] = np.nan
    with pytest.raises(DataError, match="pose of place 3"):
        closer.map.save(tmp_path / "bad.map")


@pytest.mark.slow
def test_a_stop_adds_no_place_no_travel_and_no_loop_and_loops_still_count_scans():
    scans, rng = two_laps(), np.random.default_rng(0)
    points, T = scans[5]
    stop = [(points, T @ at(*rng.uniform(-0.1, 0.1, 2))) for _ in range(30)]
    closer = closed(with_stop := [*scans[:6], *stop, *scans[6:]], truth := poses_of(with_stop))
    assert len(closer.map) == len(scans) and closer.map.places.names[6] == "36"
    assert closer.loops and not false_loops(closer.loops, truth) and np.abs(closer.scan_poses() - truth).max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("seed", [10, 1])
@pytest.mark.parametrize("name", SCENES)
def test_a_repetitive_scene_gives_no_false_loop_and_keeps_its_poses(name, seed):
    closer = closed(scans := SCENES[name](seed, revisit=True), truth := poses_of(scans))
    assert not false_loops(closer.loops, truth)
    assert np.abs(closer.scan_poses() - truth).max() < 0.2
    assert not false_loops(closer.loops, truth)
