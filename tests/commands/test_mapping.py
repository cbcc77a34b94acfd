import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gtsam
import numpy as np
import pytest
from PIL import Image

from placerec import Map
from placerec.commands import map as map_command
from placerec.datasets.recording import ODOMETRY, read_recording
from placerec.io.poses import poses_from_quaternions, read_poses
from placerec.localization.drives import append_drive, map_drive
from placerec.localization.pictures import open3d_geometries
from placerec.localization.storage.map_file import MapContents
from tests.localization.worlds import at, first_lap, map_of, other_town, poses_of, way_back, write_drive
from tests.support.drift import drifted
from tests.support.sensors import pose_error


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    root, both = tmp_path_factory.mktemp("drives"), [*first_lap()[::2], *way_back()[::-1]]
    write_drive(root / "lap", first_lap())
    write_drive(root / "back", way_back(), at(300, -70, 111) @ poses_of(way_back()))
    write_drive(root / "other", other_town())
    write_drive(root / "drifting", both, drifted(poses_of(both), 0.05), prefix="=")
    map_of(first_lap()).save(root / "town.map")
    return root


@pytest.fixture
def town(drives, run):
    return Path(shutil.copy(drives / "town.map", "town.map"))


def worst_revisit(poses):
    """Metres by which the second pass of `drifting` is wrong against the first."""
    truth = poses_of([*first_lap()[::2], *way_back()[::-1]])
    pairs = [(np.linalg.norm(truth[:20, :3, 3] - truth[b, :3, 3], axis=1).argmin(), b) for b in range(-12, 0)]
    return max(pose_error(*(np.linalg.inv(T[a]) @ T[b] for T in (truth, poses)))[0] for a, b in pairs)


def test_map_keeps_the_given_poses_and_locate_answers_in_order(run, drives):
    assert "20 places" in run("map", drives / "lap", "--out", "new/town.map", "--frames", "0:20")
    assert (Map.open("new/town.map").places.T_map_lidar == poses_of(first_lap()[:20])).all()
    scans = drives / f"back/{len(way_back()) - 3}.bin", drives / "other/0.bin"
    found, unknown = map(json.loads, run("locate", "new/town.map", "--json", *scans).splitlines())
    assert (
        list(found)
        == list(unknown)
        == ["scan", "found", "place", "confidence", "pose", "candidates", "reason", "covariance"]
    )
    assert (found["reason"], unknown["reason"], unknown["covariance"]) == (None, "no match", None)
    assert found["scan"] == str(scans[0]) and found["found"] and found["place"] == found["candidates"][0]
    assert pose_error(way_back()[-3][1], np.array(found["pose"]))[0] < 0.1
    assert (unknown["found"], unknown["place"], unknown["pose"]) == (False, None, None) and unknown["candidates"]
    assert "found at place" in run("locate", "new/town.map", scans[0])
    assert "unknown place" in run("locate", "new/town.map", scans[0], "--near", -500, 0, 50)


@pytest.mark.slow
def test_an_appended_drive_with_good_poses_keeps_its_shape(run, refusal, drives, town):
    run("map", drives / "back", "--out", town, "--append")
    places, count, truth = Map.open(town).places, len(first_lap()), poses_of(way_back())
    assert places.names[count] == "back/0" and (places.T_map_lidar[:count] == poses_of(first_lap())).all()
    assert np.abs(places.T_map_lidar[count:] - truth).max() < 0.05
    assert Map.open(town).locate(way_back()[4][0]).place == "back/4"
    assert "--name" in refusal("map", drives / "back", "--out", town, "--append")


@pytest.mark.slow
def test_the_first_drive_is_not_added_twice_but_a_namesake_is(run, refusal, drives):
    run("map", drives / "lap", "--out", "town.map", "--frames", ":4")
    assert "already has the place 2" in refusal(
        "map", drives / "lap", "--out", "town.map", "--append", "--frames", "2:6"
    )
    write_drive(Path("lap"), first_lap()[:4], at(50) @ poses_of(first_lap()[:4]))
    assert "8 places" in run("map", "lap", "--out", "town.map", "--append")


def test_a_map_that_was_written_meanwhile_is_not_replaced(refusal, drives, town, monkeypatch):
    monkeypatch.setattr(map_command, "append_drive", lambda *_: map_of(first_lap()[:2]).save(town))
    assert "wrote it meanwhile" in refusal("map", drives / "back", "--out", town, "--append")
    assert len(Map.open(town)) == 2


def test_nor_is_one_that_was_written_while_this_one_was_being_saved(refusal, drives, town, monkeypatch):
    map_of(first_lap()[:2]).save("theirs.map")
    monkeypatch.setattr(map_command, "append_drive", lambda *_: None)
    monkeypatch.setattr(MapContents, "update_index", lambda _: Path("theirs.map").replace(town))
    assert "wrote it meanwhile" in refusal("map", drives / "back", "--out", town, "--append")
    assert len(Map.open(town)) == 2


