"""A light geometry engine: DINOv2 tokens, depth completed from LiDAR alone, and patch matching."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from placerec.inference.precision import full_float32
from placerec.methods.vggt_mpr.depth import lidar_depth
from placerec.methods.vggt_mpr.engine import EngineSettings, GeometryEngine
from placerec.methods.vggt_mpr.keypoints import grey_levels
from placerec.methods.vggt_mpr.patch_matching import match_keypoints
from placerec.nn.dinov2 import PATCH, FrozenDinov2
from placerec.nn.pixels import as_rgb_batch


class LightEngine(GeometryEngine):
    def __init__(self, settings: EngineSettings, image_size: tuple[int, int]) -> None:
        super().__init__(settings, image_size)
        self.encoder, self.channels = FrozenDinov2(settings.dinov2, image_size), settings.dinov2.width

    @property
    def cached_bytes(self) -> int:
        return 2 * self.channels * math.prod(self.image_size) // PATCH**2

    def load(self) -> None:
        self.encoder.module()

    def perceive(
        self, images: Sequence[np.ndarray], returns: Sequence[np.ndarray] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        dense = None if returns is None else lidar_depth(returns, self.image_size, complete=True).to(self.device)
        return self.pooled(self._tokens(images)), dense

    def track(self, query: np.ndarray, keypoints: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        images = np.concatenate([query[None], candidates])
        greys, points = (torch.from_numpy(array).to(self.device) for array in (grey_levels(images), keypoints))
        with full_float32(self.device):
            return match_keypoints(greys, self._tokens(list(images)), points)[1].cpu().numpy()

    def _tokens(self, images: Sequence[np.ndarray]) -> Tensor:
        """The images' n×H/14×W/14×C patch tokens."""
        tokens = self.encoder.tokens(
            lambda: as_rgb_batch(np.stack(images), self.device), self.device, [[i] for i in images]
        )
        return tokens.float().unflatten(1, (-1, self.image_size[1] // PATCH))
