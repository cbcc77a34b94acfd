"""Maps and loops, seen from above or in 3D."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from placerec.geometry.gravity import ground_axes, horizontal_basis
from placerec.geometry.scene import Scene
from placerec.localization.map_frame import in_map, up_in_map
from placerec.localization.storage.places import Places
from placerec.plotting import draw_links, draw_route, plan_views

_MAX_PLACES = 500
_CLOSE_UP_VOXELS = 125
_GREY, _PALE, _BLUE, _RED = (0.45, 0.45, 0.45), (0.7, 0.7, 0.7), (0.0, 0.45, 0.7), (0.84, 0.2, 0.0)

Located = Sequence[tuple[str, Scene, np.ndarray]]  # each scan's name, its scene and T_map_scan


def draw_loops(places: Places, loops: np.ndarray, optimised: np.ndarray | None, path: Path) -> None:
    """The trajectory with a line for each loop, and beside it the corrected one, if given."""
    panels = {f"As given, with {len(loops)} loops": places.positions}
    if optimised is not None:
        panels["After optimisation"] = optimised[:, :3, 3]
    matches, queries = loops["first"], loops["second"]
    to_plan, axis_names = _plan(places)
    with plan_views(path, list(panels), [axis_names] * len(panels)) as all_axes:
        for axes, positions in zip(all_axes, panels.values(), strict=True):
            route = positions @ to_plan
            draw_links(axes, route[matches], route[queries], color=_RED, marker=".", markersize=3)
            draw_route(axes, route, color=_BLUE)


def draw_track(places: Places, positions: np.ndarray, is_tracked: np.ndarray, path: Path) -> None:
    """The map, with a route of N×3 positions. Those of the scans that are not tracked are guesses."""
    to_plan, axis_names = _plan(places)
    route, title = positions @ to_plan, f"{np.count_nonzero(is_tracked)} of {len(positions)} scans tracked"
    with plan_views(path, [title], [axis_names]) as (axes,):
        axes.plot(*(_map_points(places, []) @ to_plan).T, ".", color=_PALE, markersize=1, markeredgewidth=0)
        is_gap = ~(is_tracked[:-1] & is_tracked[1:])
        draw_route(axes, route, is_gap, color=_BLUE)
        axes.plot(*route[is_tracked].T, ".", color=_BLUE, markersize=3, label="tracked")
        axes.plot(*route[~is_tracked].T, "x", color=_RED, markersize=4, label="no pose; drawn by odometry")
        axes.legend(loc="upper right")
        low, high = route[is_tracked].min(axis=0), route[is_tracked].max(axis=0)
        (x, y), half = (low + high) / 2, (high - low).max() / 2 + _CLOSE_UP_VOXELS * places.voxel / 2
        axes.set(adjustable="box", xlim=(x - half, x + half), ylim=(y - half, y + half))


def draw_map(places: Places, located: Located, path: Path) -> None:
    """The whole map, and a close-up of the first located scan."""
    titles = [f"{len(places)} places", *(name for name, _, _ in located[:1])]
    to_plan, axis_names = _plan(places)
    cloud, route = _map_points(places, located) @ to_plan, places.positions @ to_plan
    with plan_views(path, titles, [axis_names] * len(titles)) as all_axes:
        for axes in all_axes:
            axes.plot(*cloud.T, ".", color=_GREY, markersize=1, markeredgewidth=0, alpha=0.5)
            axes.plot(*route.T, ".", color=_BLUE, markersize=3)
            for _, scene, T_map_scan in located:
                scan, position = in_map(scene.upright, scene, T_map_scan) @ to_plan, T_map_scan[:3, 3] @ to_plan
                axes.plot(*scan.T, ".", color=_RED, markersize=2, markeredgewidth=0)
                axes.plot(*position, "*", color=_RED, markersize=14, markeredgecolor="black")
        if located:
            _, scene, T_map_scan = located[0]
            (x, y), half = T_map_scan[:3, 3] @ to_plan, _CLOSE_UP_VOXELS * scene.voxel
            all_axes[1].set(adjustable="box", xlim=(x - half, x + half), ylim=(y - half, y + half))


def open3d_geometries(places: Places, located: Located) -> list:
    """The map's upright points, its places and each located scan. They are centred, as OpenGL draws in float32."""
    import open3d

    layers = [(_map_points(places, located), _PALE), (places.positions, _BLUE)]
    layers += [(in_map(scene.upright, scene, T_map_scan), _RED) for _, scene, T_map_scan in located]
    centre = places.positions.mean(axis=0)
    clouds = [open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points - centre)) for points, _ in layers]
    return [cloud.paint_uniform_color(colour) for cloud, (_, colour) in zip(clouds, layers, strict=True)]


def _map_points(places: Places, located: Located) -> np.ndarray:
    every = np.ones(len(places), bool)
    rows = {*range(0, len(places), len(places) // _MAX_PLACES + 1)}
    rows |= {places.nearest(T[:3, 3], every, known=0) for _, _, T in located}
    scenes = {row: places.scene(row) for row in rows}
    return np.concatenate([in_map(scene.upright, scene, places.pose(row)) for row, scene in scenes.items()])


def _plan(places: Places) -> tuple[np.ndarray, list[str]]:
    """The 3×2 projection along gravity, and the names of its axes. In a tilted world they are not the map's own."""
    up = up_in_map(places)
    prefix = "" if np.count_nonzero(up) == 1 else "levelled "
    return horizontal_basis(up).T, [prefix + "xyz"[axis] for axis in ground_axes(up)]
