"""NetVLAD pooling (Arandjelović et al., 2016) with context gating (Miech et al., 2017)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class GatedNetVLAD(nn.Module):
    """B×N×`features` tokens, in any order, to B×`size` unit descriptors."""

    def __init__(self, features: int, clusters: int, size: int, batch_norm: bool = False) -> None:
        super().__init__()
        self.assign = nn.Linear(features, clusters)
        self.assign_norm = nn.BatchNorm1d(clusters) if batch_norm else nn.Identity()
        self.centres = nn.Parameter(torch.empty(features, clusters))
        self.project = nn.Linear(features * clusters, size, bias=False)
        self.project_norm = nn.BatchNorm1d(size) if batch_norm else nn.Identity()
        self.gate = nn.Linear(size, size)
        for parameter in (*self.assign.parameters(), self.centres, self.project.weight):
            nn.init.normal_(parameter, std=features**-0.5)
        for parameter in self.gate.parameters():
            nn.init.normal_(parameter, std=size**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.assign(tokens)  # B×N×clusters
        assignment = self.assign_norm(logits.flatten(0, 1)).view_as(logits).softmax(dim=-1)
        residuals = tokens.transpose(1, 2) @ assignment - self.centres * assignment.sum(dim=1, keepdim=True)
        vlad = normalize(normalize(residuals, dim=1).flatten(1), dim=1)  # B×(features·clusters)
        descriptor = self.project_norm(self.project(vlad))
        return normalize((descriptor * self.gate(descriptor).sigmoid()).float(), dim=1)
