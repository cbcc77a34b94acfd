"""A user's scans moved into the LiDAR's frame and deskewed."""

from dataclasses import dataclass

import numpy as np

from placerec.cache import digest
from placerec.datasets.drive import Source
from placerec.datasets.pairing import Pairs, Scans
from placerec.errors import DataError
from placerec.geometry.motion import deskew
from placerec.io.broken import require_few_broken
from placerec.io.clouds import Cloud

_SAMPLES = 12
_MIN_TRAVEL = 5.0  # metres, RMS; on a shorter drive, the scans' centres cannot show which frame the points are in
_MAX_FLOAT32_COORDINATE = 2.0**19  # metres; beyond it float32 steps by over 3 cm


@dataclass(frozen=True, eq=False)
class RecordedScans(Source):
    """Row `i` is the scan of pair `i`."""

    scans: Scans
    pairs: Pairs
    in_world: bool = False  # whether the points are stored in world coordinates
    velocities: np.ndarray | None = None  # M×6, for deskewing
    is_skewed: bool = False  # whether the scans should be deskewed, but their motion is not known

    def points(self, row: int) -> np.ndarray:
        cloud = self.scans.cloud(self.pairs.rows[row])
        if self.in_world:
            return _from_world(cloud, self.pairs.T_world_lidar[row])
        points = cloud.around_sensor()
        if self.velocities is None or self.pairs.times is None:
            return points
        offsets = cloud.offsets(self.pairs.times[row])
        return points if offsets is None else deskew(points, offsets, self.velocities[row])

    def sweep(self, row: int) -> tuple[np.ndarray, np.ndarray | None]:
        if not self.is_skewed:
            return self.points(row), None
        cloud = self.scans.cloud(self.pairs.rows[row])
        return cloud.around_sensor(), cloud.offsets(0.0 if self.pairs.times is None else self.pairs.times[row])

    def recorded(self, row: int) -> np.ndarray:
        return self.scans.cloud(self.pairs.rows[row]).points[:, :3].astype(np.float32)

    def fingerprint(self, row: int) -> str:
        motion: list[object] = [self.pairs.T_world_lidar[row]] if self.in_world else []
        if self.velocities is not None and self.pairs.times is not None:
            motion += [self.velocities[row], self.pairs.times[row]]
        return f"{self.scans.fingerprint(self.pairs.rows[row])}:{digest(motion)}"


def sample_clouds(scans: Scans, rows: np.ndarray) -> dict[int, Cloud]:
    """A few readable, non-empty scans from all over the drive, by their index in `rows`."""
    clouds, broken = {}, []
    for stretch in np.array_split(np.arange(len(rows)), min(_SAMPLES, len(rows))):
        for index in stretch:
            try:
                cloud = scans.cloud(rows[index])
            except DataError as error:
                broken.append(error)
                require_few_broken(list(map(str, broken)), len(rows), "recorded")
                continue
            if len(cloud.points):
                clouds[int(index)] = cloud
                break
    if not clouds and broken:
        raise broken[0]
    if not clouds:
        raise DataError(f"{cloud.origin}: has no points, nor has any other scan of the drive. Export them again.")
    return clouds


def lie_in_world(clouds: dict[int, Cloud], positions: np.ndarray) -> bool:
    """Whether the scans travel along with their poses instead of staying around the origin."""
    if all(cloud.is_far_from(0.0) and not cloud.is_far_from(positions[index]) for index, cloud in clouds.items()):
        return True
    centres, positions = _centres(clouds), positions[list(clouds)]
    return _spread(positions) > _MIN_TRAVEL and _spread(centres - positions) < 0.5 * _spread(centres)


def require_around_sensor(clouds: dict[int, Cloud]) -> None:
    """Refuse scans in world coordinates, which cannot be moved to the sensor's frame without poses."""
    centres = _centres(clouds)
    if _spread(centres) > 2 * np.median([_spread(cloud.sample()) for cloud in clouds.values()]) + _MIN_TRAVEL:
        raise DataError(
            f"{next(iter(clouds.values())).origin}: this and the other scans are in world coordinates, and the drive "
            "has no poses. Pass the sensor's poses with `poses=`, or export the scans in the sensor's frame."
        )


def _from_world(cloud: Cloud, T_world_lidar: np.ndarray) -> np.ndarray:
    if cloud.points.dtype == np.float32 and np.abs(cloud.sample()).max(initial=0) > _MAX_FLOAT32_COORDINATE:
        raise DataError(
            f"{cloud.origin}: float32 cannot hold world coordinates this large to a few centimetres. "
            "Export the scans as LAS, as float64, or in the sensor's frame."
        )
    xyz = (cloud.points[:, :3] - T_world_lidar[:3, 3]) @ T_world_lidar[:3, :3]  # in float64
    return np.column_stack([xyz, cloud.points[:, 3]]).astype(np.float32)


def _centres(clouds: dict[int, Cloud]) -> np.ndarray:
    return np.array([np.median(cloud.sample(), axis=0) for cloud in clouds.values()], np.float64)


def _spread(positions: np.ndarray) -> float:
    return float(np.sqrt(positions.var(axis=0, dtype=np.float64).sum()))
