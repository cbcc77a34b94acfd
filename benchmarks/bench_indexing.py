"""Opening simulated full-size indexes of nuScenes and NCLT, and how finding positives grows with the frames.

python benchmarks/bench_indexing.py

It writes 3 GB of tables and empty scan files to a temporary folder. Each opening has a process of its own, and
its time includes the reader's imports. The files are in the page cache, so a slow disk adds its reading time.
"""

import hashlib
import json
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

SCENES = {"v1.0-trainval": 850, "v1.0-test": 150}
KEY_FRAMES_PER_SCENE = 40
# Captures for each key frame: 77 in all, which gives trainval its 2.6 million rows.
CAPTURES = {
    "LIDAR_TOP": 10,
    **{f"CAM_{side}": 6 for side in ("FRONT", "FRONT_RIGHT", "BACK_RIGHT", "BACK", "BACK_LEFT", "FRONT_LEFT")},
    **{f"RADAR_{side}": 6 for side in ("FRONT_RIGHT", "BACK_RIGHT", "BACK_LEFT", "FRONT_LEFT")},
    "RADAR_FRONT": 7,
}
MAPS = ("boston-seaport",) * 3 + ("singapore-onenorth", "singapore-queenstown", "singapore-hollandvillage")
DATES = ("2012-01-08", "2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05")  # the default test reads these
SCANS_PER_DATE, POSES_PER_DATE = 28_000, 1_000_000
COST = "{:8.2f} s wall{:7.2f} s user{:7.2f} s system{:7.2f} GB"


