"""What `map`, `map --append` and `loops` refuse in a drive, and what they must let through."""

import argparse
import logging
from pathlib import Path

import numpy as np
import pytest

from placerec.commands.drive_options import add_drive_options, read_chosen_drive
from placerec.datasets.recording import odometry
from placerec.errors import DataError
from placerec.geometry.transforms import pose, rotation_from_rpy, transform_points
from tests.localization.worlds import LIDAR, TOWN, at, boxes, first_lap, map_of, poses_of, write_drive
from tests.support.drift import drifted
from tests.support.sensors import Lidar, spinning

T_LIDAR_CAMERA = pose(rotation_from_rpy(np.radians([-90, 0, -90])), np.zeros(3))


def chosen(*arguments):
    parser = argparse.ArgumentParser()
    add_drive_options(parser)
    return read_chosen_drive(parser, parser.parse_args(list(map(str, arguments))))


def moved(change):
    T = poses_of(first_lap())
    return first_lap(), pose(T[:, :3, :3], change(T[:, :3, 3]))


def six_digits(positions):
    return np.char.mod("%g", positions + np.array([623_425, 4_848_821, 154])).astype(float)


def in_world(scans):
    return [(transform_points(np.linalg.inv(scans[0][1]) @ T, points), T) for points, T in scans]


def scaled(factor):
    return [(points * np.float32([factor] * 3 + [1]), T) for points, T in first_lap()]


def flat_scans():
    scanner, rng = Lidar(spinning(1, 0, 0, 900), mount=(0, 5, 0)), np.random.default_rng(0)
    return [scanner.scan(TOWN.solids(0), T @ at(z=-1.8), rng) for T in poses_of(first_lap())]


