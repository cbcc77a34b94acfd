"""From a merged cloud to a map: views are rendered until every position on a floor has one close by."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from placerec.errors import ConfigError, DataError
from placerec.geometry.levelling import Z, find_patches, level_rotation
from placerec.geometry.scene import NEAR_VOXELS, OUTDOOR_VOXEL, Scene, ThinnedScan, reach_of, voxel_for_reach
from placerec.geometry.transforms import pose
from placerec.geometry.voxels import lengths, voxel_downsample
from placerec.localization.cloud.blocks import SIDE, Blocks, Key, centre_of
from placerec.localization.cloud.floors import SENSOR_HEIGHT, find_stands
from placerec.localization.cloud.loading import checked_spacing, load
from placerec.localization.cloud.rendering import Renderer, View
from placerec.localization.cloud.tiles import cloud_files
from placerec.localization.cloud.up import find_up
from placerec.localization.map import FilePath, Map
from placerec.localization.registration import PreparedScan
from placerec.progress import with_progress

log = logging.getLogger(__name__)

_SPACING_VOXELS, _MAX_SPACING_VOXELS = 10, 30  # between places: near walls and trees, and on open ground
_MIN_UPRIGHT = 30  # points, below which a view shows nothing but ground
_DENSE_VOXELS = 40  # Up to this range a scan has a point in every voxel of a surface.
_MAX_DROP = 1.5  # metres
_MIN_BLOCK_POINTS = 16
_FLOOR_VOXEL, _FLOOR_MARGIN = 0.2, 6.0  # metres. Floors are judged together with this much of the next blocks.
_DISTRICT = 8  # Blocks are visited in cubes with so many on a side, so that their surfels stay in the cache.


def map_cloud(
    cloud: FilePath | np.ndarray,
    *,
    name: str | None = None,
    units: str | None = None,
    up: Sequence[float] | None = None,
    scratch: FilePath | None = None,
) -> Map:
    """A map in the frame of a merged cloud, in metres.

    Args:
        cloud: A PCD, PLY, LAS or LAZ file, a folder of such tiles, or an N×3 or N×4 array.
        name: What the map calls the cloud among its drives. None: the name of the file or folder.
        units: "m", "cm", "mm", "ft" or "us-ft". None: those that a LAS file states, or else metres.
        up: The direction against gravity, to within about 10°. None: it is found from the cloud.
        scratch: As for `Map`.
    """
    given_up = None if up is None else _as_direction(up)
    if isinstance(cloud, np.ndarray):
        if cloud.ndim != 2 or cloud.shape[1] not in (3, 4) or cloud.dtype.kind not in "iuf":
            raise DataError(f"A cloud is an N×3 or N×4 array of numbers, not {cloud.shape} of {cloud.dtype}.")
        origin, name = "The cloud", name or "cloud"
        blocks = load(cloud[:, :3], origin, units)
    else:
        path = Path(cloud)
        origin, name = str(path), name or (path.stem if path.is_file() else path.resolve().name)
        blocks = load(cloud_files(path), origin, units)
    spacing = checked_spacing(blocks, origin)
    R_level_map = level_rotation(find_up(blocks) if given_up is None else given_up)
    told_up = f"({', '.join(f'{value:.2f}' for value in R_level_map[2].round(2) + 0)})"
    log.info(f"Up is {told_up}, and its points lie about {spacing:.2f} m apart.")

    built = Map(scratch=scratch)
    built.contents.drives.append(name)
    built.contents.mounts.append(Z)
    with built.in_use():
        for position, scene in _views(blocks, R_level_map, spacing):
            descriptor = built.describer.describe(scene.points, PreparedScan(_as_scanned(scene)))
            T_map_lidar = pose(R_level_map.T, position)
            built.places.add(str(len(built)), T_map_lidar, 0, scene, descriptor, built.scratch, is_rendered=True)
    if not len(built):
        raise DataError(
            f"{origin}: shows no floor with room for a sensor and with walls or trees in sight, if up is {told_up}. "
            "Export it with its ground, or give the right `up=` or `units=`."
        )
    return built


def _views(blocks: Blocks, R_level_map: np.ndarray, spacing: float) -> Iterator[tuple[np.ndarray, Scene]]:
    """Each place's position in the map, and what it sees."""
    renderer = Renderer(blocks, R_level_map, spacing)
    keys = [key for key, size in blocks.sizes().items() if size >= _MIN_BLOCK_POINTS]
    keys.sort(key=lambda key: ([index // _DISTRICT for index in key], key))
    covered: dict[Key, list[np.ndarray]] = defaultdict(list)  # positions in later blocks that have a view already
    for key in with_progress(keys, "Rendering", "block"):
        stands = _stands_around(blocks, key, R_level_map, spacing)
        if not len(stands):
            continue
        # A position belongs to the block of its floor, since the block above that may be empty.
        owners = np.rint((stands - SENSOR_HEIGHT * R_level_map[2]) / SIDE).astype(int)
        is_own = (owners == key).all(axis=1)
        is_open, tree = is_own.copy(), KDTree(stands)
        if earlier := covered.pop(key, None):
            is_open &= KDTree(np.concatenate(earlier)).query(stands)[0] > max(0.5, spacing)
        while is_open.any():
            position = stands[row := is_open.argmax()]
            view = _view_at_its_scale(renderer, position, spacing)
            scene = _scene(view)
            near = np.array(tree.query_ball_point(position, _spacing_around(scene)))
            offsets = (stands[near] - position) @ R_level_map.T
            # A room behind a wall, or a storey above, needs a view of its own.
            near = near[view.sees(offsets) | (lengths(offsets) < 1)]
            is_open[near], is_open[row] = False, False
            beyond = near[~is_own[near]]
            for other in set(map(tuple, owners[beyond].tolist())):
                covered[other].append(stands[beyond])
            if len(scene.upright) >= _MIN_UPRIGHT and not _is_on_ledge(scene):
                yield position, scene


def _stands_around(blocks: Blocks, key: Key, R_level_map: np.ndarray, spacing: float) -> np.ndarray:
    """N×3 positions in the map, within the block and its margin."""
    reach = SIDE / 2 + _FLOOR_MARGIN
    parts = [blocks.points(other) + offset for other, offset in blocks.near(centre_of(key), reach)]
    points = np.concatenate([part[np.abs(part).max(axis=1) < reach] for part in parts])
    level = voxel_downsample(points, _FLOOR_VOXEL)[0] @ R_level_map.T.astype(np.float32)
    return find_stands(level, spacing) @ R_level_map + centre_of(key)


def _view_at_its_scale(renderer: Renderer, position: np.ndarray, spacing: float) -> View:
    """A scan's voxel follows from how far it sees, and a view's must match. A sparse cloud has no finer detail."""
    view = renderer.view(position, OUTDOOR_VOXEL)
    while voxel_for_reach(reach_of(view.points)) < view.voxel and view.voxel > spacing:
        view = renderer.view(position, view.voxel / 2)
    return view


def _scene(view: View) -> Scene:
    """It is levelled by its own ground and walls, as a scan that is taken there will be."""
    points = view.points[lengths(view.points) > NEAR_VOXELS * view.voxel]
    return ThinnedScan(points, find_patches(points, view.voxel), view.voxel).levelled(Z)


def _as_scanned(scene: Scene) -> Scene:
    """Far points are thinned as a LiDAR's beams spread, so that the view's descriptor is more like a scan's."""
    shares = (_DENSE_VOXELS * scene.voxel / lengths(scene.upright)) ** 2
    return replace(scene, upright=scene.upright[np.random.default_rng(0).random(len(shares)) < shares])


def _is_on_ledge(scene: Scene) -> bool:
    """Most of the ground in sight lies far below. So it is from a lorry's roof, or a ceiling seen through a window."""
    return scene.ground_height is not None and scene.ground_height < -SENSOR_HEIGHT - _MAX_DROP


def _spacing_around(scene: Scene) -> float:
    """The metres within which another view would show much the same."""
    ranges = np.sort(lengths(scene.upright))
    nearest = ranges[_MIN_UPRIGHT] if len(ranges) > _MIN_UPRIGHT else np.inf
    return float(np.clip(nearest / 2, _SPACING_VOXELS * scene.voxel, _MAX_SPACING_VOXELS * scene.voxel))


def _as_direction(up: Sequence[float]) -> np.ndarray:
    vector = np.array(up, float)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise ConfigError(f"`up=` must be a direction of three numbers, such as 0 1 0, not {up}.")
    return vector / np.linalg.norm(vector)
