"""A cloud's files or array to blocks in metres, and refusing coordinates that would give a wrong map."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from placerec.errors import ConfigError, DataError
from placerec.io.clouds import has_return
from placerec.io.merged_clouds import CHUNK, METRES_PER_UNIT, read_chunks, stated_units
from placerec.localization.cloud.blocks import FINEST, MAX_COORDINATE, Blocks, Key
from placerec.localization.cloud.surfels import Surfels
from placerec.progress import with_progress

log = logging.getLogger(__name__)

MAX_HELD, MAX_BLOCKS = 400_000_000, 300_000  # points after downsampling (2.4 GB), and blocks (about 200 km²)
MAX_SPACING = 1.5  # metres between points
_MAX_ROUNDING = 0.125  # metres between the values that a coordinate can take
_MAX_DEGREES = 0.5  # The width in x and y of a cloud that is in longitude and latitude, at most.
_SAMPLED_BLOCKS, _SAMPLES = 24, 500
_UNITS_ADVICE = f"If it is not in metres, give `units=`, as one of {', '.join(METRES_PER_UNIT)}."


def load(source: Sequence[Path] | np.ndarray, origin: str, units: str | None) -> Blocks:
    """From files, or from an N×3 array. `origin` names them in messages."""
    if units is not None and units not in METRES_PER_UNIT:
        raise ConfigError(f"`units=` must be one of {', '.join(METRES_PER_UNIT)}, not {units!r}.")
    blocks, read = Blocks(), 0
    for name, points, scale in _chunks(source, origin, units):
        points = points[has_return(points)]
        points = points[np.abs(points).max(axis=1) * scale.max() < MAX_COORDINATE]
        if not len(points):
            continue
        _require_precision(name, points, scale)
        if not read:
            _require_lengths(name, points)
        blocks.add(points * scale)
        read += len(points)
        if len(blocks) > MAX_BLOCKS or blocks.count > MAX_HELD:
            raise DataError(
                f"{origin}: is past the limit of one map, which is about 200 km², or {MAX_HELD:,} points that lie "
                f"{FINEST} m apart. {_UNITS_ADVICE} Otherwise map a part of it."
            )
    if not read:
        raise DataError(f"{origin}: has no valid point within {MAX_COORDINATE / 1e3:,.0f} km of 0. {_UNITS_ADVICE}")
    blocks.finish()
    log.info(f"{origin}: {read:,} points, or {blocks.count:,} at {FINEST} m apart.")
    return blocks


def typical_blocks(blocks: Blocks) -> list[Key]:
    """A few blocks, chosen in proportion to their points, so that outliers are passed over."""
    keys, sizes = zip(*sorted(blocks.sizes().items()), strict=True)
    shares = (np.arange(_SAMPLED_BLOCKS) + 0.5) / _SAMPLED_BLOCKS
    return [keys[row] for row in np.unique(np.searchsorted(np.cumsum(sizes), shares * sum(sizes)))]


def checked_spacing(blocks: Blocks, origin: str) -> float:
    """The usual metres between the cloud's points."""
    samples = [blocks.points(key) for key in typical_blocks(blocks)]
    spacings = np.concatenate([Surfels.sampled(points, _SAMPLES).spacings for points in samples])
    if (spacing := float(np.median(spacings))) > MAX_SPACING:
        raise DataError(
            f"{origin}: its points lie over {MAX_SPACING} m apart, which shows no surface. {_UNITS_ADVICE} "
            "Otherwise export it with more points."
        )
    return spacing


def _chunks(
    source: Sequence[Path] | np.ndarray, origin: str, units: str | None
) -> Iterator[tuple[object, np.ndarray, np.ndarray]]:
    """Each chunk's file, its N×3 float64 points, and the metres in a unit of x, y and z."""
    given = np.full(3, METRES_PER_UNIT[units or "m"])
    if isinstance(source, np.ndarray):
        yield from ((origin, source[at : at + CHUNK].astype(np.float64), given) for at in range(0, len(source), CHUNK))
        return
    is_told = False
    for path in with_progress(source, "Reading", "file"):
        stated = None if units else stated_units(path)
        if stated is not None and (stated != 1).any() and not is_told:
            log.info(f"{path}: its coordinate system has units of {stated[0]:g} m. The map is in metres.")
            is_told = True
        yield from ((path, points, given if stated is None else stated) for points in read_chunks(path))


def _require_precision(name: object, points: np.ndarray, scale: np.ndarray) -> None:
    """The values are judged and not their type, since a cloud that was once float32 stays rounded in any format."""
    some = points[:: len(points) // _SAMPLES + 1]
    rounded = some.astype(np.float32)
    steps = np.spacing(np.median(np.abs(rounded), axis=0)) * scale
    is_rounded = (steps > _MAX_ROUNDING) & (np.abs(some - rounded) * scale < 0.1 * steps).all(axis=0)
    if len(some) >= 50 and is_rounded.any():
        axis = is_rounded.argmax()
        raise DataError(
            f"{name}: its {'xyz'[axis]} is rounded to steps of {steps[axis]:g} m, as float32 rounds coordinates this "
            "large. Export it again from its source as LAS or float64, or with an offset subtracted."
        )


def _require_lengths(name: object, points: np.ndarray) -> None:
    low, high = np.percentile(points, [1, 99], axis=0)
    width, height = (high - low)[:2].max(), (high - low)[2]
    if len(points) > _SAMPLES and width < _MAX_DEGREES and height > 30 * width > 0 and np.abs(high[:2]).max() <= 360:
        raise DataError(f"{name}: its x and y are degrees of longitude and latitude. Project it, to UTM for example.")