MISTAKES = {
    "inverted": lambda: (first_lap(), np.linalg.inv(poses_of(first_lap()))),
    "a camera's": lambda: (first_lap(), T_LIDAR_CAMERA.T @ poses_of(first_lap()) @ T_LIDAR_CAMERA),
    "in degrees": lambda: moved(lambda xyz: xyz / [74_400, 111_200, 1] + [11.5, 48.1, 520]),
    "too few digits": lambda: moved(six_digits),
    "positions are in centimetres": lambda: moved(lambda xyz: 100 * xyz),
    "in centimetres or millimetres": lambda: (scaled(100), None),
    "2D scanner": lambda: (flat_scans(), None),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(refusal, cause):
    write_drive(Path("drive"), *MISTAKES[cause]())
    assert cause in refusal("map", "drive", "--out", "town.map")
    assert not Path("town.map").exists()


@pytest.mark.slow
def test_append_and_loops_check_too_and_the_flag_turns_it_off(run, refusal):
    write_drive(Path("drive"), first_lap()[:30], np.linalg.inv(poses_of(first_lap()[:30])))
    map_of(first_lap()[:3]).save("town.map")
    for command in (("map", "--append", "--out", "town.map"), ("loops", "--out", "loops.csv")):
        message = refusal(*command, "drive")
        assert "inverted" in message and "--no-check-poses" in message
    assert len(chosen("drive", "--no-check-poses")) == 30


@pytest.mark.slow
@pytest.mark.parametrize("has_placeholders", [False, True])
def test_scans_in_the_world_frame_need_real_poses(refusal, has_placeholders):
    rng, start = np.random.default_rng(0), first_lap()[2][1] @ at(z=-1.8)
    scans = [LIDAR.scan(TOWN.solids(0), start @ at(step), rng) for step in range(30)]
    write_drive(Path("drive"), in_world(scans), np.array([at()] * 30))
    if not has_placeholders:
        Path("drive/poses.txt").unlink()
    assert "world coordinates" in refusal("map", "drive", "--out", "town.map")


@pytest.mark.slow
def test_without_poses_only_the_chosen_frames_are_registered_and_a_log_shows_it(tmp_path, monkeypatch, caplog):
    rng, start = np.random.default_rng(0), first_lap()[2][1] @ at(z=-1.8)
    scans = [LIDAR.scan(TOWN.solids(0), start @ at(0.03 * step**2), rng) for step in range(14)]
    (write_drive(tmp_path / "drive", scans) / "poses.txt").unlink()
    registered, register = [], odometry._register
    monkeypatch.setattr(odometry, "_register", lambda *given: registered.extend(given[1]) or register(*given))
    monkeypatch.setattr("placerec.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "placerec")
    for first in (2, 4):  # The second range must not get the first one's poses from the cache.
        drive = chosen(tmp_path / "drive", "--frames", f"{first}:{first + 8}", "--spacing", 50)
        assert list(map(int, drive.names)) == list(drive.numbers) == registered[-8:] == list(range(first, first + 8))
    (write_drive(tmp_path / "excerpt", scans[4:12]) / "poses.txt").unlink()
    assert drive.travelled[-1] > 1 and drive.T_world_lidar == pytest.approx(chosen(tmp_path / "excerpt").T_world_lidar)
    assert "KISS-ICP: 5 of 8 scans" in caplog.text and "skipped" not in caplog.text
    with pytest.raises(DataError, match="has 14 scans, and none is left"):
        chosen(tmp_path / "drive", "--frames", "20:")


def test_the_commands_apply_the_spacing(run):
    write_drive(Path("drive"), first_lap()[:12])
    assert "3 places" in run("map", "drive", "--out", "town.map", "--spacing", 18)


def reset_halfway(T):
    half = len(T) // 2
    return np.concatenate([T[:half], np.linalg.inv(T[half]) @ T[half:]])


def standing(solids, T_world_vehicle, count):
    """Scans of a parked sensor whose poses jitter by a tenth of a millimetre."""
    rng = np.random.default_rng(0)
    scans = [LIDAR.scan(solids, T_world_vehicle, rng) for _ in range(count)]
    return [(points, T @ at(*rng.normal(0, 1e-4, 2))) for points, T in scans]


def with_a_long_stop():
    return [*first_lap()[:8], *standing(TOWN.solids(0), first_lap()[8][1] @ at(z=-1.8), 10) * 30, *first_lap()[9:16]]


GOOD = {
    "drifting": lambda: (first_lap(), drifted(poses_of(first_lap()), 0.05)),
    "reset": lambda: (first_lap(), reset_halfway(poses_of(first_lap()))),
    "UTM": lambda: (first_lap(), at(623_425, 4_848_821) @ poses_of(first_lap())),
    "long stop": lambda: (with_a_long_stop(), None),
    "parked": lambda: (standing(TOWN.solids(0), first_lap()[8][1] @ at(z=-1.8), 12), None),
    "parked in a tunnel": lambda: (standing(boxes((0, 4, 3, 900, 1, 6), (0, -5, 3, 900, 1, 6)), at(), 12), None),
    "open field": lambda: (standing(boxes((0, 500, 1, 1, 1, 1)), at(), 12), None),
    "one scan": lambda: (first_lap()[:1], None),
    "five scans": lambda: (first_lap()[:5], None),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_drive_passes(tmp_path, name):
    scans, poses = GOOD[name]()
    assert len(chosen(write_drive(tmp_path / "drive", scans, poses))) == len(scans)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "poses", "frames"),
    [
        *((name, "poses.txt", ":") for name in ("kitti_drive", "nclt_drive", "orchard", "avia/first", "avia/second")),
        *((name, poses, ":") for name in ("site/lap", "site/corridor") for poses in ("poses.txt", "odometry.txt")),
        ("site/lap", "poses.txt", "192:232"),  # Here a turn on the spot fits better than the true motion.
        ("site/corridor", "odometry.txt", "177:187"),
        ("nclt_drive", "poses.txt", "400:406"),  # The scans' centres jump by metres.
    ],
)
def test_real_drives_pass(shared, name, poses, frames):
    assert len(chosen(shared / name, "--poses", shared / name / poses, "--frames", frames))
