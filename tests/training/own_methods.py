"""A user's methods, which know nothing of ranks."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from examples.polar_net import PolarNet
from placerec.methods.overlap_transformer import OverlapTransformer
from placerec.methods.preprocessing import Preprocessor
from placerec.nn.losses import lazy_triplet_loss


class WithDropout(OverlapTransformer):
    def rebuild(self, settings):
        super().rebuild(settings)
        self.network.transformer.append(nn.Dropout(0.3))


class WithOwnStep(WithDropout):
    def training_step(self, batch):
        assert batch["positive"].shape == (len(batch["inputs"]),) * 2
        loss = lazy_triplet_loss(self.network(batch["inputs"]), batch["positive"], batch["negative"], margin=0.5)
        self.log("train/loss", loss)
        return loss


@dataclass(frozen=True)
class SomePoints(Preprocessor):
    padding = np.nan

    def __call__(self, frame):
        return frame.points[frame.points[:, 2] > 0][::10, :3] / 20


class PointNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(3, 16)

    def forward(self, points):
        features = self.encoder(points.nan_to_num()).sin() * points[..., :1].isfinite()
        return nn.functional.normalize(features.sum(dim=1))


class OnPoints(PolarNet):
    def rebuild(self, settings):
        self.preprocess, self.network = SomePoints(), PointNetwork()
