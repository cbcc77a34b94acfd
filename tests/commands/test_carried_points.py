"""A trailer or a mast is dropped from a drive's scans, and the surroundings are not."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from placerec import Map
from placerec.datasets.carried import without_carried_points
from placerec.datasets.recording import read_recording
from placerec.simulation.repetitive import SCENES
from placerec.simulation.route import Leg, drive_route, ring_road
from placerec.simulation.town import Town
from tests.localization.worlds import LIDAR, TOWN, at, boxes, first_lap, poses_of, write_drive
from tests.support.drift import drifted
from tests.support.sensors import pose_error

# Boxes in the vehicle's frame, as a centre and a size.
LOADS = {
    "trailer": [(-6, 0, 2, 6, 2.5, 3)],
    "mast": [(1, 3.2, 2, 0.3, 0.3, 4)],
    "cab and crane": [(3.8, 0, 1.8, 1.5, 2.4, 2.6), (-4, 1, 2, 1, 1, 3)],
}


def carrying(load, town=TOWN, visit=0, spacing=4):
    rng, solids, scans = np.random.default_rng(visit), town.solids(visit), []
    for T in drive_route(town, [Leg(ring_road(town), visit)], spacing, rng)[0]:
        carried = boxes(*LOADS[load])
        carried["centre"] = carried["centre"] @ T[:3, :3].T + T[:3, 3]
        carried["yaw"] = np.arctan2(T[1, 0], T[0, 0])
        scans.append(LIDAR.scan(np.concatenate([solids, carried]), T, rng))
    return scans


def distance_to(load, points):
    centres, sizes = np.hsplit(np.array(LOADS[load]), 2)
    outside = np.abs(points[:, None, :3] + [0, 0, LIDAR.height] - centres) - sizes / 2
    return outside.max(axis=2).min(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("load", LOADS)
def test_the_load_is_dropped_and_the_rest_is_kept(tmp_path, load, caplog):
    caplog.set_level(logging.INFO, "placerec")
    scans = carrying(load)
    drive = read_recording(write_drive(tmp_path / "drive", scans, drifted(poses_of(scans), 0.05)))
    cleaned = without_carried_points(drive)
    before, after = (distance_to(load, np.vstack([frame.points for frame in each])) for each in (drive, cleaned))
    assert np.sum(after < 0.1) < 0.02 * np.sum(before < 0.1)
    assert np.sum(after > 1.2) == np.sum(before > 1.2)
    assert "move with the sensor" in caplog.text and cleaned.fingerprint(0) != drive.fingerprint(0)


@pytest.mark.slow
def test_a_query_with_the_trailer_is_found_and_a_stranger_with_it_is_not(run):
    run("map", write_drive(Path("drive"), carrying("trailer")), "--out", "town.map")
    town = Map.open("town.map")
    in_map = np.vstack([town.places.scene(row).upright for row in range(len(town))])
    assert np.mean(distance_to("trailer", in_map) < 0.1) < 0.001
    for points, T_map_lidar in carrying("trailer", visit=1, spacing=15):
        match = town.locate(points)
        assert match.found and (pose_error(T_map_lidar, match.pose) < (0.5, 2)).all()
    assert not any(town.locate(points).found for points, _ in carrying("trailer", Town(32, blocks=1), spacing=15))


def tunnel():
    walls, rng = boxes((0, 3, 2, 900, 1, 4), (0, -4, 2, 900, 1, 4), (0, 0, 4, 900, 8, 1)), np.random.default_rng(0)
    return [LIDAR.scan(walls, at(step), rng) for step in range(40)]


SURROUNDINGS = {
    "tunnel": tunnel,
    "long stop": lambda: [*first_lap()[:10], *first_lap()[10:11] * 200, *first_lap()[11:20]],
    "orchard": lambda: SCENES["orchard"](0)[:60],
    "warehouse": lambda: SCENES["warehouse"](0)[:60],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SURROUNDINGS)
def test_surroundings_that_keep_their_place_in_the_scans_are_not_dropped(tmp_path, name):
    drive = read_recording(write_drive(tmp_path / "drive", SURROUNDINGS[name]()))
    assert drive.travelled[-1] > 30 and without_carried_points(drive) is drive


@pytest.mark.parametrize("name", ["kitti_drive", "nclt_drive", "orchard", "avia/first", "site/lap", "site/corridor"])
def test_nothing_is_dropped_from_real_drives(shared, name):
    drive = read_recording(shared / name)
    assert without_carried_points(drive) is drive


def test_nor_from_a_real_corridor_with_drifting_odometry_or_a_standing_vehicle(shared):
    drive = read_recording(shared / "site/corridor", shared / "site/corridor/odometry.txt")
    standing = replace(drive, T_world_lidar=drive.T_world_lidar[[0] * len(drive)], rows=np.zeros_like(drive.rows))
    for each in drive, drive.select(slice(51)), drive.select(slice(292, None)), standing:
        assert without_carried_points(each) is each
