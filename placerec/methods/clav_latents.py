"""The frozen side of C-LaV: the encoder's tokens for a batch of BEVs, and the denoiser's targets."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from placerec.cache import digest
from placerec.nn.clav import ClavNetwork
from placerec.nn.dinov2 import PATCH

_FOREGROUND = 30 / 255  # the least mean sum of a patch's three channels


class Pairs(NamedTuple):
    """One view of each frame as it was seen and in clear weather: B×N×C latents, or B×3×S×S for the U-Net."""

    noisy: Tensor
    clear: Tensor
    foreground: Tensor  # B×N, whether the clear patch holds something


def cache_names(network: ClavNetwork, bevs: Tensor, cache: bool) -> list[str] | None:
    """What keys each BEV's latents in the cache. Behind a U-Net, which learns, they never repeat."""
    return _digests(bevs) if cache and not network.restorer else None


@torch.no_grad()
def encode(network: ClavNetwork, bevs: Tensor, names: list[str] | None) -> Tensor:
    """B×S×S×3 BEVs to B×V×N×C float16 latents, through the cache if they have `cache_names`."""
    keys = [[name, network.views, view] for name in names for view in range(network.views)] if names else None
    latents = network.encoder.tokens(lambda: network.restored(network.views_of(bevs)).flatten(0, 1), bevs.device, keys)
    return latents.unflatten(0, (len(bevs), -1))


@torch.no_grad()
def pair_up(network: ClavNetwork, latents: Tensor, bevs: Tensor, clear_bevs: Tensor, names: list[str] | None) -> Pairs:
    """The clear BEV is turned to the heading found in the noisy one, which is all that a test would know."""
    frames = torch.arange(len(bevs), device=bevs.device)
    view = bevs.flatten(1).sum(dim=1) % network.views  # fixed by the content, so a target is encoded only once
    clear = network.views_of(clear_bevs, like=bevs)[frames, view]
    foreground = avg_pool2d(clear.sum(dim=1), PATCH).flatten(1) >= _FOREGROUND
    if network.restorer:
        return Pairs(network.views_of(bevs)[frames, view], clear, foreground)
    keys = None
    if names:
        parts = zip(_digests(clear_bevs), names, view.tolist(), strict=True)
        keys = [[name if name == like else (name, like), network.views, turn] for name, like, turn in parts]
    targets = network.encoder.tokens(lambda: clear, bevs.device, keys)
    return Pairs(latents[frames, view], targets, foreground)


def _digests(bevs: Tensor) -> list[str]:
    return [digest([bev]) for bev in bevs.cpu().numpy()]
