"""Whether the poses of two drives are in one world frame, judged by their scans."""

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.drive import Drive
from placerec.geometry.footprint import Footprint
from placerec.geometry.scene import Scene, ThinnedScan, choose_voxel
from placerec.localization.drives import sample_scans

_PAIRS, _NEIGHBOURS = 24, 32
_METRES_A_TURN = 3.0  # A pair that faces opposite ways counts as about 8 m farther apart, for narrow views' sake.
_MAX_VOXELS, _MAX_DEGREES = 6, 10.0  # by which the poses and the scans may differ: 2.4 m outdoors


def confirmed_pairs(database: Drive, queries: Drive, radius: float) -> np.ndarray:
    """For some pairs of scans that the poses put within `radius`, whether 2D registration agrees with the poses."""
    tree = KDTree(database.horizontal(database.positions))
    metres, nearest = tree.query(database.horizontal(queries.positions), range(1, min(_NEIGHBOURS, len(database)) + 1))
    turns = database.T_world_lidar[nearest, :3, :3] - queries.T_world_lidar[:, None, :3, :3]
    costs = np.where(metres <= radius, metres + _METRES_A_TURN * np.linalg.norm(turns, axis=(2, 3)), np.inf)
    if not len(near := np.flatnonzero(metres[:, 0] <= radius)):
        return np.empty(0, bool)
    voxel, verdicts = choose_voxel(sample_scans(database)), []

    def scene_of(drive: Drive, index: int) -> Scene:
        points = drive.source.points_or_empty(int(drive.rows[index]))
        return ThinnedScan.of(points, voxel).levelled(drive.up @ drive.T_world_lidar[index, :3, :3])

    for stretch in np.array_split(near, min(_PAIRS, len(near))):
        query = stretch[costs[stretch].min(axis=1).argmin()]
        place = nearest[query, costs[query].argmin()]
        source, target = scene_of(queries, query), scene_of(database, place)
        if len(source.upright) and len(target.upright):
            T_place_query = np.linalg.inv(database.T_world_lidar[place]) @ queries.T_world_lidar[query]
            T_given = target.T_level_lidar @ T_place_query @ source.T_level_lidar.T
            T_found = Footprint.of_scene(source).poses_in(Footprint.of_scene(target))[0].matrix()
            error = np.linalg.inv(T_given) @ T_found
            is_near = np.hypot(*error[:2, 3]) <= _MAX_VOXELS * voxel
            verdicts.append(is_near and error[0, 0] >= np.cos(np.radians(_MAX_DEGREES)))
    return np.array(verdicts, bool)
