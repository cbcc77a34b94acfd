"""C-LaV (CVPR 2026): place recognition on BEV latents from which the weather has been taken out."""

import copy
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from PIL import Image
from torch import Tensor

from placerec.datasets.drive import Frame
from placerec.errors import require_positive
from placerec.geometry.bev import BevProjection
from placerec.inference.describer import DeviceDescriber
from placerec.inference.projection import bev_images
from placerec.inference.runtime import Runner, has_fast_bfloat16
from placerec.methods.base import Method
from placerec.methods.clav_latents import LatentSource
from placerec.methods.clav_objective import FrameLosses, Objective
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import Preprocessor
from placerec.methods.upright import UprightColours
from placerec.nn.clav import ClavNetwork, HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings
from placerec.nn.latent_stores import DeviceStore, DiskStore, Store
from placerec.nn.memory import memory_budget
from placerec.nn.shares import in_shares, rows_of
from placerec.nn.smooth_ap import in_chunks, smooth_ap_loss


@dataclass(frozen=True)
class BevSettings(BevProjection):
    """The bird's-eye view.

    Attributes:
        upright: Level the scan, remove its ground and draw how many voxels stand in each cell, in place of the paper's
            channels. Only `size` and `reach` then apply.
    """

    upright: bool = False

    @property
    def preprocessor(self) -> Preprocessor:
        if self.upright:
            return UprightColours(self.size, self.reach)
        return BevPreprocessor(BevProjection(self.size, self.reach, self.floor, self.ceiling, self.saturation))


@dataclass(frozen=True)
class BevPreprocessor(Preprocessor):
    """A frame to an S×S×3 uint8 BEV. A ready-made one is resized, whatever its scale and channels mean."""

    projection: BevProjection
    accepts_bev = True

    def __call__(self, frame: Frame) -> np.ndarray:
        if frame.bev is None:
            return self.projection(frame.points)
        return np.array(Image.fromarray(frame.bev).resize((self.projection.size,) * 2, Image.Resampling.BILINEAR))

    def on_device(self, points: Tensor) -> Tensor:
        """The same for B×N×4 points, padded with NaN."""
        return bev_images(points, self.projection)


