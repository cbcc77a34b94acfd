"""What the names in a pose file's header mean."""

import re
from dataclasses import dataclass
from pathlib import Path

from placerec.errors import DataError

# Names are matched in lower case, with "_" between words and without their unit. Earlier patterns win.
_ROS_PREFIX = r"(field_)?(pose_|transform_)*"
_ANY_PREFIX = r"(\w+_)?"  # Exporters put the topic's or the message's name first.
_PATTERNS = {
    **{
        axis: (
            rf"{_ROS_PREFIX}(p|t|pos|position|trans|translation|p_rs_r|utm)?_?{axis}",
            other_names,
            rf"{_ANY_PREFIX}(pos|position|translation)_{axis}",
        )
        for axis, other_names in zip("xyz", ("east(ing)?", "north(ing)?", "up|alt(itude)?|height"), strict=True)
    },
    **{
        f"q{axis}": (
            rf"{_ROS_PREFIX}(q|quat|quaternion|o|ori|orientation|r|rot|rotation|q_rs){'?' * (axis == 'w')}_?{axis}",
            rf"{_ANY_PREFIX}(quat|quaternion|orientation|rotation)_{axis}",
        )
        for axis in "xyzw"
    },
    **{name: (name,) for name in ("roll", "pitch", "yaw", "down")},
    "time": (
        rf"{_ANY_PREFIX}header_stamp(_secs?)?",
        r"(time_?)?stamps?(_secs?)?|times?|t|ts|s|secs?|seconds|tv",
        r"(gps|ros|unix|epoch|u)_?time(stamp)?",
    ),
    "frame": (r"(frame|scan)_?(id|idx|index|no|num|number)?",),
}
_SMALL_TIME_UNITS = ("ms", "us", "ns")
_UNITS = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis(econds|ecs?)?",
    "us": "us|µs|μs|usecs?|micros(econds|ecs?)?",
    "ns": "ns|nsecs?|nanos(econds|ecs?)?",
    "m": "m|meters|metres",
    "cm": "cm",
    "mm": "mm",
    "rad": "rad|radians",
    "deg": "deg|degrees|°",
}


@dataclass(frozen=True)
class Column:
    index: int
    unit: str = ""  # a key of _UNITS, where the name states one


def find_columns(path: Path, header: list[str], text_columns: list[int]) -> dict[str, Column]:
    """The columns that the header names, by their meaning: x, qw, yaw, time, frame and so on.

    "fine_time" is a time in a small unit beside another in seconds. It may hold only the fraction of the second.
    """
    named = [_split_unit(index, name) for index, name in enumerate(header)]
    columns = {}
    for meaning, patterns in _PATTERNS.items():
        for pattern in patterns:
            found = [column for name, column in named if re.fullmatch(pattern, name)]
            if meaning == "frame":  # In ROS, a frame_id column holds the name of a coordinate frame, not a number.
                found = [column for column in found if column.index not in text_columns]
            if len(found) > 1 and meaning != "time":
                names = " and ".join(header[column.index] for column in found)
                raise DataError(f"{path}: the columns {names} could each be {meaning}. Remove or rename one.")
            if found:
                columns[meaning] = min(found, key=lambda column: column.unit in _SMALL_TIME_UNITS)
                break
    time = columns.get("time")
    stem = re.sub(r"_secs?$", "", named[time.index][0]) if time else ""
    for name, column in named:
        unit = column.unit if name == stem else _unit_named(name)
        if unit in _SMALL_TIME_UNITS and not (time and time.unit in _SMALL_TIME_UNITS):
            columns.setdefault("fine_time" if time else "time", Column(column.index, unit))
    if "down" in columns and "y" in columns and named[columns["y"].index][0].startswith("north"):
        columns["z"] = columns["down"]
    else:
        columns.pop("down", None)
    return columns


def contradicts_tum(header: list[str]) -> bool:
    """Whether eight names, none of them known, still show that the columns are not time x y z qx qy qz qw."""
    names = [_split_unit(index, name)[0] for index, name in enumerate(header)]
    letters = "".join(name[-1:] for name in names)
    if set("xyzw") <= set(letters):
        return not letters.endswith("xyzxyzw")
    return any(re.fullmatch(r"\w*(q|quat|quaternion|orientation|rotation)_?\d|lat(itude)?", name) for name in names)


def _unit_named(word: str) -> str:
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, word)), "")


def _split_unit(index: int, title: str) -> tuple[str, Column]:
    words = re.findall(r"[^\W_]+|°", title.lower())
    unit = _unit_named(words[-1]) if len(words) > 1 else ""
    return "_".join(words[:-1] if unit else words), Column(index, unit)
