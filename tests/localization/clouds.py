"""Merged clouds of small simulated worlds."""

from functools import cache

import numpy as np

from placerec.geometry.voxels import voxel_downsample
from tests.localization.worlds import at, first_lap, room
from tests.support.sensors import Lidar, spinning

UTM = np.array([512_345.0, 5_412_345.0, 310.0])
STOREY = 3.3  # metres
SURVEYOR = Lidar(spinning(90, -70, 70, 240), height=1.4)


def merged(scans, voxel=0.15):
    points = np.concatenate([points[:, :3] @ T[:3, :3].T + T[:3, 3] for points, T in scans])
    return voxel_downsample(points, voxel)[0].astype(float)


@cache
def street():
    """The first street of the lap, with what lies within 35 m of its middle."""
    scans = first_lap()[:16]
    points = merged(scans)
    return points[np.linalg.norm(points - scans[8][1][:3, 3], axis=1) < 35]


@cache
def house(seeds=(1, 2)):
    """A furnished room on each storey."""
    rng = np.random.default_rng(0)
    storeys = [merged([SURVEYOR.scan(room(seed), at(x), rng) for x in (-4, 0, 4)], 0.1) for seed in seeds]
    return np.concatenate([points + np.array([0, 0, STOREY * number]) for number, points in enumerate(storeys)])


def share_on(tree, points, T):
    """Of a scan's points at a pose, those within 0.25 m of the cloud in a KDTree."""
    return np.mean(tree.query(points[:, :3] @ T[:3, :3].T + T[:3, 3])[0] < 0.25)


def write_pcd(path, points, dtype="<f8"):
    size = np.dtype(dtype).itemsize
    header = f"FIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nPOINTS {len(points)}\nDATA binary\n"
    path.write_bytes(header.encode() + points.astype(dtype).tobytes())
    return path


def write_tiles(folder, points, side):
    folder.mkdir()
    tiles = np.floor(points[:, :2] / side).astype(int)
    for x, y in np.unique(tiles, axis=0):
        write_pcd(folder / f"map_{x}_{y}.pcd", points[(tiles == (x, y)).all(axis=1)])
    return folder
