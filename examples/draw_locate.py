"""Map a simulated town, locate a scan from a later trip, and draw it: python examples/draw_locate.py OUT.png"""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import placerec
from placerec.geometry.transforms import transform_points
from placerec.simulation.recording import BEAMS, T_vehicle_lidar
from placerec.simulation.route import Leg
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip

GREY, BLUE, RED = "#9a9a9a", "#0072b2", "#d63300"


def standing(points: np.ndarray) -> np.ndarray:
    """The points within 50 m that are not the ground."""
    return points[(points[:, 2] > -0.8) & (np.hypot(points[:, 0], points[:, 1]) < 50)]


def draw(out: Path) -> None:
    town = Town(seed=7, blocks=5)
    streets = [(0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (3, 1), (4, 1), (4, 2), (5, 2), (5, 1)]
    first = Trip(town, [Leg(streets, visit=0)], spacing=3.0)
    built, outlines = placerec.Map(), []
    for frame, T_map_lidar in enumerate(first.T_world_vehicle @ T_vehicle_lidar):
        built.add(points := first.scan(frame, T_vehicle_lidar, BEAMS), T_map_lidar)
        outlines.append(transform_points(T_map_lidar, standing(points)[::3]))

    later = Trip(town, [Leg([(3, 1), (2, 1), (2, 2)], visit=1)], spacing=3.0)  # the other way, among other cars
    frame = len(later) * 5 // 8
    scan = later.scan(frame, T_vehicle_lidar, BEAMS)
    match = built.locate(scan)
    if match.pose is None:
        raise SystemExit("The scan was not found.")
    error = np.linalg.norm((match.pose - later.T_world_vehicle[frame] @ T_vehicle_lidar)[:3, 3])

    figure = Figure((10, 3.1), dpi=160, layout="constrained")
    alone, in_map = figure.subplots(1, 2, width_ratios=(1, 3))
    dots = {"marker": ".", "linestyle": "", "markeredgewidth": 0}
    walls = np.concatenate(outlines)[:, :2]
    walls = walls[np.abs(walls[:, 1] - match.pose[1, 3]) < 70]  # a strip of the map
    in_map.plot(*walls.T, color=GREY, markersize=1.3, **dots)
    in_map.plot(*built.places.positions[:, :2].T, color=BLUE, linewidth=1.5, label="the mapped drive")
    for axes, T_view_scan in ((alone, np.eye(4)), (in_map, match.pose)):
        axes.plot(*transform_points(T_view_scan, standing(scan))[:, :2].T, color=RED, markersize=2.5, **dots)
        axes.quiver(*T_view_scan[:2, 3], *T_view_scan[:2, 0], scale=4, scale_units="inches", units="dots", width=6)
        axes.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[])
        axes.spines[:].set_color("#d0d0d0")
    (x, y), yaw = match.pose[:2, 3], np.degrees(np.arctan2(match.pose[1, 0], match.pose[0, 0]))
    alone.set_title("One LiDAR scan ...", fontsize=14, loc="left")
    in_map.set_title(f"... found in the map: x {x:.1f} m, y {y:.1f} m, yaw {yaw:.0f}°", fontsize=14, loc="left")
    in_map.set_title("a simulated town", fontsize=12, color="#555555", loc="right")
    in_map.legend(loc="lower left", fontsize=12, frameon=False, borderaxespad=0)
    in_map.margins(0)

    figure.savefig(full_colour := io.BytesIO(), format="png")
    Image.open(full_colour).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(out, optimize=True)
    print(f"{out}: place {match.place}, confidence {match.confidence:.2f}, {error:.3f} m from the true position")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    draw(parser.parse_args().out)
