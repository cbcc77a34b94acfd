"""`track`: follow a drive through a map."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from placerec.commands.drive_options import add_drive_options, log, read_chosen_drive, require_writable
from placerec.datasets.drive import Drive
from placerec.datasets.recording import NO_POSES, read_recording
from placerec.errors import ConfigError, DataError
from placerec.exporting.poses import write_poses
from placerec.files import writing
from placerec.installation import picture_if_possible
from placerec.localization.map import Map
from placerec.localization.tracking.route import track_drive
from placerec.localization.tracking.tracker import Tracker


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec track", description="The drive's own poses, if any, are its odometry.")
    parser.add_argument("map", type=Path, metavar="FILE", help="a map written by `map`")
    parser.add_argument("--out", type=Path, required=True, metavar="POSES", help="a TUM file; a .png goes beside it")
    parser.add_argument(
        "--start",
        type=float,
        nargs=3,
        metavar=("X", "Y", "YAW"),
        help="roughly, in metres and degrees, as `locate` prints",
    )
    add_drive_options(parser, model_help="the map's checkpoint, if it has moved")
    options = parser.parse_args(arguments[1:])
    out = options.out
    if not out.name:
        raise ConfigError(f"{out}: is a folder. Give --out a name like track.txt.")
    pictures = picture_if_possible(out.with_suffix(".png"))
    require_writable([out, *pictures], options.overwrite)
    if out.exists() and out.samefile(options.map):
        raise ConfigError(f"{out}: is the map. Choose another name for the poses.")

    if options.start and not np.isfinite(options.start).all():
        raise ConfigError("--start takes three finite numbers: x and y in metres, and the yaw in degrees.")
    start = options.start and (*options.start[:2], math.radians(options.start[2]))
    tracker = Tracker(Map.open(options.map, options.model), start)
    drive = read_chosen_drive(parser, options, estimate_poses=False)
    if options.spacing and drive.pose_origin == NO_POSES:
        raise ConfigError(f"{drive.name}: has no poses, so its travel is not known in advance. Leave out --spacing.")
    unposed = None if options.spacing else _scans_without_odometry(drive, options)
    route = track_drive(tracker, drive.thinned(options.spacing), unposed)
    if not route.is_tracked.any():
        raise DataError(
            f"{drive.name}: none of its scans was found in {options.map}, so no poses are written. Check that the map "
            "covers its route, or pass a rough `start=`."
        )
    with writing(out) as scratch:
        write_poses(scratch, route.T_map_lidar[route.is_tracked], route.times[route.is_tracked])
    for picture in pictures:
        from placerec.localization.pictures import draw_track

        with writing(picture) as scratch:
            draw_track(tracker.map.places, route.T_map_lidar[:, :3, 3], route.is_tracked, scratch)
    for first, last in route.gaps():
        names = route.names[first] if first == last else f"{route.names[first]} to {route.names[last]}"
        log.info(f"{'Lost' if first else 'Searching'}, and so no pose: {names}.")
    written = ", ".join(map(str, [out, *pictures]))
    print(f"{np.count_nonzero(route.is_tracked)} of {len(route.names)} scans tracked: {written}")


def _scans_without_odometry(drive: Drive, options: argparse.Namespace) -> Drive | None:
    """Those that the reader has skipped for lack of a pose. The tracker needs none."""
    if not drive.skipped:
        return None
    try:
        scans = read_recording(
            options.path, topic=options.topic, pose_topic="none", deskew=options.deskew, estimate_poses=False
        )
    except DataError:  # It is a dataset, or its scans lie in world coordinates and mean nothing without a pose.
        return None
    if not np.isin(drive.names, scans.names).all():
        return None
    is_chosen = (scans.numbers > drive.numbers[0]) & (scans.numbers < drive.numbers[-1]) if options.frames else True
    scans = scans.select(~np.isin(scans.names, drive.names) & is_chosen)
    log.info(f"{drive.name}: {len(scans)} scans have no odometry, and are tracked without.")
    if np.array_equal(scans.times, scans.numbers):  # The times, if there are any, came with the poses.
        seconds_at = make_interp_spline(drive.numbers, drive.times, k=min(len(drive) - 1, 1))
        return replace(scans, times=seconds_at(scans.numbers))
    return scans