class Clav(Method):
    """BEV, frozen DINOv2, a flow that denoises its tokens, and SALAD. The denoiser and the head train together.

    Args:
        bev: The bird's-eye view.
        encoder: The frozen DINOv2.
        denoiser: The denoiser.
        head: The pooling into a descriptor.
        objective: The loss.
        optimization: The optimiser and its schedule.
        cache_latents: Keep the encoder's output on disk, for inputs that will come again. Null: on a CPU only,
            while `fit` on a GPU keeps it in the GPU's memory. False: nowhere.
        solver_steps: Steps in place of those that a checkpoint was trained with.
    """

    name, title = "clav", "C-LaV"
    cpu_config = "variants/clav_cpu"
    network: ClavNetwork
    _forward_is_network = True  # `forward` adds only the cache, and its rounding

    def __init__(
        self,
        bev: BevSettings = BevSettings(),
        encoder: EncoderSettings = EncoderSettings(),
        denoiser: DenoiserSettings = DenoiserSettings(),
        head: HeadSettings = HeadSettings(),
        objective: Objective = Objective(),
        optimization: Optimization = Optimization(weight_decay=0.01),
        cache_latents: bool | None = None,
        solver_steps: int | None = None,
    ) -> None:
        super().__init__()
        self.bev, self.encoder_settings, self.denoiser_settings, self.head_settings = bev, encoder, denoiser, head
        self.objective, self.optimization = objective, optimization
        self.cache_latents, self.solver_steps = cache_latents, solver_steps
        self._device_store: DeviceStore | None = None
        self._saved_bytes: int | None = None  # what a frame holds for the backward pass, once it is measured
        require_positive(self, "solver_steps")

    @property
    def needs_clear_pairs(self) -> bool:
        return self.denoiser_settings.kind != "none"

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        parts: tuple[Any, ...] = self.bev, self.encoder_settings, self.denoiser_settings, self.head_settings
        return dict(zip(("bev", "encoder", "denoiser", "head"), map(asdict, parts), strict=True))

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        self.bev, self.encoder_settings = BevSettings(**settings["bev"]), EncoderSettings(**settings["encoder"])
        self.denoiser_settings = DenoiserSettings(**settings["denoiser"])
        all_patches: dict[str, Any] = {"max_tokens": None}  # A checkpoint without this setting was trained on them.
        self.head_settings = HeadSettings(**all_patches | settings["head"])
        self.preprocess = self.bev.preprocessor
        self.network = ClavNetwork(self.bev.size, self.encoder_settings, self.denoiser_settings, self.head_settings)
        if self.solver_steps and self.network.denoiser:
            self.network.denoiser.steps = self.solver_steps

    def on_fit_start(self) -> None:
        self._saved_bytes = None
        if self.device.type == "cuda" and self.cache_latents is None:
            self._device_store = DeviceStore(memory_budget(self.device))

    def teardown(self, stage: str) -> None:
        self._device_store = None

    def _source(self, repeats: bool = True) -> LatentSource:
        """Only `fit` lends the encoder its precision, so that a test's figures do not depend on the trainer's."""
        trainer = self._trainer
        store: Store | None = self._device_store
        fits = trainer is not None and trainer.state.fn == "fit" and trainer.state.status == "running"
        if self.cache_latents or (self.cache_latents is None and self.device.type == "cpu"):
            store = DiskStore(self.device)
        return LatentSource(self.network, store if repeats else None, fits and self.trainer.precision == "bf16-mixed")

    def _chunk_size(self, bytes_a_frame: int) -> int:
        return self.objective.chunk_size or max(1, memory_budget(self.device) // bytes_a_frame)

    def forward(self, inputs: Tensor) -> Tensor:
        chunks = map(self._source().encode, inputs.split(self._chunk_size(self.network.working_bytes)))
        return torch.cat([self.network.describe_latents(*latents.views()) for latents in chunks])

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        objective, work = self.objective, partial(self._train_on, self._source(bool(batch["repeats"])))
        descriptors, denoising = in_shares(self, batch["inputs"], batch.get("clear"), batch.get("seeds"), through=work)
        with torch.autocast(self.device.type, enabled=False):  # the temperature magnifies rounding a hundredfold
            labels = batch["positive"], batch["negative"]
            ranking = smooth_ap_loss(descriptors, *labels, objective.temperature, objective.top_positives)
        denoising = (denoising * batch["usable"]).mean()
        loss = denoising + objective.descriptor_weight * ranking
        self.log_dict({"train/denoising": denoising, "train/smooth_ap": ranking})
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def _train_on(self, source: LatentSource, bevs: Tensor, clear: Tensor | None, seeds: Tensor | None) -> list[Tensor]:
        """The descriptors and denoising losses of this rank's frames, in chunks."""
        losses, size = FrameLosses(self.network, self.objective), self._chunk_size(self.network.working_bytes)
        pairs = (rows_of((bevs, clear), slice(start, start + size)) for start in range(0, len(bevs), size))
        chunks = [losses.prepare(source, *pair) for pair in pairs]
        with torch.autocast(self.device.type, enabled=False):  # The CPU's refuses to join float16 tensors.
            arguments = [None if parts[0] is None else torch.cat(parts) for parts in zip(*chunks, strict=True)]
        del chunks  # or the latents would be in memory twice
        arguments.append(None if seeds is None else seeds.cpu())  # or each chunk would wait for a GPU
        if not self.objective.chunk_size and len(bevs) > 1:
            self._saved_bytes = self._saved_bytes or losses.saved_bytes_a_frame(arguments)
        return in_chunks(losses, self._chunk_size(self._saved_bytes or 1), *arguments)

    def make_runner(self, example: np.ndarray) -> Runner:
        network, device = self.network, self.device
        bfloat16 = has_fast_bfloat16(device.type)

        @torch.inference_mode()
        def run(bevs: np.ndarray) -> np.ndarray:
            images = network.images_of(torch.from_numpy(bevs).to(device))
            patches = network.patches_of(images)
            latents = network.encoder.fastest(images, patches)
            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                return network.describe_latents(latents, patches).cpu().numpy()

        return run

    def make_device_describer(self) -> DeviceDescriber | None:
        if type(self.preprocess) is not BevPreprocessor:  # any other runs on the host
            return None
        network = copy.deepcopy(self.network)
        network.encoder = network.encoder.module(self.device)  # type: ignore[assignment]  # so that it is rounded too
        return DeviceDescriber(self.preprocess.on_device, network, 4, capturable=type(network) is ClavNetwork)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
