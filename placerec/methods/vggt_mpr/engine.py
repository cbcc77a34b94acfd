"""What VGGT-MPR asks of a frozen geometry engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from placerec.errors import ConfigError, require_positive
from placerec.methods.vggt_mpr.vggt.weights import RELEASES
from placerec.nn.dinov2 import PATCH, EncoderSettings


@dataclass(frozen=True)
class EngineSettings:
    """The frozen geometry engine.

    Attributes:
        name: vggt, or light: DINOv2 tokens, depth completed from LiDAR alone, and patch matching.
        release: Which of VGGT's checkpoints: VGGT-1B, VGGT-1B-Commercial or VGGT_tracker_fixed.
        fingerprint: Of VGGT's weights. Training fills it in, so that others are refused later.
        pooling: Embeddings are averaged over this many patches a side, which shrinks the cache and the training.
        bfloat16: Where the device has it, run the engine's transformer in bfloat16, as VGGT's authors do.
        dinov2_size: The light engine's DINOv2.
        dinov2_blocks: How many of its 12 blocks run.
        dinov2_pretrained: False gives it fixed random weights, for trying things out without the download.
    """

    name: Literal["vggt", "light"] = "vggt"
    release: str = "VGGT-1B"
    fingerprint: str | None = None
    pooling: int = 2
    bfloat16: bool = True
    dinov2_size: Literal["small", "base"] = "small"
    dinov2_blocks: int = 12
    dinov2_pretrained: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "pooling")
        if self.name not in ("vggt", "light") or self.release not in RELEASES:
            raise ConfigError(f"The engine is vggt or light, and its release one of {', '.join(RELEASES)}: {self}.")

    @property
    def dinov2(self) -> EncoderSettings:
        return EncoderSettings(self.dinov2_size, self.dinov2_blocks, self.dinov2_pretrained, self.bfloat16)


class GeometryEngine(ABC):
    """It is not an `nn.Module`, so checkpoints, optimisers and DDP leave its weights out. Images are n×H×W×3 uint8."""

    channels: int  # of an embedding

    def __init__(self, settings: EngineSettings, image_size: tuple[int, int]) -> None:
        self.settings, self.image_size = settings, image_size
        rows, columns = (-(-side // (PATCH * settings.pooling)) for side in image_size)
        self.grid = rows, columns  # of an embedding
        self.device = torch.device("cpu")
        self.tracking_follows = False  # If true, `perceive` caches the image tokens that `track` will need.

    @property
    @abstractmethod
    def cached_bytes(self) -> int:
        """The size of what `perceive` caches for one image."""

    @abstractmethod
    def load(self) -> str | None:
        """Fetch the weights now rather than on first use. Returns their fingerprint if they can vary."""

    @abstractmethod
    def perceive(
        self, images: Sequence[np.ndarray], returns: Sequence[np.ndarray] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """n×h×w×C visual embeddings and, given the LiDAR's returns in each image, n×H×W dense depth in metres."""

    @abstractmethod
    def track(self, query: np.ndarray, keypoints: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """k×N confidences in 0-1 that each of one image's N×2 keypoints (x, y) is found in each of k images."""

    def pooled(self, tokens: Tensor) -> Tensor:
        """n×H/14×W/14×C patch tokens, average-pooled to the embeddings' grid."""
        maps = tokens.float().permute(0, 3, 1, 2)
        return avg_pool2d(maps, self.settings.pooling, ceil_mode=True).permute(0, 2, 3, 1)
