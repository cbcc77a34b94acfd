"""`loops`: find a drive's loop closures, and correct its drift with them."""

import argparse
import csv
from pathlib import Path

import numpy as np

from placerec.commands.drive_options import add_drive_options, log, read_chosen_drive, require_writable
from placerec.errors import ConfigError
from placerec.exporting.poses import write_poses
from placerec.files import writing
from placerec.installation import picture_if_possible
from placerec.localization.drives import find_loops, poses_of_all_scans
from placerec.localization.loops import LoopCloser
from placerec.localization.map import Map
from placerec.localization.pose_graph import g2o_lines, pose_numbers

_COLUMNS = "query", "match", "confidence", "tx", "ty", "tz", "qx", "qy", "qz", "qw"
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec loops", description="Find loops by appearance, and correct the drift.")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV", help="a .g2o and a .png go beside it")
    parser.add_argument("--poses-out", type=Path, metavar="FILE", help="the corrected poses, one for each scan")
    parser.add_argument("--poses-form", choices=("kitti", "tum"), default="kitti", help="of --poses-out")
    parser.add_argument("--min-travel", type=float, metavar="METRES", help="around a loop (default: 50 outdoors)")
    add_drive_options(parser)
    options = parser.parse_args(arguments[1:])
    table, poses_out = options.out, options.poses_out
    if not table.name:
        raise ConfigError(f"{table}: is a folder. Give --out a name like loops.csv.")
    graph, pictures = table.with_suffix(".g2o"), picture_if_possible(table.with_suffix(".png"))
    outputs = [table, graph, *pictures, *([poses_out] if poses_out else [])]
    require_writable(outputs, options.overwrite)

    closer = LoopCloser(Map(options.model, scratch=table.resolve().parent), options.min_travel)
    drive = read_chosen_drive(parser, options)
    closure, places = find_loops(closer, drive.thinned(options.spacing)).close(), closer.map.places
    if not len(closure.loops):
        log.warning(f"{drive.name}: no revisit was found in its {drive.travelled[-1]:.0f} m.")
    with writing(table) as scratch:
        _write_table(scratch, places.names, closure.loops)
    with writing(graph) as scratch:
        scratch.write_text("".join(g2o_lines(closer.odometry, np.concatenate([closure.steps, closure.loops]))))
    for picture in pictures:
        from placerec.localization.pictures import draw_loops

        with writing(picture) as scratch:
            draw_loops(places, closure.loops, closure.T_map_lidar if poses_out else None, scratch)
    if poses_out:
        with writing(poses_out) as scratch:
            write_poses(
                scratch, poses_of_all_scans(closer, drive), drive.times if options.poses_form == "tum" else None
            )
    print(f"{len(closure.loops)} loops in {len(places)} scans: {', '.join(map(str, outputs))}")


def _write_table(path: Path, names: list[str], loops: np.ndarray) -> None:
    # A spreadsheet would run a name that looks like a formula. The apostrophe marks it as text.
    names = [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in names]
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        poses = pose_numbers(loops["T_first_second"])
        for (match, query, _, confidence, *_), T_match_query in zip(loops.tolist(), poses, strict=True):
            numbers = (f"{number:.6f}" for number in (confidence, *T_match_query))
            writer.writerow([names[query], names[match], *numbers])
