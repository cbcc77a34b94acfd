"""Time stamps of unknown unit, and files that list them."""

from pathlib import Path

import numpy as np

from placerec.errors import DataError
from placerec.io.pose_columns import find_columns
from placerec.io.tables import read_layout, read_table

TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # units per second
_MAX_SWEEP_STEP, _MAX_KEY_FRAME_STEP = 5.0, 3600.0  # seconds


def to_seconds(stamps: np.ndarray, expect_seconds: bool = False) -> np.ndarray:
    """Convert (N,) stamps to seconds. Their unit (s, ms, us or ns) is inferred from their size and their steps.

    With `expect_seconds`, steps as long as those between key frames do not count as a sign of a smaller unit.
    """
    steps = np.diff(np.unique(stamps))
    step = np.median(steps) if len(steps) else 0
    # Prefer the unit that gives a Unix time between 2001 and 2096, and then one that gives short steps.
    as_dates = [unit for unit in TIME_UNITS.values() if is_date(stamps[0] / unit) and step / unit < _MAX_KEY_FRAME_STEP]
    as_stated = [1.0] if expect_seconds and step < _MAX_KEY_FRAME_STEP else []
    by_step = [unit for unit in TIME_UNITS.values() if step / unit < _MAX_SWEEP_STEP]
    return stamps / [*as_dates, *as_stated, *by_step, 1e9][0]


def is_date(seconds: float) -> bool:
    return 1e9 < seconds < 4e9


def read_times(path: Path) -> np.ndarray:
    """The (N,) seconds in a `times.txt`: its column that is named as a time, or else its last column of numbers."""
    layout = read_layout(path)
    column = find_columns(path, layout.header, layout.text_columns).get("time")
    above = [line for line in layout.preamble if line.strip()]
    if column is None and any("time" in find_columns(path, [line], []) for line in above[:-1]):
        # In a file of one column, a damaged first time would pass for a part of the header.
        raise DataError(f"{path}: {above[-1].strip()!r} under its header is not a time. Correct that line.")
    table = read_table(path, layout.text_columns)
    times = table[:, column.index if column else max(set(range(table.shape[1])) - set(layout.text_columns))]
    if not (is_finite := np.isfinite(times)).all():
        raise DataError(f"{path}: time {is_finite.argmin() + 1} is not finite. Correct it, or remove the file.")
    return (
        times / TIME_UNITS[column.unit]
        if column and column.unit in TIME_UNITS
        else to_seconds(times, expect_seconds=True)
    )
