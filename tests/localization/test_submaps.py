"""Maps and loops of sensors that see too little in one scan."""

import pickle
from functools import cache

import numpy as np
import pytest

from placerec import LoopCloser
from placerec.geometry.twists import to_twist
from placerec.localization.recent_scans import RecentScans
from placerec.simulation.route import Leg
from tests.localization.worlds import RING, TOWN, at, boxes, first_lap, map_of, poses_of
from tests.support.drift import drifted
from tests.support.sensors import Lidar, pose_error, spinning

ON_ITS_SIDE = Lidar(spinning(16, -15, 15, 450), mount=(0, 90, 0))
NARROW = Lidar(spinning(24, -15, 15, 120, half_view=35))


@cache
def street(lidar, visit):
    return lidar.drive(TOWN, [Leg(RING[:2], visit)], 2, np.random.default_rng(visit))


def submaps(scans):
    recent = RecentScans()
    for points, T in scans:
        recent.add(points, T)
        yield recent.joined(), T


def behind(scene, metres=5):
    return np.count_nonzero(scene.points[:, 0] < -metres)


def test_a_sensor_on_its_side_is_found_by_its_submaps():
    built = map_of(street(ON_ITS_SIDE, 0))
    matches = [(built.locate(points), T) for points, T in list(submaps(street(ON_ITS_SIDE, 1)))[12::2]]
    errors = [pose_error(T, match.pose) for match, T in matches if match.found]
    assert len(errors) > len(matches) / 2 and (np.array(errors) < (0.5, 2)).all()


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


@pytest.mark.parametrize("lidar", [ON_ITS_SIDE, NARROW])
def test_submaps_of_a_tunnel_are_not_found(lidar):
    tunnel, rng = boxes((0, 4, 2, 999, 1, 4), (0, -4, 2, 999, 1, 4), (0, 0, 4, 999, 9, 1)), np.random.default_rng(0)
    built = map_of(lidar.scan(tunnel, at(x), rng) for x in range(0, 40, 2))
    elsewhere = submaps(lidar.scan(tunnel, at(x), rng) for x in range(200, 240, 2))
    assert not any(built.locate(points).found for points, _ in list(elsewhere)[1::2])
