"""What several commands share: choosing a drive, and guarding the files that they write."""

import argparse
import logging
import os
from pathlib import Path

from placerec.datasets.alignment.verdict import require_aligned
from placerec.datasets.carried import without_carried_points
from placerec.datasets.catalog import Contents, recognise
from placerec.datasets.drive import Drive
from placerec.datasets.recording import NO_POSES, ODOMETRY, require_chosen_scans
from placerec.errors import ConfigError, DataError, require_positive
from placerec.localization.odometry import repair_odometry
from placerec.localization.usable_scans import require_usable_scans

log = logging.getLogger("placerec")

_MODEL_HELP = "rank places by a trained LiDAR checkpoint"


def add_drive_options(parser: argparse.ArgumentParser, required: bool = True, model_help: str = _MODEL_HELP) -> None:
    parser.add_argument(
        "path",
        type=Path,
        nargs=None if required else "?",
        metavar="DRIVE",
        help="a folder of scans, a bag, or a dataset's folder",
    )
    parser.add_argument("--model", type=Path, metavar="CKPT", help=model_help)
    parser.add_argument("--drive", metavar="NAME", help="which of a dataset's drives")
    parser.add_argument("--frames", type=_frame_range, metavar="A:B", help="only the scans from A up to before B")
    parser.add_argument("--spacing", type=float, metavar="METRES", help="keep one scan in this much travel")
    parser.add_argument("--no-check-poses", dest="check_poses", action="store_false", help="trust the given poses")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    add_recording_options(parser)


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a drive")
    group.add_argument("--reader", metavar="MODULE", help="The dataset's reader, if it is not found by itself.")
    group.add_argument(
        "--poses", type=Path, metavar="FILE", help="KITTI, TUM, CSV or g2o poses (default: the folder's)."
    )
    group.add_argument(
        "--extrinsic",
        metavar="T_BODY_LIDAR",
        help="The LiDAR's pose on the body whose poses are given: 'x y z qx qy qz qw', a matrix, or a file of either.",
    )
    group.add_argument("--topic", help="A bag's point cloud topic, or several LiDARs' with commas between them.")
    group.add_argument("--pose-topic", help="A bag's pose topic, /tf or /tf:FRAME; 'none' uses the scans alone.")
    group.add_argument("--no-deskew", dest="deskew", action="store_false", help="The scans are deskewed already.")


def contents_of(
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    odometry_frames: slice = slice(None),
    estimate_poses: bool = True,
) -> Contents:
    names = "reader", "poses", "extrinsic", "topic", "pose_topic", "deskew"
    given = {name: value for name in names if (value := getattr(options, name)) != parser.get_default(name)}
    return recognise(options.path, odometry_frames=odometry_frames, estimate_poses=estimate_poses, **given)


def read_chosen_drive(
    parser: argparse.ArgumentParser, options: argparse.Namespace, estimate_poses: bool = True
) -> Drive:
    """The checked drive, cut to `--frames`. The caller applies `--spacing`, since it may need every scan's pose."""
    require_positive(options, "spacing")
    frames = options.frames or slice(None)
    drives = contents_of(parser, options, frames, estimate_poses).drives
    name = options.drive or (next(iter(drives)) if len(drives) == 1 else None)
    if name not in drives:
        raise ConfigError(f"{options.path}: holds the drives {', '.join(drives)}. Choose one with --drive.")
    drive = drives[name]()
    log.info(drive.summary())
    if not drive.is_cut:
        require_chosen_scans(options.path, len(drive), frames)
        drive = drive.select(frames)
    require_usable_scans(drive)
    drive = without_carried_points(drive)  # They would mislead the checks of the poses too.
    if drive.pose_origin == ODOMETRY:
        drive = repair_odometry(drive)
    elif options.check_poses and drive.pose_origin != NO_POSES:
        try:
            require_aligned(drive)
        except DataError as error:
            raise DataError(f"{error} To use these poses all the same, pass --no-check-poses.") from None
    return drive


def require_writable(paths: list[Path], overwrite: bool) -> None:
    """Before the work starts, so that none is lost."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise ConfigError(f"{', '.join(map(str, paths))}: two of these outputs are one file. Choose other names.")
    for path in paths:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path}: is a folder or a device. Name a file to write.")
        if path.exists() and not overwrite:
            raise ConfigError(f"{path}: already exists. Choose another name, or pass --overwrite.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ConfigError(f"{path}: cannot be written, as {folder} is not a writable folder. Choose another.")


def _frame_range(text: str) -> slice:
    try:
        start, stop = (int(end) if end else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range like 0:440, counted from 0") from None
    return slice(start, stop)
