"""Images as pretrained networks take them."""

import numpy as np
import torch
from torch import Tensor

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def as_rgb_batch(images: np.ndarray, device: torch.device | None = None) -> Tensor:
    """n×H×W×3 uint8 to n×3×H×W in 0-1."""
    return torch.tensor(images, device=device).permute(0, 3, 1, 2) / 255


def imagenet_normalized(images: Tensor) -> Tensor:
    mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return (images - mean) / std
