"""Whether scan n belongs to pose row n or to the row before, where the numbers alone fit both."""

import numpy as np

from placerec.datasets.drive import Drive
from placerec.diagnosis.conventions import relative_poses
from placerec.diagnosis.evidence import CLEAR, Motion
from placerec.diagnosis.pairs import MIN_PAIRS, sample_pairs

_PAIRS = 60


def first_number(from_0: Drive, T_world_lidar_from_1: np.ndarray) -> int | None:
    """0 or 1, if the scans line up clearly better under the poses that follow from counting from it."""
    pairs = sample_pairs(from_0, _PAIRS)
    if len(pairs) < MIN_PAIRS:
        return None
    frames = np.array([pair.frames for pair in pairs])
    accounts = np.stack([relative_poses(T[frames]) for T in (from_0.T_world_lidar, T_world_lidar_from_1)])
    motions = Motion.tried(pairs, accounts)
    return next((number for number in (0, 1) if motions[number].edges_out(motions[1 - number], CLEAR)), None)
