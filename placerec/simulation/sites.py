"""Short stretches of road through varied surroundings, each seen by a LiDAR of its own. They train the shipped weights.

A site is a street, a campus, a park, a wood, a hall with rooms, or anything between them.
"""

from dataclasses import dataclass

import numpy as np

from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.simulation.lidar import scan_town
from placerec.simulation.town import BOX, CYLINDER, FOLIAGE, SOLID, WALL

_MARGIN = 65.0  # metres around the road that hold solids
_HILLS = 4  # plane waves that make up the terrain


@dataclass(frozen=True)
class Rig:
    """A LiDAR and its carrier."""

    beams: RangeProjection
    height: float  # metres above the ground
    sway: float  # radians of roll and pitch, one sigma
    wander: float  # metres from the middle of the road, one sigma
    blind: float  # radians of azimuth that the carrier hides
    max_points: int  # what is left after a driver or a SLAM system has thinned the scan

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Rig":
        rows = int(rng.choice([16, 32, 32, 48]))
        up, down = _log_uniform(rng, 2, 50), -rng.uniform(7, 30)
        beams = RangeProjection(rows, 512 if rows == 16 else 360, up, down, rng.uniform(30, 80))
        blind = rng.choice([0, rng.uniform(0, 1.2)])
        mount = rng.uniform(0.7, 2.2), np.radians(rng.uniform(0.3, 4)), rng.uniform(0.4, 2)
        return cls(beams, *mount, blind, int(_log_uniform(rng, 2000, 20_000)))


