"""From a LiDAR's scans to the poses that a robot needs: its base in the map, and the correction of its odometry."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.datasets.recording.bag_topics import frame_name
from placerec.errors import DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.clouds import Cloud
from placerec.localization.tracking.tracker import Estimate, Tracker
from placerec.ros.frames import MAX_DISORDER, SECOND, FrameTree
from placerec.ros.health import ERROR, LOCALIZATION, ODOMETRY, OK, WARN, Health
from placerec.ros.parameters import Parameters

_LEVELS = {"tracking": OK, "searching": WARN, "lost": ERROR}


@dataclass(frozen=True, eq=False)
class Correction:
    """The transform below the map's frame."""

    child: str
    stamp: int  # nanoseconds
    T_map_child: np.ndarray


@dataclass(frozen=True, eq=False)
class Fix:
    stamp: int  # the scan's, in nanoseconds
    T_map_base: np.ndarray
    covariance: np.ndarray  # 6×6, of x, y, z and the rotations about the map's axes
    correction: Correction | None  # None if the odometry has failed


class Localizer:
    """One thread calls `update`. Others may add to `frames`, and call `restart`."""

    def __init__(self, tracker: Tracker, parameters: Parameters, frames: FrameTree, health: Health) -> None:
        self.tracker, self.parameters, self.frames, self.health = tracker, parameters, frames, health
        self.odom_frame = parameters.odom_frame_id
        self._T_base_lidar = parameters.T_base_lidar
        self._stamp: int | None = None
        self._start: Sequence[float] | None = parameters.initial_pose  # None unless a restart is due
        self._lock = threading.Lock()

    def restart(self, start: Sequence[float] = ()) -> None:
        """Search anew from the next scan on: first near the base's x, y and yaw, if they are given."""
        with self._lock:
            self._start = start
            self.health.set(LOCALIZATION, WARN, "searching")

    def update(self, cloud: Cloud, frame: str, stamp: int) -> Fix | None:
        """Track a scan. There is no fix unless the pose is sure, so that the last correction expires."""
        self._follow_time(cloud.origin, stamp)
        T_base_lidar = self._mount(frame, stamp)
        T_odom_base = self._odometry(stamp)
        with self._lock:
            start, self._start = self._start, None
        if start is not None:
            self.tracker.restart(in_plane(_on_ground(*start) @ T_base_lidar) if len(start) else None)
        seconds, T_odom_lidar = stamp / SECOND, None if T_odom_base is None else T_odom_base @ T_base_lidar
        estimate = self.tracker.update(
            cloud.around_sensor(), T_odom_lidar, time=seconds, offsets=cloud.offsets(seconds)
        )
        with self._lock:
            if self._start is not None:  # The user has disowned this pose meanwhile.
                return None
            self.health.set(LOCALIZATION, _LEVELS[estimate.state], estimate.state)
        return self._fix(estimate, stamp, T_base_lidar, T_odom_base)

    def _follow_time(self, origin: str, stamp: int) -> None:
        if self._stamp is not None and stamp < self._stamp - MAX_DISORDER:  # A bag or a simulation has started anew.
            self.restart(self._start or ())
        elif self._stamp is not None and stamp <= self._stamp:
            raise DataError(f"{origin}: a scan's stamp is no later than the last one's. Check the driver's clock.")
        self._stamp = stamp

    def _mount(self, frame: str, stamp: int) -> np.ndarray:
        if self._T_base_lidar is not None:
            return self._T_base_lidar
        try:
            return self.frames.lookup(self.parameters.base_frame_id, frame, stamp)
        except DataError as error:
            raise DataError(f"{error} Publish the LiDAR's mount, or set base_frame_id or lidar_pose.") from error

    def _odometry(self, stamp: int) -> np.ndarray | None:
        """`T_odom_base`. The tracker goes on without it."""
        if self.parameters.odometry == "none":
            return None
        try:
            T_odom_base = self.frames.lookup(self.odom_frame, self.parameters.base_frame_id, stamp)
        except DataError as error:
            self.health.set(ODOMETRY, ERROR, f"No odometry, so no transform is published. {error}")
            return None
        self.health.set(ODOMETRY, OK, "Arriving.")
        return T_odom_base

    def _fix(
        self, estimate: Estimate, stamp: int, T_base_lidar: np.ndarray, T_odom_base: np.ndarray | None
    ) -> Fix | None:
        if estimate.pose is None or estimate.covariance is None:
            return None
        T_map_base, jacobian = estimate.pose @ np.linalg.inv(T_base_lidar), np.eye(6)
        # A turn about the LiDAR moves the base along the lever between them.
        jacobian[:3, 3:] = np.cross(T_map_base[:3, 3] - estimate.pose[:3, 3], np.eye(3))
        covariance = jacobian @ estimate.covariance @ jacobian.T
        return Fix(stamp, T_map_base, covariance, self._correction(stamp, T_map_base, T_odom_base))

    def _correction(self, stamp: int, T_map_base: np.ndarray, T_odom_base: np.ndarray | None) -> Correction | None:
        """As REP 105 has it, the odometry's frame moves so that the base lands on its pose in the map."""
        parameters = self.parameters
        seen = (lambda T: _on_ground(*in_plane(T))) if parameters.two_d_mode else (lambda T: T)
        if parameters.odometry == "none":  # The base moves on, so its transform must not be dated ahead.
            return Correction(frame_name(parameters.base_frame_id), stamp, seen(T_map_base))
        if T_odom_base is None:
            return None
        expiry = stamp + round(parameters.transform_tolerance * SECOND)
        return Correction(frame_name(self.odom_frame), expiry, seen(T_map_base) @ np.linalg.inv(seen(T_odom_base)))


def _on_ground(x: float, y: float, yaw: float) -> np.ndarray:
    return pose(rotation_from_rpy(np.array([0, 0, yaw])), np.array([x, y, 0]))


def in_plane(T: np.ndarray) -> tuple[float, float, float]:
    """x, y and yaw."""
    return T[0, 3], T[1, 3], math.atan2(T[1, 0], T[0, 0])
