"""C-LaV's loss, and the part of it that each frame gives alone."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import unfold

from placerec.errors import require_positive
from placerec.methods.clav_latents import Latents, LatentSource, Targets
from placerec.nn.clav import ClavNetwork
from placerec.nn.denoising.flow import weighted_error
from placerec.nn.denoising.latent import LatentDenoiser
from placerec.nn.dinov2 import PATCH
from placerec.nn.memory import saved_bytes
from placerec.nn.noise import FrameNoise
from placerec.nn.shares import rows_of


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
        chunk_size: Frames whose activations are in memory at once. It changes no gradient. Null: as many as fit in
            a third of a GPU's memory, or in 2 GB on a CPU.
    """

    descriptor_weight: float = 1.0
    latent_weight: float = 0.0
    background_weight: float = 0.1
    temperature: float = 0.01
    top_positives: int = 4
    through_denoiser: bool = True
    chunk_size: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "descriptor_weight", "temperature", "top_positives", "chunk_size")


@dataclass(frozen=True)
class FrameLosses:
    """Each frame's descriptor, from denoised latents as at test time, and its denoising loss.

    A call may run again in the backward pass, so `prepare` does all that needs no gradient.
    """

    network: ClavNetwork
    objective: Objective

    @property
    def _trained_views(self) -> int:
        """How many of a frame's first views are denoised with gradients."""
        if self.objective.through_denoiser or not self.network.denoiser:
            return self.network.views
        return 1 if self.objective.latent_weight else 0

    @torch.no_grad()
    def prepare(self, source: LatentSource, bevs: Tensor, clear: Tensor | None) -> list[Tensor | None]:
        """A call's arguments up to the seeds, each with a row for each frame."""
        with torch.autocast(bevs.device.type, enabled=False):  # The encoder has its own precision.
            latents, targets = (source.encode(bevs), (None,) * 3) if clear is None else source.encode_pairs(bevs, clear)
        solved = None
        if self._trained_views < self.network.views:
            solved = self._denoised(latents, slice(self._trained_views, None))
        return [*latents, solved, *targets]

    def __call__(
        self,
        tokens: Tensor,
        patches: Tensor | None,
        solved: Tensor | None,
        clear: Tensor | None,
        foreground: Tensor,
        noisy: Tensor | None,
        seeds: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        latents = Latents(tokens, patches)
        denoised = self._denoised(latents, slice(self._trained_views)) if self._trained_views else cast(Tensor, solved)
        pooled = denoised if self.objective.through_denoiser else denoised.detach()
        if self._trained_views and solved is not None:
            pooled = torch.cat([pooled, solved], dim=1)
        descriptors = self.network.pool(pooled.flatten(0, 1))
        if clear is None:
            return descriptors, descriptors.new_zeros(len(tokens))
        with nullcontext() if seeds is None else FrameNoise(seeds):
            return descriptors, self._denoising_loss(latents, denoised[:, 0], Targets(clear, foreground, noisy))

    def saved_bytes_a_frame(self, arguments: Sequence[Tensor | None]) -> int:
        """What a second frame adds to the memory that the first holds for the backward pass."""
        calls = (partial(self, *rows_of(arguments, slice(frames))) for frames in (1, 2))
        one, two = map(saved_bytes, calls)
        return two - one

    def _denoised(self, latents: Latents, views: slice) -> Tensor:
        """B×views×K×C."""
        return self.network.denoise(*latents.views(views)).unflatten(0, (len(latents.tokens), -1))

    def _denoising_loss(self, latents: Latents, denoised: Tensor, targets: Targets) -> Tensor:
        network, objective, clear = self.network, self.objective, targets.clear.float()
        weights = torch.where(targets.foreground, 1.0, objective.background_weight)
        if network.restorer:
            images = network.restorer(targets.noisy), clear
            restored, clear = (unfold(image, PATCH, stride=PATCH).mT for image in images)
            return weighted_error(restored, clear, weights)
        noisy, patches = latents.views(slice(1))
        loss = cast(LatentDenoiser, network.denoiser).loss(noisy, clear, weights, patches)
        if objective.latent_weight:
            loss = loss + objective.latent_weight * weighted_error(denoised, clear, weights)
        return loss
