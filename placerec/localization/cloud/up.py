"""The direction against gravity in a cloud, whose frame may be tilted or have any axis up."""

import numpy as np
from scipy.spatial import KDTree

from placerec.geometry.gravity import nearest_axis
from placerec.geometry.levelling import SAME_MOUNT, Patches, Z, refine_up
from placerec.localization.cloud.blocks import Blocks, centre_of
from placerec.localization.cloud.loading import typical_blocks
from placerec.localization.cloud.surfels import Surfels

_VOXEL, _SAMPLES, _SEEDS = 0.4, 1500, 300  # metres; surfels of a block; normals that are tried as the floor's
# Walls may outweigh the floor, and most clouds have z up. So a normal within these angles of z counts so many times.
_AT_Z, _NEAR_Z = np.cos(np.radians([10, 40]))
_Z_PRIORS = 6, 2
_FLIP_ODDS = 3  # Ceilings look like floors, so -z is up only if this many times more things stand on that side.
_LEVEL = np.cos(np.radians(5))  # Within this of an axis, the axis is up. Each view is levelled on its own anyway.
# Things that stand on a surface are sought in balls at these metres from it, whose radii are this share of that.
_PROBES, _TOUCH = (1.2, 5.0, 12.0), 0.75


def find_up(blocks: Blocks) -> np.ndarray:
    """A unit normal that much of the surface has, along which the cloud is thin. It points to where things stand."""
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
    priors = np.select([np.abs(seeds[:, 2]) > _AT_Z, np.abs(seeds[:, 2]) > _NEAR_Z], _Z_PRIORS, 1)
    rough = seeds[np.argmax(areas * priors / ((centres @ seeds.T).std(axis=0) + _VOXEL))]
    up = refine_up(Patches(centres, normals), rough if rough[2] > 0 else -rough)

    tree = KDTree(np.concatenate([points + at for points, at in zip(clouds, origins, strict=True)]))
    floors = centres[np.abs(normals @ up) > SAME_MOUNT]

    def touches(height: float) -> int:
        return int(np.isfinite(tree.query(floors + height * up, distance_upper_bound=_TOUCH * abs(height))[0]).sum())

    above, below = (sum(touches(side * height) for height in _PROBES) for side in (1, -1))
    if below > above * (_FLIP_ODDS if up[2] > _NEAR_Z else 1):
        up = -up
    return nearest_axis(up) if np.abs(up).max() > _LEVEL else up
