"""The scans of several LiDARs in one bag, joined in the frame of the first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.cache import digest
from placerec.datasets.folders import nearest
from placerec.datasets.recording.bag_topics import BagScans
from placerec.datasets.recording.transform_tree import TransformTree
from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import transform_points
from placerec.io.clouds import Cloud

_MAX_GAP = 0.1  # seconds between two scans that are joined: half a sweep at 5 Hz


@dataclass(frozen=True, eq=False)
class _Other:
    scans: BagScans
    rows: np.ndarray  # (N,) its scan for each of the first LiDAR's, or -1
    T_first_other: np.ndarray


@dataclass(frozen=True, eq=False)
class JoinedScans(BagScans):
    """Each point is timed from the first LiDAR's stamp, so deskewing also undoes the motion between the stamps."""

    others: Sequence[_Other]
    uses_point_times: bool  # False if each LiDAR's scans are deskewed already

    @property
    def origin(self) -> str:
        return f"{' + '.join([self.topic, *(other.scans.topic for other in self.others)])} in {self.bag.root}"

    def cloud(self, row: int) -> Cloud:
        first, stamp = super().cloud(row), self.stamps[row]
        points, times = [first.points], [self._offsets(first, stamp)]
        for other in self.others:
            if (match := other.rows[row]) >= 0:
                cloud, later = other.scans.cloud(match), (other.scans.nanoseconds[match] - self.nanoseconds[row]) / 1e9
                points.append(transform_points(other.T_first_other, cloud.points))
                times.append(self._offsets(cloud, stamp + later) + later)
        offsets = np.concatenate(times)
        return Cloud(first.origin, np.concatenate(points), offsets if offsets.any() else None)

    def fingerprint(self, row: int) -> str:
        parts: list[object] = [self.uses_point_times]
        for other in self.others:
            if other.rows[row] >= 0:
                parts += [other.scans.fingerprint(other.rows[row]), other.T_first_other]
        return f"{super().fingerprint(row)}:{digest(parts)}"

    def _offsets(self, cloud: Cloud, stamp: float) -> np.ndarray:
        offsets = cloud.offsets(stamp) if self.uses_point_times else None
        return np.zeros(len(cloud.points)) if offsets is None else offsets


def join_scans(parts: list[BagScans], uses_point_times: bool) -> JoinedScans:
    first, others = parts[0], []
    if len({part.topic for part in parts}) < len(parts):
        raise ConfigError("`topic=` names one topic twice. Name each LiDAR once.")
    for part in parts[1:]:
        rows = nearest(part.stamps, first.stamps, _MAX_GAP)
        if (rows < 0).all():
            raise DataError(
                f"{first.bag.root}: {part.topic} has no scan within {_MAX_GAP} s of one of {first.topic}, so they are "
                "on different clocks. Synchronise the LiDARs, or pass one topic."
            )
        others.append(_Other(part, rows, _extrinsic(first, part)))
    return JoinedScans(first.bag, first.topic, first.addresses, first.nanoseconds, others, uses_point_times)


def _extrinsic(first: BagScans, other: BagScans) -> np.ndarray:
    for static_only in (True, False):
        chain = TransformTree.of(first.bag, static_only).chain(first.frame, other.frame)
        if chain is not None and chain.times is None:
            return chain.T_world_sensor[0]
    raise DataError(
        f"{first.bag.root}: no fixed transforms on /tf_static or /tf link {first.frame!r} to {other.frame!r}, so "
        f"{first.topic} and {other.topic} cannot be joined. Record the LiDARs' extrinsics too, or pass one topic."
    )
