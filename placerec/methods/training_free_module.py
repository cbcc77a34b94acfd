"""The training-free method as a LightningModule, so that `test` can score it like the others."""

from typing import Any

from torch import nn

from placerec.errors import ConfigError
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.localization.reranker import GeometricReranker
from placerec.methods.base import Method
from placerec.methods.loading import NOTHING_TO_TRAIN
from placerec.methods.training_free import FourierDescriptor
from placerec.retrieval.reranking import Reranker


class TrainingFree(Method):
    """The polar Fourier magnitude of a scan from above. Its second stage aligns the best candidates in 2D.

    Args:
        voxel: The scale in metres: 0.4 outdoors, 0.2 or 0.1 in rooms.
    """

    name = FourierDescriptor.name

    def __init__(self, voxel: float = OUTDOOR_VOXEL) -> None:
        super().__init__()
        self.voxel, self.preprocess, self.network = voxel, FourierDescriptor(voxel), nn.Identity()

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {}

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        """It has no checkpoint."""

    def reranker(self) -> Reranker:
        return GeometricReranker(refine=False, voxel=self.voxel)

    def training_step(self) -> None:
        raise ConfigError(NOTHING_TO_TRAIN)

    def configure_optimizers(self) -> None:
        raise ConfigError(NOTHING_TO_TRAIN)
