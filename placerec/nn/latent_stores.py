"""Keeping what a frozen encoder made of an image, so that it sees each image once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from placerec.cache import Entry, digest

Compute = Callable[[list[int]], Tensor]  # the indices of some keys to their latents


class DiskStore:
    """The cache on disk, which later commands share."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def names(self, images: Tensor) -> list[Any]:
        """For each image of a batch, a part of a key that stands for its content."""
        return [digest([image]) for image in images.cpu().numpy()]

    def fetch(self, keys: Sequence[Sequence], compute: Compute) -> Tensor:
        """The keys' latents, stacked. `compute` is called only for those that are not stored."""
        entries = [Entry("latents", key) for key in keys]
        found = {index: array for index, entry in enumerate(entries) if (array := entry.read()) is not None}
        if missing := [index for index in range(len(entries)) if index not in found]:
            for index, array in zip(missing, compute(missing).cpu().numpy(), strict=True):
                found[index] = entries[index].write(array)
        return torch.from_numpy(np.stack([found[index] for index in range(len(entries))])).to(self.device)


class DeviceStore:
    """The same in a GPU's memory, since a GPU encodes faster than a disk reads or a host hashes.

    It keeps the first `room` bytes that it is given. Evicting would not help, since an epoch visits all images alike.
    """

    def __init__(self, room: int) -> None:
        self.room = room
        self._latents: dict[tuple, Tensor] = {}

    def names(self, images: Tensor) -> list[Any]:
        """Two random linear forms of each image's bytes. Two images agree in both with a probability of 2⁻⁶²."""
        values = images.contiguous().flatten(1).view(torch.uint8)
        generator = torch.Generator(images.device).manual_seed(0)
        weights = torch.randint(2**31, (2, values.shape[1]), generator=generator, device=images.device)
        return [tuple(name) for name in (values[:, None] * weights).sum(dim=2).tolist()]

    def fetch(self, keys: Sequence[tuple], compute: Compute) -> Tensor:
        missing = {key: index for index, key in enumerate(keys) if key not in self._latents}
        fresh: dict[tuple, Tensor] = {}
        if missing:
            latents = compute(list(missing.values()))
            fresh = dict(zip(missing, latents.unbind(), strict=True))
            if latents.nbytes <= self.room:  # The rows share their memory, so all of them are kept or none.
                self.room -= latents.nbytes
                self._latents |= fresh
        return torch.stack([fresh[key] if key in fresh else self._latents[key] for key in keys])

    def __getstate__(self) -> dict[str, object]:
        return {"room": 0, "_latents": {}}


Store = DiskStore | DeviceStore
