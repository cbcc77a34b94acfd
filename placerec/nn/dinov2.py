"""Frozen DINOv2 (Oquab et al., 2023), through timm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from placerec.errors import CheckpointError, ConfigError
from placerec.inference.precision import full_float32
from placerec.inference.runtime import Runner, fast_runner, has_fast_bfloat16, torch_state_lock
from placerec.nn.latent_stores import DiskStore
from placerec.nn.pixels import imagenet_normalized
from placerec.nn.shares import rows_of

PATCH = 14  # pixels along a side of a patch
_WIDTHS = {"small": 384, "base": 768}


@dataclass(frozen=True)
class EncoderSettings:
    """The frozen DINOv2.

    Attributes:
        size: ViT-S/14 or ViT-B/14.
        blocks: How many of its 12 blocks run.
        pretrained: False gives fixed random weights, for trying things out without the download.
        bfloat16: Where the device has it, run in bfloat16 in tests too: 3 times faster, and slightly different.
            C-LaV's `fit` follows the trainer's precision in any case.
    """

    size: Literal["small", "base"] = "base"
    blocks: int = 12
    pretrained: bool = True
    bfloat16: bool = False

    def __post_init__(self) -> None:
        if self.size not in _WIDTHS or not 1 <= self.blocks <= 12:
            raise ConfigError(f"The encoder is small or base, with 1 to 12 blocks, not {self}.")

    @property
    def width(self) -> int:
        return _WIDTHS[self.size]


class _PatchTokens(nn.Module):
    def __init__(self, settings: EncoderSettings, image_size: tuple[int, int]) -> None:
        super().__init__()
        import timm

        name = f"vit_{settings.size}_patch14_dinov2.lvd142m"
        with torch.inference_mode(False), torch.device("cpu"), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            try:
                untrained: dict[str, Any] = (
                    {} if settings.pretrained else {"depth": settings.blocks, "init_values": 1.0}
                )
                self.vit: Any = timm.create_model(name, settings.pretrained, img_size=image_size, **untrained)
            except Exception as error:  # the hub's client has no one error type for being offline
                raise CheckpointError(
                    f"timm/{name}: cannot be fetched from huggingface.co ({type(error).__name__}). Run once with a "
                    "connection, or copy the Hugging Face cache (HF_HOME) from a machine that has it."
                ) from error
            self.vit.blocks = self.vit.blocks[: settings.blocks]  # type: ignore[index]
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, patches: Tensor | None = None) -> Tensor:
        if patches is None:
            return self.vit.forward_features(imagenet_normalized(images))[:, 1:]
        return self.vit.norm(self.vit.blocks(self.embed(images, patches)))[:, 1:]

    def embed(self, images: Tensor, patches: Tensor) -> Tensor:
        """What the blocks take: the class token, and then the K patches with their positions."""
        grid = imagenet_normalized(images).unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH))
        pixels = grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)  # B×N×(3·14·14)
        pixels = pixels.gather(1, patches[:, :, None].expand(-1, -1, pixels.shape[2]))
        project, positions = self.vit.patch_embed.proj, self.vit.pos_embed[0]  # The first is the class token's.
        tokens = linear(pixels, project.weight.flatten(1), project.bias) + positions[patches + 1]
        return torch.cat([(self.vit.cls_token + positions[0]).expand(tokens.shape[0], -1, -1), tokens], dim=1)


class FrozenDinov2(nn.Module):
    """B×3×H×W RGB in 0-1 to B×(H/14·W/14)×width patch tokens, row by row.

    With B×K indices of `patches`, it sees only those, and gives their K tokens.

    Its weights are fetched on first use. They are not a submodule, so checkpoints, optimisers and DDP leave them out.
    """

    def __init__(self, settings: EncoderSettings, image_size: tuple[int, int]) -> None:
        super().__init__()
        if any(side <= 0 or side % PATCH for side in image_size):
            raise ConfigError(f"DINOv2 needs image sides that are multiples of {PATCH}, not {image_size}.")
        self.settings, self.image_size = settings, image_size
        self._loaded: list[_PatchTokens] = []
        self._compiled: dict[tuple[int, ...], Runner] = {}  # by the input's shape

    def module(self, device: torch.device | None = None) -> nn.Module:
        """The network, moved to `device` if that is given."""
        if not self._loaded:
            self._loaded.append(_PatchTokens(self.settings, self.image_size))
        if device is not None and next(self._loaded[0].parameters()).device != device:
            with torch.inference_mode(False):  # the weights outlive the caller's mode
                self._loaded[0].to(device)
        return self._loaded[0]

    def forward(self, images: Tensor, patches: Tensor | None = None) -> Tensor:
        return self.module(images.device)(images, patches)

    def tokens(self, images: Callable[[], Tensor], device: torch.device, keys: Sequence[list] | None) -> Tensor:
        """`rounded`, through the cache on disk.

        `keys` identify the images, and `images` is called only if some are not cached. None bypasses the cache.
        """
        if keys is None:
            return self.rounded(images())
        whole_keys = [[*self.recipe(device), *key] for key in keys]
        return DiskStore(device).fetch(whole_keys, lambda missing: self.rounded(images()[missing]))

    def recipe(self, device: torch.device, mixed: bool = False) -> tuple:
        """All that `rounded` depends on, apart from its images and patches."""
        return self.settings, self.image_size, device.type, self._in_bfloat16(device, mixed)

    @torch.no_grad()
    def rounded(self, images: Tensor, patches: Tensor | None = None, mixed: bool = False) -> Tensor:
        """`forward` at the settings' precision, rounded to float16 so that storing it changes no result.

        With `mixed`, it runs in bfloat16 if the device has that, whatever the settings say.
        """
        images = images.float()
        with full_float32(images.device):
            if not self._in_bfloat16(images.device, mixed):
                return self(images, patches).half()
            if self.settings.bfloat16 or not images.is_cpu:
                return self.fastest(images, patches).half()
            with torch.autocast("cpu", torch.bfloat16):  # one at a time, as in `fastest`, but with no wait to compile
                singles = (slice(row, row + 1) for row in range(len(images)))
                tokens = [self(*rows_of((images, patches), single)) for single in singles]
            return torch.cat(tokens).half()

    def _in_bfloat16(self, device: torch.device, mixed: bool) -> bool:
        return (mixed or self.settings.bfloat16) and has_fast_bfloat16(device.type)

    def fastest(self, images: Tensor, patches: Tensor | None = None) -> Tensor:
        """`forward` by this device's fastest route, in bfloat16 if it has that."""
        if not images.is_cpu:
            with torch.autocast(images.device.type, torch.bfloat16, enabled=has_fast_bfloat16(images.device.type)):
                return self(images, patches).float()
        network: Any = self.module(images.device)
        if patches is None:
            return self._run_compiled(network, images)
        # Only the blocks are compiled, since a runner has one input, and bfloat16 would round the indices.
        with full_float32(images.device):
            embedded = network.embed(images, patches)
        return self._run_compiled(nn.Sequential(network.vit.blocks, network.vit.norm), embedded)[:, 1:]

    def _run_compiled(self, network: nn.Module, inputs: Tensor) -> Tensor:
        singles = inputs.contiguous().numpy()[:, None]  # one at a time, so that rounding cannot depend on the batch
        with torch_state_lock:
            if (shape := singles.shape[1:]) not in self._compiled:
                self._compiled[shape] = fast_runner(network, singles[0])
        return torch.from_numpy(np.concatenate([self._compiled[shape](single) for single in singles]))

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_compiled": {}}
