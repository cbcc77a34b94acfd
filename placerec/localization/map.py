"""A map of places, and finding a scan in it."""

import math
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from placerec.errors import ConfigError, DataError
from placerec.geometry.scene import reach_of, voxel_for_reach
from placerec.geometry.twists import world_covariance
from placerec.localization.candidates import Hypothesis, find_hypotheses
from placerec.localization.current_drive import CurrentDrive
from placerec.localization.describers import Describer, ModelDescriber, SignatureDescriber, describer_for
from placerec.localization.query import Query
from placerec.localization.ranking import rank
from placerec.localization.reanchoring import within_reach
from placerec.localization.settings import DEFAULT_SETTINGS, LocalizationSettings
from placerec.localization.storage.map_file import MapContents, read_map, write_map
from placerec.localization.storage.places import MAX_UNINDEXED, Places
from placerec.localization.verification import Reason, Scope, Verdict, verify
from placerec.methods.preprocessing import as_points

FilePath = str | os.PathLike[str]

_REACH_FACTORS = 1, 1.7, 1 / 1.7  # A place's scale follows its neighbours too, so a query tries those beside its own.

_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True, eq=False)
class Match:
    """Where a scan was taken, or that the map does not know."""

    place: str | None  # the place nearest to the pose
    pose: np.ndarray | None  # T_map_scan
    confidence: float  # 0-1; a scan is found from 0.5 up
    candidates: list[str]  # best first, even if the scan is not found
    reason: Reason | None = "no match"  # why it is unknown, or None if it is found
    covariance: np.ndarray | None = None  # 6×6, of x, y, z and the rotations about the map's axes

    @property
    def found(self) -> bool:
        return self.pose is not None