@pytest.mark.parametrize("command", ["map", "loops"])
def test_a_long_drive_spills_beside_the_output_and_leaves_nothing(run, command, monkeypatch):
    monkeypatch.setattr("placerec.localization.storage.places.MAX_HELD_POINTS", 1)
    monkeypatch.setattr("tempfile.tempdir", "absent")
    run(command, write_drive(Path("short"), first_lap()[:3]), "--out", "results/out")
    assert {path.stem for path in Path("results").iterdir()} == {"out"}


@pytest.mark.parametrize("command", ["map", "loops"])
def test_a_choice_of_only_empty_scans_is_refused(refusal, command):
    write_drive(Path("short"), [first_lap()[0], (np.empty((0, 4), np.float32), at())])
    assert "none of the chosen scans" in refusal(command, "short", "--out", "out", "--frames", "1:")
    assert list(Path().iterdir()) == [Path("short")]


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_quietly(drives):
    reader, writer = os.pipe()
    os.close(reader)
    script = "import placerec.cli; placerec.cli.main()"
    command = sys.executable, "-c", script, "locate", drives / "town.map", drives / "other/0.bin"
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.slow
def test_an_append_that_runs_out_of_room_leaves_the_map_whole(drives, town):
    """A limit on the size of files makes the real write fail partway, as a full disk does."""
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({town.stat().st_size},) * 2)"
    script = f"import resource, placerec.cli; {limit}; placerec.cli.main()"
    command = sys.executable, "-c", script, "map", drives / "back", "--frames", ":3", "--out", town, "--append"
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and "town.map: not written" in result.stderr and "Traceback" not in result.stderr
    assert town.read_bytes() == (drives / "town.map").read_bytes() and list(Path().iterdir()) == [town]


@pytest.mark.slow
def test_a_drive_without_a_match_is_refused(refusal, drives, town):
    assert "no scan of other was found" in refusal("map", drives / "other", "--out", town, "--append")
    assert town.read_bytes() == (drives / "town.map").read_bytes()


@pytest.mark.slow
def test_our_own_odometry_is_corrected(drives):
    drive, built = replace(read_recording(drives / "drifting"), pose_origin=ODOMETRY), Map()
    map_drive(built, drive)
    assert worst_revisit(drive.T_world_lidar) > 5 and worst_revisit(built.places.T_map_lidar) < 0.3
    append_drive(built := Map.open(drives / "town.map"), drive.select(slice(20)))
    assert np.abs(built.places.positions[-20:] - poses_of(first_lap()[:40:2])[:, :3, 3]).max() < 0.3


def test_loops_writes_a_table_a_graph_a_picture_and_poses(run, drives):
    run("loops", drives / "drifting", "--out", "loops.csv", "--poses-out", "poses.txt")
    header, *rows = csv.reader(Path("loops.csv").read_text().splitlines())
    assert ",".join(header) == "query,match,confidence,tx,ty,tz,qx,qy,qz,qw" and len(rows) >= len(way_back()) - 1
    truth = poses_of([*first_lap()[::2], *way_back()[::-1]])
    graph, values = gtsam.readG2o("loops.g2o", True)
    assert (values.size(), graph.size()) == (len(truth), len(truth) - 1 + len(rows))
    for edge, (query, match, _, *numbers) in enumerate(rows, len(truth) - 1):
        assert query.startswith("'=") and match.startswith("'=")  # text, not formulas
        query, match = int(query[2:]), int(match[2:])
        T_match_query = poses_from_quaternions("", np.array([numbers], float))[0]
        assert (pose_error(np.linalg.inv(truth[match]) @ truth[query], T_match_query) < (0.2, 1)).all()
        assert graph.at(edge).keys() == [match, query]
        assert graph.at(edge).measured().matrix() == pytest.approx(T_match_query, abs=1e-4)
    assert worst_revisit(read_poses(Path("poses.txt")).T_world_sensor) < 0.3
    assert Image.open("loops.png").width > 1000


@pytest.mark.parametrize("form", ["kitti", "tum"])
def test_without_loops_the_poses_stay_and_an_empty_scan_keeps_its_row(run, form):
    scans = list(first_lap()[:4])
    scans[1] = np.empty((0, 4), np.float32), scans[1][1]
    write_drive(Path("short"), scans)
    assert "0 loops in 3 scans" in run("loops", "short", "--out", "l.csv", "--poses-out", "p.txt", "--poses-form", form)
    assert read_poses(Path("p.txt")).T_world_sensor == pytest.approx(poses_of(scans), abs=1e-6)


