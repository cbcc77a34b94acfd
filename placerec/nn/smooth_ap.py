"""Truncated Smooth-AP (Komorowski, 2022), and backpropagation through a batch too large for memory."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from placerec.nn.shares import rows_of


def smooth_ap_loss(descriptors: Tensor, positive: Tensor, negative: Tensor, temperature: float, top: int) -> Tensor:
    """1 − mean average precision, with each step of the ranking softened to a sigmoid.

    Only a query's `top` most similar positives are ranked. Queries without a positive are left out, and pairs
    that are neither positive nor negative ignored. `descriptors` is B×D, of unit length; the masks are B×B.
    """
    similarity = descriptors @ descriptors.T
    nearest = similarity.detach().masked_fill(~positive, -2).topk(min(top, len(similarity)), dim=1).indices  # B×top
    ahead = ((similarity[:, None] - similarity.gather(1, nearest)[:, :, None]) / temperature).sigmoid()  # B×top×B
    rank_among_positives = 0.5 + (ahead * positive[:, None]).sum(dim=2)  # a positive is half ahead of itself
    rank = rank_among_positives + (ahead * negative[:, None]).sum(dim=2)
    ranked = positive.gather(1, nearest)
    average_precision = (rank_among_positives / rank * ranked).sum(dim=1) / ranked.sum(dim=1).clamp(min=1)
    usable = positive.any(dim=1)
    return ((1 - average_precision) * usable).sum() / usable.sum().clamp(min=1)


def in_chunks(function: Callable[..., tuple[Tensor, ...]], chunk_size: int, *inputs: Any) -> list[Tensor]:
    """`function` over a batch, with the gradients of one pass but the activations of one chunk.

    Each chunk but the last runs again, with the same random numbers, when the loss's gradient reaches its outputs.
    The backward pass takes the last chunk first, and so frees its activations before it needs any others.
    """
    ends = reversed(range(len(inputs[0]), 0, -chunk_size))  # The short chunk comes first, so that less runs again.
    *earlier, last = (rows_of(inputs, slice(start, end)) for start, end in pairwise([0, *ends]))
    outputs = [*(checkpoint(function, *chunk, use_reentrant=False) for chunk in earlier), function(*last)]
    return [torch.cat(parts) for parts in zip(*outputs, strict=True)]