class Map:
    """Places, each with a pose, a descriptor and enough geometry to verify a match. Threads may share one.

    Args:
        model: A trained checkpoint to rank places with. None: the training-free method.
        scratch: The folder where a large map keeps new places until it is saved. None: the system's temporary one.
        settings: The thresholds of its searches. They are not saved with it.
    """

    def __init__(
        self,
        model: FilePath | None = None,
        scratch: FilePath | None = None,
        settings: LocalizationSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.settings = settings
        self.scratch = None if scratch is None else Path(scratch)
        self.describer: Describer = SignatureDescriber() if model is None else ModelDescriber.of(Path(model))
        self.contents = MapContents(Places(), self.describer.reference)
        self._drive: CurrentDrive | None = None
        self._scan_count = 0
        self._lock = threading.RLock()

    @classmethod
    def open(cls, path: FilePath, model: FilePath | None = None, scratch: FilePath | None = None) -> Self:
        """`model` says where the map's checkpoint is, if it has one and it has moved."""
        opened = cls(scratch=scratch)
        opened.contents = read_map(Path(path))
        opened.describer = describer_for(Path(path), opened.contents.model, None if model is None else Path(model))
        opened.contents.model, opened._scan_count = opened.describer.reference, len(opened)
        return opened

    def save(self, path: FilePath, last_check: Callable[[], None] = lambda: None) -> None:
        """`last_check` is called just before the new file takes the place of the old, and may raise to keep that."""
        with self._lock:
            if not len(self):
                raise DataError(f"{path}: not written, because the map has no places. Add scans first.")
            if not (are_good := _are_poses(self.places.table["T_map_lidar"])).all():
                name = self.places.names[are_good.argmin()]
                raise DataError(
                    f"{path}: not written, because the pose of place {name} is no rigid motion. Correct it."
                )
            require_replaceable(Path(path))
            self.contents.update_index()
            write_map(Path(path), self.contents, last_check)

    def empty_copy(self) -> "Map":
        """A map without places, that has this one's model and settings."""
        empty = Map(scratch=self.scratch, settings=self.settings)
        empty.describer, empty.contents.model = self.describer, self.contents.model
        return empty

    def __len__(self) -> int:
        return len(self.places)

    @property
    def places(self) -> Places:
        return self.contents.places

    @property
    def drives(self) -> list[str]:
        """The names of its recordings, in the order in which they were added."""
        return self.contents.drives

    def start_drive(self, name: str, samples: Sequence[np.ndarray]) -> None:
        """Begin a recording. A few of its scans show how the sensor is mounted, and how much it sees."""
        scans = [as_points(scan) for scan in samples]
        if not len(self):
            self.contents = MapContents(Places(), self.contents.model)
        self._drive = CurrentDrive(scans, self.describer, self.scales_for)
        self.contents.drives.append(name)
        self.contents.mounts.append(self._drive.sensor.mount)

    def add(self, points: np.ndarray, T_map_lidar: np.ndarray, name: str | None = None) -> None:
        """Make a place of an N×4 or N×3 scan, unless the sensor stands still. Without a name the place is numbered.

        If the sensor is narrow or sparse, the place also holds the scans of the last few metres.
        """
        with self.in_use():
            T_map_lidar, query = as_pose(T_map_lidar), self.next_scan(points)
            name = self.name_for(name, self._scan_count)
            T_last_scan = np.linalg.inv(self.places.pose(-1)) @ T_map_lidar if len(self) else np.eye(4)
            if not self.stands_still(query, T_last_scan):
                self.add_place(self.current_drive.with_recent_scans(query, T_last_scan), T_map_lidar, name)
            self._scan_count += 1

    @property
    def current_drive(self) -> CurrentDrive:
        """The recording that is being added. One is begun if there is none."""
        if self._drive is None:
            self.start_drive(str(len(self.drives)), [])
        return cast(CurrentDrive, self._drive)

    def next_scan(self, points: np.ndarray) -> Query:
        """A scan of the drive that is being added, levelled and scaled with the help of those before it."""
        points = as_points(points)
        if self._drive is None:
            self.start_drive(str(len(self.drives)), [points])
        drive = self.current_drive
        if self.places.names[-1:] != [drive.last_name]:  # Drives were merged in or taken out meanwhile.
            drive.last_scan = None
        query = drive.next_scan(points)
        self.contents.mounts[-1] = drive.sensor.mount
        return query

    def stands_still(self, query: Query, T_last_scan: np.ndarray) -> bool:
        """Whether the pose is that of the drive's last place, and the scan shows the same."""
        return self.current_drive.stands_still(query, T_last_scan)

    def name_for(self, name: str | None, number: int) -> str:
        """The name that was asked for, or else the first free number from `number` on."""
        if name is None:
            return next(each for each in map(str, count(number)) if not self.places.has_name(each))
        if self.places.has_name(str(name)):
            raise DataError(f"{self.places.origin}: already has a place {name}. Give this one another `name=`.")
        return str(name)

    def add_place(self, query: Query, T_map_lidar: np.ndarray, name: str) -> None:
        # One narrow scan resembles no submap from above, so every second submap is ranked by its own scan.
        described = query.own if query.own and len(self) % 2 else query
        descriptor = described.descriptor(query.voxels[0])
        self.places.add(name, T_map_lidar, len(self.drives) - 1, query.scan().scene, descriptor, self.scratch)
        if drive := self._drive:
            drive.last_scan, drive.last_name = (query.own or query).scan(), name

    def locate(self, points: np.ndarray, near: tuple[float, float, float] | None = None) -> Match:
        """Find an N×4 or N×3 scan, anywhere or within `near` = (x, y, radius) in metres."""
        points = as_points(points, allow_empty=True)
        with self.in_use():
            if not len(self):
                return Match(None, None, 0.0, [])
            match = self.locate_among(points, self._rows_to_search(near))
        if near is None or match.pose is None or math.dist(match.pose[self.places.ground_axes, 3], near[:2]) <= near[2]:
            return match
        return Match(None, None, 0.0, match.candidates)

    def locate_among(self, points: np.ndarray, allowed: np.ndarray, ranked: np.ndarray | None = None) -> Match:
        """Find N×4 valid points among a mask of places. `ranked` rows take the place of the map's own ranking."""
        places, verdicts, rankings = self.places, [], None if ranked is None else [ranked]
        for query in self.queries(points):
            verdicts.append(self.search(query, Scope(allowed, self.settings.reach_voxels), rankings))
            if verdicts[-1].accepted:
                break
        verdict = max(verdicts, key=lambda each: each.confidence)
        names = [places.names[row] for row in verdict.candidates]
        if not (winner := verdict.accepted):
            return Match(None, None, verdict.confidence, names, verdict.reason)
        if verdict.is_weak_submap(points):
            return Match(None, None, winner.registration.confidence, names, "no match")
        T_map_scan = winner.pose(places)
        place = places.names[places.nearest(T_map_scan[:3, 3], allowed, winner.row)]
        covariance = world_covariance(T_map_scan, winner.registration.covariance)
        return Match(place, T_map_scan, verdict.confidence, list(dict.fromkeys([place, *names])), None, covariance)

    def queries(self, points: np.ndarray) -> Iterator[Query]:
        """N×4 valid points, levelled in each way that may be right: by their own ground, then as each mapped sensor."""
        voxels = self.scales_for(reach_of(points)) if len(self.places.voxels) > 1 else [self.places.voxel]
        yield (query := Query(points, self.describer, voxels))
        yield from map(query.with_up, query.downsampled().rough_ups(self.contents.mounts)[1:])

    def scales_for(self, reach: float) -> list[float]:
        """Those of the map's voxel sizes at which a scan with this reach may have been mapped, the likeliest first."""
        wanted = [voxel_for_reach(reach * factor) for factor in _REACH_FACTORS]
        present = [voxel for voxel in dict.fromkeys(wanted) if voxel in self.places.voxels]
        return present or sorted(self.places.voxels, key=lambda voxel: abs(voxel - wanted[0]))[:1]

    def rank(self, descriptor: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The rows of a mask of places that are most like a query's descriptor, best first."""
        contents, descriptors = self.contents, self.places.descriptors
        # A large file without an index is not given one here: each command would build it anew.
        is_large = len(descriptors) - descriptors.stored_count > MAX_UNINDEXED
        if is_large and contents.index is None and contents.training is None:
            contents.update_index()
        return rank(descriptors, self.describer, contents.index, descriptor, allowed)

    def search(self, query: Query, scope: Scope, rankings: Iterable[np.ndarray] | None = None) -> Verdict:
        """Rank, align and verify. Places of the query's other scales join in only while it stays unknown."""
        hypotheses: list[Hypothesis] = []
        verdict = Verdict([], reason="too little structure")
        for rows in (self.rankings(query, scope) if rankings is None else rankings) if len(query.points) else ():
            found = find_hypotheses(self.places, query, rows, scope.allowed, self.settings)
            is_narrow = query.own or query.scan().scene.view
            hypotheses += [within_reach(self.places, each, scope) for each in found] if is_narrow else found
            hypotheses.sort(key=lambda each: -each.guess.correlation)
            if (verdict := verify(self.places, query, hypotheses, scope, self.settings)).accepted:
                break
        return verdict

    def rankings(self, query: Query, scope: Scope) -> Iterator[np.ndarray]:
        """One for each of the query's scales that an allowed place has. If there is none, all places are ranked."""
        masks = {voxel: scope.allowed & self.places.have_voxel(voxel) for voxel in query.voxels}
        masks = {voxel: mask for voxel, mask in masks.items() if mask.any()} or {query.voxels[0]: scope.allowed}
        return (self.rank(query.descriptor(voxel), mask) for voxel, mask in masks.items())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps other threads out, and BLAS on one thread: a second gains nothing, and stalls when its core is busy."""
        with self._lock, _thread_pools().limit(limits=1, user_api="blas"):
            yield

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _rows_to_search(self, near: tuple[float, float, float] | None) -> np.ndarray:
        """A mask of the places near a position. If there is none, it allows all, to show what the scan resembles."""
        if near is not None:
            *centre, radius = near
            if not np.isfinite(centre).all() or not radius > 0:
                raise ConfigError(f"`near=` needs a finite x and y and a radius above 0, not {tuple(near)}.")
            reach = self.settings.reach_voxels * self.places.voxel
            if len(rows := self.places.within(np.array(centre), radius + reach, self.places.ground_axes)):
                allowed = np.zeros(len(self), bool)
                allowed[rows] = True
                return allowed
        return np.ones(len(self), bool)


def require_replaceable(path: Path) -> None:
    """A map is replaced by a rename, which its own permissions would not stop."""
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        raise DataError(f"{path}: is read-only, so it is left as it is. Make it writable, or choose another file.")


def _are_poses(T: np.ndarray) -> np.ndarray:
    """Which of N×4×4 matrices are finite rigid motions, to the few digits that a pose file may have."""
    R = np.nan_to_num(T[:, :3, :3], posinf=0, neginf=0)
    is_rotation = (np.abs(R @ R.swapaxes(-1, -2) - np.eye(3)).max(axis=(1, 2)) <= 0.02) & (np.linalg.det(R) > 0)
    return is_rotation & np.isfinite(T).all(axis=(1, 2)) & (np.abs(T[:, 3] - (0, 0, 0, 1)).max(axis=1) <= 1e-5)


def as_pose(matrix: np.ndarray) -> np.ndarray:
    T = np.array(matrix, np.float64)
    if T.shape == (4, 4) and _are_poses(T[None])[0]:
        return T
    raise DataError(
        "A pose is a finite 4×4 matrix of a rotation and a translation, with the last row 0 0 0 1. "
        "Check that the one passed is neither transposed nor mirrored."
    )
