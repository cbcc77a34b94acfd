"""What the checks on a .bin scan cost, and how far KISS-ICP drifts from a drive's own poses.

python benchmarks/bench_reading.py SCAN.bin [DRIVE]    # DRIVE holds scans/ and poses.txt
"""

import sys
from pathlib import Path

import numpy as np
from timing import measure, print_table

from placerec.datasets.recording import read_recording
from placerec.io.scans import read_scan, valid_points


def time_bin(path, repeats=200):
    readers = {"read, drop empty returns": lambda path: valid_points(np.fromfile(path, "4f4")), "read_scan": read_scan}
    contenders = {name: lambda read=read: [len(read(path)) for _ in range(repeats)] for name, read in readers.items()}
    print_table(path.name, measure(contenders), repeats, "scan")


def measure_drift(root):
    given, estimated = read_recording(root), read_recording(root / "scans")
    ends = np.searchsorted(given.travelled, given.travelled + 100)
    starts = np.flatnonzero(ends < len(given))

    def errors(first, last):
        moves = [np.linalg.inv(drive.T_world_lidar[first]) @ drive.T_world_lidar[last] for drive in (given, estimated)]
        return np.linalg.norm((moves[0] - moves[1])[..., :3, 3], axis=-1)

    each = errors(starts, ends[starts])
    print(f"\nKISS-ICP over 100 m: median {np.median(each):.1f} m, mean {each.mean():.1f} m")
    print(f"After {given.travelled[-1]:.0f} m: {errors(0, -1):.1f} m")


if __name__ == "__main__":
    time_bin(Path(sys.argv[1]))
    for root in sys.argv[2:]:
        measure_drift(Path(root))
