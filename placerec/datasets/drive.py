"""A drive: the lazy sequence of frames that every reader yields."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path

import numpy as np

from placerec.cache import command, digest, is_own
from placerec.datasets.sensor import Sensor
from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.geometry import gravity
from placerec.geometry.camera import Camera
from placerec.geometry.transforms import path_lengths
from placerec.io.broken import BrokenFile

NO_POSES = "none"  # the `pose_origin` of a drive that was read without poses. They are all the identity.


class WithheldPoses(DataError):
    """A dataset's drive has no poses, as in a test split. That is no fault in a download of the whole dataset."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One scan, with what is known about it."""

    points: np.ndarray  # N×4 float32: x, y, z in metres and intensity in 0-1
    cameras: Callable[[], Sequence[Camera]] = tuple  # looked up only by methods that use images
    name: str = ""
    T_world_lidar: np.ndarray = field(default_factory=lambda: np.eye(4))
    time: float = 0.0  # seconds
    sensor: Sensor | None = None
    bev: np.ndarray | None = None  # a ready-made H×W×3 uint8 bird's-eye view, in the place of points


class Source(ABC):
    """Reads a drive's scans and images on demand, and hides the dataset's format. It must be picklable."""

    @abstractmethod
    def points(self, row: int) -> np.ndarray:
        """N×4 float32, finite, in the LiDAR's frame. N may be 0."""

    def sweep(self, row: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The points and, if they are timed but not deskewed yet, each one's (N,) seconds after the frame's time."""
        return self.points(row), None

    def fingerprint(self, row: int) -> str:
        """A hash of the scan, read once in a command. placerec's own readers override it, to avoid the read."""
        # The source is remembered too, so that its id cannot pass to another.
        return command.once((id(self), row), lambda: (_hash_scan(self, row), self))[0]

    def cameras(self, row: int) -> Sequence[Camera]:
        """The views that have an image for this scan."""
        return ()

    def bev(self, row: int) -> np.ndarray | None:
        """A ready-made bird's-eye view, for a dataset that has those instead of points."""
        return None

    def recorded(self, row: int) -> np.ndarray:
        """The scan's N×3 float32 coordinates before any pose is applied. Their hash identifies the scan."""
        return self.points(row)[:, :3]

    def points_or_empty(self, row: int) -> np.ndarray:
        """The points, or an empty scan if the file is broken. The data loaders report such files."""
        try:
            return self.points(row)
        except DataError:
            return np.empty((0, 4), np.float32)


def scan_key(source: Source, row: int) -> str:
    """A scan's key in the cache. A user's own `fingerprint` is not used, since an edit to their reader keeps it."""
    return source.fingerprint(row) if is_own(type(source)) else Source.fingerprint(source, row)


def _hash_scan(source: Source, row: int) -> str:
    try:
        content = [source.points(row), source.bev(row)]
        if type(source).recorded is not Source.recorded:  # The default only repeats the points.
            content.append(source.recorded(row))
    except DataError as error:  # The data loader reports the broken file.
        return str(error)
    return digest(None if array is None else np.asarray(array) for array in content)


@dataclass(frozen=True, eq=False)
class DerivedSource(Source):
    """The base of sources that change the points of another, and keep its cameras."""

    original: Source

    def cameras(self, row: int) -> Sequence[Camera]:
        return self.original.cameras(row)

    def recorded(self, row: int) -> np.ndarray:
        return self.original.recorded(row)


@dataclass(frozen=True, eq=False)
class ScanFiles(Source):
    """A source with one file for each scan."""

    paths: Sequence[Path]
    read: Callable[[Path], np.ndarray]  # a module-level function, so that it can be pickled

    def points(self, row: int) -> np.ndarray:
        return self.read(self.paths[row])

    def fingerprint(self, row: int) -> str:
        if not is_own(self.read):
            return super().fingerprint(row)
        return f"{self.read.__module__}.{self.read.__qualname__}:{file_stamp(self.paths[row])}"


@dataclass(frozen=True, eq=False)
class Drive:
    """The frames of one recording, in the order of capture. Poses are in memory; scans are read on demand."""

    name: str
    world: str  # poses can be compared only between drives of one world
    sensor: Sensor
    source: Source
    rows: np.ndarray  # (N,) each frame's row in `source`
    numbers: np.ndarray  # (N,) rising; each frame's place in the whole recording, missing scans counted
    names: np.ndarray  # (N,) text, usually the scan's file stem
    T_world_lidar: np.ndarray  # N×4×4 float64
    times: np.ndarray  # (N,) float64 seconds
    pose_origin: str  # where the poses came from
    skipped: int = 0  # frames of the recording that lack a scan or a pose
    original_ids: np.ndarray | None = None  # the `frame_ids` from before the poses were changed, if they were
    measured_up: np.ndarray | None = None  # `up`, for a sensor whose z may point anywhere
    scan_origin: str = ""  # the topic or the folder of a recording's scans
    is_cut: bool = False  # whether the reader has left out all but the frames that were asked for

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_nearly_complete(self) -> bool:
        """Whether at most 2% is skipped. Even a full download has short gaps, and scans beyond its poses' ends."""
        return self.skipped <= 0.02 * len(self)

    def __getitem__(self, index: int) -> Frame:
        row = int(self.rows[index])
        try:
            points = self.source.points(row)
        except DataError as error:  # Poses and calibration were read earlier, so only the scan can be at fault.
            raise BrokenFile(str(error)) from error
        return Frame(
            points=points,
            cameras=lambda: self.source.cameras(row),
            name=str(self.names[index]),
            T_world_lidar=self.T_world_lidar[index],
            time=float(self.times[index]),
            sensor=self.sensor,
            bev=self.source.bev(row),
        )

    def sample_points(self, index: int, max_points: int) -> np.ndarray:
        """Some of a scan's points, or none if it is broken. They are random, as a stride could keep only some beams."""
        points = self.source.points_or_empty(int(self.rows[index]))
        if len(points) <= max_points:
            return points
        return points[np.random.default_rng(0).integers(len(points), size=max_points)]

    def fingerprint(self, index: int) -> str:
        try:
            return scan_key(self.source, int(self.rows[index]))
        except OSError:  # The file is gone. A random key misses the cache, so the read will report it.
            return uuid.uuid4().hex

    def cache_key(self) -> list[object]:
        """A key that changes whenever any of the drive's poses or scans does."""
        return [self.T_world_lidar, *map(self.fingerprint, range(len(self)))]

    def select(self, frames: np.ndarray | slice) -> "Drive":
        """The drive cut down to a mask, a slice or rising indices."""
        per_frame: tuple[str, ...] = ("rows", "numbers", "names", "T_world_lidar", "times")
        per_frame += () if self.original_ids is None else ("original_ids",)
        return replace(self, **{name: getattr(self, name)[frames] for name in per_frame})

    @property
    def positions(self) -> np.ndarray:
        """N×3, metres."""
        return self.T_world_lidar[:, :3, 3]

    @property
    def up(self) -> np.ndarray:
        """A unit vector in the world, against gravity. A user's world need not have z up."""
        if self.measured_up is not None:
            return self.measured_up
        return gravity.nearest_axis(self.T_world_lidar[:, :3, 2].sum(axis=0)) if len(self) else np.eye(3)[2]

    def horizontal(self, positions: np.ndarray) -> np.ndarray:
        """M×3 positions in this drive's world as M×2 coordinates in the horizontal plane."""
        return positions @ gravity.horizontal_basis(self.up).T

    @property
    def travelled(self) -> np.ndarray:
        """(N,) metres along the trajectory since the first frame."""
        return path_lengths(self.positions)

    @property
    def frame_ids(self) -> np.ndarray:
        """(N,) int64 hashes of name and position. They stay the same if the dataset's folder is moved."""
        if self.original_ids is not None:
            return self.original_ids
        millimetres = np.rint(self.positions * 1000).astype(np.int64).tolist()
        texts = (f"{self.name}/{name}{position}" for name, position in zip(self.names, millimetres, strict=True))
        return np.frombuffer(
            b"".join(blake2b(text.encode(errors="surrogateescape"), digest_size=8).digest() for text in texts), "<i8"
        )

    def spaced(self, spacing: float) -> np.ndarray:
        """A mask of the first frame in every `spacing` metres of travel."""
        return np.diff(np.floor(self.travelled / spacing), prepend=-1) > 0

    def thinned(self, spacing: float | None) -> "Drive":
        """The `spaced` frames, or all of them without a spacing."""
        return self.select(self.spaced(spacing)) if spacing else self

    def summary(self) -> str:
        skipped = f", {self.skipped} skipped for lack of a scan or a pose" if self.skipped else ""
        scans = f"; scans from {self.scan_origin}" if self.scan_origin else ""
        poses = "no poses are used" if self.pose_origin == NO_POSES else f"poses from {self.pose_origin}"
        return f"{self.name}: {len(self)} frames found{skipped}; {poses}{scans}"
