import logging
from itertools import pairwise

import numpy as np
import pytest

from placerec.datasets.recording import read_recording
from placerec.geometry.scene import ThinnedScan
from placerec.localization.odometry import _checked_step, repair_odometry
from placerec.localization.registration import PreparedScan
from tests.localization.worlds import LIDAR, TOWN, at, boxes, first_lap, other_town, poses_of, write_drive
from tests.support.narrow import cut
from tests.support.sensors import pose_error


def repaired(folder, scans, poses=None):
    return repair_odometry(read_recording(write_drive(folder / "drive", scans, poses))).T_world_lidar


@pytest.mark.parametrize("slip", [at(yaw=30), at(x=-4), at(1, 2, -100)])
def test_lost_steps_are_registered_anew_even_across_an_empty_scan(tmp_path, slip):
    scans, truth = list(first_lap()[:9]), poses_of(first_lap()[:9])
    scans[5], given = (np.empty((0, 4), np.float32), at()), truth.copy()
    for lost in 6, 3:
        given[lost:] = given[lost] @ slip @ np.linalg.inv(given[lost]) @ given[lost:]
    assert all(
        (pose_error(*pair) < (0.2, 0.5)).all() for pair in zip(truth, repaired(tmp_path, scans, given), strict=True)
    )


def test_good_odometry_steps_stay_and_an_unconfirmed_one_is_reported(tmp_path, caplog):
    scans = [*first_lap()[:12], other_town()[0]]
    with caplog.at_level(logging.WARNING):
        assert (repaired(tmp_path, scans) == poses_of(scans)).all()
    assert "do not confirm 1 of the odometry's steps, first that to 12" in caplog.text


@pytest.mark.slow
def test_a_tunnel_is_not_taken_for_a_standstill():
    tunnel = boxes((0, 4, 2, 999, 1, 4), (0, -4, 2, 999, 1, 4), (0, 0, 4, 999, 9, 1))
    rng = np.random.default_rng(0)
    scans = [LIDAR.scan(tunnel, at(x), rng) for x in range(0, 200, 5)]
    steps = [
        _checked_step(a, b, at(5))
        for a, b in pairwise(PreparedScan(ThinnedScan.of(p, 0.4).levelled()) for p, _ in scans)
    ]
    assert all(step is None or (step == at(5)).all() for step in steps)


def test_a_narrow_sensor_s_missed_turn_is_registered_anew(tmp_path):
    rng, start = np.random.default_rng(0), first_lap()[6][1] @ at(z=-LIDAR.height)
    scans = cut([LIDAR.scan(TOWN.solids(0), start @ at(x), rng) for x in range(12)], degrees=50)
    truth, given = poses_of(scans), poses_of(scans)
    for lost in 9, 6, 3:
        given[lost:] = given[lost] @ at(yaw=20) @ np.linalg.inv(given[lost]) @ given[lost:]
    assert pose_error(truth[-1], repaired(tmp_path, scans, given)[-1])[1] < 3


@pytest.mark.slow
def test_training_gets_repaired_odometry_for_a_drive_without_poses(tmp_path):
    from datamodules.drive import DriveDataModule

    scans = [*first_lap()[:12:2], (np.empty((0, 4), np.float32), at()), *first_lap()[13:20:2]]
    (write_drive(tmp_path / "drive", scans) / "poses.txt").unlink()
    drive, truth = DriveDataModule(tmp_path / "drive").drive, poses_of(scans)
    T_first_last = [np.linalg.inv(poses[0]) @ poses[-1] for poses in (truth, drive.T_world_lidar)]
    assert len(drive) == len(scans)  # the empty scan stays, to be counted as a miss
    assert (pose_error(*T_first_last) < (1, 2)).all()
    unrepaired = read_recording(tmp_path / "drive").T_world_lidar
    assert pose_error(T_first_last[0], np.linalg.inv(unrepaired[0]) @ unrepaired[-1])[0] > 1
