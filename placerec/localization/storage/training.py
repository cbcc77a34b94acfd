"""PCA and k-means for an index. Each yields after a slice of its work, so that a live caller can go on in between."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar, cast

import numpy as np
from scipy.linalg import qr

Result = TypeVar("Result")
Sliced = Generator[None, None, Result]

_SPARE_AXES = 64  # subspace iteration converges faster with more axes than it must return
_ITERATIONS, _ITERATIONS_A_SLICE = 10, 2  # of k-means
_PAIRS_A_SLICE = 16  # of a key's values, whose codewords are trained


def at_once(work: Sliced[Result]) -> Result:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(Result, end.value)


def each_of(function: Callable[[np.ndarray], np.ndarray], blocks: Iterable[np.ndarray]) -> Sliced[list[np.ndarray]]:
    results = []
    for block in blocks:
        results.append(function(block))
        yield
    return results


def principal_axes(
    blocks: list[np.ndarray], count: int, rng: np.random.Generator
) -> Sliced[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The mean of blocks of N×F samples, which is taken off them in place, and up to `count` axes and their variances.

    Subspace iteration avoids an F×F matrix.
    """
    total, width = sum(map(len, blocks)), blocks[0].shape[1]
    mean = np.sum([block.sum(axis=0) for block in blocks], axis=0) / np.float32(total)
    yield from each_of(lambda block: np.subtract(block, mean, out=block), blocks)
    basis = rng.standard_normal((width, min(count + _SPARE_AXES, width)), np.float32)
    for _ in range(3):
        stretched = np.zeros_like(basis)
        for block in blocks:
            stretched += block.T @ (block @ basis)
            yield
        basis = qr(stretched, mode="economic", check_finite=False)[0]  # NumPy's would work in float64.
        yield
    projected = np.concatenate((yield from each_of(lambda block: block @ basis, blocks)))
    variances, axes = np.linalg.eigh(projected.T @ projected / total)
    yield
    return mean, basis @ axes[:, ::-1][:, :count], variances[::-1][:count].clip(min=0)


def cluster_centres(keys: np.ndarray, count: int, has_unit_length: bool) -> Sliced[np.ndarray]:
    import faiss

    # The least number of points silences a warning.
    means = faiss.Kmeans(
        keys.shape[1], count, niter=_ITERATIONS_A_SLICE, spherical=has_unit_length, min_points_per_centroid=1
    )
    for _ in range(_ITERATIONS // _ITERATIONS_A_SLICE):
        yield
        means.train(keys, init_centroids=means.centroids)
    return cast(np.ndarray, means.centroids)


def pair_codebook(keys: np.ndarray, codewords: int) -> Sliced[np.ndarray]:
    """K/2×codewords×2: the product quantiser of each pair of the values of N×K keys."""
    import faiss

    parts = []
    for first in range(0, keys.shape[1], 2 * _PAIRS_A_SLICE):
        yield
        values = np.ascontiguousarray(keys[:, first : first + 2 * _PAIRS_A_SLICE])
        quantiser = faiss.ProductQuantizer(values.shape[1], values.shape[1] // 2, codewords.bit_length() - 1)
        quantiser.cp.min_points_per_centroid, quantiser.cp.niter = 1, _ITERATIONS
        quantiser.train(values)
        parts.append(faiss.vector_to_array(quantiser.centroids))
    return np.concatenate(parts).reshape(-1, codewords, 2)
