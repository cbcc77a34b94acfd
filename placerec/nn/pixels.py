"""Images as pretrained networks take them."""

import numpy as np
import torch
from torch import Tensor

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def as_rgb_batch(images: np.ndarray, device: torch.device | None = None) -> Tensor:
    """n×H×W×3 uint8 to n×3×H×W in 0-1."""
    return torch.tensor(images, device=device).permute(0, 3, 1, 2) / 255


def imagenet_normalized(images: Tensor) -> Tensor:
    # Filled in on the device, since a CUDA graph cannot hold a copy from the host.
    mean, std = (torch.stack([images.new_full((1, 1), c) for c in each]) for each in (IMAGENET_MEAN, IMAGENET_STD))
    return (images - mean) / std
