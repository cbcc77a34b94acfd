"""Many simulated sites as one drive. A scan is ray-cast when it is read, so nothing is stored."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from placerec.datasets.drive import Drive, Source
from placerec.datasets.sensor import Sensor
from placerec.geometry.range_image import RangeProjection
from placerec.simulation.sites import Site

SENSOR = Sensor(
    "simulated, another at each site", RangeProjection(32, 360, fov_up=30.0, fov_down=-30.0, max_range=80.0)
)
_SITE_GAP = 500.0  # metres between the sites in the drive's world

_site = lru_cache(4096)(Site)


@dataclass(frozen=True, eq=False)
class _Scans(Source):
    length: float
    visit: int
    seeds: np.ndarray  # (N,) of each scan's site
    T_site_lidar: np.ndarray  # N×4×4

    def points(self, row: int) -> np.ndarray:
        seed = int(self.seeds[row])
        return _site(seed, self.length).scan(self.T_site_lidar[row], np.random.default_rng([seed, 2, self.visit, row]))

    def recorded(self, row: int) -> np.ndarray:
        """Nothing, since no file of a user's can hold these scans, and identifying them would cast each once more."""
        return np.empty((0, 3), np.float32)

    def fingerprint(self, row: int) -> str:
        return f"site:{self.seeds[row]}:{self.length}:{self.visit}:{row}:{self.T_site_lidar[row].tobytes().hex()}"


def sites_drive(seeds: range, length: float, scans: int, visit: int = 0) -> Drive:
    """`scans` scans along `length` metres of road at the site of each seed. Drives of the same seeds share a world."""
    poses = []
    for seed in seeds:
        rng = np.random.default_rng([seed, 1, visit])
        poses.append(_site(seed, length).poses((np.arange(scans) + rng.random(scans)) * length / scans, rng))
    source = _Scans(length, visit, np.repeat(seeds, scans), np.concatenate(poses))
    T_world_lidar, rows = source.T_site_lidar.copy(), np.arange(len(source.seeds))
    grid = np.column_stack(np.divmod(rows // scans, int(len(seeds) ** 0.5)))
    T_world_lidar[:, :2, 3] += grid * (_SITE_GAP + length)
    world = f"sites/{seeds.start}-{seeds.stop - 1}"
    return Drive(
        name=f"{world}.{visit}",
        world=world,
        sensor=SENSOR,
        source=source,
        rows=rows,
        numbers=rows,
        names=np.char.mod("%06d", rows),
        T_world_lidar=T_world_lidar,
        times=rows * 0.1,
        pose_origin="the simulator",
    )
