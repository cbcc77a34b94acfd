"""Following a vehicle through a map, a scan at a time."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from placerec.errors import DataError
from placerec.geometry.scene import ThinnedScan, reach_of, voxel_for_reach
from placerec.geometry.transforms import separation
from placerec.geometry.twists import moved_covariance, world_covariance
from placerec.localization.map import Map, as_pose
from placerec.localization.map_frame import up_in_map
from placerec.localization.tracking.belief import Belief
from placerec.localization.tracking.icp import Sample
from placerec.localization.tracking.inputs import Start, as_sweep, start_belief
from placerec.localization.tracking.local_map import LocalMap
from placerec.localization.tracking.scan_odometry import Motion, ScanOdometry
from placerec.localization.tracking.search import Search
from placerec.localization.tracking.sweeps import Sweeps
from placerec.localization.tracking.tracks import Track, survivors

State = Literal["searching", "tracking", "lost"]

_MIN_VOXEL = 0.2  # metres. With a finer one, a correspondence would have to lie nearer than odometry can predict.
_SCALE_SAMPLES = 3  # scans whose reach chooses the scale
_NEW_VIEW = np.array([np.radians(20), 1.0])  # After this turn or these metres, a scan is wholly new evidence.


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
        self.restart(start)

    def restart(self, start: Start | None = None) -> None:
        """Forget the pose, and search anew: first near `start`, if it is given."""
        expected = None if start is None else start_belief(start, self.map.places, self._up)
        self._search = Search(self.map, self._local_map, expected)
        self._tracks: list[Track] = []
        self._state_without_pose: State = "searching"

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
            motion = self._odometry.measure(sample, T_given_step, T_usual_step, partial(self._fits_as_usual, sample))
            step = self._follow(motion, sample)
            self._odometry.advance(sample, motion, step.T, T_given_step, T_usual_step)
            self._sweeps.moved(step.T if motion.is_continuous else np.eye(4))
            if len(self._tracks) == 1 and not self._tracks[0].needs_search:
                self._search.reset()
            elif not sample.is_blind:
                self._tracks = self._search.run(self._tracks, points, sample, self._odometry.T_odometry_lidar)
        if not (track := self._sure_track()):
            return Estimate(self._state_without_pose)
        self._search.found(track)
        self._state_without_pose = "lost"
        T_map_lidar = track.belief.T @ self._sweeps.T_middle_stamp
        covariance = moved_covariance(np.linalg.inv(self._sweeps.T_middle_stamp), track.belief.covariance)
        return Estimate("tracking", T_map_lidar, world_covariance(T_map_lidar, covariance))

    @property
    def T_odometry_lidar(self) -> np.ndarray:
        """The last scan's pose by the tracker's own odometry, which starts at the identity and drifts."""
        return self._odometry.T_odometry_lidar @ self._sweeps.T_middle_stamp

    def warm_up(self) -> None:
        """Compile and load all that `update` needs, so that the first scan does not wait for that."""
        scene = self.map.places.scene(0)
        points = (scene.points @ scene.T_level_lidar[:3, :3]).repeat(3, axis=0)
        trial = Tracker(self.map, self.map.places.pose(0))
        for _ in range(2):
            trial.update(points, offsets=np.zeros(len(points)))
        trial.restart()
        trial.update(points)

    def _prepare(self, points: np.ndarray, T_step: np.ndarray) -> Sample:
        if len(points):
            self._reaches.append(reach_of(points))
        voxel = max(voxel_for_reach(max(self._reaches, default=math.inf)), _MIN_VOXEL)
        up = self._up @ track.belief.T[:3, :3] @ T_step[:3, :3] if (track := self._sure_track()) else None
        return Sample.of(ThinnedScan.of(points, voxel).levelled(up))

    def _fits_as_usual(self, sample: Sample, step: Belief) -> bool:
        return (track := self._sure_track()) is not None and track.fits_as_usual(step, sample, self._local_map)

    def _follow(self, motion: Motion, sample: Sample) -> Belief:
        """Move each track on by each step, and keep those that the map does not rule out. Returns the best step."""
        before, step, is_forked = self._sure_track(), motion.steps[0], len(motion.steps) > 1
        followed = [
            track.followed(each, motion, sample, self._local_map) for track in self._tracks for each in motion.steps
        ]
        novelty = float(min((separation(np.eye(4), step.T) / _NEW_VIEW).max(), 1))
        self._tracks = survivors([track for track in followed if track.fits], 1.0 if is_forked else novelty)
        if not self._tracks and motion.is_continuous and not is_forked:
            # A confirmed track outlasts a few scans that do not fit, as when a bus passes, while it stays precise.
            self._tracks = [track for track in followed if track.is_confirmed and track.is_precise]
        elif self._tracks and before and is_forked:
            T_step = np.linalg.inv(before.belief.T) @ self._tracks[0].belief.T
            step = min(motion.steps, key=lambda each: (separation(each.T, T_step) / _NEW_VIEW).sum())
        is_doubted = all(track.is_in_doubt for track in self._tracks)
        self._search.moved(step, motion, novelty, has_cast_doubt=before is not None and is_doubted)
        return step

    def _sure_track(self) -> Track | None:
        return self._tracks[0] if len(self._tracks) == 1 and self._tracks[0].is_sure else None
