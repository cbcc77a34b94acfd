"""How the time of `loops` grows with a synthetic drive, and the whole command against another checkout.

python benchmarks/bench_loops.py [--frames 2000 20000] [--drive DRIVE --baseline CHECKOUT]
"""

import argparse
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import numpy as np
from timing import Command, compare

from placerec import LoopCloser
from placerec.simulation.town import Town
from placerec.simulation.trip import laps
from tests.support.sensors import Lidar, spinning


def scans_of_towns():
    """Two laps of one town after another, so that half of the scans revisit a place in a drive of any length."""
    lidar, rng = Lidar(spinning(16, -15, 15, 150)), np.random.default_rng(0)
    for seed in count():
        town = Town(seed, 1)
        for points, T in lidar.drive(town, laps(town, 2), 2, rng):
            T[0, 3] += 300 * seed
            yield points, T


def time_growth(sizes):
    """One drive is closed at each size, since a shorter one would only repeat its start."""
    closer, scans, seconds = LoopCloser(), scans_of_towns(), []
    warm = LoopCloser(min_travel=4)
    for scan in islice(scans_of_towns(), 10):
        warm.add(*scan)
    warm.close()
    print("Synthetic frames, in CPU time")
    for size in sorted(sizes):
        for scan in islice(scans, size - len(seconds)):
            start = time.process_time()
            closer.add(*scan)
            seconds.append(time.process_time() - start)
        start = time.process_time()
        loops, closing = closer.close().loops, time.process_time() - start
        print(
            f"  {size:7}: {sum(seconds) + closing:7.1f} s, of which {closing:.1f} s to judge {len(loops)} loops; "
            f"the longest `add` takes {max(seconds):.2f} s",
            flush=True,
        )


def time_command(drive, baseline):
    with tempfile.TemporaryDirectory() as folder:
        arguments = "loops", drive, "--out", Path(folder, "loops.csv"), "--overwrite"
        commands = {str(baseline): Command(*arguments, program=(sys.executable, baseline / "main.py"))}
        compare(f"`loops` on {drive.name}", commands | {"this checkout": Command(*arguments)}, rounds=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="*", default=[2000, 20_000])
    parser.add_argument("--drive", type=Path, default=Path("data/nclt_drive"))
    parser.add_argument("--baseline", type=Path, help="the folder of another checkout")
    options = parser.parse_args()
    if options.baseline:
        time_command(options.drive, options.baseline)
    time_growth(options.frames)
