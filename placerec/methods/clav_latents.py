"""The frozen side of C-LaV: the encoder's tokens for a batch of BEVs, and the denoiser's targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from placerec.nn.clav import ClavNetwork
from placerec.nn.dinov2 import PATCH
from placerec.nn.latent_stores import Store

_FOREGROUND = 30 / 255  # the least mean sum of a patch's three channels


class Latents(NamedTuple):
    """B frames of V views."""

    tokens: Tensor  # B×V×K×C, float16
    patches: Tensor | None  # B×V×K, where each token lies in its view; None if all patches are encoded

    def views(self, which: slice = slice(None)) -> tuple[Tensor, Tensor | None]:
        """Some views of each frame in float32, with the first two axes joined, as the denoiser takes them."""
        patches = None if self.patches is None else self.patches[:, which].flatten(0, 1)
        return self.tokens[:, which].flatten(0, 1).float(), patches


class Targets(NamedTuple):
    """What the denoiser should make of each frame's first view."""

    clear: Tensor  # B×K×C latents, or B×3×S×S for the U-Net
    foreground: Tensor  # B×K, whether the clear patch holds something
    noisy: Tensor | None = None  # B×3×S×S, the U-Net's input


@dataclass(frozen=True)
class LatentSource:
    """Encodes B×S×S×3 BEVs, unless their latents are in the `store`. `mixed` asks for bfloat16 in any case."""

    network: ClavNetwork
    store: Store | None = None
    mixed: bool = False

    def encode(self, bevs: Tensor) -> Latents:
        return self._encode(bevs, self._names(bevs))

    @torch.no_grad()
    def encode_pairs(self, bevs: Tensor, clear_bevs: Tensor) -> tuple[Latents, Targets]:
        """The latents, with the view that has a target first. The heads pool views in any order.

        The clear BEV takes the heading and the patches of the noisy one, which is all that a test would know.
        """
        network, names = self.network, self._names(bevs)
        frames, turns = (torch.arange(count, device=bevs.device) for count in (len(bevs), network.views))
        view = bevs.flatten(1).sum(dim=1) % network.views  # fixed by the content, so a target is encoded only once
        order = frames[:, None], (view[:, None] + turns) % network.views
        tokens, patches = self._encode(bevs, names)
        latents = Latents(tokens[order], None if patches is None else patches[order])
        clear = network.views_of(clear_bevs, like=bevs)[frames, view]
        foreground = avg_pool2d(clear.sum(dim=1), PATCH).flatten(1) >= _FOREGROUND
        if network.restorer:
            return latents, Targets(clear, foreground, network.views_of(bevs)[frames, view])
        kept, keys = None if latents.patches is None else latents.patches[:, 0], None
        if names and (clear_names := self._names(clear_bevs)):
            parts = zip(clear_names, names, view.tolist(), strict=True)
            keys = [(name if name == like else (name, like), turn) for name, like, turn in parts]
        targets, _ = self._tokens(lambda rows: (clear[rows], None if kept is None else kept[rows]), keys, bevs.device)
        return latents, Targets(targets, foreground if kept is None else foreground.gather(1, kept))

    def _names(self, bevs: Tensor) -> list[Any] | None:
        """Behind a U-Net, which learns, latents never repeat."""
        return self.store.names(bevs) if self.store and not self.network.restorer else None

    @torch.no_grad()
    def _encode(self, bevs: Tensor, names: list[Any] | None) -> Latents:
        network = self.network

        def inputs(rows: list[int] | slice) -> tuple[Tensor, Tensor | None]:
            images = network.images_of(bevs)[rows]
            return images, network.patches_of(images)

        keys = [(name, view) for name in names for view in range(network.views)] if names else None
        tokens, patches = self._tokens(inputs, keys, bevs.device)
        shape = len(bevs), network.views
        return Latents(tokens.unflatten(0, shape), None if patches is None else patches.unflatten(0, shape))

    def _tokens(
        self, inputs: Callable[[Any], tuple[Tensor, Tensor | None]], keys: list[tuple] | None, device: torch.device
    ) -> tuple[Tensor, Tensor | None]:
        """Tokens and their patches. `inputs` gives the images and patches of some rows, and `keys` name all rows."""
        network, encoder = self.network, self.network.encoder
        if not (self.store and keys):
            images, patches = inputs(slice(None))
            return encoder.rounded(images, patches, self.mixed), patches

        # A token is stored with its row and column, since rounding might choose another patch the next time.
        def compute(rows: list[int]) -> Tensor:
            images, patches = inputs(rows)
            tokens = encoder.rounded(images, patches, self.mixed)
            if patches is None:
                return tokens
            spots = torch.stack([patches // network.side, patches % network.side], dim=2)
            return torch.cat([tokens.float(), spots.float()], dim=2).half()

        recipe = *encoder.recipe(device, self.mixed), network.views, network.patches
        stored = self.store.fetch([(*recipe, *key) for key in keys], compute)
        if network.patches is None:
            return stored, None
        return stored[..., :-2], stored[..., -2].long() * network.side + stored[..., -1].long()
