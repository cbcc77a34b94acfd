"""Drives through a tracker, scored against their true poses."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import chi2

from placerec import Tracker
from tests.support.drift import drifted
from tests.support.sensors import pose_error

WRONG = 2, 5  # metres and degrees


def poor_odometry(T_world_lidar):
    """It starts at the identity, and errs by 2% in scale and by 0.05° a metre."""
    T_odometry_lidar = drifted(np.linalg.inv(T_world_lidar[0]) @ T_world_lidar, 0.05)
    T_odometry_lidar[:, :3, 3] *= 1.02
    return T_odometry_lidar


def odometry_without_jumps(*parts):
    """As the wheels see it, when the robot is carried from the end of each part to the start of the next."""
    odometry = [np.eye(4)]
    for part in parts:
        odometry += list(odometry[-1] @ poor_odometry(np.array([T for _, T in part])))
    return odometry[1:]


@dataclass(frozen=True)
class Followed:
    states: np.ndarray
    errors: np.ndarray  # N×2 metres and degrees, NaN without a pose
    holds_truth: np.ndarray  # N×2: whether the 95% ellipsoids of the position and of the whole pose do

    @property
    def is_tracked(self):
        return self.states == "tracking"

    @property
    def wrong(self):
        return np.flatnonzero((self.errors > WRONG).any(axis=1)).tolist()

    def within(self, metres):
        return self.errors[:, 0] < metres


def follow(tracker, scans, odometry=None):
    """`scans` are pairs of points and their true pose. A map stands for a new tracker in it."""
    tracker = tracker if isinstance(tracker, Tracker) else Tracker(tracker)
    states, errors, holds_truth = [], np.full((len(scans), 2), np.nan), np.zeros((len(scans), 2), bool)
    for index, (points, T) in enumerate(scans):
        estimate = tracker.update(points, None if odometry is None else odometry[index])
        states.append(estimate.state)
        assert (estimate.pose is not None) == (estimate.covariance is not None) == (estimate.state == "tracking")
        if estimate.pose is not None:
            errors[index] = pose_error(T, estimate.pose)
            turn = Rotation.from_matrix(T[:3, :3] @ estimate.pose[:3, :3].T).as_rotvec()
            miss = np.append(T[:3, 3] - estimate.pose[:3, 3], turn)
            for column, size in enumerate((3, 6)):
                squared = miss[:size] @ np.linalg.solve(estimate.covariance[:size, :size], miss[:size])
                holds_truth[index, column] = squared < chi2.ppf(0.95, size)
    return Followed(np.array(states), errors, holds_truth)


def follow_carried(built, parts):
    return follow(built, [scan for part in parts for scan in part], odometry_without_jumps(*parts))
