"""A map's points for RViz."""

import math

import numpy as np

from placerec.geometry.voxels import downsample_to, voxel_downsample
from placerec.localization.map_frame import in_map
from placerec.localization.storage.places import Places

_MAX_POINTS = 500_000  # 6 MB in one message
_MAX_READ, _MAX_PLACES = 4_000_000, 4000  # points and places, so that no map delays the start by much
_MAX_OFFSET = 8192.0  # metres from the origin, beyond which float32 is coarser than a millimetre


def map_cloud(places: Places) -> tuple[np.ndarray, np.ndarray]:
    """N×3 float32 points, and the position in the map from which they are counted.

    That is the map's origin, unless it is far away, as in UTM. There float32 would round a point by decimetres.
    """
    rows = range(0, len(places), math.ceil(len(places) / _MAX_PLACES))
    centre = places.positions[rows].mean(axis=0).round()
    origin = centre if np.abs(centre).max() > _MAX_OFFSET else np.zeros(3)
    parts = []
    for row in rows:
        scene = places.scene(row)
        some = scene.points[:: len(scene.points) * len(rows) // _MAX_READ + 1]
        parts.append((in_map(some, scene, places.pose(row)) - origin).astype(np.float32))
    voxel = min(places.voxels)
    return downsample_to(voxel_downsample(np.concatenate(parts), voxel)[0], voxel, _MAX_POINTS), origin
