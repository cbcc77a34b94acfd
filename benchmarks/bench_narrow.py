"""`locate` and `loops` with narrow views on real scans: a Livox Avia, and NCLT cut to 70°.

python benchmarks/bench_narrow.py DATA [avia] [nclt], where DATA holds `avia` and `nclt_drive`
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from placerec import LoopCloser, Map
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import path_lengths
from placerec.geometry.twists import from_twist
from tests.support.narrow import cut, submaps
from tests.support.sensors import pose_error

SCALE, YAW = 1.02, np.radians(0.05)  # the odometry's errors: a factor, and radians a metre


def scans_of(folder):
    return [(frame.points, frame.T_world_lidar) for frame in read_recording(folder)]


def with_odometry(scans):
    poses = [scans[0][1]]
    for (_, T_earlier), (_, T_later) in pairwise(scans):
        step = np.linalg.inv(T_earlier) @ T_later
        turn = T_later[2, :3] * YAW * np.linalg.norm(step[:3, 3])
        step[:3, 3] *= SCALE
        poses.append(poses[-1] @ step @ from_twist(np.append(turn, np.zeros(3))[None])[0])
    return [(points, T) for (points, _), T in zip(scans, poses, strict=True)]


def summary(errors):
    errors = np.reshape(errors, (-1, 2))
    metres, degrees = errors.max(axis=0, initial=0)
    return f"{(errors > (2, 5)).any(axis=1).sum()} wrong, worst {metres:.2f} m and {degrees:.2f}°"


def report_locate(mapped, queries):
    """A query is a revisit within 5 m of the map. Of the others, every fifth is asked."""
    built = Map()
    for points, T in mapped:
        built.add(points, T)
    truth = np.array([T for _, T in queries])
    is_revisit = np.linalg.norm(built.places.positions[:, :2] - truth[:, None, :2, 3], axis=2).min(axis=1) < 5
    for name, asked in ("single scans", queries), ("submaps", submaps(with_odometry(queries))):
        matches = {row: built.locate(points) for row, (points, _) in enumerate(asked) if is_revisit[row] or not row % 5}
        errors = {row: pose_error(truth[row], match.pose) for row, match in matches.items() if match.found}
        found = f"{is_revisit[list(errors)].sum()} of {is_revisit.sum()} revisits"
        print(f"  locate, {name}: {found}; of {len(matches)} queries {summary(list(errors.values()))}", flush=True)


def report_loops(scans, min_travel):
    closer, truth, given = LoopCloser(), np.array([T for _, T in scans]), with_odometry(scans)
    at_once = sum(closer.add(points, T) is not None for points, T in given)
    corrected, travelled = closer.scan_poses(), path_lengths(truth[:, :3, 3])
    apart = np.linalg.norm(truth[:, None, :2, 3] - truth[:, :2, 3], axis=2)
    apart[travelled[:, None] - travelled < min_travel] = np.inf
    revisits = np.flatnonzero(apart.min(axis=1) < 5)
    earlier = apart[revisits].argmin(axis=1)
    T_true, *others = (
        np.linalg.inv(T[earlier]) @ T[revisits] for T in (truth, np.array([T for _, T in given]), corrected)
    )
    before, after = (np.linalg.norm((T - T_true)[:, :3, 3], axis=1).max() for T in others)
    errors = [pose_error(np.linalg.inv(truth[x.match]) @ truth[x.query], x.T_match_query) for x in closer.loops]
    closed = np.isin(revisits, [loop.query for loop in closer.loops]).sum()
    print(f"  loops: {closed} of {len(revisits)} revisits; {len(errors)} loops, {at_once} at once, {summary(errors)}")
    print(f"  revisits are up to {before:.2f} m off before, and {after:.2f} m after", flush=True)


def avia(data):
    first, second = (scans_of(data / "avia" / name) for name in ("first", "second"))
    report_locate(first, second)
    report_loops(first + second, 50)


def nclt(data):
    scans = scans_of(data / "nclt_drive")
    report_locate(cut(scans[:440], (0, -1)), cut(scans[480:], (0, -1)))
    report_loops(cut(scans, (0, -1)), 80)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for part in avia, nclt:
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            print(part.__name__)
            part(Path(sys.argv[1]))
