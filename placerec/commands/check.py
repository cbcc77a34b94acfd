"""`check`: say what a dataset or drive holds and what is wrong with it."""

import argparse
from collections.abc import Callable
from pathlib import Path

from placerec.cache import cache_root, digest
from placerec.commands.drive_options import add_recording_options, contents_of, require_writable
from placerec.commands.flags import with_flags
from placerec.datasets.drive import Drive, WithheldPoses
from placerec.diagnosis.survey import Survey, survey_drive
from placerec.diagnosis.trajectory_plot import draw_tracks
from placerec.errors import ConfigError, DataError
from placerec.simulation.output import is_synthetic


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec check", description="Exits with status 1 if something is wrong.")
    parser.add_argument("path", type=Path, help="a dataset's folder, a folder of scans, or a bag")
    parser.add_argument("--drive", action="append", metavar="NAME", help="check only this drive; may be repeated")
    parser.add_argument("--picture", type=Path, metavar="PNG", help="the trajectory picture (default: in the cache)")
    parser.add_argument("--overwrite", action="store_true", help="let --picture replace an existing file")
    add_recording_options(parser)
    options = parser.parse_args(arguments[1:])
    path, picture = options.path, _picture_path(options.path, options.picture, options.overwrite)

    contents = contents_of(parser, options)
    names = ", ".join(contents.drives)
    if unknown := [name for name in options.drive or () if name not in contents.drives]:
        raise ConfigError(f"{path}: has no drive {unknown[0]}. Choose --drive from {names}.")
    print(f"{path}: recognised as {contents.title}{' (synthetic)' if is_synthetic(path) else ''}. Drives: {names}")

    is_optional = not options.drive and len(contents.drives) > 1
    surveys = {name: _report(name, contents.drives[name], is_optional) for name in options.drive or contents.drives}
    tracks = [survey.track for survey in surveys.values() if survey.track]
    if tracks:
        draw_tracks(tracks, picture)
        print(f"\nTrajectory picture: {picture}", flush=True)

    problems = [f"{name}: {problem}" for name, survey in surveys.items() for problem in survey.problems]
    if problems:
        others = f" ({len(problems) - 1} more listed above.)" if problems[1:] else ""
        raise DataError(f"{path}, drive {problems[0]}{others}")
    if not any("Frames" in survey.facts for survey in surveys.values()):
        raise DataError(f"{path}: none of its drives has poses. Download a sequence whose poses are public.")
    if not tracks:
        raise DataError(f"{path}: has poses but none of their scans. Download the LiDAR scans into it.")
    print("No problems found.")


def _report(name: str, read: Callable[[], Drive], is_optional: bool) -> Survey:
    """Survey and print one drive. One that cannot be read does not hide the others."""
    print(f"\n{name}", flush=True)
    try:
        survey = survey_drive(read())
    except DataError as error:
        is_unused = is_optional and isinstance(error, WithheldPoses)
        survey = Survey({"Left out": str(error)}) if is_unused else Survey(problems=[str(error)])
    for label, text in [*survey.facts.items(), *(("PROBLEM", problem) for problem in survey.problems)]:
        print(f"  {label:<10} {with_flags(text, 'check')}", flush=True)
    return survey


def _picture_path(data: Path, chosen: Path | None, overwrite: bool) -> Path:
    if chosen is None:
        return cache_root() / "trajectories" / f"{digest([data.resolve()])[:12]}.png"
    if chosen.suffix.lower() != ".png":
        raise ConfigError(f"{chosen}: the picture is a PNG. Give --picture a name that ends in .png.")
    if chosen.resolve().is_relative_to(data.resolve()):
        raise ConfigError(f"{chosen}: lies in the dataset, which is never written to. Choose another --picture.")
    require_writable([chosen], overwrite)
    return chosen
