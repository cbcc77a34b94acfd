"""Maps and loops of sensors that see too little in one scan."""

import pickle
from functools import cache

import numpy as np
import pytest

from placerec import LoopCloser
from placerec.geometry.twists import to_twist
from placerec.localization.candidates import Hypothesis
from placerec.localization.reanchoring import within_reach
from placerec.localization.registration import Guess
from placerec.localization.steps import overlap
from placerec.localization.verification import Scope
from placerec.simulation.repetitive import SCENES
from placerec.simulation.route import Leg
from tests.localization.worlds import RING, TOWN, at, boxes, first_lap, map_of, poses_of
from tests.support.drift import drifted
from tests.support.narrow import cut, submaps
from tests.support.sensors import Lidar, pose_error, spinning

ON_ITS_SIDE = Lidar(spinning(16, -15, 15, 450), mount=(0, 90, 0))
NARROW = Lidar(spinning(24, -15, 15, 120, half_view=35))


@cache
def street(lidar, visit):
    return lidar.drive(TOWN, [Leg(RING[:2], visit)], 2, np.random.default_rng(visit))


def behind(scene, metres=5):
    return np.count_nonzero(scene.points[:, 0] < -metres)


@pytest.mark.slow
def test_a_sensor_on_its_side_is_found_by_its_submaps():
    built = map_of(street(ON_ITS_SIDE, 0))
    matches = [(built.locate(points), T) for points, T in list(submaps(street(ON_ITS_SIDE, 1)))[12::2]]
    errors = [pose_error(T, match.pose) for match, T in matches if match.found]
    assert len(errors) > len(matches) / 2 and (np.array(errors) < (0.5, 2)).all()


def test_a_single_narrow_scan_ranks_its_own_place_high_among_submaps():
    built = map_of(street(NARROW, 0))
    queries = [(next(built.queries(points)), T) for points, T in street(NARROW, 1)[4:20]]
    best = [built.rank(query.descriptor(), np.ones(len(built), bool))[:3] for query, _ in queries]
    apart = np.linalg.norm(built.places.positions[best] - poses_of(queries)[:, None, :3, 3], axis=2).min(axis=1)
    assert np.mean(apart < 8) >= 0.75


def test_a_distant_submap_hands_its_pose_to_the_nearest_place():
    places = map_of(street(NARROW, 0)[:20]).places
    far = Hypothesis(19, Guess(np.linalg.inv(places.pose(19)) @ places.pose(5) @ at(0.3)))
    near = within_reach(places, far, Scope(np.ones(20, bool), 50))
    assert near.row == 5 and near.pose(places) == pytest.approx(far.pose(places))


@pytest.mark.slow
def test_submaps_of_another_row_of_trees_are_not_found():
    scans = cut(SCENES["orchard"](3, False))
    built = map_of(scans[: len(scans) // 2])
    matches = [(built.locate(points), T) for points, T in list(submaps(scans[len(scans) // 2 + 3 :]))[::3]]
    assert all((pose_error(T, match.pose) < (2, 5)).all() for match, T in matches if match.found)


@pytest.mark.slow
def test_a_narrow_sensor_closes_no_false_loop_in_a_car_park():
    scans, closer = cut(SCENES["car_park"](1, True)), LoopCloser()
    at_once = [loop for points, T in scans if (loop := closer.add(points, T))]
    truth = poses_of(scans)
    assert np.abs(closer.scan_poses() - truth).max() < 0.2
    for loop in at_once + closer.loops:
        assert (pose_error(np.linalg.inv(truth[loop.match]) @ truth[loop.query], loop.T_match_query) < (2, 5)).all()


@pytest.mark.slow
def test_a_bias_in_yaw_does_not_bend_a_submap():
    scans, closer = street(NARROW, 0)[:22], LoopCloser()
    for (points, _), T in zip(scans, drifted(poses_of(scans), 0.7), strict=True):
        closer.add(points, T)
    assert overlap(map_of(scans).places.scan(21), closer.map.places.scan(21), np.eye(4), strict=True) > 0.8


def test_a_full_view_keeps_single_scans():
    built = map_of(scans := first_lap()[:6])
    alone = map_of(scans[-1:])
    assert np.array_equal(built.places.packed_points(5), alone.places.packed_points(0))


def test_a_narrow_place_holds_what_lies_behind_it_also_in_a_copy_of_the_map():
    scans = street(NARROW, 0)
    built = pickle.loads(pickle.dumps(map_of(scans[:12])))
    built.add(*scans[12])
    assert not behind(built.places.scene(0)) and behind(built.places.scene(12)) > 100


@pytest.mark.parametrize("slip", [at(yaw=25), at(y=200)])
def test_scans_are_not_joined_across_a_wrong_step_or_a_gap(slip):
    scans = street(NARROW, 0)
    built = map_of([*scans[:12], (scans[12][0], scans[12][1] @ slip)])
    assert behind(built.places.scene(11)) > 100 and not behind(built.places.scene(12))


def test_a_narrow_sensor_that_stands_still_adds_no_place():
    built, rng = map_of(street(NARROW, 0)[:12]), np.random.default_rng(0)
    for _ in range(3):
        built.add(*NARROW.scan(TOWN.solids(0), street(NARROW, 0)[11][1] @ at(z=-NARROW.height), rng))
    assert len(built) == 12


@pytest.mark.slow
def test_steps_are_measured_on_single_scans_and_overlapping_submaps_close_no_loop():
    scans, closer = street(NARROW, 0)[:20], LoopCloser(min_travel=5)
    truth = poses_of(scans)
    for (points, _), T in zip(scans, odometry := drifted(truth, 0.3), strict=True):
        closer.add(points, T)
    errors = to_twist(
        np.linalg.inv(np.linalg.inv(odometry[:-1]) @ odometry[1:]) @ np.linalg.inv(truth[:-1]) @ truth[1:]
    )
    measured = [step.residual[2] for step in closer.steps if step.residual is not None]
    assert np.median(measured) == pytest.approx(np.median(errors[:, 2]), rel=0.3)
    assert all(loop.query - loop.match >= 14 for loop in closer.loops)


@pytest.mark.slow
def test_loops_of_a_sensor_on_its_side_take_out_the_drift():
    scans = ON_ITS_SIDE.drive(TOWN, [Leg(RING, 0), Leg(RING[:2], 1)], 2, np.random.default_rng(0))
    truth, closer = poses_of(scans), LoopCloser()
    for (points, _), T in zip(scans, odometry := drifted(truth, 0.03), strict=True):
        closer.add(points, T)
    ends = [np.linalg.inv(poses[20]) @ poses[-1] for poses in (truth, odometry, closer.scan_poses())]
    errors = [pose_error(np.linalg.inv(truth[x.match]) @ truth[x.query], x.T_match_query) for x in closer.loops]
    assert len(errors) >= 10 and (np.array(errors) < (1, 3)).all()
    assert pose_error(ends[0], ends[1])[0] > 2 and pose_error(ends[0], ends[2])[0] < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("lidar", [ON_ITS_SIDE, NARROW])
def test_submaps_of_a_tunnel_are_not_found(lidar):
    tunnel, rng = boxes((0, 4, 2, 999, 1, 4), (0, -4, 2, 999, 1, 4), (0, 0, 4, 999, 9, 1)), np.random.default_rng(0)
    built = map_of(lidar.scan(tunnel, at(x), rng) for x in range(0, 40, 2))
    elsewhere = submaps(lidar.scan(tunnel, at(x), rng) for x in range(200, 240, 2))
    assert not any(built.locate(points).found for points, _ in list(elsewhere)[1::2])
