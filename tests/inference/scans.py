"""Simulated scans and models, small on a CPU and of the papers' size on a GPU."""

import numpy as np
import torch

from placerec.datasets import kitti
from placerec.geometry.bev import BevProjection
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.methods.clav import Clav
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.clav import HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings
from placerec.nn.overlap_transformer import NetworkSettings
from placerec.simulation.lidar import scan_town
from placerec.simulation.town import Town


def town_scans(count, columns):
    """Scans of 64 beams, each at another spot and heading, and so of another length."""
    town, beams, rng = Town(0, blocks=2), RangeProjection(64, columns, 3, -25, 80), np.random.default_rng(0)
    spots = (np.append(town.crossings[1, 1] + (7 * step - 20, 0), 1.8) for step in range(count))
    poses = (pose(rotation_from_rpy(np.array([0, 0, rng.uniform(-3, 3)])), spot) for spot in spots)
    return [scan_town(town.solids(0), T_world_lidar, beams, rng) for T_world_lidar in poses]


def padded(scans, device):
    length = max(map(len, scans)) + 5
    rows = [np.pad(scan, ((0, length - len(scan)), (0, 0)), constant_values=np.nan) for scan in scans]
    return torch.from_numpy(np.stack(rows)).to(device)


def overlap_transformer(full, values="whole_metres"):
    small = NetworkSettings(token_width=16, feature_width=32, clusters=4, descriptor_size=32)
    network = NetworkSettings(encoder="kitti") if full else small
    model = OverlapTransformer(ImageSettings(width=900 if full else 60, values=values), network)
    model.build(kitti.SENSOR)
    return model.eval()


def clav(full, head="sinkhorn", max_tokens=None, **denoiser):
    if full:
        model = Clav(encoder=EncoderSettings(pretrained=False), denoiser=DenoiserSettings(**denoiser))
    else:
        model = Clav(
            BevProjection(size=56),
            EncoderSettings("small", blocks=1, pretrained=False),
            DenoiserSettings(width=16, blocks=1, heads=2, **denoiser),
            HeadSettings(head, clusters=4, features=8, context=8, hidden=16, max_tokens=max_tokens),
        )
    model.build(kitti.SENSOR)
    for parameter in model.parameters():  # or the denoiser, which starts as the identity, would go untested
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    return model.eval()
