"""Bird's-eye views (BEVs), with the sensor at the centre, +x up and +y left."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.errors import ConfigError, require_positive


@dataclass(frozen=True)
class BevProjection:
    """C-LaV's three channels: a cell's greatest height, mean intensity and number of points.

    Attributes:
        size: Pixels along each side.
        reach: Metres from the sensor to each edge.
        floor: Metres above the sensor at which the height channel is 0. Lower points are dropped.
        ceiling: Metres above the sensor at which the height channel is full.
        saturation: Points in a cell at which the logarithmic density channel is full.
    """

    size: int = 448
    reach: float = 44.8
    floor: float = -3.0
    ceiling: float = 5.0
    saturation: int = 16

    def __post_init__(self) -> None:
        require_positive(self, "size", "reach", "saturation")
        if not self.ceiling > self.floor:
            raise ConfigError(f"The BEV's ceiling ({self.ceiling}) must be above its floor ({self.floor}).")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """N×4 points to size×size×3 uint8. An empty cell is 0."""
        bounds = float(self.reach), float(self.floor), float(self.ceiling)
        return _rasterise(np.require(points, np.float32, ["C", "W"]), self.size, *bounds, self.saturation)


@njit(cache=True, nogil=True)
def _rasterise(points: np.ndarray, size: int, reach: float, floor: float, ceiling: float, full: int) -> np.ndarray:
    cells = np.zeros((size * size, 3), np.float32)  # height above the floor, sum of intensities, count
    per_metre = size / (2 * reach)
    for x, y, z, intensity in points:
        row, column = (reach - x) * per_metre, (reach - y) * per_metre
        if 0 <= row < size and 0 <= column < size and z >= floor:
            cell = int(row) * size + int(column)
            cells[cell, 0] = max(cells[cell, 0], z - floor)
            cells[cell, 1] += intensity
            cells[cell, 2] += 1
    image = np.zeros((size * size, 3), np.uint8)
    for filled in np.flatnonzero(cells[:, 2]):
        height, intensity, count = cells[filled]
        image[filled, 0] = round(255 * min(1.0, height / (ceiling - floor)))
        image[filled, 1] = round(255 * min(1.0, max(0.0, intensity / count)))
        image[filled, 2] = round(255 * min(1.0, math.log1p(count) / math.log1p(full)))
    return image.reshape(size, size, 3)


@njit(cache=True, nogil=True)
def density_bev(xy: np.ndarray, weights: np.ndarray, size: int, cell: float) -> np.ndarray:
    """size×size float32: the weights of N×2 points, each shared among its four nearest cells of `cell` metres.

    The sensor lies on the cell at [size // 2, size // 2]. Only the disc that every yaw keeps in view is drawn.
    """
    image, middle = np.zeros((size, size), np.float32), size // 2
    for index in range(len(xy)):
        x, y = xy[index, 0] / cell, xy[index, 1] / cell
        if x * x + y * y < (middle - 1) ** 2:
            row, column = math.floor(middle - x), math.floor(middle - y)
            down, right, weight = middle - x - row, middle - y - column, weights[index]
            image[row, column] += weight * (1 - down) * (1 - right)
            image[row, column + 1] += weight * (1 - down) * right
            image[row + 1, column] += weight * down * (1 - right)
            image[row + 1, column + 1] += weight * down * right
    return image


@njit(cache=True, nogil=True)
def density_rings(xy: np.ndarray, weights: np.ndarray, rings: int, columns: int) -> np.ndarray:
    """rings×columns float32: `density_bev` in polar cells, for points from 5 to 150 units away.

    Far rings are wider, as scans are sparser there. The columns are those of a range image.
    """
    image = np.zeros((rings, columns), np.float32)
    for index in range(len(xy)):
        x, y = xy[index]
        radius = (rings - 1) * math.log((math.hypot(x, y) + 15) / 20) / math.log(165 / 20)
        if 0 <= radius < rings - 1:
            azimuth = columns * (1 - math.atan2(y, x) / math.pi) / 2
            row, column = int(radius), math.floor(azimuth)
            down, right, weight = radius - row, azimuth - column, weights[index]
            for wrapped, share in ((column % columns, 1 - right), ((column + 1) % columns, right)):
                image[row, wrapped] += weight * (1 - down) * share
                image[row + 1, wrapped] += weight * down * share
    return image


def transform_bev(image: np.ndarray, T_view_lidar: np.ndarray, reach: float) -> np.ndarray:
    """A square H×W×3 view that reaches `reach` metres, as seen from another pose. Height and tilt are ignored."""
    from PIL import Image  # The small install lacks it.

    size = len(image)
    per_metre = size / (2 * reach)
    to_pixel = np.array([[0, -per_metre, size / 2], [-per_metre, 0, size / 2], [0, 0, 1]])  # (x, y) to (column, row)
    in_plane = T_view_lidar[np.ix_([0, 1, 3], [0, 1, 3])]
    source_of_pixel = to_pixel @ np.linalg.inv(to_pixel @ in_plane)
    moved = Image.fromarray(image).transform(
        (size, size), Image.Transform.AFFINE, source_of_pixel[:2].ravel().tolist(), Image.Resampling.BILINEAR
    )
    return np.array(moved)
