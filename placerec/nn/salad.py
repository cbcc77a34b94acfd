"""SALAD pooling (Izquierdo and Civera, 2024): tokens are shared out among clusters by optimal transport."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad


def sinkhorn(scores: Tensor, iterations: int = 3) -> Tensor:
    """B×N×K scores to a B×N×(K+1) plan. Each token gives 1, each cluster takes 1, and the dustbin the rest.

    SALAD learns one score for the dustbin. Ours is 0, since the first normalisation cancels any constant.
    """
    _, tokens, clusters = scores.shape
    log_plan = pad(scores.float(), (0, 1))
    log_capacity = pad(log_plan.new_zeros(clusters), (0, 1), value=math.log(tokens - clusters))
    for _ in range(iterations):
        log_plan = (log_plan.log_softmax(dim=1) + log_capacity).log_softmax(dim=2)
    return log_plan.exp()


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


class Salad(nn.Module):
    """B×N×`width` tokens, with N above `clusters`, to unit descriptors of `context + clusters·features`."""

    def __init__(self, width: int, clusters: int, features: int, context: int, hidden: int) -> None:
        super().__init__()
        self.features, self.scores = _mlp(width, hidden, features), _mlp(width, hidden, clusters)
        self.context = _mlp(width, hidden, context)

    def forward(self, tokens: Tensor) -> Tensor:
        assignment = sinkhorn(self.scores(tokens))[:, :, :-1]
        return _join(self.context(tokens.mean(dim=1)), assignment, self.features(tokens))


class SoftmaxSalad(nn.Module):
    """The head as C-LaV's text has it: a softmax over prototypes, and a context token that attends to all."""

    def __init__(self, width: int, clusters: int, features: int, context: int, temperature: float = 1.0) -> None:
        super().__init__()
        self.temperature = temperature
        self.features = nn.Linear(width, features)
        self.prototypes = nn.Linear(features, clusters, bias=False)
        self.query = nn.Linear(features, 1, bias=False)  # the context token, with the keys' projection folded in
        self.values = nn.Linear(features, context)

    def forward(self, tokens: Tensor) -> Tensor:
        features = self.features(tokens)
        assignment = (self.prototypes(features) / self.temperature).softmax(dim=2)
        attended = (self.query(features).softmax(dim=1) * features).sum(dim=1)
        return _join(self.values(attended), assignment, features)


def _join(context: Tensor, assignment: Tensor, features: Tensor) -> Tensor:
    by_cluster = (assignment.transpose(1, 2) @ features).float()  # B×K×features
    return normalize(torch.cat([normalize(context.float(), dim=1), normalize(by_cluster, dim=2).flatten(1)], dim=1))
