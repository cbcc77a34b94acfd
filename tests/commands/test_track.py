import numpy as np
import pytest
from PIL import Image

from placerec.datasets.recording import read_recording
from placerec.exporting.poses import write_poses
from placerec.io.poses import read_poses
from placerec.localization.cloud.mapping import map_cloud
from placerec.localization.drives import map_drive
from placerec.localization.map import Map
from tests.localization.test_tracker import revisit, town, twins
from tests.localization.worlds import at, other_town, poses_of, write_drive
from tests.support.sensors import pose_error
from tests.support.tracking import follow, odometry_without_jumps, poor_odometry


def worst_error(path, scans):
    written = read_poses(path)
    pairs = zip(written.times.astype(int), written.T_world_sensor, strict=True)
    return max(pose_error(scans[frame][1], T)[0] for frame, T in pairs)


@pytest.mark.parametrize("has_poses", [True, False])
def test_track_writes_a_pose_for_each_tracked_scan_and_names_the_others(run, tmp_path, caplog, has_poses):
    parts = revisit()[:15], other_town()[:1] * 2, revisit()[40:55]
    scans = [scan for part in parts for scan in part]
    drive = write_drive(tmp_path / "drive", scans, np.array(odometry_without_jumps(*parts)))
    (drive / "5.bin").write_bytes(b"cut off")
    if not has_poses:
        (drive / "poses.txt").unlink()
    town().save("town.map")
    assert "of 32 scans tracked" in run("track", "town.map", drive, "--out", "track.txt")
    frames = set(np.loadtxt("track.txt")[:, 0])
    assert len(frames) >= 24 and not frames & {5, 15, 16} and worst_error(tmp_path / "track.txt", scans) < 0.2
    assert "Lost, and so no pose: 15 to" in caplog.text and Image.open("track.png").size
    with pytest.raises(SystemExit, match="already exists"):
        run("track", "town.map", drive, "--out", "track.txt")
    with pytest.raises(SystemExit, match="is the map"):
        run("track", "town.map", drive, "--out", "town.map", "--overwrite")


@pytest.mark.slow
def test_a_drive_that_is_never_found_writes_nothing_and_a_start_in_degrees_helps(run, tmp_path):
    built, scans = twins()
    built.save("twins.map")
    drive = write_drive(tmp_path / "drive", scans)
    with pytest.raises(SystemExit, match=r"none of its scans was found.*--start"):
        run("track", "twins.map", drive, "--out", "track.txt")
    assert not list(tmp_path.glob("track.*"))
    run("track", "twins.map", drive, "--out", "track.txt", "--start", 99, 0.5, -20)
    assert worst_error(tmp_path / "track.txt", [(points, at(100) @ T) for points, T in scans]) < 0.1


@pytest.mark.slow
def test_scans_in_a_gap_of_the_odometry_are_tracked_too(run, tmp_path):
    scans, stamps = revisit()[:40], 1.7e9 + 0.1 * np.arange(40)
    (drive := tmp_path / "drive").mkdir()
    for stamp, (points, _) in zip(stamps, scans, strict=True):
        points.tofile(drive / f"{stamp:.6f}.bin")
    has_pose = np.r_[2:10, 30:40]
    write_poses(drive / "poses.txt", poor_odometry(poses_of(scans))[has_pose], stamps[has_pose])
    town().save("town.map")
    assert "of 40 scans" in run("track", "town.map", drive, "--out", "track.txt")
    written = read_poses(tmp_path / "track.txt")
    np.testing.assert_allclose(written.times[-35:], stamps[-35:], rtol=0, atol=1e-5)
    np.testing.assert_allclose(written.T_world_sensor[-35:], poses_of(scans)[-35:], atol=0.1)
    assert "of 40 scans" not in run("track", "town.map", drive, "--out", "few.txt", "--spacing", 2)


@pytest.mark.slow
def test_a_real_hand_held_livox_is_tracked_in_an_earlier_visit(shared):
    map_drive(built := Map(), read_recording(shared / "avia/first"))
    scans = [(frame.points, frame.T_world_lidar) for frame in read_recording(shared / "avia/second")]
    result = follow(built, scans, poor_odometry(poses_of(scans)))
    assert result.within(0.5).mean() >= 0.97 and not result.wrong


@pytest.mark.slow
def test_a_real_robot_is_tracked_in_a_survey_by_its_own_odometry(shared):
    folder = shared / "site/lap"
    scans = [(frame.points, frame.T_world_lidar) for frame in read_recording(folder)]
    odometry = read_recording(folder, folder / "odometry.txt").T_world_lidar
    result = follow(map_cloud(shared / "site/prior_map.pcd"), scans, odometry)
    assert result.within(1).mean() >= 0.97 and np.nanmax(result.errors[:, 0]) < 2
