"""NCLT's Ladybug3: a ring of five cameras that lie on their side and need undistortion."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numba import njit

from placerec.cache import cached_array
from placerec.datasets.folders import names_in
from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.geometry.camera import Camera
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.broken import BrokenFile
from placerec.io.images import ImageFile, read_image
from placerec.io.limits import MAX_TABLE_BYTES, checked_size, parsing
from placerec.io.tables import read_table

RING = (5, 1, 2, 3, 4)  # the forward camera first; Cam0 looks at the sky


def pose_from_degrees(xyz_rpy: np.ndarray) -> np.ndarray:
    """NCLT's six calibration numbers as a 4×4 pose."""
    return pose(rotation_from_rpy(np.radians(xyz_rpy[3:])), xyz_rpy[:3])


T_body_ladybug = pose_from_degrees(np.array([0.035, 0.002, -1.23, -179.93, -0.23, 0.50]))
T_upright_stored = pose_from_degrees(np.array([0, 0, 0, 0, 0, 90.0]))  # the image turned clockwise


@dataclass(frozen=True, eq=False)
class _Lens:
    K: np.ndarray  # of the upright image
    T_camera_body: np.ndarray
    undistortion_file: Path


@dataclass(frozen=True, eq=False)
class Ladybug:
    """One date's images, which are looked for when first needed. Each has the time stamp of its scan."""

    search_folders: Sequence[Path]
    date: str

    def cameras(self, stamp: str, T_body_lidar: np.ndarray) -> list[Camera]:
        cameras = []
        for number, folder in self._folders.items():
            if (name := f"{stamp}.tiff") in self._images[number]:
                lens = self._lenses[number]
                image = _UprightImage(folder / name, lens.undistortion_file)
                cameras.append(Camera(f"Cam{number}", lens.K, lens.T_camera_body @ T_body_lidar, image))
        return cameras

    @cached_property
    def _folders(self) -> dict[int, Path]:
        parents = ("", "images/", f"{self.date}/", f"images/{self.date}/", f"{self.date}_lb3/{self.date}/")
        found = {number: self._find([f"{parent}lb3/Cam{number}" for parent in parents]) for number in RING}
        return {number: folder for number, folder in found.items() if folder}

    @cached_property
    def _images(self) -> dict[int, frozenset[str]]:
        return {number: names_in(folder) for number, folder in self._folders.items()}

    @cached_property
    def _lenses(self) -> dict[int, _Lens]:
        return {number: self._lens(number) for number in self._folders}

    def _lens(self, number: int) -> _Lens:
        (fx, skew, cx), (_, fy, cy), _ = self._calibration(f"K_cam{number}.csv", 9).reshape(3, 3)
        T_ladybug_stored = pose_from_degrees(self._calibration(f"x_lb3_c{number}.csv", 6))
        undistortion_file = self._calibration_file(f"U2D_Cam{number}_1616X1232.txt")
        rows, _ = _map_shape(undistortion_file)
        K = np.array([[fy, 0, rows - 1 - cy], [-skew, fx, cx], [0, 0, 1]])  # (u, v) becomes (rows - 1 - v, u)
        return _Lens(K, T_upright_stored @ np.linalg.inv(T_body_ladybug @ T_ladybug_stored), undistortion_file)

    def _calibration(self, name: str, count: int) -> np.ndarray:
        path = self._calibration_file(name)
        numbers = read_table(path).ravel()
        if len(numbers) != count or not np.isfinite(numbers).all():
            raise DataError(f"{path}: expected {count} finite numbers. Download cam_params.zip again.")
        return numbers

    def _calibration_file(self, name: str) -> Path:
        path = self._find([f"{parent}{name}" for parent in ("cam_params/", "U2D/", "U2D_ALL_1616X1232/", "")])
        if path is None:
            raise DataError(
                f"{self.search_folders[-1]}: the images of {self.date} need {name}. "
                "Download NCLT's Ladybug3 calibration and undistortion maps into cam_params/."
            )
        return path

    def _find(self, names: Sequence[str]) -> Path | None:
        paths = (folder / name for folder in self.search_folders for name in names)
        return next((path for path in paths if path.exists()), None)


@dataclass(frozen=True)
class _UprightImage(ImageFile):
    undistortion_file: Path

    def __call__(self) -> np.ndarray:
        stored, map_file = read_image(self.path), self.undistortion_file
        pixel_map = _undistortion_map(map_file, file_stamp(map_file))
        if stored.shape[:2] != (pixel_map.shape[1], pixel_map.shape[0]):
            raise BrokenFile(
                f"{self.path}: {stored.shape[1]}×{stored.shape[0]} pixels, but {map_file.name} is for "
                f"{pixel_map.shape[0]}×{pixel_map.shape[1]}. Use the images as they were downloaded."
            )
        return _remap(stored, pixel_map)

    def cache_key(self) -> list[object]:
        return [*super().cache_key(), file_stamp(self.undistortion_file)]


def _map_shape(path: Path) -> tuple[int, int]:
    """Rows and columns, from a first line such as `width/cols = 1616 , height/rows = 1232`."""
    with path.open("rb") as file:
        size = re.findall(rb"\d+", file.readline(200))
    if len(size) != 2:
        raise DataError(f"{path}: the first line does not give a width and a height. Download the map again.")
    return int(size[1]), int(size[0])


@lru_cache(len(RING))
def _undistortion_map(path: Path, stamp: str) -> np.ndarray:
    """For each pixel of the upright, undistorted image, its row and column in the stored one."""

    def parse() -> np.ndarray:
        checked_size(path, MAX_TABLE_BYTES)
        rows, columns = _map_shape(path)
        with parsing(path, "a map with four numbers for each pixel", "Download it again."):
            table = np.loadtxt(path, np.float32, skiprows=1, encoding="utf-8-sig").reshape(rows * columns, 4)
        in_reading_order = table[np.lexsort((table[:, 1], table[:, 0])), 2:]
        return np.ascontiguousarray(np.rot90(in_reading_order.reshape(rows, columns, 2), -1))

    return cached_array("nclt_undistortion", [stamp], parse)


@njit(cache=True, nogil=True)
def _remap(image: np.ndarray, pixel_map: np.ndarray) -> np.ndarray:
    """Bilinear samples of `image` at H×W×2 (row, column) positions; black outside it."""
    rows, columns, _ = image.shape
    sampled = np.zeros((pixel_map.shape[0], pixel_map.shape[1], 3), np.uint8)
    for v in range(pixel_map.shape[0]):
        for u in range(pixel_map.shape[1]):
            row, column = pixel_map[v, u, 0], pixel_map[v, u, 1]
            if 0 <= row <= rows - 1 and 0 <= column <= columns - 1:
                top, left = min(int(row), rows - 2), min(int(column), columns - 2)
                down, right = row - top, column - left
                for channel in range(3):
                    upper = (1 - right) * image[top, left, channel] + right * image[top, left + 1, channel]
                    lower = (1 - right) * image[top + 1, left, channel] + right * image[top + 1, left + 1, channel]
                    sampled[v, u, channel] = (1 - down) * upper + down * lower + 0.5
    return sampled
