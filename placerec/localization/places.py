"""What a map holds about each of its places."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from placerec.errors import DataError
from placerec.geometry.registration import Surface
from placerec.geometry.scene import Scene
from placerec.localization.recent import Recent

STEPS_PER_VOXEL = 64  # points are stored as int16
PLACE = np.dtype(
    [
        ("T_map_lidar", "<f8", (4, 4)),
        ("up", "<f8", 3),
        ("travelled", "<f8"),
        ("drive", "<u4"),
        ("upright", "<u4"),
        ("flat", "<u4"),
        ("checksum", "<u4"),
    ]
)
_SURFACES_KEPT = 64


@dataclass(eq=False)
class Places:
    """A table that grows a row at a time. Rows that came from a file stay in it until they are read."""

    voxel: float
    names: list[str] = field(default_factory=list)
    _table: np.ndarray = field(default_factory=lambda: np.empty(0, PLACE))
    _descriptors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    _stored_points: np.ndarray = field(default_factory=lambda: np.empty((0, 3), "<i2"))
    origin: str = "The map"  # for messages

    def __post_init__(self) -> None:
        self._ends = np.cumsum(self._table["upright"] + self._table["flat"], dtype=np.int64)
        self._added_points: list[np.ndarray] = []
        self._surfaces: Recent[Surface] = Recent(_SURFACES_KEPT)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def table(self) -> np.ndarray:
        """One `PLACE` record a place."""
        return self._table[: len(self)]

    @property
    def descriptors(self) -> np.ndarray:
        return self._descriptors[: len(self)]

    @property
    def T_map_lidar(self) -> np.ndarray:
        return self.table["T_map_lidar"]

    @property
    def positions(self) -> np.ndarray:
        return self.T_map_lidar[:, :3, 3]

    @property
    def ground_axes(self) -> list[int]:
        """The map's two horizontal axes: x and y, unless the poses' world has another axis up."""
        vertical = np.abs(np.einsum("nij,nj->i", self.T_map_lidar[:, :3, :3], self.table["up"])).argmax()
        return [axis for axis in range(3) if axis != vertical]

    def travelled_to(self, T_map_lidar: np.ndarray, drive: int) -> float:
        """Metres along a drive, if it went on from the last place to this pose."""
        if not len(self) or self.table[-1]["drive"] != drive:
            return 0.0
        return float(self.table[-1]["travelled"] + np.linalg.norm(T_map_lidar[:3, 3] - self.positions[-1]))

    def add(self, name: str, T_map_lidar: np.ndarray, drive: int, scene: Scene, descriptor: np.ndarray) -> None:
        row, travelled = len(self), self.travelled_to(T_map_lidar, drive)
        if row == len(self._table):
            self._table = np.concatenate([self._table, np.empty(row + 16, PLACE)])
            grown = np.empty((len(self._table), len(descriptor)), np.float32)
            grown[:row] = self._descriptors.reshape(row, len(descriptor))
            self._descriptors = grown
        points = np.rint(scene.points * (STEPS_PER_VOXEL / self.voxel)).astype("<i2", order="C")
        counts = len(scene.upright), len(scene.flat)
        self._table[row] = T_map_lidar, scene.up, travelled, drive, *counts, zlib.crc32(points.data)
        self._descriptors[row] = descriptor
        self._added_points.append(points)
        self.names.append(name)

    def packed_points(self, row: int) -> np.ndarray:
        """N×3 int16, the upright ones first."""
        if row >= len(self._ends):
            return self._added_points[row - len(self._ends)]
        points = self._stored_points[self._ends[row - 1] if row else 0 : self._ends[row]]
        if zlib.crc32(points.data) != self._table[row]["checksum"]:
            raise DataError(f"{self.origin}: place {self.names[row]} is damaged. Copy the map again, or rebuild it.")
        return points

    def scene(self, row: int) -> Scene:
        points = self.packed_points(row) * np.float32(self.voxel / STEPS_PER_VOXEL)
        upright = self._table[row]["upright"]
        return Scene(points[:upright], points[upright:], self._table[row]["up"].copy(), self.voxel)

    def surface(self, row: int) -> Surface:
        """Successive scans ask for the same places, so the latest are kept."""
        return self._surfaces.get(row, lambda: Surface(self.scene(row)))

    def nearest(self, position: np.ndarray, rows: np.ndarray) -> int:
        offsets = self.positions[rows] - position
        return int(rows[np.einsum("ij,ij->i", offsets, offsets).argmin()])
