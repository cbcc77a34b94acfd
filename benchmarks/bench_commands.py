"""Each command from start to exit, on simulated drives of the smallest and the largest scans.

The baseline is a process that does the least that the command could: it starts Python, imports what no such program
can do without, and reads the scans.
"""

import os
import sys
import tempfile
from pathlib import Path

from sizes import two_laps, write_drive
from timing import Command, compare

READ = "import numpy, pathlib; [len(numpy.fromfile(p, 'f4')) for p in sorted(pathlib.Path().glob('drive/scans/*'))[{}]]"


def python(code):
    return Command(program=(sys.executable, "-c", code))


def time_mapping(size, last_scan):
    overwrite = "--overwrite"
    ways = {
        "NumPy reads the scans": python(READ.format(":")),
        "check": Command("check", "drive", "--picture", "check.png", overwrite),
        "map": Command("map", "drive", "--out", "town.map", overwrite),
        "map without poses, once the odometry is cached": Command(
            "map", "drive/scans", "--out", "odometry.map", overwrite
        ),
        "loops": Command("loops", "drive", "--out", "loops.csv", "--poses-out", "poses.txt", overwrite),
    }
    compare(f"{size}: a whole drive", ways, rounds=2)
    ways = {
        "NumPy reads the scan": python(READ.format("-1:")),
        "locate": Command("locate", "town.map", last_scan),
        "view, as a PNG": Command("view", "town.map", last_scan, "--out", "town.png", overwrite),
    }
    compare(f"{size}: one scan", ways, rounds=3)


def time_experiments(size):
    config = "--config", "overlap_transformer_drive", "--data.root", "drive", "--data.gap", 10
    ten_steps = "--trainer.max_epochs", 1, "--data.sampling.batches_per_epoch", 10
    (fit := Command("fit", *config, *ten_steps))()  # fills the cache, as a first run does
    ways = {
        "import Lightning, and read the scans": python(f"import lightning; {READ.format(':')}"),
        "fit: ten steps and one validation": fit,
        "validate": Command("validate"),
        "test, with its report": Command("test"),
        "predict": Command("predict"),
        "export": Command("export", *Path().glob("runs/*/*/best.ckpt"), "--out", "model.onnx"),
    }
    compare(f"{size}: experiments", ways, rounds=1, warm_up=False)


if __name__ == "__main__":
    compare("Starting", {"python -c pass": python("pass"), "placerec --help": Command("--help")})
    for beams in (16, 128):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.environ["PLACEREC_CACHE"] = str(Path("cache").absolute())
            write_drive(Path("drive"), frames := two_laps(beams, spacing=2.0))
            size = f"{len(frames)} scans of {beams} beams and {len(frames[0][0]):,} points"
            time_mapping(size, max(Path("drive/scans").iterdir()))
            time_experiments(size)
            if beams == 16:
                ways = {"python -c pass": python("pass"), "simulate": Command("simulate", "kitti", "--no-cameras")}
                compare("Simulating KITTI's layout", ways, rounds=1, warm_up=False)
            os.chdir(Path.home())