class Site:
    """A road of `length` metres from the origin, and what stands around it. The seed fixes everything."""

    def __init__(self, seed: int, length: float) -> None:
        self.seed, self.length = seed, length
        rng = np.random.default_rng([seed, 0])
        self.rig, self.half_width = Rig.draw(rng), rng.uniform(2, 8)
        is_indoors = rng.random() < 0.1
        self._curvature = 0.0 if is_indoors or rng.random() < 0.5 else rng.normal(0, 1 / 120)
        self._waves = rng.normal(0, 1 / 25, (2, _HILLS)), rng.uniform(0, 2 * np.pi, _HILLS)
        self._relief = 0.0 if is_indoors else rng.uniform(0, 1.1) ** 2  # metres; slopes reach about 10%
        builders = (_rooms, _clutter) if is_indoors else (_buildings, _trees, _hedges, _clutter)
        self._fixtures = self._bent(np.concatenate([build(self, rng) for build in builders]))
        self._movables = self._bent(_movables(self, rng))

    def poses(self, along: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """N×4×4 `T_site_lidar` at these metres along the road, each in a lane and at a yaw of its own."""
        count, room = len(along), self.half_width - 0.8
        xy = self._on_road(along, rng.normal(0, self.rig.wander, count).clip(-room, room))
        angles = np.column_stack([rng.normal(0, self.rig.sway, (count, 2)), rng.uniform(-np.pi, np.pi, count)])
        return pose(rotation_from_rpy(angles), np.column_stack([xy, np.full(count, self.rig.height)]))

    def scan(self, T_site_lidar: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """N×4 float32 points. Each scan is a visit of its own, with other cars, people and leaves."""
        solids = np.concatenate([self._fixtures, self._movables[rng.random(len(self._movables)) < 0.5]])
        solids["half_size"][solids["shape"] == FOLIAGE] *= rng.uniform(0.85, 1.1)
        points = scan_town(solids, T_site_lidar, self.rig.beams, rng)
        is_seen = np.abs(np.arctan2(points[:, 1], points[:, 0])) >= self.rig.blind / 2
        points = points[is_seen & (rng.random(len(points)) * len(points) < self.rig.max_points)]
        # Rays are cast over flat ground. Shearing the result by the terrain leaves walls and trunks vertical.
        R, origin = T_site_lidar[:3, :3].astype(np.float32), T_site_lidar[:2, 3].astype(np.float32)
        rise = self._terrain(points[:, :3] @ R[:2].T + origin) - self._terrain(origin)
        points[:, :3] += rise[:, None] * R[2]
        return points

    def _terrain(self, xy: np.ndarray) -> np.ndarray:
        directions, phases = (each.astype(np.float32) for each in self._waves)
        return np.sin(xy @ directions + phases) @ np.full(_HILLS, self._relief, np.float32)

    def _on_road(self, along: np.ndarray, aside: np.ndarray) -> np.ndarray:
        """N×2 positions, from metres along the road and to its left."""
        turn = self._curvature * along
        chord = along * np.sinc(turn / (2 * np.pi))
        x, y = chord * np.cos(turn / 2) - aside * np.sin(turn), chord * np.sin(turn / 2) + aside * np.cos(turn)
        return np.column_stack([x, y])

    def _bent(self, solids: np.ndarray) -> np.ndarray:
        """Solids that were placed beside a straight road, moved to the curved one."""
        along, aside = solids["centre"][:, :2].T.copy()
        solids["centre"][:, :2] = self._on_road(along, aside)
        solids["yaw"] += self._curvature * along
        return solids

    def stations(self, gap: float, jitter: float, rng: np.random.Generator) -> np.ndarray:
        """Metres along the road, about `gap` apart. With little `jitter`, a share of the gap, places look alike."""
        along = np.arange(-_MARGIN - rng.uniform(0, gap), self.length + _MARGIN, gap)
        return along + rng.uniform(-0.5, 0.5, len(along)) * gap * jitter

    def scattered(self, count: int, rng: np.random.Generator, reach: float = _MARGIN) -> tuple[np.ndarray, np.ndarray]:
        """Metres along and aside of random spots off the road, `count` of them in each 100 m."""
        count = round(count * (self.length + 2 * _MARGIN) / 100)
        aside = (self.half_width + 1 + reach * rng.random(count) ** 1.5) * rng.choice([-1, 1], count)
        return rng.uniform(-_MARGIN, self.length + _MARGIN, count), aside


def _buildings(site: Site, rng: np.random.Generator) -> np.ndarray:
    rows, gap, disorder = [np.empty(0, SOLID)], _log_uniform(rng, 11, 60), rng.choice([0.01, 0.05, 0.5])
    for side in (-1, 1):
        front = site.half_width + _log_uniform(rng, 1, 25)
        for setback in (front, front + rng.uniform(20, 35)):
            along = site.stations(gap, variety := rng.uniform(0.1, 1), rng)
            along = along[rng.random(len(along)) < rng.uniform(0.1, 1.3)]
            for scale in (0.75, 0.3):  # a house, then its annex
                usual = np.array([gap * scale, 8 + 0.2 * gap, 10 * scale + 1])
                size = usual * np.exp(rng.normal(0, variety / 3, (len(along), 3)))
                yaw = rng.normal(0, disorder, len(along))
                depth = (np.abs(np.sin(yaw)) * size[:, 0] + np.abs(np.cos(yaw)) * size[:, 1]) / 2
                aside = side * (setback + depth + rng.uniform(0, 8 * variety, len(along)))
                rows.append(_solids(BOX, along + rng.normal(0, 0.2 * gap * variety, len(along)), aside, size, yaw=yaw))
    return np.concatenate(rows)


def _trees(site: Site, rng: np.random.Generator) -> np.ndarray:
    spots = [site.scattered(int(_log_uniform(rng, 4, 120)), rng)]
    for side in (-1, 1):
        if rng.random() < 0.4:  # an avenue
            along = site.stations(rng.uniform(5, 15), rng.uniform(0, 0.6), rng)
            along = along[rng.random(len(along)) < 0.85]
            spots.append((along, np.full(len(along), side * (site.half_width + rng.uniform(0.5, 4)))))
    along, aside = np.concatenate(spots, axis=1)
    crown = rng.uniform(3, 8) * np.exp(rng.normal(0, 0.3, len(along)))
    trunk = rng.uniform(1, 3.5, len(along))
    parts = [_solids(CYLINDER, along, aside, np.column_stack([0.07 * crown, 0.07 * crown, trunk + crown / 2]))]
    for scale in (1.0, 0.6):  # Two lobes make a crown irregular.
        x, y = rng.normal([along, aside], 0.6 * (1 - scale) * crown)
        parts.append(_solids(FOLIAGE, x, y, scale * crown[:, None] * rng.uniform(0.7, 1.3, (len(x), 3)), base=trunk))
    return np.concatenate(parts)


def _hedges(site: Site, rng: np.random.Generator) -> np.ndarray:
    """Hedges, fences and garden walls along the road, and bushes."""
    along, aside = site.scattered(int(_log_uniform(rng, 2, 60)), rng, reach=30)
    parts = [_solids(FOLIAGE, along, aside, rng.uniform(1.2, 4, (len(along), 3)), base=-0.5)]
    for side in (-1, 1):
        along = site.stations(gap := rng.uniform(5, 20), 0.5, rng)
        along = along[rng.random(len(along)) < rng.uniform(-0.5, 1.2)]
        shape, thickness = (FOLIAGE, 2.5) if rng.random() < 0.5 else (BOX, 0.3)
        size = np.array([gap, thickness, 1.5 + thickness / 2]) * rng.uniform(0.6, 1.3, (len(along), 3))
        aside = side * (site.half_width + rng.uniform(1.5, 5) + rng.normal(0, 0.3, len(along)))
        parts.append(_solids(shape, along, aside, size, base=-0.3))
    return np.concatenate(parts)


def _clutter(site: Site, rng: np.random.Generator) -> np.ndarray:
    """Poles, and boxes such as bins, sheds and furniture."""
    along, aside = site.scattered(int(rng.uniform(2, 20)), rng, reach=20)
    poles = _solids(CYLINDER, along, aside, rng.uniform([0.15, 0.15, 2], [0.35, 0.35, 8], (len(along), 3)))
    along, aside = site.scattered(int(rng.uniform(1, 25)), rng, reach=25)
    boxes = _solids(BOX, along, aside, rng.uniform(0.5, 2.5, (len(along), 3)), yaw=rng.uniform(0, 3, len(along)))
    return np.concatenate([poles, boxes])


def _rooms(site: Site, rng: np.random.Generator) -> np.ndarray:
    """A ceiling and outer walls. On both sides of the way lie rooms, whose fronts are partly open."""
    height, span, middle = rng.uniform(2.8, 7), site.length + 2 * _MARGIN, np.array([site.length / 2])
    parts = [_solids(BOX, middle, np.zeros(1), np.array([[span, 80, 0.3]]), base=height)]
    for side in (-1, 1):
        depth, along = rng.uniform(3, 20), site.stations(gap := rng.uniform(4, 12), rng.random(), rng)
        parts.append(
            _solids(BOX, middle, np.array([side * (site.half_width + depth)]), np.array([[span, 0.3, height]]))
        )
        size = rng.uniform([0.3, 0.3, height], [0.6, depth, height], (len(along), 3))
        parts.append(_solids(BOX, along, side * (site.half_width + size[:, 1] / 2), size))
        size = rng.uniform([0.3, 0.3, height], [gap, 0.3, height], (len(along), 3))
        parts.append(_solids(BOX, along + size[:, 0] / 2, np.full(len(along), side * site.half_width), size))
    return np.concatenate(parts)


def _movables(site: Site, rng: np.random.Generator) -> np.ndarray:
    """Parked cars and people. A scan sees about half of them."""
    along, aside = site.scattered(int(_log_uniform(rng, 2, 30)), rng, reach=8)
    parts = [_solids(CYLINDER, along, aside, np.tile([0.55, 0.55, 1.75], (len(along), 1)))]
    for side in (-1, 1):
        along = site.stations(6, 0.3, rng)
        along = along[rng.random(len(along)) < rng.uniform(-0.5, 1)]
        size = rng.uniform([3.8, 1.7, 1.2], [5.2, 2, 2], (len(along), 3))
        parts.append(_solids(BOX, along, np.full(len(along), side * (site.half_width + 1)), size, base=0.2))
    return np.concatenate(parts)


def _solids(
    shape: int,
    along: np.ndarray,
    aside: np.ndarray,
    size: np.ndarray,
    base: float | np.ndarray = 0.0,
    yaw: float | np.ndarray = 0.0,
) -> np.ndarray:
    """N `SOLID` records of N×3 sizes, whose undersides are `base` metres high. No camera looks at them."""
    solids = np.zeros(len(along), SOLID)
    solids["kind"], solids["shape"], solids["yaw"], solids["reflectivity"] = WALL, shape, yaw, 0.4
    solids["centre"], solids["half_size"] = np.column_stack([along, aside, base + size[:, 2] / 2]), size / 2
    return solids


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
