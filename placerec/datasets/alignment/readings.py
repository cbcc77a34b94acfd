"""Deciding from the scans between two readings of a drive's files, such as numbers that count from 0 or from 1."""

import numpy as np

from placerec.datasets.alignment.conventions import relative_poses
from placerec.datasets.alignment.hypotheses import P_CLEAR, Hypothesis
from placerec.datasets.alignment.pairs import MIN_PAIRS, sample_pairs
from placerec.datasets.drive import Drive

_PAIRS = 60


def is_rival_better(drive: Drive, T_world_lidar_rival: np.ndarray) -> bool | None:
    """Whether the scans line up clearly better under the rival's poses or under their own. None if neither."""
    pairs = sample_pairs(drive, _PAIRS)
    if len(pairs) < MIN_PAIRS:
        return None
    frames = np.array([pair.frames for pair in pairs])
    T_first_second = np.stack([relative_poses(T[frames]) for T in (drive.T_world_lidar, T_world_lidar_rival)])
    own, rival = Hypothesis.evaluate(pairs, T_first_second)
    if np.allclose(T_first_second[0], T_first_second[1], atol=1e-3):  # Rounding must not decide.
        return None
    return True if rival.reliably_beats(own, P_CLEAR) else False if own.reliably_beats(rival, P_CLEAR) else None
