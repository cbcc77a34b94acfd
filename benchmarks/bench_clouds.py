"""Single scans in merged clouds, and the time and memory that a cloud of 100 million points takes.

    python benchmarks/bench_clouds.py DATA [nclt] [site] [large]

DATA holds `nclt_drive` and `site`. The thresholds were set on every fifth of the scans, which are counted apart.
`large` writes a synthetic town of 2.4 GB to the temporary folder, and maps it.
"""

import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from timing import Command, cost_of

from placerec import Map
from placerec.datasets.recording import read_recording
from placerec.io.scans import read_cloud
from placerec.localization.cloud.mapping import map_cloud
from tests.localization.clouds import UTM, share_on
from tests.support.sensors import pose_error

WRONG = 2, 5  # metres and degrees
LOTS, LOT_SIDE, LOT_POINTS = 10, 40.0, 1_000_000  # The synthetic town has 10 × 10 lots.


def mapped(cloud):
    """The map, and the cloud's own points to judge disputed poses by."""
    start = time.process_time()
    built = map_cloud(cloud)
    print(f"  {len(built)} places in {time.process_time() - start:.1f} s of CPU time")
    return built, KDTree(cloud, balanced_tree=False)


def report(title, mapping, drive, rows, is_in_map_frame=True):
    built, tree = mapping
    answers, seconds, worst = Counter(), [], np.zeros(2)
    for frame in (drive[row] for row in rows):
        start = time.process_time()
        match = built.locate(frame.points)
        seconds.append(time.process_time() - start)
        if match.found:
            error = pose_error(frame.T_world_lidar, match.pose) if is_in_map_frame else np.full(2, np.inf)
            worst = np.maximum(worst, error)
            if (error > WRONG).any():
                ours, theirs = (share_on(tree, frame.points, T) for T in (match.pose, frame.T_world_lidar))
                print(
                    f"    scan {frame.name} is {error[0]:.2f} m and {error[1]:.1f}° from its reference. {ours:.0%} of "
                    f"its points lie on the cloud at our pose, and {theirs:.0%} at the reference."
                )
        answers[match.reason or ("WRONG" if (error > WRONG).any() else "right")] += 1
    print(
        f"  {title}: {answers['right']} of {len(rows)} ({answers['right'] / len(rows):.1%}), {dict(answers)}, worst "
        f"{worst[0]:.2f} m and {worst[1]:.2f}°, median {1e3 * np.median(seconds):.0f} ms of CPU time",
        flush=True,
    )


def report_apart(title, mapping, drive, rows):
    report(f"{title}, tuned on", mapping, drive, rows[::5])
    report(f"{title}, the rest", mapping, drive, np.setdiff1d(rows, rows[::5]))


def nclt(data):
    print("NCLT, scans 0-439 merged")
    drive = read_recording(data / "nclt_drive")
    scans = ((frame.points[:, :3], frame.T_world_lidar) for frame in drive.select(slice(440)))
    mapping = mapped(np.concatenate([points @ T[:3, :3].T + T[:3, 3] for points, T in scans]))
    apart = np.linalg.norm(drive.positions[:440, :2] - drive.positions[480:, None, :2], axis=2).min(axis=1)
    report_apart("revisits", mapping, drive, 480 + np.flatnonzero(apart < 5))
    report("5 to 50 m from the mapped route", mapping, drive, 480 + np.flatnonzero((apart >= 5) & (apart < 50)))
    report("farther", mapping, drive, 480 + np.flatnonzero(apart >= 50))


def site(data):
    print("site/prior_map.pcd")
    mapping, lap = mapped(read_cloud(data / "site/prior_map.pcd").points[:, :3]), read_recording(data / "site/lap")
    report_apart("site/lap", mapping, lap, np.arange(len(lap)))
    other = read_recording(data / "nclt_drive")
    report("every tenth scan of NCLT", mapping, other, range(0, len(other), 10), is_in_map_frame=False)


def lot(rng):
    """Points on a square of ground and on the walls of one house."""
    points = rng.uniform(0, 1, (LOT_POINTS, 3))
    low, size = rng.uniform((4, 4, 0), (12, 12, 0)), rng.uniform((12, 12, 5), (24, 24, 15))
    ground, *walls = np.split(points, np.array([6, 7, 8, 9]) * LOT_POINTS // 10)
    for wall, (axis, side) in zip(walls, product((0, 1), (0, 1)), strict=True):
        wall[:, axis] = side
    return np.concatenate([ground * (LOT_SIDE, LOT_SIDE, 0), *(low + wall * size for wall in walls)])


def large(data):
    rng, count = np.random.default_rng(0), LOTS**2 * LOT_POINTS
    with tempfile.TemporaryDirectory() as folder:
        cloud, out = Path(folder) / "town.pcd", Path(folder) / "town.map"
        with cloud.open("wb") as file:
            file.write(f"FIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nPOINTS {count}\nDATA binary\n".encode())
            for corner in product(range(LOTS), range(LOTS), [0]):
                file.write(rng.normal(lot(rng) + UTM + np.multiply(corner, LOT_SIDE), 0.01).tobytes())
        cost = cost_of(Command("map", cloud, "--out", out))
        print(f"A synthetic town of {count:,} points: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB of memory")
        print(f"  {len(Map.open(out))} places, {out.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nclt, site, large)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(__doc__)
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
