"""OverlapTransformer (Ma et al., 2022): a yaw-invariant descriptor from one range image."""

import copy
from dataclasses import asdict, dataclass, fields, replace
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from placerec.datasets.drive import Frame
from placerec.datasets.sensor import Sensor
from placerec.errors import ConfigError, require_positive
from placerec.geometry.range_image import EMPTY, RangeProjection
from placerec.geometry.scene import voxel_for_reach
from placerec.inference.describer import DeviceDescriber
from placerec.inference.projection import range_images
from placerec.inference.runtime import Runner, fast_runner
from placerec.methods.base import Method
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import Preprocessor
from placerec.methods.upright import UprightRings
from placerec.nn.losses import triplet_loss
from placerec.nn.overlap_transformer import NetworkSettings, OverlapTransformerNetwork
from placerec.nn.shares import in_shares

PixelValues = Literal["whole_metres", "metres", "log"]
Pixels = TypeVar("Pixels", np.ndarray, Tensor)


@dataclass(frozen=True)
class ImageSettings:
    """The range image. Whatever is null follows the sensor of the training data.

    Attributes:
        height: Rows.
        width: Columns.
        fov_up: Elevation of the top edge, in degrees.
        fov_down: Elevation of the bottom edge, in degrees.
        max_range: Metres; farther points are dropped.
        values: whole_metres (empty is 0), metres (empty is -1), or log (0 to 1; empty is 1, like far away).
        max_height: The most rows to take from the sensor.
        max_width: The most columns to take from the sensor.
        upright: Level the scan and remove its ground. The rows are then rings of range, in which a pixel counts
            voxels, so the field of view and `values` do not apply. A max_range under 32 m gives finer voxels.
    """

    height: int | None = None
    width: int | None = None
    fov_up: float | None = None
    fov_down: float | None = None
    max_range: float | None = None
    values: PixelValues = "metres"
    max_height: int = 128
    max_width: int = 900
    upright: bool = False

    def __post_init__(self) -> None:
        if self.values not in get_args(PixelValues):
            raise ConfigError(f"values must be one of {get_args(PixelValues)}, not {self.values!r}.")

    def given(self) -> dict[str, Any]:
        """The projection's fields that are not left to the sensor."""
        values = {field.name: getattr(self, field.name) for field in fields(RangeProjection)}
        return {name: value for name, value in values.items() if value is not None}

    def completed_by(self, sensor: Sensor) -> "ImageSettings":
        native = sensor.projection
        size: dict[str, Any] = {
            "height": min(native.height, self.max_height),
            "width": min(native.width, self.max_width),
        }
        return replace(self, **asdict(native) | size | self.given())


@dataclass(frozen=True)
class RangeImagePreprocessor(Preprocessor):
    """A frame to the `rows` top rows of its range image: all that the encoder reads."""

    projection: RangeProjection
    rows: int
    values: PixelValues

    ignores_invalid_points = True

    def __call__(self, frame: Frame) -> np.ndarray:
        return self._pixel_values(self.projection(frame.points)[: self.rows], np)

    def on_device(self, points: Tensor) -> Tensor:
        """The same for B×N×4 points, padded with NaN."""
        return self._pixel_values(range_images(points, self.projection)[:, : self.rows], torch)

    def _pixel_values(self, ranges: Pixels, library: ModuleType) -> Pixels:
        if self.values == "whole_metres":  # as the official code's 8-bit PNGs hold them
            return library.round(ranges).clip(min=0)
        if self.values == "log":
            far = np.float32(self.projection.max_range)
            return library.log1p(library.where(ranges == EMPTY, float(far), ranges)) / float(np.log1p(far))
        return ranges


class OverlapTransformer(Method):
    """Range image, column encoder, transformer and NetVLAD, trained with a triplet loss.

    Args:
        image: The range image.
        network: The network's shape.
        optimization: The optimiser and its schedule.
        margin: The triplet margin, in squared descriptor distance.
        hard_negatives: How many of a batch's negatives count for each query, nearest first.
    """

    name, title, is_quick = "overlap_transformer", "OverlapTransformer", True

    def __init__(
        self,
        image: ImageSettings = ImageSettings(),
        network: NetworkSettings = NetworkSettings(),
        optimization: Optimization = Optimization(),
        margin: float = 0.5,
        hard_negatives: int = 6,
    ) -> None:
        super().__init__()
        self.image_settings, self.network_settings, self.optimization = image, network, optimization
        self.margin, self.hard_negatives = margin, hard_negatives
        require_positive(self, "margin", "hard_negatives")

    def build(self, sensor: Sensor) -> None:
        self.image_settings = self.image_settings.completed_by(sensor)
        super().build(sensor)

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {"image": asdict(self.image_settings), "network": asdict(self.network_settings)}

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        self.image_settings = ImageSettings(**settings["image"])
        self.network_settings = NetworkSettings(**settings["network"])
        projection = RangeProjection(**self.image_settings.given())
        self.network = network = OverlapTransformerNetwork(self.network_settings, projection.height)
        if self.image_settings.upright:
            voxel = voxel_for_reach(projection.max_range / 2)  # Most of a scan lies within half of its range.
            self.preprocess = UprightRings(projection.height, projection.width, voxel)
        else:
            self.preprocess = RangeImagePreprocessor(projection, network.rows, self.image_settings.values)

    def make_runner(self, example: np.ndarray) -> Runner:
        """Integers only for images without an empty column.

        Such columns can have a cluster of NetVLAD to themselves, in which nothing averages out their rounding.
        """
        if not getattr(self.network, "int8_safe", None) or self.preprocess.padding is not None:
            return super().make_runner(example)
        blank = self.preprocess.blank()

        def run(images: np.ndarray) -> np.ndarray:
            integers = bool((images != blank).any(axis=1).all())
            return self._kept(f"{integers=}", lambda: fast_runner(self.network, images, integers))(images)

        return run

    def make_device_describer(self) -> DeviceDescriber | None:
        if type(self.preprocess) is not RangeImagePreprocessor:  # any other runs on the host
            return None
        capturable = type(self.network) is OverlapTransformerNetwork
        return DeviceDescriber(self.preprocess.on_device, copy.deepcopy(self.network), 32, capturable)

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        descriptors = in_shares(self, batch["inputs"])
        with torch.autocast(self.device.type, enabled=False):  # distances near 0 need float32
            loss = triplet_loss(descriptors, batch["positive"], batch["negative"], self.margin, self.hard_negatives)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
