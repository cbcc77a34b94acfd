"""Holding places out of training, for drives that come with no published split."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.augmented import augmented_drive
from placerec.datasets.drive import Drive
from placerec.errors import DataError
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol

# The test and validation may take at most these shares of a drive's frames from training, including their gaps.
_TEST_SHARE, _VALIDATION_SHARE = 0.4, 0.15
_MIN_VALIDATION_QUERIES = 20
_MAX_DISTRACTORS = 2000
# This rule defines a revisit for splitting. It is fixed, so that results at different radii use the same frames.
SAME_PLACE = MatchRule(radius=5.0)
AUGMENTED = "augmented"  # the name of a set whose queries are changed copies of scans


@dataclass(frozen=True)
class DriveSplit:
    training: Drive
    validation: Protocol | None  # None if the test left no frames
    test: Protocol


def within(drive: Drive, positions: np.ndarray, radius: float) -> np.ndarray:
    """A mask of the frames within `radius` horizontal metres of any of the M×3 positions."""
    tree = KDTree(drive.horizontal(positions))
    return tree.query(drive.horizontal(drive.positions), distance_upper_bound=radius)[0] < radius


def hold_out_end(drives: Sequence[Drive], gap: float) -> tuple[list[Drive], Protocol]:
    """The frames left for training, and a protocol on augmented copies of the first drive's last stretch.

    The database is thinned and shares no scan with the queries, which keeps the task from being trivial.
    """
    drive = drives[0]
    held_out = np.arange(len(drive)) >= len(drive) - max(2, round(len(drive) * _VALIDATION_SHARE))
    database = drive.spaced(SAME_PLACE.radius)
    database[1::2] &= ~database[:-1:2]  # This leaves frames to query with, even if the steps are long.
    queries = held_out & ~database
    database[np.flatnonzero(database & ~held_out)[:-_MAX_DISTRACTORS]] = False
    if not queries.any():
        raise DataError(f"{drive.name}: {len(drive)} frames are too few to hold some out. Use a longer drive.")
    originals = drive.select(queries)
    copies = replace(augmented_drive(originals), original_ids=originals.frame_ids)
    protocol = Protocol.database_query(AUGMENTED, drive.select(database), copies, SAME_PLACE)
    evaluated = np.concatenate([drive.positions[held_out], protocol.queries.positions])
    clearance = gap + SAME_PLACE.radius  # Training keeps the gap from the queries' matches too.
    return [d.select(~within(d, evaluated, clearance)) if d.world == drive.world else d for d in drives], protocol


def split_drive(drive: Drive, exclude_metres: float, gap: float) -> DriveSplit:
    """Test on a drive's revisits, validate elsewhere, and train at least `gap` metres from both.

    Where no revisit is left for a role, augmented copies of held-out frames take its place.
    """

    def revisits(queries: np.ndarray, database: np.ndarray) -> Protocol:
        return Protocol.loop_closure(
            "revisits",
            drive,
            SAME_PLACE,
            exclude_frames=0,
            exclude_metres=exclude_metres,
            queries=queries,
            database=database,
        )

    def take(candidates: np.ndarray, free: np.ndarray, share: float) -> tuple[Protocol, np.ndarray]:
        """A protocol on as many of the revisiting frames as `share` allows, and the frames still free."""

        def both_passes(count: int) -> np.ndarray:
            # The first pass has nothing to match, so as queries its frames measure false alarms.
            return np.union1d(candidates[:count], loops.truth[candidates[:count]].indices)

        def taken(count: int) -> np.ndarray:
            return free & within(drive, drive.positions[both_passes(count)], gap)

        counts = range(1, len(candidates) + 1)
        count = max(1, bisect_right(counts, share * len(drive), key=lambda n: taken(n).sum()))
        queries = both_passes(count)
        return revisits(queries[free[queries]], free), free & ~taken(count)

    everything = np.ones(len(drive), bool)
    loops = revisits(everything, everything)
    revisiting = np.flatnonzero(loops.has_match)
    if len(revisiting):
        test, free = take(_without_spare_stretch(revisiting, drive.travelled, gap), everything, _TEST_SHARE)
    else:
        (rest,), test = hold_out_end([drive], gap)
        free = np.isin(drive.numbers, rest.numbers)

    spare = np.flatnonzero(free)[revisits(free, free).has_match]
    if len(spare) >= _MIN_VALIDATION_QUERIES:
        validation, free = take(spare, free, _VALIDATION_SHARE)
        return DriveSplit(drive.select(free), validation, test)
    if not free.any():
        return DriveSplit(drive.select(free), None, test)
    (training,), validation = hold_out_end([drive.select(free)], gap)
    return DriveSplit(training, validation, test)


def _without_spare_stretch(revisiting: np.ndarray, travelled: np.ndarray, gap: float) -> np.ndarray:
    """The revisiting frames, without their shortest separate stretch that is long enough for validation."""
    stretches = np.split(revisiting, np.flatnonzero(np.diff(travelled[revisiting]) > 2 * gap) + 1)
    long_enough = sorted((s for s in stretches if len(s) >= _MIN_VALIDATION_QUERIES), key=len)
    return np.setdiff1d(revisiting, long_enough[0]) if len(long_enough) > 1 else revisiting
