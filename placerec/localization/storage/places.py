"""What a map holds about each of its places."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from placerec.errors import DataError
from placerec.geometry import gravity
from placerec.geometry.scene import OUTDOOR_VOXEL, Scene
from placerec.localization.registration import PreparedScan
from placerec.localization.storage.disk_array import DiskArray, with_room
from placerec.lru import LruCache

STEPS_PER_VOXEL = 64  # Points are stored as int16, in steps of this fraction of a voxel.
PLACE = np.dtype(
    [
        ("T_map_lidar", "<f8", (4, 4)),
        ("up", "<f8", 3),
        ("travelled", "<f8"),
        ("drive", "<u4"),
        ("upright", "<u4"),
        ("flat", "<u4"),
        ("checksum", "<u4"),
        ("voxel", "<f8"),
    ]
)
MAX_UNINDEXED = 10_000  # a map with more places has an index, and is read from its file piece by piece
MAX_HELD_POINTS = 20_000_000  # New points stay in memory up to this many (120 MB), and then spill to disk.
_MAX_CACHED_SCANS = 128  # places that stay prepared for registration: the shortlists and submaps of a few queries
_CHUNK = 256  # successive places that share a bounding box
_SAMPLES = 1000  # places from which the direction of gravity in the map is estimated


class Places:
    """A table that grows a row at a time. Only a small map's new descriptors and points are held in memory."""

    def __init__(self, origin: str = "The map") -> None:
        self.origin = origin  # Error messages call the map by its origin.
        self.voxels: set[float] = set()  # the scales that its places have
        self.names: list[str] = []
        self.descriptors = DiskArray("<f4", 0, MAX_UNINDEXED)
        self.points = DiskArray("<i2", 3, MAX_HELD_POINTS)
        self._table, self._voxels = np.empty(0, PLACE), np.empty(0)
        self._names: set[str] = set()
        self._named = 0  # how many of the names are in that set
        self._ends = np.empty(0, np.int64)  # the row of `points` at which each place ends
        self._boxes = np.empty((2, 3, 0))  # the lowest and the highest x, y and z of each chunk
        self._writable_poses: np.ndarray | None = None
        self._scans: LruCache[PreparedScan] = LruCache(_MAX_CACHED_SCANS)

    def start_with(self, names: list[str], table: np.ndarray, descriptor_length: int) -> int:
        """Take a file's places, and return how many points they have. `table` may have spare rows."""
        self.names, self._table = names, table
        self.voxels = set(np.unique(self.table["voxel"]).tolist())
        self.descriptors = DiskArray("<f4", descriptor_length, MAX_UNINDEXED)
        self._ends = np.empty(len(table), np.int64)
        np.cumsum(self.table["upright"].astype(np.int64) + self.table["flat"], out=self._ends[: len(self)])
        return int(self._ends[len(self) - 1])

    def __len__(self) -> int:
        return len(self.names)

    @property
    def table(self) -> np.ndarray:
        """One `PLACE` record a place, read-only."""
        table = self._table[: len(self)]
        table.flags.writeable = False
        return table

    @property
    def T_map_lidar(self) -> np.ndarray:
        """The N×4×4 poses, which may be corrected in place. In a large map they are writable until the next search."""
        self._boxes = self._boxes[..., :0]
        if self._writable_poses is None or len(self._writable_poses) != len(self):
            self._writable_poses = self._table["T_map_lidar"][: len(self)]
        return self._writable_poses

    def pose(self, row: int) -> np.ndarray:
        return self._table["T_map_lidar"][: len(self)][row].copy()

    def voxel_of(self, row: int) -> float:
        return float(self._table["voxel"][: len(self)][row])

    def is_rendered(self, rows: int | slice | np.ndarray = slice(None)) -> np.ndarray:
        """Which places are views of a merged cloud. Nothing has travelled to them, and their order means nothing."""
        return np.isnan(self._table["travelled"][: len(self)][rows])

    def have_voxel(self, voxel: float) -> np.ndarray | bool:
        """A mask of the places of one scale, or one answer for all."""
        if len(self.voxels) == 1:
            return voxel in self.voxels
        if len(self._voxels) < len(self):  # A copy is several times faster to compare than the table's column.
            self._voxels = np.append(self._voxels, self.table["voxel"][len(self._voxels) :])
        return self._voxels == voxel

    def has_name(self, name: str) -> bool:
        self._names.update(self.names[self._named :])  # only now, since `locate` needs no set
        self._named = len(self)
        return name in self._names

    @property
    def voxel(self) -> float:
        """The coarsest scale of any place, in metres."""
        return max(self.voxels, default=OUTDOOR_VOXEL)

    @property
    def positions(self) -> np.ndarray:
        return self.table["T_map_lidar"][:, :3, 3]

    @property
    def ground_axes(self) -> list[int]:
        """The map's two horizontal axes: x and y, unless the poses' world has another axis up."""
        some = self.table[:: len(self) // _SAMPLES + 1]
        return gravity.ground_axes(np.einsum("nij,nj->i", some["T_map_lidar"][:, :3, :3], some["up"]))

    def travelled_to(self, T_map_lidar: np.ndarray, drive: int) -> float:
        """The metres travelled along a drive, if it continues from the last place to this pose."""
        if not len(self) or (last := self._table[len(self) - 1])["drive"] != drive:
            return 0.0
        return float(last["travelled"] + np.linalg.norm(T_map_lidar[:3, 3] - last["T_map_lidar"][:3, 3]))

    def add(
        self,
        name: str,
        T_map_lidar: np.ndarray,
        drive: int,
        scene: Scene,
        descriptor: np.ndarray,
        scratch: Path | None = None,
        is_rendered: bool = False,
    ) -> None:
        """Append a place. Older places may spill to the folder `scratch`. If its disk is full, nothing is added."""
        row, travelled = len(self), np.nan if is_rendered else self.travelled_to(T_map_lidar, drive)
        if not row:
            self.descriptors = DiskArray("<f4", len(descriptor), MAX_UNINDEXED)
        if row == len(self._table):
            self._table, self._ends = with_room(self._table, 16), with_room(self._ends, 16)
        points = np.rint(scene.points * (STEPS_PER_VOXEL / scene.voxel)).astype("<i2", order="C")
        self.descriptors.make_room(1, scratch)
        self.points.make_room(len(points), scratch)
        self.descriptors.extend(descriptor[None])
        self.points.extend(points)
        counts = len(scene.upright), len(scene.flat)
        self._table[row] = T_map_lidar, scene.up, travelled, drive, *counts, zlib.crc32(points.data), scene.voxel
        self.voxels.add(scene.voxel)
        self._ends[row] = len(self.points)
        self.names.append(name)

    def packed_points(self, row: int, count: int = 1) -> np.ndarray:
        """The N×3 int16 points of `count` places from `row` on, verified by checksum. Upright points come first."""
        rows = slice(row, min(row + count, len(self)))
        first, ends = int(self._ends[row - 1]) if row else 0, self._ends[rows].tolist()
        points, start = self.points.span(first, ends[-1]), first
        for name, end, checksum in zip(self.names[rows], ends, self._table["checksum"][rows].tolist(), strict=True):
            if zlib.crc32(points[start - first : end - first].data) != checksum:
                raise DataError(f"{self.origin}: place {name} is damaged. Copy the map again, or rebuild it.")
            start = end
        return points

    def all_packed_points(self) -> Iterator[np.ndarray]:
        return (self.packed_points(row, _CHUNK) for row in range(0, len(self), _CHUNK))

    def scene(self, row: int) -> Scene:
        points = self.packed_points(row) * np.float32(self.voxel_of(row) / STEPS_PER_VOXEL)
        upright = self._table[row]["upright"]
        return Scene(points[:upright], points[upright:], self._table[row]["up"].copy(), self.voxel_of(row))

    def scan(self, row: int) -> PreparedScan:
        """The place, ready for registration. Successive queries need the same places, so the latest are kept."""
        return self._scans.get(row, lambda: PreparedScan(self.scene(row)))

    def nearest(self, position: np.ndarray, allowed: np.ndarray, known: int) -> int:
        """The nearest row that the mask allows. `known` is any such row, and bounds the search."""
        rows = self.within(position, np.linalg.norm(self.positions[known] - position) + 0.1, [0, 1, 2])
        rows = rows[allowed[rows]]
        offsets = self.positions[rows] - position
        return int(rows[np.einsum("ij,ij->i", offsets, offsets).argmin()])

    def within(self, centre: np.ndarray, radius: float, axes: list[int]) -> np.ndarray:
        """The rows at most `radius` metres from a centre, which is given on some of the map's axes."""
        if len(self) <= MAX_UNINDEXED:
            rows, positions = np.arange(len(self)), self.positions
        else:
            lowest, highest = self._chunk_boxes()[:, axes] - centre[:, None]
            gaps = np.maximum(np.maximum(lowest, -highest), 0)
            chunks = np.append(np.flatnonzero(np.linalg.norm(gaps, axis=0) <= radius), gaps.shape[1])
            rows = (_CHUNK * chunks[:, None] + np.arange(_CHUNK)).ravel()
            rows = rows[rows < len(self)]
            positions = self.positions[rows]
        offsets = positions[:, axes] - centre
        return rows[np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) <= radius]

    def _chunk_boxes(self) -> np.ndarray:
        """2×3×S: the lowest and highest corner of the bounding box of each whole chunk."""
        if self._writable_poses is not None:
            self._writable_poses.flags.writeable, self._writable_poses = False, None  # Edits would outdate the boxes.
        if len(new := self.positions[_CHUNK * self._boxes.shape[2] : len(self) - len(self) % _CHUNK]):
            chunks = np.ascontiguousarray(new.T).reshape(3, -1, _CHUNK)
            self._boxes = np.dstack([self._boxes, [chunks.min(axis=2), chunks.max(axis=2)]])
        return self._boxes
