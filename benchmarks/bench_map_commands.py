"""The commands that change, export and track in a map, from start to exit, on simulated and real drives.

    python benchmarks/bench_map_commands.py [FOLDER], where FOLDER holds nclt_drive and orchard

Each drive is split in two parts that pass some of the same places. The baseline, `info`, only starts and opens the map.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from sizes import two_laps, write_drive
from timing import Command, compare

REAL = {"nclt_drive": ("0:440", "480:"), "orchard": ("0:700", "600:")}


class OnCopyOf(Command):
    """A command that changes a map. Each round gets a new copy."""

    def __init__(self, source, *arguments):
        super().__init__(*arguments, "--out", "changed.map")
        self.source = source

    def __call__(self):
        shutil.copyfile(self.source, "changed.map")
        super().__call__()


def time_commands(title, drive, first, second):
    first, second = (drive, "--frames", first), (drive, "--frames", second)
    name = "--name", "second"

    def writing(out, *arguments):
        return Command(*arguments, "--out", out, "--overwrite")

    writing("first.map", "map", *first)()
    writing("second.map", "map", *second, *name)()
    (append := OnCopyOf("first.map", "map", *second, *name, "--append"))()
    shutil.copyfile("changed.map", "both.map")
    ways = {
        "info": Command("info", "first.map"),
        "map": writing("first.map", "map", *first),
        "map --close-loops, both parts": writing("closed.map", "map", drive, "--close-loops"),
        "map --append": append,
        "map --append, of another map": OnCopyOf("first.map", "map", "second.map", "--append"),
        "map --remove": OnCopyOf("both.map", "map", "--remove", "second"),
        "export poses": writing("exported.txt", "export", "first.map"),
        "export a cloud": writing("cloud.pcd", "export", "first.map"),
        "export a grid": writing("grid.yaml", "export", "first.map"),
        "map of that cloud": writing("cloud.map", "map", "cloud.pcd"),
        "track": writing("track.txt", "track", "first.map", *second),
    }
    compare(title, ways, rounds=1, warm_up=False)


if __name__ == "__main__":
    samples = [Path(folder, name).resolve() for folder in sys.argv[1:] for name in REAL]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PLACEREC_CACHE"] = str(Path("cache").absolute())
        for beams in (16, 128):
            write_drive(drive := Path(f"drive_{beams}"), frames := two_laps(beams, spacing=2.0))
            half = len(frames) // 2
            time_commands(f"{len(frames)} scans of {len(frames[0][0]):,} points", drive, f"0:{half}", f"{half}:")
        for drive in samples:
            time_commands(drive.name, drive, *REAL[drive.name])
