"""The tracker on simulated drives. benchmarks/bench_tracking.py scores it on real ones."""

from functools import cache

import numpy as np
import pytest

from placerec import ConfigError, DataError, Map, Tracker
from placerec.geometry.transforms import path_lengths
from placerec.simulation.repetitive import warehouse
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, at, boxes, first_lap, map_of, other_town, poses_of, room
from tests.support.sensors import LIDARS, Lidar, pose_error, spinning
from tests.support.tracking import follow, follow_carried, poor_odometry

INDOORS = Lidar(spinning(32, -25, 25, 360), height=1.0, reach=12.0)


@cache
def town():
    return map_of(first_lap())


@cache
def revisit():
    """A street and a corner in reverse, among other cars."""
    return LIDAR.drive(TOWN, [Leg(RING[2::-1], 1)], 1, np.random.default_rng(1))[:70]


def along(solids, xs, lidar=INDOORS, y=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return [lidar.scan(solids, at(x, y), rng) for x in xs]


@pytest.mark.slow
@pytest.mark.parametrize("odometry", ["poor", "none", "restarts", "comes and goes"])
def test_a_drive_is_tracked_from_an_unknown_start(odometry):
    given = poor_odometry(poses_of(revisit()))
    restarted = [*given[:30], *np.linalg.inv(given[30]) @ given[30:]]
    patchy = [T if index % 7 < 4 else None for index, T in enumerate(given)]
    result = follow(town(), revisit(), {"poor": given, "restarts": restarted, "comes and goes": patchy}.get(odometry))
    assert result.within(0.2).mean() > 0.9 and np.nanmax(result.errors[:, 0]) < 0.5 and not result.wrong


@pytest.mark.slow
def test_a_narrow_sensor_is_tracked_in_its_own_map():
    lidar, rng = LIDARS["70° rosette"], np.random.default_rng(0)
    built = map_of(lidar.drive(TOWN, [Leg(RING[:3], 0)], 3, rng))
    scans = lidar.drive(TOWN, [Leg(RING[:3], 1)], 1, rng)[10:60]
    result = follow(built, scans, poor_odometry(poses_of(scans)))
    assert result.within(0.5)[15:].mean() > 0.9 and not result.wrong


@pytest.mark.slow
def test_the_ellipsoid_holds_the_truth_and_is_not_much_too_large():
    tracker, ratios = Tracker(town()), []
    for points, T in revisit():
        if (estimate := tracker.update(points)).pose is not None:
            miss = T[:3, 3] - estimate.pose[:3, 3]
            ratios.append(miss @ np.linalg.solve(estimate.covariance[:3, :3], miss) / 3)
    assert 0.2 < np.mean(ratios) < 2.5  # It is 1 for a covariance that is exactly right.


def test_a_robot_that_is_carried_away_gets_no_pose_until_it_is_back():
    rng = np.random.default_rng(2)
    elsewhere = other_town()[:1] * 2 + along(room(0), [0, 0.5, 1])
    field = [LIDAR.scan(boxes((500, 0, 1, 1, 1, 1)), at(), rng)] * 2
    for away in (elsewhere, field):
        parts = revisit()[:10], away, revisit()[45:57]
        result = follow_carried(town(), parts)
        assert result.is_tracked[9] and (result.states[10:-12] == "lost").all()
        assert result.within(0.5)[-3:].all() and not result.wrong


@pytest.mark.slow
def test_a_robot_that_is_carried_within_the_map_is_found_again():
    parts = revisit()[:10], revisit()[50:60]
    result = follow_carried(town(), parts)
    assert result.within(0.5)[[9, -1]].all() and not result.wrong


@pytest.mark.slow
def test_another_town_is_searched_for_ever():
    assert set(follow(town(), other_town()[:4]).states) == {"searching"}


@cache
def tunnel():
    """Two rooms, and 120 m of bare corridor between them."""
    walls = boxes(*((66, y, 1.5, 120, 0.2, 3) for y in (-1.6, 1.6)), (66, 0, 3, 120, 4, 0.2))
    first, second = (np.delete(room(seed), end) for seed, end in ((1, 3), (2, 2)))
    second["centre"][:, 0] += 132
    solids = np.concatenate([first, walls, second])
    return solids, map_of(along(solids, np.arange(-3, 136, 1.5)))


@pytest.mark.slow
def test_odometry_holds_the_length_of_a_corridor_while_the_covariance_grows():
    solids, built = tunnel()
    scans, tracker = along(solids, np.arange(-3, 136, 0.7), y=0.3, seed=1), Tracker(built)
    odometry = poor_odometry(poses_of(scans))
    before = follow(tracker, scans[:50], odometry)  # to 25 m into the corridor
    sigmas = np.sqrt(np.diag(tracker.update(scans[50][0], odometry[50]).covariance))
    assert before.within(0.5)[5:].all() and sigmas[0] > 5 * max(sigmas[1:3])
    after = follow(tracker, scans[51:], odometry[51:])
    assert not after.wrong and after.holds_truth[after.is_tracked, 0].mean() > 0.7
    assert "lost" in after.states and after.within(0.2)[-1]


@pytest.mark.slow
def test_without_odometry_a_corridor_loses_the_robot_rather_than_mislead_it():
    solids, built = tunnel()
    xs = np.append(np.arange(-3, 24, 0.5), np.full(12, 24.0))  # It stops where nothing shows that.
    result = follow(built, along(solids, xs, seed=1))
    assert result.is_tracked[8] and result.states[-1] == "lost" and not result.wrong


@cache
def twins():
    """Two rooms that are alike in everything, 100 m apart."""
    scans = along(room(3), np.arange(-3, 3.1, 0.75))
    return map_of([*scans, *((points, at(100) @ T) for points, T in scans)]), along(room(3), [-1, -0.5, 0, 0.5], seed=1)


@pytest.mark.slow
def test_two_places_that_are_alike_give_no_pose():
    assert set(follow(*twins()).states) == {"searching"}


@pytest.mark.parametrize("start", [at(100.5, 1, 15, z=1.2), (98, -1, -0.3)])
def test_a_rough_start_chooses_between_them(start):
    built, scans = twins()
    assert follow(Tracker(built, start), [(points, at(100) @ T) for points, T in scans]).within(0.1)[-1]


def test_a_wrong_start_only_delays_the_search():
    result = follow(Tracker(town(), revisit()[60][1]), revisit()[:8])
    assert result.within(0.2)[-1] and not result.wrong


@pytest.mark.slow
def test_a_restart_forgets_the_pose():
    built, scans = twins()
    tracker = Tracker(built, scans[0][1])
    assert follow(tracker, scans).is_tracked[-1]
    tracker.restart()
    assert set(follow(tracker, scans[::-1]).states) == {"searching"}


@pytest.mark.slow
def test_a_lift_to_an_unmapped_copy_of_a_storey_gives_no_pose():
    scans = along(room(3), np.arange(-3, 3.1, 0.75))
    visit = along(room(3), np.arange(-2, 2.1, 0.5), seed=1)
    visit += [(points, at(z=3.3) @ T) for points, T in visit[::-1]]
    result = follow(map_of(scans), visit, poses_of(visit))
    assert result.is_tracked[8] and not result.is_tracked[9:].any()


@pytest.mark.slow
def test_the_nearest_pass_counts_where_a_map_has_drifted():
    rng, street = np.random.default_rng(0), RING[:2]
    first, second = (LIDAR.drive(TOWN, [Leg(street, 0, lane)], 3, rng) for lane in (-4, 4))
    built, drift = map_of(first), at(0.5, 0.2, z=0.3)
    built.start_drive("second", [])
    for points, T in second:
        built.add(points, drift @ T)
    scans = [(points, drift @ T) for points, T in LIDAR.drive(TOWN, [Leg(street, 0, 4)], 1, rng)[:20]]
    assert follow(built, scans).within(0.1)[5:].all()


@pytest.mark.slow
def test_utm_coordinates_lose_no_precision():
    T_utm_town = at(612_345.678, 5_432_109.876, 40, z=300)
    built = map_of([(points, T_utm_town @ T) for points, T in first_lap()])
    scans = [(points, T_utm_town @ T) for points, T in revisit()[:12]]
    assert follow(built, scans, poses_of(scans)).within(0.05)[5:].all()


def skewed(index, stamp_at):
    """A sweep of 0.1 s at 10 m/s and 0.6 rad/s, its points' seconds after the stamp, and the pose at the stamp."""
    rng, solids = np.random.default_rng(index), TOWN.solids(1)

    def T_world_vehicle(time):
        return revisit()[20][1] @ at(10 * time, 0, 20 * np.sin(1.7 * time), z=-LIDAR.height)

    lidar, parts = Lidar(LIDAR.pattern, sway=0), []
    for sector in range(12):
        points = lidar.scan(solids, T_world_vehicle(0.1 * (index + (sector + 0.5) / 12)), rng)[0]
        parts.append(points[np.floor((np.arctan2(points[:, 1], points[:, 0]) / np.pi + 1) * 6) == sector])
    offsets = np.repeat(0.1 * (np.arange(12) + 0.5) / 12 - stamp_at, list(map(len, parts)))
    return np.concatenate(parts), offsets, T_world_vehicle(0.1 * index + stamp_at) @ at(z=LIDAR.height)


@pytest.mark.slow
@pytest.mark.parametrize(("stamp_at", "has_odometry"), [(0.0, True), (0.1, False)])
def test_a_sweep_is_deskewed_to_its_stamp(stamp_at, has_odometry):
    deskewing, from_fields, plain = (Tracker(town()) for _ in range(3))
    for index in range(8):
        points, offsets, T = skewed(index, stamp_at)
        odometry, time = T if has_odometry else None, 1e9 + 0.1 * index
        records = np.rec.fromarrays([*points[:, :3].T, offsets], names="x,y,z,time")
        poses = [
            deskewing.update(points, odometry, time=time, offsets=offsets).pose,
            from_fields.update(records, odometry, time=time).pose,
            plain.update(points, odometry).pose,
        ]
    errors = np.array([pose_error(T, each) for each in poses])
    assert (errors[:2] < (0.08, 0.5)).all() and errors[2, 0] > 0.25


@pytest.mark.slow
def test_a_covered_sensor_gets_no_pose_until_it_sees_again():
    scans = revisit()[:30]
    scans = [*scans[:10], *((np.full((50, 3), np.nan), T) for _, T in scans[10:20]), *scans[20:]]
    result = follow(town(), scans, poor_odometry(poses_of(scans)))
    assert result.within(0.3)[[9, 20, -1]].all() and (result.states[10:20] == "lost").all() and not result.wrong


@pytest.mark.slow
def test_warming_up_changes_no_pose():
    warm = Tracker(town())
    warm.warm_up()
    np.testing.assert_allclose(follow(warm, revisit()[:4]).errors, follow(town(), revisit()[:4]).errors, atol=1e-6)


def test_bad_input_gives_one_message_and_leaves_the_track():
    tracker = Tracker(town())
    follow(tracker, revisit()[:6])
    points, travelled = revisit()[6][0], path_lengths(poses_of(revisit())[:, :3, 3])
    for message, call in {
        "N×3 or N×4": lambda: tracker.update(points[:, :2]),
        "A pose is": lambda: tracker.update(points, np.zeros((4, 4))),
        "one for each point": lambda: tracker.update(points, offsets=travelled),
        "convert them to seconds": lambda: tracker.update(points, offsets=np.linspace(0, 1e8, len(points))),
        "finite number": lambda: tracker.update(points, time=np.nan),
        "no places": lambda: Tracker(Map()),
    }.items():
        with pytest.raises(DataError, match=message):
            call()
    with pytest.raises(ConfigError, match="x, y and yaw"):
        tracker.restart((1, 2))
    assert follow(tracker, revisit()[6:7]).within(0.1).all()


@pytest.mark.slow
def test_a_start_in_a_similar_room_gives_way_to_the_right_one():
    right, similar = room(3), np.concatenate([room(3)[:-7], room(4)[-7:]])
    xs = np.arange(-3, 3.1, 0.75)
    built = map_of([*along(similar, xs), *((points, at(100) @ T) for points, T in along(right, xs))])
    scans = along(right, np.arange(-1, 3, 0.5), seed=1)
    result = follow(Tracker(built, scans[0][1]), [(points, at(100) @ T) for points, T in scans])
    assert result.within(0.1)[-1] and not result.wrong


@pytest.mark.slow
def test_a_robot_that_is_carried_to_a_like_aisle_is_not_left_in_the_old_one():
    scans = warehouse(5)
    between = scans[1::2]
    parts = [between[start : start + 12] for start in (3, 33, 18)]
    result = follow_carried(map_of(scans[::2]), parts)
    assert result.within(0.5)[[11, 23, 35]].all() and not result.wrong
