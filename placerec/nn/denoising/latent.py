"""Denoisers of B×N×C latents. `forward` is deterministic and treats each sample alone.

With B×N `patches`, the tokens lie at those spots of the grid. Otherwise they fill it.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from placerec.errors import ConfigError, require_positive
from placerec.nn.denoising.dit import ConditionalDiT
from placerec.nn.denoising.flow import Solver, integrate, straight_path, weighted_error
from placerec.nn.patches import rows_at

_BRIDGE_NOISE = 0.1


@dataclass(frozen=True)
class DenoiserSettings:
    """The denoiser.

    Attributes:
        kind: flow (the paper's, from Gaussian noise), bridge (a flow from the noisy latent), or an ablation.
        steps: Solver steps, in training as in testing.
        solver: For flow and bridge.
        width: The DiT's channels.
        blocks: The DiT's depth.
        heads: The DiT's attention heads.
        sigma_min: The share of the noise that the flow's path keeps at its end.
        residual_scale: The typical size of what weather adds to a latent's values.
    """

    kind: Literal["flow", "bridge", "ddpm", "unet", "none"] = "flow"
    steps: int = 1
    solver: Solver = "euler"
    width: int = 384
    blocks: int = 12
    heads: int = 6
    sigma_min: float = 0.0
    residual_scale: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "steps", "width", "blocks", "heads", "residual_scale")
        if self.width % 4 or self.width % self.heads or not 0 <= self.sigma_min < 1:
            raise ConfigError("The denoiser's width must be a multiple of 4 and of heads, and sigma_min in [0, 1).")


class LatentDenoiser(nn.Module):
    def __init__(self, settings: DenoiserSettings, tokens: int, channels: int) -> None:
        super().__init__()
        self.settings, self.steps = settings, settings.steps
        self.dit = ConditionalDiT(tokens, channels, settings.width, settings.blocks, settings.heads)

    def loss(self, noisy: Tensor, clear: Tensor, weights: Tensor, patches: Tensor | None = None) -> Tensor:
        """One value a sample. `weights` is B×N."""
        raise NotImplementedError


class _FromNoise(LatentDenoiser):
    def __init__(self, settings: DenoiserSettings, tokens: int, channels: int) -> None:
        super().__init__(settings, tokens, channels)
        # One draw, stored with the weights, so that a scan always gets the same descriptor.
        self.start = nn.Buffer(torch.randn(tokens, channels))

    def start_of(self, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        return rows_at(self.start, patches).expand_as(noisy)

    def unmix(
        self, z: Tensor, alpha: Tensor, sigma: Tensor, t: Tensor, noisy: Tensor, patches: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Estimates of both parts of z = alpha·clear + sigma·noise.

        If clear − noisy were Gaussian, the best estimates would be linear in z. The DiT predicts only what those
        miss (as in Karras et al., 2022), so it may be narrower than the latent and starts as the identity.
        """
        scale = self.settings.residual_scale
        spread = ((alpha * scale) ** 2 + sigma**2).sqrt()
        unexplained = (z - alpha * noisy) / spread
        correction = self.dit(unexplained, t.flatten(), noisy, patches).float()
        clear = noisy + scale / spread * (alpha * scale * unexplained + sigma * correction)
        return clear, (sigma * unexplained - alpha * scale * correction) / spread


class GaussianFlow(_FromNoise):
    """The paper's denoiser: a velocity field, conditioned on the noisy latent, from noise to the clear one."""

    def velocity(self, t: Tensor, z: Tensor, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        shrink = 1 - self.settings.sigma_min
        clear, noise = self.unmix(z, t, 1 - shrink * t, t, noisy, patches)
        return clear - shrink * noise

    def forward(self, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        start = self.start_of(noisy, patches)
        return integrate(lambda t, z: self.velocity(t, z, noisy, patches), start, self.steps, self.settings.solver)

    def loss(self, noisy: Tensor, clear: Tensor, weights: Tensor, patches: Tensor | None = None) -> Tensor:
        t = torch.rand(len(clear), 1, 1, device=clear.device)
        z, velocity = straight_path(torch.randn_like(clear), clear, t, self.settings.sigma_min)
        return weighted_error(self.velocity(t, z, noisy, patches), velocity, weights)


class BridgeFlow(LatentDenoiser):
    """A flow that starts at the noisy latent. With one Euler step it is plain regression of the residual."""

    def velocity(self, t: Tensor, z: Tensor, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        return self.settings.residual_scale * self.dit(z - noisy, t.flatten(), noisy, patches).float()

    def forward(self, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        return integrate(lambda t, z: self.velocity(t, z, noisy, patches), noisy, self.steps, self.settings.solver)

    def loss(self, noisy: Tensor, clear: Tensor, weights: Tensor, patches: Tensor | None = None) -> Tensor:
        # Only the times that the solver visits: at any other, the state gives the answer away.
        visited = self.settings.steps + (self.settings.solver == "heun")
        t = torch.randint(visited, (len(clear), 1, 1), device=clear.device) / self.settings.steps
        z, velocity = straight_path(noisy, clear, t)
        z = z + _BRIDGE_NOISE * (t * (1 - t)).sqrt() * torch.randn_like(z)
        return weighted_error(self.velocity(t, z, noisy, patches), velocity, weights)


class Ddpm(_FromNoise):
    """The ablation's DDPM (Ho et al., 2020): noise prediction, a cosine schedule and ancestral sampling."""

    def __init__(self, settings: DenoiserSettings, tokens: int, channels: int) -> None:
        super().__init__(settings, tokens, channels)
        self._noises: list[Tensor] = []

    def noises(self, device: torch.device) -> list[Tensor]:
        """The noise of each step. It is drawn once, and on the host so that it is the same on every device."""
        if len(noises := self._noises) != self.steps or noises[0].device != device:
            generator, shape = torch.Generator().manual_seed(0), self.start.shape
            with torch.inference_mode(False):  # It outlives the caller's mode.
                noises = self._noises = [torch.randn(shape, generator=generator).to(device) for _ in range(self.steps)]
        return noises

    @staticmethod
    def schedule(t: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of the clear latent and of the noise, from pure noise at t = 0."""
        return (t * math.pi / 2).sin(), (t * math.pi / 2).cos()

    def forward(self, noisy: Tensor, patches: Tensor | None = None) -> Tensor:
        z, times = self.start_of(noisy, patches), torch.linspace(0, 1, self.steps + 1, device=noisy.device)
        for (t, later), fresh in zip(pairwise(times), self.noises(noisy.device), strict=True):
            (alpha, sigma), (next_alpha, next_sigma) = self.schedule(t), self.schedule(later)
            clear, noise = self.unmix(z, alpha, sigma, t, noisy, patches)
            kept = alpha * next_sigma / (next_alpha * sigma)  # of the present noise, in the posterior
            z = next_alpha * clear + next_sigma * (kept * noise + (1 - kept**2).sqrt() * rows_at(fresh, patches))
        return z

    def loss(self, noisy: Tensor, clear: Tensor, weights: Tensor, patches: Tensor | None = None) -> Tensor:
        t, noise = torch.rand(len(clear), 1, 1, device=clear.device), torch.randn_like(clear)
        alpha, sigma = self.schedule(t)
        _, estimate = self.unmix(alpha * clear + sigma * noise, alpha, sigma, t, noisy, patches)
        return weighted_error(estimate, noise, weights)


LATENT_DENOISERS: dict[str, type[LatentDenoiser]] = {"flow": GaussianFlow, "bridge": BridgeFlow, "ddpm": Ddpm}
