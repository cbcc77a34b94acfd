"""Following a vehicle through a map, a scan at a time."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from placerec.errors import DataError
from placerec.geometry.scene import ThinnedScan, reach_of, voxel_for_reach
from placerec.geometry.twists import moved_covariance, world_covariance
from placerec.localization.map import Map, as_pose
from placerec.localization.map_frame import up_in_map
from placerec.localization.recent_scans import RecentScans
from placerec.localization.tracking.belief import Belief, separation
from placerec.localization.tracking.icp import Sample
from placerec.localization.tracking.inputs import Start, as_sweep, start_belief
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion, ScanOdometry
from placerec.localization.tracking.search import search
from placerec.localization.tracking.sweeps import Sweeps
from placerec.localization.tracking.tracks import Track, survivors

State = Literal["searching", "tracking", "lost"]

_MIN_VOXEL = 0.2  # metres. With a finer one, a correspondence would have to lie nearer than odometry can predict.
_SCALE_SAMPLES = 3  # scans whose reach chooses the scale
_NEW_VIEW = np.array([np.radians(20), 1.0])  # After this turn or these metres, a scan is new evidence.
_MAX_VIEWS_UNSEARCHED, _MAX_SCANS_UNSEARCHED = 3, 10  # Searches that fail are repeated less often, down to this.
_MAX_EXPECTED_SIGMA = 10.0  # metres, beyond which dead reckoning is given up
_SURE_SHARE = 0.75  # of a scan's upright points; a pose that explains fewer must be verified twice


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the vehicle is. It is "searching" until its first pose, and "lost" whenever it has none after that."""

    state: State
    pose: np.ndarray | None = None  # T_map_lidar
    covariance: np.ndarray | None = None  # 6×6, of x, y, z and the rotations about the map's axes


