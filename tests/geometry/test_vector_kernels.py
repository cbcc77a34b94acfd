"""The vectorised kernels against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import fft
from scipy.spatial import KDTree

from placerec.geometry.fourier import SIZE, correlation, half_spectrum
from placerec.geometry.neighbours import Blocks
from placerec.geometry.normals import estimate_normals
from placerec.localization.cloud.surfels import Surfels

RNG = np.random.default_rng(0)
CLOUDS = {
    "clusters and outliers": RNG.standard_cauchy((3001, 3)),
    "a grid, each point twice": np.indices((12, 11, 1)).reshape(3, -1).T.repeat(2, axis=0),
    "one point many times": np.ones((70, 3)),
    "less than a block": RNG.normal(size=(11, 3)),
    "a power of two": RNG.normal(size=(256, 3)),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_neighbours_are_as_near_as_those_of_a_k_d_tree(name):
    blocks = Blocks.of(CLOUDS[name])
    points, tree = blocks.points, KDTree(blocks.points)
    assert sorted(points.tolist()) == sorted(CLOUDS[name].astype(np.float32).tolist())
    rows = blocks.neighbourhoods()
    assert (np.diff(np.sort(rows)) > 0).all() and (rows >= 0).all()
    distances = np.linalg.norm(points[rows] - points[:, None], axis=2)
    np.testing.assert_allclose(distances, tree.query(points, 10)[0], rtol=1e-3)

    queries = points + np.random.default_rng(1).normal(0, 0.4, points.shape).astype(np.float32)
    rows, expected = blocks.nearest(queries, 0.5), tree.query(queries)[0]
    assert (rows[expected > 0.501] == -1).all() and (rows[expected < 0.499] >= 0).all()
    np.testing.assert_allclose(np.linalg.norm(points[rows] - queries, axis=1)[rows >= 0], expected[rows >= 0], 1e-3)


def test_normals_are_the_least_eigenvectors_and_stay_finite_without_a_plane():
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(203, 10, 3)) * rng.choice([[1, 1, 0], [1, 0.05, 0.005], [1, 1, 0.3]], 203)[:, None]
    patches = (patches @ np.linalg.qr(rng.normal(size=(203, 3, 3)))[0] + 50).astype(np.float32)
    patches[0], patches[1] = 1, np.arange(10)[:, None]
    normals = estimate_normals(patches.reshape(-1, 3), np.arange(2030, dtype=np.int32).reshape(-1, 10))
    variances, axes = np.linalg.eigh([np.cov(patch.T) for patch in patches[2:]])
    cosines = np.abs((normals[2:] * axes[..., 0]).sum(axis=1))
    np.testing.assert_allclose(cosines[variances[:, 0] < 0.9 * variances[:, 1]], 1, atol=1e-4)
    assert (np.linalg.norm(normals[:2], axis=1) < 1.001).all()


@pytest.mark.parametrize("is_turned", [False, True])
def test_spectra_and_correlations_are_scipy_s(is_turned):
    images = np.random.default_rng(0).normal(size=(2, SIZE, SIZE)).astype(np.float32)
    ours, (a, b) = [half_spectrum(image) for image in images], fft.rfft2(images.swapaxes(1, 2))
    np.testing.assert_allclose(ours[0][0] + 1j * ours[0][1], np.pad(a, ((0, 0), (0, 7))), atol=1e-3)
    expected = fft.irfft2(a * (b if is_turned else b.conj()), norm="forward").T
    np.testing.assert_allclose(correlation(*ours, is_turned), expected, atol=1e-5 * expected.max())


def test_surfels_have_the_spreads_of_an_eigendecomposition():
    points = (np.random.default_rng(0).random((2000, 3)) * (20, 20, 0.1) + 15).astype(np.float32)
    offsets = points[KDTree(points).query(points, 10)[1]].astype(float)
    offsets -= offsets.mean(axis=1, keepdims=True)
    expected = np.sqrt(np.linalg.eigvalsh(offsets.swapaxes(1, 2) @ offsets / 10))
    np.testing.assert_allclose(Surfels.of(points).spreads, expected, atol=2e-3)