def token(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def write_nuscenes(root):
    (root / "samples" / "LIDAR_TOP").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for version, scenes in SCENES.items():
        folder = root / version
        folder.mkdir()
        small = {"log": [], "scene": [], "sample": [], "calibrated_sensor": []}
        small["sensor"] = [{"token": token(channel), "channel": channel} for channel in CAPTURES]
        with (folder / "sample_data.json").open("w") as captures, (folder / "ego_pose.json").open("w") as poses:
            for scene in range(scenes):
                rows = nuscenes_scene(root, token(version, scene), MAPS[scene % len(MAPS)], small, rng)
                for file, table in zip((captures, poses), rows, strict=True):
                    file.write(("," if scene else "[") + ",\n".join(table) + ("]" if scene == scenes - 1 else ""))
        for table, rows in small.items():
            (folder / f"{table}.json").write_text(json.dumps(rows, indent=0))


def nuscenes_scene(root, scene, location, small, rng):
    """Add to the small tables, and return rows of sample_data and ego_pose with all the real ones' fields."""
    small["log"].append({"token": scene, "location": location})
    small["scene"].append({"token": scene, "log_token": scene})
    start = 1_526_900_000_000_000 + int(rng.integers(180 * 86400 * 10**6))
    x, street, heading = rng.uniform(0, 1000), 100.0 * int(rng.integers(20)) + rng.random(), rng.random()
    rotation = json.dumps([np.cos(heading), 1e-3 * heading, 2e-3 * heading, np.sin(heading)], indent=0)
    samples = [token(scene, frame) for frame in range(KEY_FRAMES_PER_SCENE)]
    small["sample"] += [
        {"token": sample, "scene_token": scene, "timestamp": start + 500_000 * frame}
        for frame, sample in enumerate(samples)
    ]
    captures, poses = [], []
    for channel, rate in CAPTURES.items():
        mounting = token(scene, channel)
        small["calibrated_sensor"].append(
            {"token": mounting, "sensor_token": token(channel), "translation": [1, 0, 2], "rotation": [1, 0, 0, 0]}
            | {"camera_intrinsic": np.eye(3).tolist() if "CAM" in channel else []}
        )
        for number in range(rate * KEY_FRAMES_PER_SCENE):
            own, stamp, key = f"{mounting[:28]}{number:04x}", start + 500_000 * number // rate, number % rate == 0
            name = f"{channel}/n008-2018-08-30-10-33-52-0400__{channel}__{stamp}.pcd.bin"
            captures.append(
                f'{{\n"token": "{own}",\n"sample_token": "{samples[number // rate]}",\n"ego_pose_token": "{own}",\n'
                f'"calibrated_sensor_token": "{mounting}",\n"timestamp": {stamp},\n"fileformat": "pcd",\n'
                f'"is_key_frame": {"true" if key else "false"},\n"height": 900,\n"width": 1600,\n'
                f'"filename": "{"samples" if key else "sweeps"}/{name}",\n"prev": "{own}",\n"next": "{own}"\n}}'
            )
            poses.append(
                f'{{\n"token": "{own}",\n"timestamp": {stamp},\n"rotation": {rotation},\n'
                f'"translation": [\n{x + 2.5 * number / rate},\n{street},\n0.0\n]\n}}'
            )
            if key and channel == "LIDAR_TOP":
                (root / "samples" / name).touch()
    return captures, poses


def write_nclt(root):
    (root / "ground_truth").mkdir(parents=True)
    start = 1_326_030_000_000_000
    angle = np.linspace(0, 6, POSES_PER_DATE)
    times = np.linspace(start, start + 200_000 * SCANS_PER_DATE, POSES_PER_DATE)
    rows = np.column_stack([times, 900 * np.cos(angle), 900 * np.sin(angle), angle, angle / 99, angle / 77, angle - 3])
    np.savetxt(root / "poses.csv", rows, "%d" + ",%.18f" * 6)
    for date in DATES:
        (root / "ground_truth" / f"groundtruth_{date}.csv").hardlink_to(root / "poses.csv")
        (root / date / "velodyne_sync").mkdir(parents=True)
        for scan in range(SCANS_PER_DATE):
            (root / date / "velodyne_sync" / f"{start + 777 + 200_000 * scan}.bin").touch()


def open_nuscenes(root):
    from placerec.datasets import nuscenes

    drives = {name: nuscenes.read_drive(root, name) for name in nuscenes.list_drives(root)}
    return sum(len(nuscenes.lcpr_roles(root, name)[drive.numbers]) for name, drive in drives.items())


def open_nclt(root):
    from placerec.datasets import nclt

    return sum(len(nclt.read_drive(root, date)) for date in nclt.list_drives(root))


def usage():
    """Seconds on the clock, of user CPU and of system CPU, and this process's peak memory in GB."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return np.array([time.perf_counter(), used.ru_utime, used.ru_stime, peak / 1e9])


def measured(function, root):
    before = usage()
    frames, after = function(root), usage()
    return f"{frames:9,} frames{COST.format(*(after - before)[:3], after[3])}"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def time_opening(title, write, open_all):
    print(f"\n{title}")
    with tempfile.TemporaryDirectory() as scratch:
        root, os.environ["PLACEREC_CACHE"] = Path(scratch) / "data", f"{scratch}/cache"
        in_new_process(write, root)
        print(f"  tables: {sum(path.stat().st_size for path in root.glob('*/*.[cj]s*')) / 1e9:.2f} GB")
        for opening in ("first", "again"):
            print(f"  {opening}{in_new_process(measured, open_all, root)}")


def find_positives(count):
    """Three laps at a frame a metre. The lap grows with the frames, so each frame keeps as many positives."""
    from placerec.datasets.drive import Drive, ScanFiles
    from placerec.datasets.nclt import SENSOR, read_scan
    from placerec.geometry.transforms import pose
    from placerec.retrieval.matching import MatchRule, TrainingLabels

    rows = np.arange(count)
    angle = rows * 6 * np.pi / count
    radius = count / (6 * np.pi) + angle / 9
    positions = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), np.zeros(count)])
    poses = pose(np.broadcast_to(np.eye(3), (count, 3, 3)), positions)
    drive = Drive("laps", "laps", SENSOR, ScanFiles([], read_scan), rows, rows, rows.astype(str), poses, rows, "")
    before = usage()
    pairs = TrainingLabels([drive], MatchRule(radius=10.0)).positives.nnz
    return pairs, usage() - before


def time_positives():
    print("\nFinding positives within 10 m: the median of five new processes, and the memory that it adds")
    counts = (28_000, 280_000)
    rounds = [[in_new_process(find_positives, count) for count in counts] for _ in range(5)]
    costs = np.median([[cost for _, cost in results] for results in rounds], axis=0)
    for count, (pairs, _), cost in zip(counts, rounds[0], costs, strict=True):
        print(f"  {count:9,} frames{pairs:12,} pairs{COST.format(*cost)}")
    print(
        "  ten times the frames: {:.1f}x wall, {:.1f}x user, {:.1f}x system, {:.1f}x memory".format(
            *costs[1] / costs[0]
        )
    )


if __name__ == "__main__":
    captures = SCENES["v1.0-trainval"] * KEY_FRAMES_PER_SCENE * sum(CAPTURES.values())
    time_opening(f"nuScenes: trainval ({captures:,} rows) and test, with LCPR's split", write_nuscenes, open_nuscenes)
    time_opening(f"NCLT: {len(DATES)} dates, each with {POSES_PER_DATE:,} poses", write_nclt, open_nclt)
    time_positives()
