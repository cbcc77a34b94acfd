"""The method: frozen engine, fusion network, lazy triplet loss and re-ranker."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn.functional import normalize

from placerec.cache.budget import warn_if_over_budget
from placerec.datasets.drive import Drive
from placerec.errors import ConfigError, DataError, require_positive
from placerec.geometry.camera import Camera
from placerec.methods.base import Method
from placerec.methods.interface import data_of
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import UnusableFrame
from placerec.methods.vggt_mpr.depth import lidar_depth
from placerec.methods.vggt_mpr.engine import EngineSettings, GeometryEngine
from placerec.methods.vggt_mpr.fusion import FusionNetwork, FusionSettings
from placerec.methods.vggt_mpr.light_engine import LightEngine
from placerec.methods.vggt_mpr.masks import MaskSettings, MobileSam
from placerec.methods.vggt_mpr.reranking import RerankingSettings, TrackingReranker
from placerec.methods.vggt_mpr.vggt_engine import VggtEngine
from placerec.methods.vggt_mpr.views import ImageSettings, ViewPreprocessor
from placerec.nn.losses import lazy_triplet_loss
from placerec.nn.shares import in_shares


@dataclass(frozen=True)
class WeightFiles:
    """Local copies of frozen weights. They belong to a machine, so no checkpoint stores them.

    Attributes:
        vggt: VGGT's model.safetensors or .pt. Null: the file that PLACEREC_VGGT names, or else a download.
        mobile_sam: mobile_sam.pt. Null: the file that PLACEREC_MOBILE_SAM names, or else a download.
    """

    vggt: Path | None = None
    mobile_sam: Path | None = None

    def find(self, name: str) -> Path | None:
        path = getattr(self, name) or os.environ.get(f"PLACEREC_{name.upper()}")
        return Path(path).expanduser() if path else None


class GlobalRetrieval(nn.Module):
    """A batch from `ViewPreprocessor` to unit descriptors."""

    def __init__(self, engine: GeometryEngine, settings: FusionSettings, preprocess: ViewPreprocessor) -> None:
        super().__init__()
        self.engine, self.settings, self.preprocess = engine, settings, preprocess
        self.fusion = FusionNetwork(settings, engine.channels, engine.grid, engine.settings.pooling)

    def forward(self, inputs: Tensor) -> Tensor:
        images, returns = self.preprocess.unpacked(inputs.cpu().numpy())
        settings, features, dense = self.settings, {}, None
        if settings.uses("camera"):
            self.engine.device, densify = inputs.device, settings.densify and settings.uses("lidar")
            features["camera"], dense = self.engine.perceive(images, returns if densify else None)
        if settings.uses("lidar"):
            if dense is None:  # VGGT's depth is made from the image, which the LiDAR-only ablation must not see.
                dense = lidar_depth(returns, self.engine.image_size, settings.densify).to(inputs.device)
            features["lidar"] = dense
        return self.fusion({name: value.unflatten(0, (len(inputs), -1)) for name, value in features.items()})


class VggtMpr(Method):
    """Camera and LiDAR fused on a frozen geometry engine, and re-ranking by tracking keypoints.

    Args:
        images: The cameras and their images' size.
        engine: The frozen geometry engine.
        network: The trainable network.
        reranking: The second stage, which `test` applies.
        masks: How MobileSAM segments a query.
        weights: Local copies of the frozen weights.
        optimization: The optimiser and its schedule.
        margin: The triplet margin, in squared descriptor distance.
        branch_weight: The weight of the same loss on each modality's half of the descriptor, so that both learn.
    """

    name, title = "vggt_mpr", "VGGT-MPR"
    cpu_config = "variants/vggt_mpr_light"
    network: GlobalRetrieval
    preprocess: ViewPreprocessor

    def __init__(
        self,
        images: ImageSettings = ImageSettings(),
        engine: EngineSettings = EngineSettings(),
        network: FusionSettings = FusionSettings(),
        reranking: RerankingSettings = RerankingSettings(),
        masks: MaskSettings = MaskSettings(),
        weights: WeightFiles = WeightFiles(),
        optimization: Optimization = Optimization(),
        margin: float = 0.5,
        branch_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.image_settings, self.engine_settings, self.network_settings = images, engine, network
        self.reranking, self.masks, self.weights = reranking, masks, weights
        self.optimization, self.margin, self.branch_weight = optimization, margin, branch_weight
        self._segmenter: MobileSam | None = None
        require_positive(self, "margin")
        if branch_weight < 0:
            raise ConfigError(f"branch_weight must be 0 or more, not {branch_weight}.")

    @property
    def cameras(self) -> Sequence[str]:
        return self.image_settings.cameras

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {
            "images": asdict(self.image_settings) | {"cameras": list(self.image_settings.cameras)},
            "engine": asdict(self.engine_settings),
            "network": asdict(self.network_settings),
        }

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        # Cameras belong to the dataset, and the network takes any. So a config's cameras win over a checkpoint's.
        cameras = tuple(self.image_settings.cameras or settings["images"]["cameras"])
        if not cameras:
            raise ConfigError("VGGT-MPR needs a camera. Name the dataset's, as in `images.cameras='[CAM_FRONT]'`.")
        self.image_settings = images = replace(ImageSettings(**settings["images"]), cameras=cameras)
        self.engine_settings = engine = EngineSettings(**settings["engine"])
        self.network_settings = network = FusionSettings(**settings["network"])
        size = images.size
        frozen = (
            VggtEngine(engine, size, self.weights.find("vggt")) if engine.name == "vggt" else LightEngine(engine, size)
        )
        self.preprocess = ViewPreprocessor(images, needs_returns=not network.uses("camera"))
        self.network = GlobalRetrieval(frozen, network, self.preprocess)

    def setup(self, stage: str) -> None:
        """Check the images and fetch the weights now, so that a lack of either does not show only after hours."""
        super().setup(stage)
        data = data_of(self.trainer)
        drives = [drive for drive, _ in data.evaluation_frames] + (data.trained_drives if stage == "fit" else [])
        for drive in filter(len, dict.fromkeys(drives)):
            self.preprocess.require_images(drive)
        # With several cameras, tokens for tracking would crowd the embeddings that choose a view out of the cache.
        reranks = stage == "test" and self.reranker() is not None
        self.network.engine.tracking_follows = reranks and len(self.image_settings.cameras) == 1
        if self.network_settings.uses("camera"):
            self.engine_settings = replace(self.engine_settings, fingerprint=self.network.engine.load())
        if stage == "fit":
            self._check_budget(drives)

    def _check_budget(self, drives: Sequence[Drive]) -> None:
        """Say at the start what the cache needs. A frame's versions in other weather share its images."""
        frames = {(drive.name, name) for drive in dict.fromkeys(drives) for name in drive.names.tolist()}
        warn_if_over_budget(len(frames) * self.cached_bytes)

    @property
    def cached_bytes(self) -> int:
        """What the cache holds for one frame: its resized images, and the engine's outputs."""
        images, outputs = self.image_settings, self.network.engine.cached_bytes * self.network_settings.uses("camera")
        return len(images.cameras) * (3 * images.height * images.width + outputs)

    def describe(self, points: np.ndarray, cameras: Sequence[Camera] = (), *, exact: bool = False) -> np.ndarray:
        """One frame's descriptor, from one or more of the cameras that the model names. It is always `exact`."""
        try:
            return super().describe(points, cameras, exact=True)
        except UnusableFrame as reason:
            raise DataError(f"The scan {reason}. Pass its calibrated cameras, by those names, as cameras=.") from None

    def reranker(self) -> TrackingReranker | None:
        if not self.reranking.candidates or not self.network_settings.uses("camera"):
            return None
        self.network.engine.device = self.device
        segment = self._mobile_sam() if self.reranking.segmenter == "mobile_sam" else None
        return TrackingReranker(self.network.engine, self.preprocess, self.reranking, segment)

    def _mobile_sam(self) -> MobileSam:
        if self._segmenter is None or (self._segmenter.settings, self._segmenter.device) != (self.masks, self.device):
            self._segmenter = MobileSam(self.masks, self.weights.find("mobile_sam"), self.device)
        return self._segmenter

    def result_labels(self) -> dict[str, str]:
        engine, uses_engine = self.engine_settings, self.network_settings.uses("camera")
        light = f"light ({'' if engine.dinov2_pretrained else 'random '}DINOv2, not VGGT)"
        label = engine.release if engine.name == "vggt" else light
        return {"engine": label if uses_engine else "none", "modalities": self.network_settings.modalities}

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        descriptors = in_shares(self, batch["inputs"])
        rule = batch["positive"], batch["negative"], self.margin
        with torch.autocast(self.device.type, enabled=False):  # distances near 0 need float32
            loss = lazy_triplet_loss(descriptors, *rule)
            for half in descriptors.chunk(2, dim=1) if self.network_settings.modalities == "both" else ():
                loss = loss + self.branch_weight * lazy_triplet_loss(normalize(half, dim=1), *rule)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
