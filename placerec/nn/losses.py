"""Losses on a batch of descriptors."""

import torch
from torch import Tensor


def triplet_loss(
    descriptors: Tensor, positive: Tensor, negative: Tensor, margin: float, negatives: int, squared: bool = True
) -> Tensor:
    """OverlapTransformer's eq. 16 with the official code's hinge, averaged over the batch's queries.

    A query's loss is the sum, over its `negatives` nearest negatives n, of
    max(0, margin + d²(query, farthest positive) − d²(query, n)). A query that lacks a positive or a negative
    is left out. `descriptors` is B×D, of unit length; `positive` and `negative` are B×B, a row a query.
    Unless `squared`, d takes the place of d², as in BEVPlace++.
    """
    distances = 2 - 2 * descriptors @ descriptors.T
    if not squared:
        distances = distances.clamp(min=1e-6).sqrt()  # The root has no gradient at 0.
    farthest_positive = distances.masked_fill(~positive, 0).amax(dim=1, keepdim=True)
    hinges = (margin + farthest_positive - distances).relu() * negative
    losses = hinges.topk(min(negatives, len(descriptors)), dim=1).values.sum(dim=1)
    usable = positive.any(dim=1) & negative.any(dim=1)
    return (losses * usable).sum() / usable.sum().clamp(min=1)


def lazy_triplet_loss(descriptors: Tensor, positive: Tensor, negative: Tensor, margin: float) -> Tensor:
    """PointNetVLAD's loss: max(0, margin + d²(query, nearest positive) − d²(query, nearest negative)).

    Each query mines its hardest negative from the whole batch. The arguments are those of `triplet_loss`.
    """
    similarities = (descriptors @ descriptors.T).detach().masked_fill(~positive, -2)
    is_nearest = torch.zeros_like(positive).scatter(1, similarities.argmax(dim=1, keepdim=True), True)
    return triplet_loss(descriptors, positive & is_nearest, negative, margin, negatives=1)


def ranking_loss(descriptors: Tensor, metres: Tensor, radius: float, lead: float, temperature: float) -> Tensor:
    """InfoNCE by distance: a frame within `radius` of a query must outrank all that lie `lead` metres farther off.

    `metres` is B×B, with infinity between worlds and NaN for pairs that do not count.
    """
    logits = descriptors @ descriptors.T / temperature
    queries, near = (metres < radius).nonzero().T
    is_farther = metres[queries] >= metres[queries, near, None] + lead
    own = logits[queries, near, None]
    losses = torch.cat([own, logits[queries].masked_fill(~is_farther, -torch.inf)], dim=1).logsumexp(dim=1) - own[:, 0]
    return losses.sum() / max(1, len(losses))
