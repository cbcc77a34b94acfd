"""Retrieval metrics. Each takes the same three tensors, with one row per query:

- `hits` (Q×k, bool): whether each candidate, best first, shows the query's place;
- `distances` (Q,): the descriptor distance to the best candidate, infinite if there is none;
- `has_match` (Q,, bool): whether a right answer existed.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

_OFFICIAL_THRESHOLDS = torch.arange(10_000, dtype=torch.float64) / 10_000


class RecallAtN(Metric):
    """Of the queries that have a match, the share with one among their first `n` candidates."""

    higher_is_better = True
    found: Tensor
    findable: Tensor

    def __init__(self, n: int, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.n = n
        self.add_state("found", torch.tensor(0), "sum")
        self.add_state("findable", torch.tensor(0), "sum")

    def update(self, hits: Tensor, distances: Tensor, has_match: Tensor) -> None:
        self.found += hits[:, : self.n].any(dim=1).sum()
        self.findable += has_match.sum()

    def compute(self) -> Tensor:
        return self.found.double() / self.findable


@dataclass(frozen=True)
class Curve:
    """Counts at rising thresholds on distance. A query is accepted if its best candidate is within the threshold."""

    thresholds: Tensor
    true_positives: Tensor  # accepted and right
    false_positives: Tensor  # accepted and wrong
    false_negatives: Tensor
    true_negatives: Tensor  # rejected, with nothing to find

    @property
    def precision(self) -> Tensor:
        return (self.true_positives / (self.true_positives + self.false_positives)).nan_to_num(1)

    @property
    def recall(self) -> Tensor:
        return (self.true_positives / (self.true_positives + self.false_negatives)).nan_to_num(1)


class ThresholdMetric(Metric):
    """The base of metrics over a threshold on the best candidate's distance.

    In the textbook form, every match that was not found is a false negative, and every distance that
    occurs is a threshold. With `official`, as in OverlapTransformer's scripts, a wrong answer that was
    accepted is a false positive only, and the thresholds are 0, 0.0001, …, 0.9999.
    """

    higher_is_better = True
    right: list[Tensor]
    distances: list[Tensor]
    has_match: list[Tensor]

    def __init__(self, official: bool = False, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.official = official
        for state in ("right", "distances", "has_match"):
            self.add_state(state, [], "cat")

    def update(self, hits: Tensor, distances: Tensor, has_match: Tensor) -> None:
        self.right.append(hits[:, 0])
        self.distances.append(distances.double())
        self.has_match.append(has_match)

    def curve(self) -> Curve:
        right, distances, has_match = map(dim_zero_cat, (self.right, self.distances, self.has_match))
        if self.official:
            thresholds = _OFFICIAL_THRESHOLDS.to(distances.device)
        else:
            thresholds = torch.cat([distances.new_zeros(1), distances[distances.isfinite()]]).unique()

        def accepted(among: Tensor) -> Tensor:
            return torch.searchsorted(distances[among].sort().values, thresholds, right=True).double()

        missed = has_match.sum() - accepted(has_match if self.official else right)
        return Curve(thresholds, accepted(right), accepted(~right), missed, (~has_match).sum() - accepted(~has_match))


class F1Max(ThresholdMetric):
    """The best harmonic mean of precision and recall over the thresholds."""

    def compute(self) -> Tensor:
        curve = self.curve()
        return (2 * curve.precision * curve.recall / (curve.precision + curve.recall)).nan_to_num(0).max()


class PrecisionRecallAUC(ThresholdMetric):
    """The area under the curve: by steps from recall 0 (average precision), or the official trapezoids."""

    def compute(self) -> Tensor:
        curve = self.curve()
        precision, recall = curve.precision, curve.recall
        # Without a right answer, the official trapezoid would span the jump from recall 0 to 0/0, and give one half.
        if not self.official or not curve.true_positives.any():
            return (precision * recall.diff(prepend=recall.new_zeros(1))).sum()
        by_precision = precision.argsort()
        order = by_precision[recall[by_precision].argsort(stable=True)]
        return torch.trapezoid(precision[order], recall[order])
