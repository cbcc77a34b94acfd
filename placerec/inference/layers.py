"""Trained torch layers as functions on NumPy arrays. `products` is the module `avx2` or `portable`."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
from torch import Tensor, nn

from placerec.inference.kernels import aligned_floats, kernel


def as_array(weights: Tensor) -> np.ndarray:
    return weights.detach().float().numpy()


def linear(
    products: ModuleType, layer: nn.Module, relu: bool = False, in_bytes: bool = False
) -> Callable[..., np.ndarray]:
    """A linear layer, or a convolution on patches that have their channels last."""
    weight, bias = layer.get_parameter("weight"), layer.bias
    matrix = as_array(weight.movedim(1, -1).flatten(1)).T
    return products.Linear(matrix, as_array(bias) if isinstance(bias, Tensor) else None, relu, in_bytes)


def added_and_normed(norm: nn.LayerNorm) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A layer norm of the sum of two N×C arrays."""
    return partial(_add_and_norm, as_array(norm.weight), as_array(norm.bias), np.float32(norm.eps))


@kernel
def _add_and_norm(
    gain: np.ndarray, bias: np.ndarray, eps: np.float32, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    rows, width = first.shape
    out = aligned_floats(rows, width)
    for row in range(rows):
        total = squares = np.float32(0)
        for k in range(width):
            out[row, k] = first[row, k] + second[row, k]
            total += out[row, k]
        mean = total / np.float32(width)
        for k in range(width):
            squares += (out[row, k] - mean) * (out[row, k] - mean)
        factor = np.float32(1) / np.sqrt(squares / np.float32(width) + eps)
        for k in range(width):
            out[row, k] = (out[row, k] - mean) * factor * gain[k] + bias[k]
    return out


@kernel
def lengths(rows: np.ndarray) -> np.ndarray:
    """N×C to the N×1 lengths by which torch's `normalize` would divide."""
    out = np.empty((len(rows), 1), np.float32)
    for row in range(len(rows)):
        squares = np.float32(0)
        for k in range(rows.shape[1]):
            squares += rows[row, k] * rows[row, k]
        out[row, 0] = max(np.sqrt(squares), np.float32(1e-12))
    return out
