"""Narrow views of scans, and their submaps."""

import numpy as np

from placerec.localization.recent_scans import RecentScans


def cut(scans, ahead=(1, 0), degrees=70):
    """Pairs of points and a pose, with only the points in a view about an x and y direction. Empty ones are dropped."""
    half = np.cos(np.radians(degrees / 2))
    views = [(points[points[:, :2] @ ahead > half * np.hypot(*points[:, :2].T)], T) for points, T in scans]
    return [(points, T) for points, T in views if len(points)]


def submaps(scans):
    """The same pairs, with each scan joined to those before it."""
    recent = RecentScans()
    for points, T in scans:
        recent.add(points, T)
        yield recent.joined(), T
