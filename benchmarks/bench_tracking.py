"""The tracker from an unknown start: its accuracy on real drives, its covariance, its speed and its memory.

    python benchmarks/bench_tracking.py DATA [real] [covariance] [speed] [memory]

DATA holds `avia`, `site`, `orchard`, `nclt_drive` and `kitti_drive`. For the speed, `kitti_keyframes` takes the place
of `kitti_drive` if it has its scans. `memory` takes a quarter of an hour, and runs only if it is named.
"""

import sys
import time
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from kiss_icp.config import KISSConfig
from kiss_icp.kiss_icp import KissICP
from timing import resident_megabytes

from placerec import Map, Tracker
from placerec.datasets.drive import DerivedSource
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import path_lengths, pose
from placerec.localization.cloud.mapping import map_cloud
from placerec.localization.drives import map_drive
from placerec.simulation.route import INNER_LANE, OUTER_LANE, Leg, ring_road
from placerec.simulation.town import Town
from tests.localization.worlds import map_of, poses_of
from tests.support.sensors import LIDARS
from tests.support.tracking import follow, follow_carried, poor_odometry

INSIDE = 5.0  # metres from a place
FIRST_TOWN = 8000  # no setting was chosen on these towns


@dataclass(frozen=True, eq=False)
class LookingAhead(DerivedSource):
    """NCLT's scans, cut to 70° around the direction of travel."""

    def points(self, row):
        points = self.original.points(row)
        return points[np.abs(np.arctan2(points[:, 0], -points[:, 1])) < np.radians(35)]


def mapped(drive):
    map_drive(built := Map(), drive)
    return built


def scans_of(drive):
    return [(frame.points, frame.T_world_lidar) for frame in drive]


def report(name, built, scans, odometry=None, metres=0.5, counted=None):
    truth = poses_of(scans)
    result = follow(built, scans, poor_odometry(truth) if odometry is None else odometry)
    if counted is None:
        counted = np.linalg.norm(truth[:, None, :3, 3] - built.places.positions, axis=2).min(axis=1) < INSIDE
    travelled, good = path_lengths(truth[:, :3, 3]), result.within(metres)[counted]
    fix = f"{travelled[result.is_tracked][0]:.1f} m" if result.is_tracked.any() else "never"
    print(
        f"{name}: {good.sum()} of {len(good)} within {metres} m, median {np.nanmedian(result.errors[:, 0]):.2f} m; "
        f"first fix {fix}; wrong {[(row, *result.errors[row].round(1).tolist()) for row in result.wrong]}",
        flush=True,
    )
    return result


