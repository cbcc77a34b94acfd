"""Saying what to install when a package is missing, as some are from the small install."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from placerec.errors import PlacerecError

log = logging.getLogger(__name__)

# The import names of the dependencies that pyproject.toml has and small/pyproject.toml lacks, but for pictures.
FULL_INSTALL_ONLY = (
    *("huggingface_hub", "jinja2", "jsonargparse", "kornia", "lightning", "onnx", "onnxruntime", "onnxscript"),
    *("openvino", "safetensors", "tensorboard", "timm", "torch", "torchdiffeq", "torchmetrics"),
)
_ROS = (
    *("rclpy", "rcl_interfaces", "std_msgs", "std_srvs"),
    *("diagnostic_msgs", "geometry_msgs", "nav_msgs", "sensor_msgs", "tf2_msgs"),
)

_REMEDIES = {
    **dict.fromkeys(
        FULL_INSTALL_ONLY,
        "Training, evaluation and trained models need the full install. Run `pip install .` in placerec's folder.",
    ),
    **dict.fromkeys(
        _ROS, "It comes with ROS 2. Run `source /opt/ros/jazzy/setup.bash`, and use the Python that ROS was built for."
    ),
    "matplotlib": "It draws the pictures, and the small install leaves it out. Run `pip install matplotlib`.",
    "PIL": "It reads and writes images, and the small install leaves it out. Run `pip install pillow`.",
}


def picture_if_possible(path: Path) -> list[Path]:
    """The picture that goes beside a command's real output, or nothing where it cannot be drawn."""
    if find_spec("matplotlib"):
        return [path]
    log.info(f"{path}: left out, because matplotlib is not installed. For pictures, run `pip install matplotlib`.")
    return []


def require_installed(package: str) -> None:
    """Fail as its import would, without the time that the import takes."""
    if not find_spec(package):
        raise ModuleNotFoundError(name=package)


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Turns the failed import of a package that may well be absent into an error that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _REMEDIES:
            raise
        raise PlacerecError(f"This needs {error.name}, which is not installed. {_REMEDIES[package]}") from error