class Tracker:
    """Gives a pose for each scan of one LiDAR, or none when it is not sure.

    Args:
        map: It must not change while it is tracked in. Several trackers may share it.
        start: Where the LiDAR is, to a few metres: `T_map_lidar`, or x, y and a yaw in radians. None: anywhere.
    """

    def __init__(self, map: Map, start: Start | None = None) -> None:
        if not len(map):
            raise DataError("The map has no places, so nothing can be tracked in it. Add scans, or use `Map.open`.")
        self.map, self._up = map, up_in_map(map.places)
        self._local_map, self._odometry, self._sweeps = LocalMap(map.places, self._up), ScanOdometry(), Sweeps()
        self._reaches: deque[float] = deque(maxlen=_SCALE_SAMPLES)
        self._recent = RecentScans()
        self.restart(start)

    def restart(self, start: Start | None = None) -> None:
        """Forget the pose, and search anew: first near `start`, if it is given."""
        # Where the vehicle should be while no track is confirmed: the start, or the last pose moved on by odometry.
        self._expected = None if start is None else start_belief(start, self.map.places, self._up)
        self._is_expected_sure = False  # whether every scan since that last pose has clearly followed the one before
        self._tracks: list[Track] = []
        self._idle: State = "searching"
        self._search_at_once()

    @property
    def T_odometry_lidar(self) -> np.ndarray:
        """The last scan's pose by the tracker's own odometry, which starts at the identity and drifts."""
        return self._odometry.T_odometry_lidar @ self._sweeps.T_middle_stamp

    def warm_up(self) -> None:
        """Compile and load all that `update` needs, so that the first scan takes no longer than the others."""
        scene = self.map.places.scene(0)
        points = (scene.points @ scene.T_level_lidar[:3, :3]).repeat(3, axis=0)
        trial = Tracker(self.map, self.map.places.pose(0))
        for _ in range(2):
            trial.update(points, offsets=np.zeros(len(points)))
        trial.restart()
        trial.update(points)

    def update(
        self,
        points: np.ndarray,
        T_odometry_lidar: np.ndarray | None = None,
        *,
        time: float | None = None,
        offsets: np.ndarray | None = None,
    ) -> Estimate:
        """Take the next N×4 or N×3 scan, and the LiDAR's pose by the robot's odometry, if it has any.

        `time` is the scan's in seconds. The scan is deskewed if `offsets` gives each point's seconds after that time,
        or if it is a structured array with a time field.
        """
        points, offsets = as_sweep(points, offsets, time)
        T_given = None if T_odometry_lidar is None else as_pose(T_odometry_lidar)
        with self.map.in_use():
            points, T_given_step, T_usual_step = self._sweeps.add(points, offsets, time, T_given)
            sample = self._prepare(points, T_usual_step if T_given_step is None else T_given_step)
            motion = self._odometry.measure(sample, T_given_step, T_usual_step)
            T_step = self._follow(motion, sample)
            self._odometry.advance(sample, motion, T_step, T_given_step, T_usual_step)
            self._sweeps.moved(T_step if motion.is_continuous else np.eye(4))
            if not self._sure_track() and not sample.is_blind:
                self._search(points, sample)
                self._commit()
        if not (track := self._sure_track()):
            return Estimate(self._idle)
        self._idle, self._expected, self._is_expected_sure = "lost", track.belief, True
        self._search_at_once()
        T_middle_stamp = self._sweeps.T_middle_stamp
        T_map_lidar = track.belief.T @ T_middle_stamp
        covariance = moved_covariance(np.linalg.inv(T_middle_stamp), track.belief.covariance)
        return Estimate("tracking", T_map_lidar, world_covariance(T_map_lidar, covariance))

    def _prepare(self, points: np.ndarray, T_step: np.ndarray) -> Sample:
        if len(points):
            self._reaches.append(reach_of(points))
        voxel = max(voxel_for_reach(max(self._reaches, default=math.inf)), _MIN_VOXEL)
        up = self._up @ self._tracks[0].belief.T[:3, :3] @ T_step[:3, :3] if self._sure_track() else None
        return Sample.of(ThinnedScan.of(points, voxel).levelled(up))

    def _follow(self, motion: Motion, sample: Sample) -> np.ndarray:
        """Move each track on, and keep those that the map does not rule out. Returns the likeliest step."""
        before = self._sure_track()
        followed = [
            track.followed(step, motion, sample, self._local_map) for track in self._tracks for step in motion.steps
        ]
        novelty = float(min((separation(np.eye(4), motion.steps[0].T) / _NEW_VIEW).max(), 1))
        fitting = [track for track in followed if track.fits]
        # A confirmed track outlasts a few scans that do not fit, as when a bus passes, while its pose stays precise.
        is_waiting = not fitting and motion.is_continuous and len(motion.steps) == 1
        waiting = [track for track in followed if is_waiting and track.is_confirmed and track.is_precise]
        self._tracks = survivors(fitting, novelty if len(motion.steps) == 1 else 1.0) or waiting
        self._views_unsearched += novelty
        self._scans_unsearched += 1

        step = motion.steps[0]
        if len(motion.steps) > 1 and before and self._tracks:
            T_step = np.linalg.inv(before.belief.T) @ self._tracks[0].belief.T
            step = min(motion.steps, key=lambda each: (separation(each.T, T_step) / _NEW_VIEW).sum())
        if self._expected is not None:
            self._expected = self._expected.after(step)
            self._is_expected_sure &= motion.is_continuous and not motion.is_sudden and len(motion.steps) == 1
            if self._expected.sigmas[1] > _MAX_EXPECTED_SIGMA:
                self._expected = None
        if not motion.is_continuous:
            self._search_at_once()
        return step.T

    def _search(self, points: np.ndarray, sample: Sample) -> None:
        """Add a track for each pose at which the scan, or the submap, is found."""
        self._recent.add(points, self._odometry.T_odometry_lidar)
        patience = min(self._failed_searches / 4, _MAX_VIEWS_UNSEARCHED)
        if self._views_unsearched < patience and self._scans_unsearched < _MAX_SCANS_UNSEARCHED:
            return
        self._failed_searches, self._views_unsearched, self._scans_unsearched = self._failed_searches + 1, 0.0, 0
        queries = [points, self._recent.joined()] if len(self._recent) > 1 else [points]
        if (expected := self._expected) is not None:
            self._add_sightings(queries, sample, expected)
            # A vehicle that has driven off the map is not in it, however like one of its places the scan looks.
            if self._is_expected_sure and not self._local_map.covers(expected.T[:3, 3]):
                return
            if any(track.fits and track.verified for track in self._tracks):
                return
        self._add_sightings(queries, sample, None)

    def _add_sightings(self, queries: list[np.ndarray], sample: Sample, expected: Belief | None) -> None:
        for points in queries:
            sightings, tracks = search(self.map, points, expected), self._tracks
            for sighting in sightings:
                if (new := Track(sighting.pose).registered(sample, self._local_map)).fits:
                    known = next((track for track in tracks if track.fits and track.is_at(new.belief.T)), new)
                    tracks = [track for track in tracks if track is not known and track.fits]
                    tracks.append(replace(known, verified=known.verified + sighting.is_verified))
            self._tracks = survivors(tracks, 0.0)
            if any(sighting.is_verified for sighting in sightings):
                return

    def _commit(self) -> None:
        if len(self._tracks) == 1 and (track := self._tracks[0]).verified >= (1 if track.share >= _SURE_SHARE else 2):
            self._tracks = [replace(track, is_confirmed=True, is_in_doubt=False, usual_share=track.share)]

    def _sure_track(self) -> Track | None:
        if len(self._tracks) == 1 and self._tracks[0].is_sure:
            return self._tracks[0]
        return None

    def _search_at_once(self) -> None:
        self._recent.clear()
        self._failed_searches, self._views_unsearched, self._scans_unsearched = 0, 0.0, 0
