"""`export`: write a map's cloud, poses or occupancy grid, or a model as an ONNX file."""

import argparse
import logging
from pathlib import Path

from placerec.commands.drive_options import require_writable
from placerec.errors import CheckpointError, ConfigError
from placerec.exporting.cloud import write_cloud
from placerec.exporting.grid import DEFAULT_MAX_HEIGHT, DEFAULT_RESOLUTION, occupancy_grid
from placerec.exporting.nav2 import image_path, write_nav2_map
from placerec.exporting.poses import write_poses
from placerec.files import writing
from placerec.localization.storage.map_file import is_map, read_map
from placerec.methods.loading import load

log = logging.getLogger("placerec")

_MAP_PRODUCTS = {".pcd": "cloud", ".ply": "cloud", ".txt": "poses", ".tum": "poses", ".yaml": "grid", ".yml": "grid"}
_OPTION_USERS = {"resolution": ("cloud", "grid"), "max_height": ("grid",), "z_range": ("grid",)}
_MIN_RESOLUTION, _MAX_RESOLUTION = 0.02, 10.0  # metres


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec export", description="Write a map or a model for other programs.")
    parser.add_argument("file", type=Path, metavar="FILE", help="a map, a checkpoint, or official weights")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        help="of a map: a cloud (.pcd, .ply), poses (.txt for KITTI's form, .tum) or a Nav2 grid (.yaml); "
        "of a model: .onnx",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace it if it exists")
    parser.add_argument(
        "--resolution",
        type=float,
        metavar="METRES",
        help=f"of a grid's cells (default: {DEFAULT_RESOLUTION}) or a cloud's voxels (default: the map's finest)",
    )
    parser.add_argument(
        "--max-height",
        type=float,
        metavar="METRES",
        help=f"above the ground, up to which a grid counts obstacles (default: {DEFAULT_MAX_HEIGHT})",
    )
    parser.add_argument(
        "--z-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="a grid of only the places at this z: a storey"
    )
    options = parser.parse_args(arguments[1:])
    file, out = options.file, options.out
    product = _MAP_PRODUCTS.get(out.suffix.lower(), "model")
    if product == "model" and file.is_file() and is_map(file):
        raise ConfigError(f"{out}: is nothing that a map becomes. End the name in one of {', '.join(_MAP_PRODUCTS)}.")
    _check_options(options, product)
    outputs = [out, image_path(out)] if product == "grid" else [out]
    for path in outputs:
        if path.resolve() == file.resolve():
            source = "checkpoint" if product == "model" else "map"
            raise ConfigError(f"{path}: is the {source} itself. Choose another name for --out.")
    require_writable(outputs, options.overwrite)
    if product == "model":
        _export_model(file, out, options.overwrite)
    else:
        print(f"{', '.join(map(str, outputs))}: {_export_map(options, product, outputs)}")


def _check_options(options: argparse.Namespace, product: str) -> None:
    for name, users in _OPTION_USERS.items():
        if getattr(options, name) is not None and product not in users:
            raise ConfigError(f"{options.out}: `{name}=` is only for a map's {' or '.join(users)}. Leave it out.")
    if options.resolution is not None and not _MIN_RESOLUTION <= options.resolution <= _MAX_RESOLUTION:
        raise ConfigError(
            f"--resolution must be from {_MIN_RESOLUTION} to {_MAX_RESOLUTION:g} metres, not {options.resolution:g}."
        )


def _export_map(options: argparse.Namespace, product: str, outputs: list[Path]) -> str:
    """Returns a few words on what was written."""
    places, out = read_map(options.file).places, options.out
    suffix = out.suffix.lower()
    if product == "grid":
        max_height = DEFAULT_MAX_HEIGHT if options.max_height is None else options.max_height
        grid = occupancy_grid(places, options.resolution or DEFAULT_RESOLUTION, max_height, options.z_range)
        require_writable(outputs, options.overwrite)  # minutes may have passed
        write_nav2_map(out, grid)
        return f"{grid.log_odds.shape[1]} × {grid.log_odds.shape[0]} cells of {grid.resolution:g} m"
    with writing(out) as scratch:
        if product == "cloud":
            summary = f"{write_cloud(scratch, places, suffix, options.resolution):,} points"
        else:
            write_poses(scratch, places.table["T_map_lidar"], range(len(places)) if suffix == ".tum" else None)
            summary = f"{len(places):,} poses"
        require_writable(outputs, options.overwrite)
    return summary


def _export_model(checkpoint: Path, out: Path, overwrite: bool) -> None:
    """The file is kept once it has been seen to give torch's descriptors."""
    from placerec.exporting.check import compare
    from placerec.exporting.graph import to_onnx

    method = load(checkpoint)
    log.info(f"Exporting {method.name} from {checkpoint}")
    try:
        contents = to_onnx(method).SerializeToString()
    except ConfigError as error:
        raise ConfigError(f"{checkpoint}: {error}") from error
    with writing(out) as scratch:
        scratch.write_bytes(contents)
        del contents  # a copy of the weights, of which ONNX Runtime is about to make more
        log.info("Checking it in ONNX Runtime")
        agreement = compare(scratch, method)
        if not agreement.passed:
            raise CheckpointError(
                f"{checkpoint}: not exported, because ONNX Runtime's descriptors lie {agreement}. Use a trained "
                "checkpoint, and the versions of torch, onnxscript and onnxruntime in requirements.txt."
            )
        require_writable([out], overwrite)  # minutes may have passed
    print(f"{out}: {out.stat().st_size / 1e6:.1f} MB. In ONNX Runtime its descriptors lie {agreement}.")
