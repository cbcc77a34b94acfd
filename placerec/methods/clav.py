"""C-LaV (CVPR 2026): place recognition on BEV latents from which the weather has been taken out."""

import copy
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from PIL import Image
from torch import Tensor
from torch.nn.functional import unfold

from placerec.datasets.drive import Frame
from placerec.errors import require_positive
from placerec.geometry.bev import BevProjection
from placerec.inference.describer import DeviceDescriber
from placerec.inference.projection import bev_images
from placerec.inference.runtime import Runner, has_fast_bfloat16
from placerec.methods.base import Method
from placerec.methods.clav_latents import Pairs, cache_names, encode, pair_up
from placerec.methods.optimization import Optimization
from placerec.methods.preprocessing import Preprocessor
from placerec.methods.upright import UprightColours
from placerec.nn.clav import ClavNetwork, HeadSettings
from placerec.nn.denoising.flow import weighted_error
from placerec.nn.denoising.latent import DenoiserSettings, LatentDenoiser
from placerec.nn.dinov2 import PATCH, EncoderSettings
from placerec.nn.noise import FrameNoise
from placerec.nn.shares import in_shares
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


@dataclass(frozen=True)
class Objective:
    """The loss: denoising + descriptor_weight · Smooth-AP + latent_weight · latent consistency.

    Attributes:
        descriptor_weight: The paper's λ_desc.
        latent_weight: The paper's λ_lat, here on the denoised latent.
        background_weight: The denoising weight of a nearly empty patch; the others have 1.
        temperature: Of Smooth-AP's sigmoid, in cosine similarity.
        top_positives: How many positives of a query Smooth-AP ranks.
        through_denoiser: Let the descriptor's loss train the denoiser too. Its memory grows with the steps.
        chunk_size: Frames whose activations are in memory at once. It changes no gradient.
    """

    descriptor_weight: float = 1.0
    latent_weight: float = 0.0
    background_weight: float = 0.1
    temperature: float = 0.01
    top_positives: int = 4
    through_denoiser: bool = True
    chunk_size: int = 2

    def __post_init__(self) -> None:
        require_positive(self, "descriptor_weight", "temperature", "top_positives", "chunk_size")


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
            since a GPU encodes faster than a disk reads.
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
        require_positive(self, "solver_steps")

    @property
    def needs_clear_pairs(self) -> bool:
        return self.denoiser_settings.kind != "none"

    @property
    def _caches(self) -> bool:
        return self.device.type == "cpu" if self.cache_latents is None else self.cache_latents

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        parts: tuple[Any, ...] = self.bev, self.encoder_settings, self.denoiser_settings, self.head_settings
        return dict(zip(("bev", "encoder", "denoiser", "head"), map(asdict, parts), strict=True))

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        self.bev, self.encoder_settings = BevSettings(**settings["bev"]), EncoderSettings(**settings["encoder"])
        self.denoiser_settings = DenoiserSettings(**settings["denoiser"])
        self.head_settings = HeadSettings(**settings["head"])
        self.preprocess = self.bev.preprocessor
        self.network = ClavNetwork(self.bev.size, self.encoder_settings, self.denoiser_settings, self.head_settings)
        if self.solver_steps and self.network.denoiser:
            self.network.denoiser.steps = self.solver_steps

    def forward(self, inputs: Tensor) -> Tensor:
        parts = inputs.split(self.objective.chunk_size)
        chunks = (encode(self.network, bevs, cache_names(self.network, bevs, self._caches)) for bevs in parts)
        return torch.cat([self.network.describe_latents(latents.flatten(0, 1).float()) for latents in chunks])

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        objective, work = self.objective, partial(self._train_on, self._caches and bool(batch["repeats"]))
        descriptors, denoising = in_shares(self, batch["inputs"], batch.get("clear"), batch.get("seeds"), through=work)
        with torch.autocast(self.device.type, enabled=False):  # the temperature magnifies rounding a hundredfold
            labels = batch["positive"], batch["negative"]
            ranking = smooth_ap_loss(descriptors, *labels, objective.temperature, objective.top_positives)
        denoising = (denoising * batch["usable"]).mean()
        loss = denoising + objective.descriptor_weight * ranking
        self.log_dict({"train/denoising": denoising, "train/smooth_ap": ranking})
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def _train_on(self, cache: bool, bevs: Tensor, clear: Tensor | None, seeds: Tensor | None) -> list[Tensor]:
        """`_describe_and_denoise` for this rank's frames, in chunks."""
        with torch.autocast(self.device.type, enabled=False):  # the encoder has its own precision
            latents, *pairs = self._frozen(cache, bevs, clear)
        seeds = None if seeds is None else seeds.cpu()  # or each chunk would wait for a GPU
        return in_chunks(self._describe_and_denoise, self.objective.chunk_size, latents, seeds, *pairs)

    def _frozen(self, cache: bool, inputs: Tensor, targets: Tensor | None) -> list[Tensor]:
        """The frames' latents and, if there is a denoiser, their `Pairs`."""
        size, chunks = self.objective.chunk_size, []
        for bevs, clear in zip(inputs.split(size), (inputs if targets is None else targets).split(size), strict=True):
            names = cache_names(self.network, bevs, cache)
            latents = encode(self.network, bevs, names)
            chunks.append((latents, *(() if targets is None else pair_up(self.network, latents, bevs, clear, names))))
        return [torch.cat(parts) for parts in zip(*chunks, strict=True)]

    def _describe_and_denoise(self, latents: Tensor, seeds: Tensor | None, *pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's descriptor, from denoised latents as at test time, and its denoising loss."""
        with torch.set_grad_enabled(self.objective.through_denoiser and torch.is_grad_enabled()):
            denoised = self.network.denoise(latents.flatten(0, 1).float())
        descriptors = self.network.pool(denoised)
        if not pairs:
            return descriptors, descriptors.new_zeros(len(latents))
        with nullcontext() if seeds is None else FrameNoise(seeds):
            return descriptors, self._denoising_loss(Pairs(*pairs))

    def _denoising_loss(self, pairs: Pairs) -> Tensor:
        network, objective, noisy, clear = self.network, self.objective, pairs.noisy.float(), pairs.clear.float()
        weights = torch.where(pairs.foreground, 1.0, objective.background_weight)
        if network.restorer:
            restored, clear = (unfold(image, PATCH, stride=PATCH).mT for image in (network.restorer(noisy), clear))
            return weighted_error(restored, clear, weights)
        loss = cast(LatentDenoiser, network.denoiser).loss(noisy, clear, weights)
        if objective.latent_weight:
            loss = loss + objective.latent_weight * weighted_error(network.denoise(noisy), clear, weights)
        return loss

    def make_runner(self, example: np.ndarray) -> Runner:
        network, device = self.network, self.device
        bfloat16 = has_fast_bfloat16(device.type)

        @torch.inference_mode()
        def run(bevs: np.ndarray) -> np.ndarray:
            images = network.restored(network.views_of(torch.from_numpy(bevs).to(device))).flatten(0, 1)
            latents = network.encoder.fastest(images)
            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                return network.describe_latents(latents).cpu().numpy()

        return run

    def make_device_describer(self) -> DeviceDescriber | None:
        if type(self.preprocess) is not BevPreprocessor:  # any other runs on the host
            return None
        network = copy.deepcopy(self.network)
        network.encoder = network.encoder.module(self.device)  # type: ignore[assignment]  # so that it is rounded too
        # DDPM draws its noise on the host, so that it is the same on every device.
        capturable = type(network) is ClavNetwork and self.denoiser_settings.kind != "ddpm"
        return DeviceDescriber(self.preprocess.on_device, network, 4, capturable)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self.parameters(), self.trainer)
