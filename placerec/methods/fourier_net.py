"""FourierNet, placerec's own small descriptor. The shipped weights are this method, trained in simulation."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from placerec.datasets.drive import Frame
from placerec.errors import ConfigError, require_positive
from placerec.geometry.bev import density_bev
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.methods.base import Method
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import Preprocessor
from placerec.methods.upright import upright_voxels
from placerec.nn.fourier_net import ANGLES, SIZE, FourierNetwork
from placerec.nn.losses import ranking_loss
from placerec.nn.shares import in_shares


@dataclass(frozen=True)
class BevSettings:
    """The bird's-eye view.

    Attributes:
        voxel: Metres. The image reaches 126 voxels from the sensor.
    """

    voxel: float = OUTDOOR_VOXEL

    def __post_init__(self) -> None:
        require_positive(self, "voxel")


@dataclass(frozen=True)
class UprightBev(BevSettings, Preprocessor):
    """A frame to a 128×128 uint8 image of its upright voxels, with x up, y left and the sensor on pixel [64, 64].

    The scan is downsampled and levelled, and its ground is removed. Each remaining voxel is shared bilinearly among
    four pixels, which are two voxels wide. A pixel holds 48 times the square root of its sum, up to 255.
    """

    accepts_bev = True

    def __call__(self, frame: Frame) -> np.ndarray:
        density = density_bev(*upright_voxels(frame, self.voxel), SIZE, 2 * self.voxel)
        return np.rint(48 * np.sqrt(density)).clip(max=255).astype(np.uint8)


@dataclass(frozen=True)
class NetworkSettings:
    """The network's shape. The descriptor has 1.5 · `channels` · `harmonics` values.

    Attributes:
        windows: Learned weightings by range, each of which gives a spectrum of the BEV.
        hidden: Channels between the two circular convolutions.
        channels: Outputs of the spectrum's branch. The BEV's branch has half as many.
        harmonics: Terms of each output's Fourier series that are kept.
    """

    windows: int = 2
    hidden: int = 96
    channels: int = 48
    harmonics: int = 20

    def __post_init__(self) -> None:
        require_positive(self, "windows", "hidden", "harmonics")
        if self.channels < 2 or self.harmonics > ANGLES // 2:
            raise ConfigError(f"Use 2 channels or more, and at most {ANGLES // 2} harmonics, not {self}.")


@dataclass(frozen=True)
class Objective:
    """A frame near the query must be more like it than every frame that lies clearly farther off.

    Attributes:
        radius: Metres within which a frame is near.
        lead: Metres by which a frame must lie farther off to compete with it.
        temperature: Of the softmax, in cosine similarity.
    """

    radius: float = 5.0
    lead: float = 2.0
    temperature: float = 0.03

    def __post_init__(self) -> None:
        require_positive(self, "radius", "lead", "temperature")


class FourierNet(Method):
    """A levelled BEV, its spectrum and circular convolutions, trained to rank frames by their distance.

    Args:
        bev: The bird's-eye view.
        network: The network's shape.
        objective: The loss.
        optimization: The optimiser and its schedule.
    """

    name, title, is_quick = "fourier_net", "FourierNet", True

    def __init__(
        self,
        bev: BevSettings = BevSettings(),
        network: NetworkSettings = NetworkSettings(),
        objective: Objective = Objective(),
        optimization: Optimization = Optimization(learning_rate=0.0003),
    ) -> None:
        super().__init__()
        self.bev, self.network_settings, self.objective, self.optimization = bev, network, objective, optimization

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {"bev": asdict(self.bev), "network": asdict(self.network_settings)}

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        self.bev, self.preprocess = BevSettings(**settings["bev"]), UprightBev(**settings["bev"])
        self.network_settings = NetworkSettings(**settings["network"])
        self.network = FourierNetwork(**asdict(self.network_settings))

    def training_step(self, batch: dict[str, Any]) -> Tensor:
        descriptors, positions = in_shares(self, batch["inputs"]), batch["T_world_lidar"][:, :3, 3]
        metres = torch.tensor(np.linalg.norm(positions[:, None] - positions, axis=2), dtype=torch.float32)
        metres = metres.to(self.device).masked_fill(batch["worlds"][:, None] != batch["worlds"], torch.inf)
        metres = metres.masked_fill(~(batch["usable"][:, None] & batch["usable"]), torch.nan).fill_diagonal_(torch.nan)
        with torch.autocast(self.device.type, enabled=False):  # the temperature magnifies rounding
            loss = ranking_loss(descriptors, metres, **asdict(self.objective))
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
