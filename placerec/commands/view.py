"""`view`: show a map, with scans where they are found."""

import argparse
import os
import sys
from pathlib import Path

from placerec.commands.drive_options import log, require_writable
from placerec.commands.locate import add_locating_options, as_text
from placerec.errors import ConfigError
from placerec.files import writing
from placerec.geometry.gravity import horizontal_basis
from placerec.io.scans import read_scan
from placerec.localization.map import Map
from placerec.localization.map_frame import up_in_map
from placerec.localization.pictures import Located, draw_map, open3d_geometries
from placerec.localization.registration import prepare
from placerec.localization.storage.map_file import read_map
from placerec.localization.storage.places import Places


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec view", description="In Open3D or, without a display, as FILE.png.")
    add_locating_options(parser, scans="*")
    parser.add_argument("--out", type=Path, metavar="PNG", help="write a picture from above, and open no window")
    parser.add_argument("--overwrite", action="store_true", help="replace the picture if it exists")
    options = parser.parse_intermixed_args(arguments[1:])
    if options.out and options.out.suffix.lower() != ".png":
        raise ConfigError(f"{options.out}: the picture is a PNG. Give --out a name that ends in .png.")

    opened = Map.open(options.map, options.model) if options.scans else None  # only locating needs the checkpoint
    places = opened.places if opened else read_map(options.map).places
    located = _locate(opened, options) if opened else []
    if not options.out:
        if (obstacle := _show_window(places, located)) is None:
            return
        log.info(f"{obstacle}, so the map is drawn from above.")
    picture = options.out or options.map.with_name(f"{options.map.name}.png")
    require_writable([picture], options.overwrite)
    with writing(picture) as scratch:
        draw_map(places, located, scratch)
    print(picture)


def _locate(opened: Map, options: argparse.Namespace) -> Located:
    located = []
    for scan in options.scans:
        points = read_scan(scan)
        match = opened.locate(points, options.near)
        print(as_text(scan, match), flush=True)
        if match.pose is not None:
            scene = prepare(points, opened.places.voxel).scene
            located.append((f"{Path(scan).name} at place {match.place}", scene, match.pose))
    return located


def _show_window(places: Places, located: Located) -> str | None:
    """Returns once the window is closed, or at once with the reason why there is none."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no display"
    try:
        import open3d
    except (ImportError, OSError) as error:
        return f"Open3D cannot be loaded ({error}; run `pip install '.[view]'` in placerec's folder)"
    window = open3d.visualization.Visualizer()
    if not window.create_window(places.origin):
        return "Open3D cannot open a window"
    for geometry in open3d_geometries(places, located):
        window.add_geometry(geometry)
    up, camera = up_in_map(places), window.get_view_control()
    camera.set_front(up)  # from the scene towards the camera
    camera.set_up(horizontal_basis(up)[1])
    window.get_render_option().point_size = 2
    window.run()
    window.destroy_window()
    return None
