"""Points, intensities and times from the named fields of a scan file or a ROS message."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from placerec.errors import DataError

_INTENSITY_FIELDS = ("intensity", "intensities", "i", "reflectivity", "reflectance", "remission", "signal")
_TIME_FIELDS = (
    *("t", "time", "times", "timestamp", "timestamps", "time_stamp", "stamp"),
    *("offset_time", "time_offset", "point_time_offset", "gps_time"),
)
_MAX_SWEEP_SECONDS = 0.5  # Common LiDARs sweep at 5 Hz or faster.
_USUAL_SWEEP_SECONDS = 0.1
_STRAY_SHARE = 0.02  # This share of the times, at either end, has no say in the length of the sweep.
_MAX_NEAREST_RETURN = 500.0  # metres; a scan with nothing nearer to its origin was not taken from there


@dataclass(frozen=True, eq=False)
class Cloud:
    """A scan as it was stored: in the sensor's frame or the world's, and not deskewed."""

    origin: str  # the file or message, for error messages
    points: np.ndarray  # N×4, finite; float64 where the file has that precision, else float32
    times: np.ndarray | None = None  # (N,) seconds, on any clock

    def sample(self) -> np.ndarray:
        """The x, y, z of a few hundred points, spread over the scan."""
        return self.points[:: max(1, len(self.points) // 256), :3]

    def is_far_from(self, position: np.ndarray | float) -> bool:
        return len(self.points) > 0 and np.abs(self.sample() - position).max(axis=1).min() > _MAX_NEAREST_RETURN

    def around_sensor(self) -> np.ndarray:
        """N×4 float32 points, provided that they are in the sensor's frame."""
        if self.is_far_from(0.0):
            raise DataError(
                f"{self.origin}: its points lie over {_MAX_NEAREST_RETURN:.0f} m from the origin, so they are in world "
                "coordinates or not in metres. Export metres in the sensor's frame, or read the scans as a drive "
                "with poses in the same world."
            )
        return self.points.astype(np.float32, copy=False)

    def offsets(self, stamp: float) -> np.ndarray | None:
        """(N,) seconds from the scan's `stamp` to each point; from mid-sweep if the two clocks are unrelated."""
        if self.times is None:
            return None
        middle = (self.times.min() + self.times.max()) / 2
        start = min((0.0, stamp), key=lambda start: abs(middle - start))  # Times may be relative or absolute.
        return self.times - (start if abs(middle - start) < _MAX_SWEEP_SECONDS else middle)


def cloud_from_fields(origin: object, fields: Mapping[str, np.ndarray]) -> Cloud:
    """A cloud from (N,) arrays by name. Points without a return, or with a time far outside the sweep, are dropped."""
    fields = {name.lower().removeprefix("scalar_"): values for name, values in fields.items()}
    if not {"x", "y", "z"} <= fields.keys():
        raise DataError(f"{origin}: has the fields {', '.join(fields)}, not x, y and z. Export it as a point cloud.")
    points = np.zeros((len(fields["x"]), 4), np.result_type(np.float32, fields["x"].dtype.newbyteorder("=")))
    intensity = next((name for name in _INTENSITY_FIELDS if name in fields), None)
    with np.errstate(over="ignore", invalid="ignore"):
        for column, name in enumerate(("x", "y", "z", intensity)):
            if name:
                points[:, column] = fields[name]
    valid = has_return(points)
    kept = slice(None) if valid.all() else valid
    points = points[kept]
    scale_intensity(points[:, 3])
    if "time_sec" in fields and "time_nsec" in fields:
        fields["time"] = fields["time_sec"] + 1e-9 * fields["time_nsec"]
    time = next((name for name in _TIME_FIELDS if name in fields), None)
    if time is None or (timing := _seconds(fields[time][kept])) is None:
        return Cloud(str(origin), points)
    seconds, in_sweep = timing
    kept = slice(None) if in_sweep.all() else in_sweep
    return Cloud(str(origin), points[kept], seconds[kept])


def fields_of(records: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a structured array that hold one number a point."""
    fields = {name: records[name] for name in records.dtype.names or ()}
    return {name: values for name, values in fields.items() if values.ndim == 1 and values.dtype.kind in "iuf"}


def has_return(points: np.ndarray) -> np.ndarray:
    """(N,) false for the points that mark a missing return: NaN, beyond float32, or at the origin."""
    with np.errstate(over="ignore", invalid="ignore"):
        extent = np.abs(points[:, 0]) + np.abs(points[:, 1]) + np.abs(points[:, 2])
    return (extent > 0) & (extent < np.finfo(np.float32).max)


def scale_intensity(intensity: np.ndarray) -> None:
    """Bring (N,) intensities to 0-1, in place. NaN becomes 0."""
    if not len(intensity) or (intensity.min() >= 0 and intensity.max() <= 1):
        return
    intensity[~np.isfinite(intensity)] = 0
    bright = np.percentile(intensity[:: max(1, len(intensity) // 4096)], 99)
    # Values up to 2 are reflectances, which exceed 1 on retroreflectors. Larger values are raw counts: those of a byte
    # are divided by 255, and wider ones, which have no standard maximum, by their 99th percentile.
    if bright > 2:
        intensity /= max(255.0, bright)
    np.clip(intensity, 0, 1, out=intensity)


def _seconds(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Point times in seconds and a mask of those within the sweep, or None if the times are too coarse.

    Their unit is inferred from the sweep's length.
    """
    if not len(raw):
        return None
    sample = np.sort(raw[:: max(1, len(raw) // 1024)])  # NaN sorts last.
    strays = int(_STRAY_SHARE * len(sample))
    ends = sample[[strays, -1 - strays]]
    if not np.isfinite(ends).all():
        return None
    first, last = map(float, ends)
    resolution = float(np.spacing(np.abs(ends).max())) if raw.dtype.kind == "f" else 1
    unit = next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if (last - first) * unit <= _MAX_SWEEP_SECONDS), None)
    if unit is None or last - first <= 10 * resolution:
        return None
    with np.errstate(invalid="ignore"):
        seconds, margin = raw.astype(np.float64) * unit, max((last - first) * unit, _USUAL_SWEEP_SECONDS)
    return seconds, (seconds >= first * unit - margin) & (seconds <= last * unit + margin)
