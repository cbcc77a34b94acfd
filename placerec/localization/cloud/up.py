"""The direction against gravity in a cloud, whose frame may be tilted or have any axis up."""

import numpy as np
from scipy.spatial import KDTree

from placerec.geometry.gravity import nearest_axis
from placerec.geometry.levelling import SAME_MOUNT, Patches, Z, refine_up
from placerec.localization.cloud.blocks import Blocks, centre_of
from placerec.localization.cloud.loading import typical_blocks
from placerec.localization.cloud.surfels import Surfels

_VOXEL, _SAMPLES, _SEEDS = 0.4, 1500, 300  # metres; surfels of a block; normals that are tried as the floor's
_Z_PRIOR = 4  # Walls may outweigh the floor, so another direction needs this many times the area of one near z.
_NEAR_Z = np.cos(np.radians(40))
_FLIP_ODDS = 4  # Ceilings look like floors, so -z is up only if this many times more things stand on that side.
_LEVEL = np.cos(np.radians(5))  # Within this of an axis, the axis is up. Each view is levelled on its own anyway.
_PROBE, _TOUCH = 1.2, 0.9  # Something stands on a surface if it comes within the second of the first's metres off it.


def find_up(blocks: Blocks) -> np.ndarray:
    """The unit normal of the largest share of the planar surfaces, on the side on which things stand."""
    keys = typical_blocks(blocks)
    clouds = [blocks.points(key, _VOXEL) for key in keys]
    surfels = [Surfels.sampled(points, _SAMPLES) for points in clouds]
    origins = [centre_of(key) - centre_of(keys[0]) for key in keys]
    centres = np.concatenate([each.points[each.is_planar] + at for each, at in zip(surfels, origins, strict=True)])
    normals = np.concatenate([each.normals[each.is_planar] for each in surfels]).astype(float)
    if not len(normals):
        return Z
    seeds = normals[:: len(normals) // _SEEDS + 1]
    areas = np.count_nonzero(np.abs(seeds @ normals.T) > SAME_MOUNT, axis=1)
    rough = seeds[np.argmax(areas * np.where(np.abs(seeds[:, 2]) > _NEAR_Z, _Z_PRIOR, 1))]
    up = refine_up(Patches(centres, normals), rough if rough[2] > 0 else -rough)

    tree = KDTree(np.concatenate([points + at for points, at in zip(clouds, origins, strict=True)]))
    floors = centres[np.abs(normals @ up) > SAME_MOUNT]
    above, below = (np.count_nonzero(tree.query(floors + side * _PROBE * up)[0] < _TOUCH) for side in (1, -1))
    if below > above * (_FLIP_ODDS if up[2] > _NEAR_Z else 1):
        up = -up
    return nearest_axis(up) if np.abs(up).max() > _LEVEL else up
