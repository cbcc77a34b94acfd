"""The C-LaV network (CVPR 2026): BEV, frozen encoder E, denoiser ψ and head h."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from placerec.errors import ConfigError, require_positive
from placerec.nn.denoising.latent import LATENT_DENOISERS, DenoiserSettings
from placerec.nn.denoising.unet import BevUNet
from placerec.nn.dinov2 import PATCH, EncoderSettings, FrozenDinov2
from placerec.nn.heading import aligned_views, dominant_heading
from placerec.nn.netvlad import GatedNetVLAD
from placerec.nn.patches import fullest_patches, sector_shape
from placerec.nn.salad import Salad, SoftmaxSalad


@dataclass(frozen=True)
class HeadSettings:
    """The pooling of tokens into a descriptor of context + clusters × features values.

    Attributes:
        kind: SALAD by Sinkhorn, SALAD by softmax with an attention token, or NetVLAD (`context` values).
        clusters: How many.
        features: Values a cluster.
        context: Values of the global part.
        hidden: The width of Sinkhorn SALAD's MLPs.
        views: Quarter turns of the squared-up BEV that are pooled. 4 makes the heading irrelevant; 2 covers
            forward and reverse; 1 is the paper's BEV, as it comes.
        max_tokens: If 2 or 4 views have more patches than this between them, each encodes only the fullest patches
            of its own half or quarter of the scene. Null: all patches of all views.
    """

    kind: Literal["sinkhorn", "softmax", "netvlad"] = "sinkhorn"
    clusters: int = 64
    features: int = 128
    context: int = 256
    hidden: int = 512
    views: Literal[1, 2, 4] = 4
    max_tokens: int | None = 512

    def __post_init__(self) -> None:
        require_positive(self, "clusters", "features", "context", "hidden")
        if self.max_tokens is not None and self.max_tokens < self.views:
            raise ConfigError(f"`max_tokens=` must be at least the {self.views} views, or null, not {self.max_tokens}.")

    def patches_a_view(self, side: int) -> int | None:
        """How many of a view's side×side patches are encoded, or None for all."""
        if self.views == 1 or self.max_tokens is None or self.views * side**2 <= self.max_tokens:
            return None
        return min(self.max_tokens // self.views, math.prod(sector_shape(side, self.views)))

    def build(self, width: int, tokens: int) -> nn.Module:
        if self.kind == "netvlad":
            return GatedNetVLAD(width, self.clusters, self.context)
        if self.kind == "softmax":
            return SoftmaxSalad(width, self.clusters, self.features, self.context)
        if tokens <= self.clusters:
            raise ConfigError(
                f"SALAD needs more tokens than its {self.clusters} clusters, but this BEV and max_tokens="
                f"{self.max_tokens} leave {tokens}. Take fewer clusters, a larger BEV, or max_tokens=null."
            )
        return Salad(width, self.clusters, self.features, self.context, self.hidden)


class ClavNetwork(nn.Module):
    """B×S×S×3 uint8 BEVs to B×D unit descriptors."""

    def __init__(self, size: int, encoder: EncoderSettings, denoiser: DenoiserSettings, head: HeadSettings) -> None:
        super().__init__()
        self.side, self.views = size // PATCH, head.views
        tokens, self.patches = self.side**2, head.patches_a_view(self.side)
        self.restorer = BevUNet() if denoiser.kind == "unet" else None
        self.encoder = FrozenDinov2(encoder, (size, size))
        in_latent_space = denoiser.kind not in ("unet", "none")
        self.denoiser = LATENT_DENOISERS[denoiser.kind](denoiser, tokens, encoder.width) if in_latent_space else None
        pooled = (self.patches or tokens) * head.views
        self.head = head.build(encoder.width, pooled)
        # A generous count of the float32 values that a frame has alive at once, without gradients.
        values = (
            16 * max(encoder.width, denoiser.width) * pooled + (256 if self.restorer else 16) * size**2 * head.views
        )
        self.working_bytes = 4 * values

    def forward(self, bevs: Tensor) -> Tensor:
        images = self.images_of(bevs)
        patches = self.patches_of(images)
        return self.describe_latents(self.encoder(images, patches), patches)

    @torch.no_grad()
    def views_of(self, bevs: Tensor, like: Tensor | None = None) -> Tensor:
        """B×V×3×S×S in 0-1. With `like`, at the heading of those BEVs, so that the two line up."""
        with torch.autocast(bevs.device.type, enabled=False):
            images = bevs.permute(0, 3, 1, 2) / 255
            if self.views == 1:
                return images[:, None]
            heading = dominant_heading(images if like is None else like.permute(0, 3, 1, 2) / 255)
            return aligned_views(images, heading, self.views)

    @torch.no_grad()
    def images_of(self, bevs: Tensor) -> Tensor:
        """(B·V)×3×S×S: the views as the encoder gets them."""
        views = self.views_of(bevs).flatten(0, 1)
        return self.restorer(views).clamp(0, 1) if self.restorer else views

    def patches_of(self, images: Tensor) -> Tensor | None:
        """(B·V)×K indices of the patches that are encoded, or None for all."""
        if self.patches is None:
            return None
        with torch.autocast(images.device.type, enabled=False):
            return fullest_patches(images, self.views, self.patches)

    def denoise(self, latents: Tensor, patches: Tensor | None = None) -> Tensor:
        return self.denoiser(latents.float(), patches) if self.denoiser else latents

    def pool(self, latents: Tensor) -> Tensor:
        """(B·V)×N×C to B×D. The head sees the tokens of a frame's views as one set."""
        return self.head(latents.unflatten(0, (-1, self.views)).flatten(1, 2))

    def describe_latents(self, latents: Tensor, patches: Tensor | None = None) -> Tensor:
        return self.pool(self.denoise(latents, patches))
