"""Depth images from a scan and a camera: H×W float32, metres along the optical axis, 0 where unknown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numba import njit
from torch import Tensor

from placerec.geometry.camera import Camera
from placerec.io.images import resized

# A pixel of a sparse depth image that has a return: its index in the flattened image, and its depth.
RETURN = np.dtype([("pixel", np.int32), ("depth", np.float32)])

_MIN_DEPTH = 1.0  # metres; nearer returns come from the vehicle itself
_MIN_ANCHORS = 10  # LiDAR returns that a fit of the scale or of the ground needs
# How far `complete_depth` reaches along and between a LiDAR's rings, as shares of the image's width.
_ALONG_RINGS, _BETWEEN_RINGS = 0.013, 0.06
_GROUND_TOLERANCES = 0.5, 0.3, 0.2  # metres, tightening from fit to fit


@dataclass(frozen=True, eq=False)
class DepthView:
    """A camera's image with the scan drawn into it."""

    image: np.ndarray  # H×W×3 uint8 RGB
    depth: np.ndarray  # H×W, sparse
    K: np.ndarray  # 3×3, of this image

    @classmethod
    def of(cls, camera: Camera, points: np.ndarray, height: int, width: int) -> "DepthView":
        """The largest central part of the image that has this shape, resized to it."""
        image, from_original = resized(camera.image, height, width)
        K = from_original @ camera.K
        return cls(image, _z_buffer(points, K @ camera.T_camera_lidar[:3], height, width), K)

    def ground(self) -> np.ndarray:
        """An H×W mask of the inliers of the road's plane. The fit starts at the commonest height below the camera."""
        rows, columns = np.nonzero(self.depth)
        x, y, z = np.linalg.solve(self.K, np.array([columns, rows, np.ones_like(rows)])) * self.depth[rows, columns]
        counts, edges = np.histogram(y, bins=30, range=(0.4, 3.4))
        is_ground = np.zeros(self.depth.shape, bool)
        if counts.max() < _MIN_ANCHORS:
            return is_ground
        design, plane = np.column_stack([x, z, np.ones_like(z)]), np.array([0, 0, edges[counts.argmax()]])
        for tolerance in _GROUND_TOLERANCES:
            near = np.abs(y - design @ plane) < tolerance
            plane = np.linalg.lstsq(design[near], y[near])[0]
        is_ground[rows, columns] = np.abs(y - design @ plane) < _GROUND_TOLERANCES[-1]
        return is_ground


@njit(cache=True, nogil=True)
def _z_buffer(points: np.ndarray, P: np.ndarray, height: int, width: int) -> np.ndarray:
    """The nearest point in each pixel, under the 3×4 projection `P`."""
    image = np.zeros((height, width), np.float32)
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        depth = P[2, 0] * x + P[2, 1] * y + P[2, 2] * z + P[2, 3]
        if depth >= _MIN_DEPTH:
            u = (P[0, 0] * x + P[0, 1] * y + P[0, 2] * z + P[0, 3]) / depth + 0.5
            v = (P[1, 0] * x + P[1, 1] * y + P[1, 2] * z + P[1, 3]) / depth + 0.5
            if 0 <= u < width and 0 <= v < height and not 0 < image[int(v), int(u)] <= depth:
                image[int(v), int(u)] = depth
    return image


def returns_of(sparse: np.ndarray) -> np.ndarray:
    """(M,) `RETURN`: the known pixels of a sparse depth image, which are a few in a hundred, in rising order."""
    pixels = np.flatnonzero(sparse > 0)
    returns = np.empty(len(pixels), RETURN)
    returns["pixel"], returns["depth"] = pixels, sparse.take(pixels)
    return returns


def sparse_depth(returns: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The inverse of `returns_of`."""
    sparse = np.zeros(size, np.float32)
    sparse.put(returns["pixel"], returns["depth"])
    return sparse


def anchor_scale(relative: np.ndarray, sparse: np.ndarray) -> float | None:
    """The factor that turns `relative` depth into metres, fitted to the LiDAR's returns. None if there are too few.

    The fit starts from the tightest half of the log ratios. Their median would be biased by outliers that all
    err one way, such as snowflakes, or returns from behind an edge that only the LiDAR sees past.
    """
    anchors = (sparse > 0) & (relative > 0) & np.isfinite(relative)
    ratios = np.sort(np.log(sparse[anchors] / relative[anchors]))
    if len(ratios) < _MIN_ANCHORS:
        return None
    half = len(ratios) // 2
    spans = ratios[half:] - ratios[:-half]
    centre = _middle(ratios[spans.argmin() :][: half + 1])
    return float(np.exp(_middle(ratios[np.abs(ratios - centre) <= spans.min()])))


def _middle(rising: np.ndarray) -> np.floating:
    """The median of sorted values, without the cost of np.median."""
    return (rising[(len(rising) - 1) // 2] + rising[len(rising) // 2]) / 2


def merge_depth(log_relative: np.ndarray, returns: np.ndarray, out: Tensor) -> None:
    """Fill H×W `out` with the LiDAR's depth, and its gaps with the relative depth if that can be scaled to metres.

    The host touches only the returns. Work on whole images is left to `out`'s device.
    """
    pixels, depths = returns["pixel"].astype(np.int64), returns["depth"].copy()
    scale = anchor_scale(np.exp(log_relative.take(pixels), dtype=np.float32), depths)
    if scale is None:
        out.zero_()
    else:
        out.copy_(torch.from_numpy(log_relative).to(out.device)).exp_().mul_(scale)
    out.view(-1).index_copy_(0, torch.from_numpy(pixels).to(out.device), torch.from_numpy(depths).to(out.device))


def lidar_depth(returns: Sequence[np.ndarray], size: tuple[int, int], complete: bool) -> Tensor:
    """n×H×W depth from each image's returns alone."""
    images = [sparse_depth(each, size) for each in returns]
    return torch.from_numpy(np.stack(list(map(complete_depth, images)) if complete else images))


@njit(cache=True, nogil=True)
def complete_depth(sparse: np.ndarray) -> np.ndarray:
    """Widens each return along its ring and bridges the rings in inverse depth, which is exact on planes.

    Pixels far from every ring, such as the sky, stay unknown.
    """
    height, width = sparse.shape
    reach, widest_gap = round(_ALONG_RINGS * width), _BETWEEN_RINGS * width
    dense, offsets = np.zeros_like(sparse), np.full(sparse.shape, reach + 1)
    for row in range(height):
        for column in range(width):
            if sparse[row, column] > 0:
                for other in range(max(column - reach, 0), min(column + reach + 1, width)):
                    if abs(other - column) < offsets[row, other]:
                        dense[row, other], offsets[row, other] = sparse[row, column], abs(other - column)
    last_rows = np.full(width, -1)
    for row in range(height):
        for column in range(width):
            if dense[row, column] > 0:
                above, last_rows[column] = last_rows[column], row
                if above >= 0 and row - above <= widest_gap:
                    for between in range(above + 1, row):
                        share = (between - above) / (row - above)
                        dense[between, column] = 1 / ((1 - share) / dense[above, column] + share / dense[row, column])
    return dense
