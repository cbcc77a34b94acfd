"""What one drive holds: its route, and a sample of its scans and images."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from placerec.datasets import bev_images
from placerec.datasets.alignment.verdict import check_alignment
from placerec.datasets.drive import Drive
from placerec.errors import DataError
from placerec.geometry.gravity import ground_axes
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol

_SAMPLED = 50
_REVISIT, _REVISIT_AFTER = MatchRule(radius=5.0), 80.0  # metres of travel
_MIN_JUMP = 20.0  # metres


@dataclass(frozen=True, eq=False)
class Track:
    """A drive seen from above."""

    name: str
    world: str
    axes: str  # the world's two horizontal axes, such as "xy"
    positions: np.ndarray  # N×2, metres
    jumps: np.ndarray  # (N-1,) steps that were not driven, such as from one scene to the next
    revisits: np.ndarray  # (N,) frames at a place seen earlier


@dataclass
class Survey:
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    track: Track | None = None  # None for a drive without frames


def survey_drive(drive: Drive) -> Survey:
    skipped = f"{drive.skipped:,} skipped for lack of a scan or a pose" if drive.skipped else "none skipped"
    survey = Survey({"Frames": f"{len(drive):,} found, {skipped}", "Poses": drive.pose_origin})
    if drive.scan_origin:
        survey.facts["Source"] = drive.scan_origin
    if not len(drive):
        return survey
    grid, has_points = drive.sensor.projection, drive.sensor.name != bev_images.SENSOR_NAME
    view = f"range image {grid.height}×{grid.width}, {grid.fov_down:+g}° to {grid.fov_up:+g}°, {grid.max_range:g} m"
    survey.facts["Sensor"] = f"{drive.sensor.name}; {view}" if has_points else drive.sensor.name
    sampled = np.linspace(0, len(drive) - 1, min(_SAMPLED, len(drive))).round().astype(int)
    _add_route(survey, drive)
    if not has_points:
        _add_bevs(survey, drive, sampled)
        return survey
    _add_cameras(survey, drive, _add_scans(survey, drive, sampled))

    alignment = check_alignment(drive)
    if alignment.verdict == "misaligned":
        survey.problems.append(alignment.explanation)
    else:
        survey.facts["Alignment"] = alignment.explanation
    return survey


def _add_route(survey: Survey, drive: Drive) -> None:
    steps, pauses = np.diff(drive.travelled), np.diff(drive.times)
    jumps = (steps > _MIN_JUMP) & (pauses > 5 * np.median(pauses) if len(pauses) else False)
    gaps = f", not counting gaps in the recording ({jumps.sum():,})" if jumps.any() else ""
    survey.facts["Length"] = f"{steps[~jumps].sum():,.0f} m{gaps}"

    # The database is downsampled, or a long stop would pair every frame with every other.
    revisits = Protocol.loop_closure(
        "revisits", drive, _REVISIT, exclude_frames=0, exclude_metres=_REVISIT_AFTER, database=drive.spaced(0.1)
    ).has_match
    survey.facts["Revisits"] = (
        f"{revisits.sum():,} of the frames, within {_REVISIT.radius:g} m of a place passed "
        f"{_REVISIT_AFTER:g} m or more earlier"
    )
    axes = "".join("xyz"[axis] for axis in ground_axes(drive.up))
    survey.track = Track(drive.name, drive.world, axes, drive.horizontal(drive.positions), jumps, revisits)


def _add_scans(survey: Survey, drive: Drive, sampled: np.ndarray) -> list[int]:
    """Report on the sampled scans, and return the frames that could be read."""
    sizes, failures = {}, []
    for frame in sampled.tolist():
        try:
            sizes[frame] = len(drive[frame].points)
        except DataError as error:
            failures.append(error)
    empty = [drive.names[frame] for frame, size in sizes.items() if not size]
    typical = f"; typically {np.median(list(sizes.values())):,.0f} points" if sizes else ""
    survey.facts["Scans"] = f"{len(sampled)} sampled, {len(failures)} unreadable, {len(empty)} empty{typical}"
    if failures:
        survey.problems.append(f"unreadable scans, such as {failures[0]}")
    if empty:
        survey.problems.append(f"scans without points: {', '.join(empty[:5])}. Export them again, or remove them.")
    return list(sizes)


def _add_bevs(survey: Survey, drive: Drive, sampled: np.ndarray) -> None:
    sizes, failures = Counter[int](), []
    for row in drive.rows[sampled].tolist():
        try:
            sizes[np.shape(drive.source.bev(row))[0]] += 1  # type: ignore[arg-type]
        except DataError as error:
            failures.append(error)
    shapes = "".join(f"; {count} of {size}×{size} pixels" for size, count in sizes.items())
    survey.facts["Images"] = f"{len(sampled)} sampled, {len(failures)} unreadable{shapes}"
    survey.facts["Alignment"] = "not checked, since that takes points"
    if failures:
        survey.problems.append(f"unreadable images, such as {failures[0]}")
    if len(sizes) > 1:
        survey.problems.append("the images differ in size, so no one scale fits them. Export them alike.")


def _add_cameras(survey: Survey, drive: Drive, frames: list[int]) -> None:
    try:
        views = [camera for frame in frames for camera in drive.source.cameras(int(drive.rows[frame]))]
        shapes = {name: camera.image().shape for name, camera in {view.name: view for view in views}.items()}
    except DataError as error:
        survey.problems.append(f"the cameras cannot be used: {error}")
        return
    counts = Counter(view.name for view in views)
    cameras = [f"{name} ({w}×{h}, for {counts[name]} of {len(frames)})" for name, (h, w, _) in shapes.items()]
    survey.facts["Cameras"] = ", ".join(cameras) or "none for the sampled scans"