def test_view_without_a_display_draws_the_located_scan(run, refusal, drives, town, monkeypatch):
    def red_pixels(path):
        red, green, blue = np.array(Image.open(path).convert("RGB"), int).T
        return np.count_nonzero((red > 200) & (green < 90) & (blue < 50))

    monkeypatch.setattr(sys, "platform", "linux")
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    assert run("view", town).strip() == "town.map.png"
    assert "found at place" in run("view", town, drives / "back/3.bin", "--out", "scan.png")
    assert red_pixels("town.map.png") == 0 and red_pixels("scan.png") > 500
    assert "already exists" in refusal("view", town)


def test_open3d_gets_the_map_its_places_and_the_scan():
    pytest.importorskip("open3d", exc_type=ImportError)
    places = map_of(first_lap()[:3]).places
    cloud, track, scan = open3d_geometries(places, [("", places.scene(1), places.T_map_lidar[1])])
    assert len(track.points) == 3 and max(scan.compute_point_cloud_distance(cloud)) < 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("map LAP --out mine.g2o", "--append to add to it, or --overwrite"),
        ("map LAP --out mine.g2o --append", "not a placerec map"),
        ("map LAP --out none.map --append", "no such map"),
        ("map LAP --out . --overwrite", "is a folder"),
        ("map LAP --out mine.g2o/a.map", "not a writable folder"),
        ("map LAP --out a.map --frames 900:", "none is left"),
        ("map LAP --out a.map --spacing 0", "above 0"),
        ("map LAP --out a.map --drive 07", "holds the drives lap"),
        ("loops LAP --out mine.csv", "mine.g2o: already exists"),
        ("loops LAP --out a.csv --poses-out mine.g2o", "mine.g2o: already exists"),
        ("loops LAP --out a.csv --poses-out a.csv", "one file"),
        ("locate town.map none.bin", "none.bin"),
        ("locate town.map none.bin --model mine.g2o", "Leave out --model"),
        ("view town.map --out mine.g2o --overwrite", "PNG"),
        ("fit --config training_free_kitti", "nothing to train"),
    ],
)
def test_slips_are_refused_and_no_file_is_touched(refusal, drives, town, arguments, message):
    Path("mine.g2o").write_text("mine")
    assert message in refusal(*(drives / "lap" if word == "LAP" else word for word in arguments.split()))
    assert Path("mine.g2o").read_text() == "mine" and {p.name for p in Path().iterdir()} == {"mine.g2o", "town.map"}


def test_the_default_method_imports_no_heavy_library(drives, tmp_path):
    script = """
import contextlib, sys, placerec, placerec.cli
drive, scan = sys.argv[1:]
for command in (["map", drive, "--out", "m"], ["locate", "m", scan], ["loops", drive, "--out", "l.csv"], ["--help"]):
    with contextlib.suppress(SystemExit) if command == ["--help"] else contextlib.nullcontext():
        placerec.cli.main(command)
placerec.load().describe(placerec.read_scan(scan))
assert not {"torch", "lightning", "faiss", "datamodules", "callbacks"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, drives / "other", drives / "other/0.bin"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("command", ["map", "loops"])
def test_a_truncated_scan_is_named_and_left_out(run, command, caplog):
    scan = write_drive(Path("short"), first_lap()[:6]) / "3.bin"
    scan.write_bytes(scan.read_bytes()[:-5])
    assert " 5 " in run(command, "short", "--out", "out")
    assert "3.bin" in caplog.text


@pytest.mark.slow
def test_loops_gives_every_scan_a_pose_whatever_the_spacing(run, drives):
    run("loops", drives / "drifting", "--out", "loops.csv", "--poses-out", "poses.txt", "--spacing", 12)
    assert worst_revisit(read_poses(Path("poses.txt")).T_world_sensor) < 0.5
    run("map", drives / "drifting", "--poses", "poses.txt", "--out", "town.map")


@pytest.mark.slow
def test_map_refuses_odometry_that_restarts_unless_it_may_close_loops(run, refusal):
    truth = poses_of(scans := first_lap()[:30])
    write_drive(Path("reset"), scans, np.concatenate([truth[:20], np.linalg.inv(truth[20]) @ truth[20:]]))
    assert "at scan 20" in (message := refusal("map", "reset", "--out", "town.map")) and "--close-loops" in message
    run("map", "reset", "--out", "town.map", "--close-loops")
    assert np.abs(Map.open("town.map").places.T_map_lidar - truth).max() < 0.3


@pytest.mark.slow
def test_the_poses_of_a_range_of_frames_map_with_that_range(drives, run):
    run("loops", drives / "lap", "--frames", "3:9", "--out", "loops.csv", "--poses-out", "part.txt")
    run("map", drives / "lap", "--frames", "3:9", "--poses", "part.txt", "--out", "part.map")
    assert list(Map.open("part.map").places.names) == read_recording(drives / "lap").names[3:9].tolist()
