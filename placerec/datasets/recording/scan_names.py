"""The time stamps or frame numbers in the names of scan files. The names come in natural order."""

import re
from collections.abc import Callable

import numpy as np

from placerec.io.times import is_date, to_seconds

# A stamp looks like 1700000000_250000000, 1700000000.25 or 1700000000250000. Each form has two groups.
_STAMP = re.compile(r"(?<!\d)(?:([1-9]\d{9})[_-](\d+)|(\d+)\.(\d+)|0*([1-9]\d{8,18})())(?!\d)")
_UPTIME = re.compile(r"(\d+)[_-](\d{1,9})\D*$")  # seconds and nanoseconds, as in 991_150009862
_DATE_TIME = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:[._,-]?(\d+))?")


def stamps_in(names: list[str]) -> np.ndarray | None:
    """(N,) distinct seconds, if the names are time stamps. A date and a time of day are taken as UTC."""
    readers: list[Callable[[list[str]], np.ndarray | None]] = [_unix_times, _dates, _uptimes, _plain_times]
    readings = (read(names) for read in readers)
    return next((each for each in readings if each is not None and len(np.unique(each)) == len(names)), None)


def frame_numbers_in(names: list[str]) -> np.ndarray | None:
    """The last number in the names that rises from each scan to the next."""
    for numbers in zip(*(reversed(re.findall(r"\d+", name)) for name in names), strict=False):
        values = np.array(numbers, float)
        if (np.diff(values) > 0).all() and values[-1] < 1e8:
            return values.astype(np.int64)
    return None


def _unix_times(names: list[str]) -> np.ndarray | None:
    stamps = _last_stamps(names)
    # A date without separators, such as 20240510123059123, reads as a Unix time from 2033 on.
    return stamps if stamps is not None and is_date(stamps[0]) and stamps[0] < 2e9 else None


def _dates(names: list[str]) -> np.ndarray | None:
    matches = [match for name in names if (match := _DATE_TIME.search(name))]
    if len(matches) < len(names):
        return None
    try:
        moments = np.array(["{}-{}-{}T{}:{}:{}".format(*match.groups()) for match in matches], "datetime64[s]")
    except ValueError:
        return None
    fractions = [match[7] or "0" for match in matches]
    if len(names) > 1 and frame_numbers_in(fractions) is not None and "." not in matches[0][0][-len(fractions[0]) - 1]:
        return None  # What follows the date is a frame number, as in 20240510_123059_000042.
    return _joined(list(zip(map(str, moments.astype(np.int64)), fractions, strict=True)))


def _uptimes(names: list[str]) -> np.ndarray | None:
    parts = [(match[1], match[2]) for name in names if (match := _UPTIME.search(name))]
    if len(parts) < len(names) or max(len(fraction) for _, fraction in parts) < 9:
        return None
    # Nanoseconds start over each second, unlike a stamp that follows a frame number or a sensor's number.
    return _joined(parts) if (np.diff([int(fraction) for _, fraction in parts]) < 0).any() else None


def _plain_times(names: list[str]) -> np.ndarray | None:
    """Stamps on any clock, unless the numbers before them put the scans in another order."""
    if (stamps := _last_stamps(names)) is None:
        return None
    leading = {tuple(re.findall(r"\d+", name[: list(_STAMP.finditer(name))[-1].start()])) for name in names}
    return stamps if len(leading) == 1 or (np.diff(stamps) > 0).all() else None


def _last_stamps(names: list[str]) -> np.ndarray | None:
    matches = [_STAMP.findall(name) for name in names]
    if not all(matches):
        return None
    return to_seconds(_joined([("".join(found[-1][::2]), "".join(found[-1][1::2])) for found in matches]))


def _joined(parts: list[tuple[str, str]]) -> np.ndarray:
    """Numbers from the digits of their whole parts and of their fractions."""
    if max(len(fraction) for _, fraction in parts) == 9 and not any(re.match(r"0\d", part[1]) for part in parts):
        parts = [(whole, fraction.zfill(9)) for whole, fraction in parts]  # The nanoseconds lack their padding.
    return np.array([float(f"{whole}.{fraction}") for whole, fraction in parts])
