"""Two scans, with no map."""

import numpy as np

from placerec.geometry.registration import WORTH_REFINING, Registration, Surface
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.methods.preprocessing import as_points


def register(target: np.ndarray, source: np.ndarray) -> Registration:
    """The pose between two N×4 or N×3 scans, with no initial guess. Use it only if it is `trusted`."""
    scans = [as_points(scan, allow_empty=True) for scan in (target, source)]
    voxel = choose_voxel(scans)
    fixed, moving = (Surface(ThinnedScan.of(scan, voxel).levelled()) for scan in scans)
    guesses = [guess for guess in moving.footprint.poses_in(fixed.footprint)[:3] if guess.score >= WORTH_REFINING]
    results = [moving.refine(fixed, guess) for guess in guesses]
    return max(results, key=lambda result: result.agreement, default=Registration(np.eye(4), 0.0))