def real(data):
    avia, second = mapped(read_recording(data / "avia/first")), scans_of(read_recording(data / "avia/second"))
    report("avia/second in avia/first", avia, second)
    report("  without odometry", avia, second, [None] * len(second))

    def site(name):
        folder = data / "site" / name
        return read_recording(folder), read_recording(folder, folder / "odometry.txt").T_world_lidar

    prior = map_cloud(data / "site/prior_map.pcd")
    lap, odometry = site("lap")
    report("site/lap in prior_map.pcd", prior, lap := scans_of(lap), odometry, 1.0, slice(None))
    report("  without odometry", prior, lap, [None] * len(lap), 1.0, slice(None))
    corridor, odometry = site("corridor")
    way_out, way_back = mapped(corridor.select(slice(121))), scans_of(corridor.select(slice(270, None)))
    report("site/corridor from 270, counted indoors", way_out, way_back, odometry[270:], 1.0, slice(22, None))

    orchard = read_recording(data / "orchard")
    even, odd = mapped(orchard.select(slice(0, None, 2))), scans_of(orchard.select(slice(1, None, 2)))
    result = report("odd orchard scans in the even ones", even, odd)
    print(f"  in the second half, which no setting was chosen on: {result.within(0.5)[312:].sum()} of {len(odd[312:])}")
    parts = [odd[start : start + 8] for start in np.random.default_rng(0).integers(313, len(odd) - 8, 31)]
    result = follow_carried(even, parts)
    misled = len({row // 8 for row in result.wrong})
    print(f"  carried 30 times within that half: {result.within(0.5).sum()} of 248 tracked, misled in {misled} stays")
    result = follow(mapped(orchard.select(slice(550))), odd[400:480], poor_odometry(poses_of(odd[400:480])))
    print(f"  80 scans of other rows in a map of 0-549: {result.is_tracked.sum()} poses, {len(result.wrong)} wrong")

    nclt = read_recording(data / "nclt_drive")
    full, revisits = mapped(nclt.select(slice(440))), scans_of(nclt.select(slice(480, None)))
    report("NCLT from 480 in 0-439", full, revisits)
    narrow = replace(nclt, source=LookingAhead(nclt.source))
    cut = scans_of(narrow.select(slice(480, 800)))
    report("  both cut to 70°", mapped(narrow.select(slice(440))), cut)
    report("  only the tracked scans cut to 70°", full, cut)

    result = follow_carried(full, parts := [revisits[10:50], lap[100:130], revisits[90:130]])
    back = path_lengths(poses_of(parts[2])[:, :3, 3])[result.is_tracked[70:]][0]
    print(f"Carried to the site and back: {result.is_tracked[40:70].sum()} poses there, a fix in {back:.1f} m")


def covariance(data):
    holds = []
    for seed, (name, lidar) in enumerate(LIDARS.items(), FIRST_TOWN):
        rng, town = np.random.default_rng(seed), Town(seed, 1)
        streets, lane = ring_road(town)[:3], [INNER_LANE, OUTER_LANE][seed // 2 % 2]
        built = map_of(replace(lidar, snow=False).drive(town, [Leg(streets, 0)], [1.5, 3][seed % 2], rng))
        scans = lidar.drive(town, [Leg(streets, 1, lane)], 1, rng)
        result = follow(built, scans, poor_odometry(poses_of(scans)) if seed % 3 else None)
        holds.append(result.holds_truth[result.is_tracked])
        counts = f"{len(holds[-1])} of {len(scans)} tracked, {len(result.wrong)} wrong"
        print(f"{name:<24}{counts}; the ellipsoids hold {holds[-1].mean(axis=0).round(2)}")
    position, whole = np.concatenate(holds).mean(axis=0)
    print(f"Synthetic: the 95% ellipsoid holds the position in {position:.1%}, and the whole pose in {whole:.1%}.")


def speed(data):
    has_keyframes = (data / "kitti_keyframes/scans").is_dir()
    drive = read_recording(data / ("kitti_keyframes" if has_keyframes else "kitti_drive"))
    built, larger, odometry = mapped(drive.select(slice(0, None, 2))), Map(), poor_odometry(drive.T_world_lidar)
    larger.start_drive("copies", [])
    for copy in range(10):
        for row in range(len(built)):
            T_map_lidar = pose(np.eye(3), np.array([2000.0 * copy, 0, 0])) @ built.places.pose(row)
            larger.places.add(f"{copy}/{row}", T_map_lidar, 0, built.places.scene(row), built.places.descriptors[row])

    kiss = KissICP(KISSConfig(data={"deskew": False}, mapping={"voxel_size": 1.0}, registration={"max_num_threads": 1}))
    trackers = [Tracker(each, drive.T_world_lidar[0]) for each in (built, built, larger)]
    trackers[0].warm_up()
    contenders = {
        "KISS-ICP's step": lambda points, doubles, T: kiss.register_frame(doubles, np.empty(0)),
        "Tracker.update with odometry": lambda points, doubles, T: trackers[0].update(points, T).state,
        "  without odometry": lambda points, doubles, T: trackers[1].update(points).state,
        f"  with odometry, among {len(larger)} places": lambda points, doubles, T: trackers[2].update(points, T).state,
    }
    times, tracked = {name: [] for name in contenders}, dict.fromkeys(contenders, 0)
    for frame, T in zip(drive, odometry, strict=True):
        doubles = frame.points[:, :3].astype(np.float64)
        for name, step in contenders.items():
            start = time.perf_counter()
            state = step(frame.points, doubles, T)
            times[name].append(1000 * (time.perf_counter() - start))
            tracked[name] += isinstance(state, str) and state == "tracking"
    print(f"{len(drive)} full KITTI scans, in a map of {len(built)} of them, on one thread:")
    for name, each in times.items():
        median, p99 = np.percentile(each[1:], [50, 99])
        ratio = np.median(times["KISS-ICP's step"][1:]) / median
        print(f"  {name:<44}median {median:6.1f} ms, p99 {p99:6.1f} ms, {ratio:5.2f}x, {tracked[name]} tracked")


def memory(data):
    drive = read_recording(data / "nclt_drive")
    tracker, scans = Tracker(mapped(drive.select(slice(0, 440, 2)))), scans_of(drive.select(slice(440)))
    tracked = 0
    for count, (points, T) in enumerate(islice(cycle(scans + scans[-2:0:-1]), 100_000), 1):
        tracked += tracker.update(points[::3], T).state == "tracking"
        if count in (1000, 10_000, 50_000, 100_000):
            print(f"After {count:,} updates, {tracked:,} of them tracked: {resident_megabytes():.1f} MB", flush=True)


if __name__ == "__main__":
    for part in sys.argv[2:] or ("real", "covariance", "speed"):
        {each.__name__: each for each in (real, covariance, speed, memory)}[part](Path(sys.argv[1]))
