"""BEVPlace++ (Luo et al., 2025): rotation-equivariant features of a density BEV, pooled by NetVLAD."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from PIL import Image
from scipy.cluster.vq import kmeans2
from torch import Tensor

from placerec.datasets.drive import Drive, Frame
from placerec.datasets.sensor import Sensor
from placerec.errors import ConfigError, DataError, require_positive
from placerec.geometry.scene import ThinnedScan
from placerec.geometry.voxels import voxel_downsample
from placerec.methods.base import Method
from placerec.methods.interface import data_of
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import FULL_COLUMN, Preprocessor, metres_per_pixel
from placerec.nn.bevplace import STRIDE, BevPlaceNetwork, resnet_stages
from placerec.nn.losses import triplet_loss
from placerec.nn.shares import in_shares

_CLUSTERED_FEATURES = 10_000


@dataclass(frozen=True)
class BevSettings:
    """The bird's-eye view.

    Attributes:
        size: Pixels along each side: one more than a multiple of 8, so that the features are centred on the sensor.
        voxel: Metres along a side of a pixel and of a voxel.
        upright: Level the scan and remove its ground first, for a sensor that is tilted or whose z is not up.
    """

    size: int = 201
    voxel: float = 0.4
    upright: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "voxel")
        if self.size <= STRIDE or self.size % STRIDE != 1:
            raise ConfigError(f"The BEV's size must be one more than a multiple of 8, such as 201, not {self.size}.")


@dataclass(frozen=True)
class DensityBev(BevSettings, Preprocessor):
    """A frame to an S×S uint8 image, with x up and y left, of how many voxels each column holds. 10 or more are 255."""

    accepts_bev = True

    def __call__(self, frame: Frame) -> np.ndarray:
        if frame.bev is not None:
            middle, half = len(frame.bev) / 2, self.size * self.voxel / metres_per_pixel(frame, self.voxel) / 2
            extent = [middle - half] * 2 + [middle + half] * 2
            image = Image.fromarray(frame.bev[..., 0])
            return np.array(
                image.transform((self.size,) * 2, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR)
            )
        if self.upright:
            voxels = ThinnedScan.of(frame.points, self.voxel).levelled().upright
        else:
            voxels = voxel_downsample(frame.points, self.voxel)[0]
        cells = self.size // 2 - np.floor(voxels[:, :2] / self.voxel).astype(np.int64)
        rows, columns = cells[((cells >= 0) & (cells < self.size)).all(axis=1)].T
        counts = np.bincount(rows * self.size + columns, minlength=self.size**2).reshape(self.size, self.size)
        return np.rint(counts.clip(max=FULL_COLUMN) * 255 / FULL_COLUMN).astype(np.uint8)


@dataclass(frozen=True)
class NetworkSettings:
    """The network's shape, and how it starts.

    Attributes:
        rotations: Yaws at which the encoder runs. The time grows in proportion.
        clusters: NetVLAD's clusters, each of which adds 128 values to the descriptor.
        pretrained: Start from ImageNet's weights, which are downloaded. False starts from random ones.
        clustered_frames: Training frames whose features k-means turns into the first clusters.
    """

    rotations: int = 8
    clusters: int = 64
    pretrained: bool = True
    clustered_frames: int = 64

    def __post_init__(self) -> None:
        require_positive(self, "rotations", "clustered_frames")
        if self.clusters < 2:
            raise ConfigError(f"clusters must be 2 or more, not {self.clusters}.")


class BevPlace(Method):
    """A density BEV, ResNet-34's first stages at several yaws, and NetVLAD, trained with a triplet loss.

    Args:
        bev: The bird's-eye view.
        network: The network.
        optimization: The optimiser and its schedule.
        margin: The triplet margin, in descriptor distance.
    """

    name, title = "bevplace", "BEVPlace++"
    network: BevPlaceNetwork

    def __init__(
        self,
        bev: BevSettings = BevSettings(),
        network: NetworkSettings = NetworkSettings(),
        optimization: Optimization = Optimization(),
        margin: float = 0.3,
    ) -> None:
        super().__init__()
        self.bev, self.network_settings, self.optimization, self.margin = bev, network, optimization, margin
        require_positive(self, "margin")

    def build(self, sensor: Sensor) -> None:
        super().build(sensor)
        if self.network_settings.pretrained:  # A checkpoint holds the encoder, so opening one downloads nothing.
            self.network.encoder = resnet_stages(pretrained=True)
        if self._trainer and self.trainer.state.fn == "fit":
            self._cluster(data_of(self.trainer).trained_drives)

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {"bev": asdict(self.bev), "network": asdict(self.network_settings)}

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        self.bev, self.preprocess = BevSettings(**settings["bev"]), DensityBev(**settings["bev"])
        self.network_settings = shape = NetworkSettings(**settings["network"])
        self.network = BevPlaceNetwork(shape.rotations, shape.clusters)

    @torch.no_grad()
    def _cluster(self, drives: list[Drive]) -> None:
        """Start NetVLAD at the k-means centres of some training frames' features."""
        rng, settings, network, found = np.random.default_rng(self.seed), self.network_settings, self.network.eval(), []
        frames = [(drive, index) for drive in drives for index in range(len(drive))]
        for number in rng.permutation(len(frames))[: settings.clustered_frames]:
            drive, index = frames[number]
            with suppress(DataError):  # The data loader reports a broken file.
                found.append(network.local_features(torch.from_numpy(self.preprocess(drive[index]))[None])[0])
        network.train()
        if not found:
            raise DataError(f"{drives[0].name}: its training scans cannot be read. Run `check` on the data.")
        features = rng.permutation(torch.cat(found).float().numpy())[:_CLUSTERED_FEATURES]
        centres = kmeans2(features, settings.clusters, iter=25, minit="++", seed=rng)[0]
        network.pool.start_from(torch.from_numpy(centres).float(), torch.from_numpy(features))

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        descriptors, labels = in_shares(self, batch["inputs"]), (batch["positive"], batch["negative"])
        with torch.autocast(self.device.type, enabled=False):  # distances near 0 need float32
            loss = triplet_loss(descriptors, *labels, self.margin, negatives=1, squared=False)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
