"""`map`: build a map from a drive or a merged cloud, add a drive or another map to one, or take a drive out."""

import argparse
from dataclasses import replace
from pathlib import Path

from placerec.commands.drive_options import add_drive_options, read_chosen_drive, require_writable
from placerec.errors import ConfigError, DataError
from placerec.files import file_stamp
from placerec.io.merged_clouds import METRES_PER_UNIT
from placerec.localization.cloud.mapping import map_cloud
from placerec.localization.cloud.tiles import is_cloud
from placerec.localization.drives import append_drive, map_drive
from placerec.localization.map import Map, require_replaceable
from placerec.localization.merging import merge_maps, remove_drive
from placerec.localization.odometry import require_no_false_jump
from placerec.localization.storage.map_file import is_map

_FOR_CLOUDS = "units", "up"
_FOR_BOTH = "path", "out", "name", "overwrite", "cloud"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "placerec map", description="Build a map from a drive or a merged cloud, or change the drives that it holds."
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the map")
    parser.add_argument("--append", action="store_true", help="bend the drive, or another map, to fit FILE, and add it")
    parser.add_argument("--name", help="the drive's name in the map (default: its folder's)")
    parser.add_argument("--remove", metavar="NAME", help="take this drive out of FILE")
    parser.add_argument("--close-loops", action="store_true", help="treat the poses as odometry, and correct them")
    add_drive_options(parser, required=False)
    group = parser.add_argument_group("a merged cloud or a folder of its tiles, in place of DRIVE")
    group.add_argument(
        "--cloud",
        action=argparse.BooleanOptionalAction,
        help="whether a folder holds tiles or scans (default: told from their points)",
    )
    group.add_argument("--units", choices=METRES_PER_UNIT, help="of its coordinates (default: a LAS file's own, or m)")
    group.add_argument(
        "--up", type=float, nargs=3, metavar=("X", "Y", "Z"), help="against gravity (default: found from the cloud)"
    )
    options = parser.parse_args(arguments[1:])
    out, changes = options.out, options.append or options.remove is not None
    if (options.path is None) == (options.remove is None):
        raise ConfigError("Give either a drive or a cloud to map, or --remove with the name of one in the map.")
    if changes and options.overwrite:
        raise ConfigError("--overwrite makes a new map, and contradicts --append and --remove. Pass one of them.")
    if out.is_file() and not (changes or options.overwrite):
        raise ConfigError(f"{out}: already exists. Pass --append to add to it, or --overwrite to replace it.")
    require_writable([out], overwrite=True)
    require_replaceable(out)

    stamp = _stamp(out)
    scratch = out.resolve().parent  # the temporary folder may be small, or in memory
    if _is_cloud_wanted(parser, options):
        built = map_cloud(options.path, name=options.name, units=options.units, up=options.up, scratch=scratch)
    else:
        built = Map.open(out, options.model, scratch) if changes else Map(options.model, scratch)
        _change(built, parser, options)
    built.save(out, lambda: _require_unchanged(out, stamp))  # indexing and writing a large map take a while
    print(f"{out}: {len(built)} places, {out.stat().st_size / 1e6:.1f} MB")


def _is_cloud_wanted(parser: argparse.ArgumentParser, options: argparse.Namespace) -> bool:
    """Options that the path's kind has no use for are refused."""
    path = options.path
    given = [name for name, value in vars(options).items() if value != parser.get_default(name)]
    is_drive = path is None or (path.is_dir() and not {"poses", "reader"}.isdisjoint(given))
    if not (options.cloud if options.cloud is not None and path else not is_drive and is_cloud(path)):
        if unused := [name for name in given if name in _FOR_CLOUDS]:
            raise ConfigError(f"--{unused[0]} is only for a merged cloud. Leave it out, or pass --cloud for tiles.")
        return False
    if options.append:
        raise ConfigError(
            f"{path}: is a merged cloud, which cannot be bent to fit a map. Map it, and append drives to that map."
        )
    if options.model:
        raise ConfigError(
            f"{path}: is a merged cloud, and a trained model knows only the scans of its own sensor. Leave out --model."
        )
    if unused := [name for name in given if name not in _FOR_CLOUDS + _FOR_BOTH]:
        flag = ("--no-" if getattr(options, unused[0]) is False else "--") + unused[0].replace("_", "-")
        raise ConfigError(
            f"{path}: is a merged cloud, and {flag} is only for a drive. Leave it out, or pass --no-cloud."
        )
    return True


def _change(built: Map, parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.remove is not None:
        remove_drive(built, options.remove)
    elif options.path.is_file() and is_map(options.path):
        if not options.append:
            raise ConfigError(f"{options.path}: is a map already. Pass --append to merge it into {options.out}.")
        merge_maps(built, Map.open(options.path, options.model), options.name)
    else:
        drive = read_chosen_drive(parser, options)
        if options.check_poses and not (options.append or options.close_loops):
            require_no_false_jump(drive)
        drive = replace(drive.thinned(options.spacing), name=options.name or drive.name)
        if options.append:
            append_drive(built, drive)
        else:
            map_drive(built, drive, options.close_loops)


def _require_unchanged(path: Path, stamp: str | None) -> None:
    if _stamp(path) != stamp:
        raise DataError(f"{path}: left as it is, because something else wrote it meanwhile. Run this command again.")


def _stamp(path: Path) -> str | None:
    return file_stamp(path) if path.exists() else None
