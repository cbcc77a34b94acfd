"""A small network whose descriptor ignores yaw by construction.

Both of its branches resample an image to rings × angles, where a yaw is a circular shift. Circular convolutions keep
that so, and the magnitudes of their Fourier series remove it. One branch looks at the magnitude of the BEV's spectrum,
which a shift leaves unchanged, and so finds the place. The other looks at the BEV itself, and tells how near it is.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

SIZE = 128  # cells along a side of the BEV
ANGLES = 64
_FREQUENCIES = np.linspace(3, 52, 24)  # of the spectrum's rings, in cycles along a side
_RADII = np.geomspace(10, 66, 16) - 6  # of the BEV's rings, in cells. Far rings are wider, as scans are sparser there.
_KNOTS = np.linspace(0, SIZE // 2, 9)  # cells from the sensor, between which a window is linear


class _PolarSampling(nn.Module):
    """B×C×H×W to B×(C·rings)×angles. A bin is the mean of `samples`² bilinear samples, which avoids aliasing."""

    pixels: Tensor
    weights: Tensor

    def __init__(self, radii: np.ndarray, samples: int, of_spectrum: bool) -> None:
        super().__init__()
        offsets, span = (np.arange(samples) + 0.5) / samples, np.pi if of_spectrum else 2 * np.pi
        radius = (radii[:, None] + np.gradient(radii)[:, None] * (offsets - 0.5))[:, None, :, None]
        angle = ((np.arange(ANGLES)[:, None] + offsets) * span / ANGLES)[None, :, None, :]
        u, v = ((radius * part(angle)).reshape(len(radii) * ANGLES, -1) for part in (np.cos, np.sin))
        u, v = np.tile(u, 4), np.tile(v, 4)
        rows, columns = np.floor([u, v]) + np.repeat([[[0, 0, 1, 1]], [[0, 1, 0, 1]]], samples**2, axis=2)
        weights = (1 - np.abs(u - rows)) * (1 - np.abs(v - columns)) / samples**2
        # A real image's half spectrum starts at frequency 0, and a BEV has the sensor in its middle.
        half = SIZE // 2
        pixels = rows % SIZE * (half + 1) + columns if of_spectrum else (rows + half) * SIZE + columns + half
        self.register_buffer("pixels", torch.from_numpy(pixels.astype(np.int64).ravel()), persistent=False)
        self.register_buffer("weights", torch.from_numpy(weights.astype(np.float32)[:, None]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # With the pixels first, each tap copies one contiguous row.
        taps = images.flatten(2).flatten(0, 1).T.contiguous().index_select(0, self.pixels)
        bins = self.weights @ taps.unflatten(0, (len(self.weights), -1))
        return bins[:, 0].T.reshape(images.shape[0], -1, ANGLES)


class _RingEncoder(nn.Module):
    """B×rings×angles to B×(`channels`·harmonics) values that no circular shift changes."""

    series: Tensor

    def __init__(self, rings: int, hidden: int, channels: int, harmonics: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(rings)
        self.linear = nn.Conv1d(rings, channels, 3)
        self.rectified = nn.Sequential(
            nn.Conv1d(rings, hidden, 3),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, channels, 1),
        )
        self.scale = nn.BatchNorm1d(channels * harmonics)
        phases = 2 * np.pi * np.outer(np.arange(ANGLES), np.arange(harmonics)) / ANGLES
        series = np.hstack([np.cos(phases), np.sin(phases)]).astype(np.float32) / ANGLES**0.5
        self.register_buffer("series", torch.from_numpy(series), persistent=False)

    def forward(self, rings: Tensor) -> Tensor:
        rings = self.norm(rings)
        wrapped = torch.cat([rings[..., -1:], rings, rings[..., :1]], dim=2)
        real, imaginary = ((self.linear(wrapped) + self.rectified(wrapped)) @ self.series).chunk(2, dim=2)
        return self.scale(_magnitude(real, imaginary).flatten(1))


class FourierNetwork(nn.Module):
    """B×128×128 uint8 BEVs to B×D unit descriptors."""

    bfloat16_safe = False  # A spectrum spans too many orders of magnitude.
    ramps: Tensor

    def __init__(self, windows: int, hidden: int, channels: int, harmonics: int) -> None:
        super().__init__()
        ranges = np.hypot(*np.mgrid[:SIZE, :SIZE] - SIZE // 2)
        ramps = (1 - np.abs(ranges.ravel() - _KNOTS[:, None]) / _KNOTS[1]).clip(min=0)
        self.register_buffer("ramps", torch.from_numpy(ramps.astype(np.float32)), persistent=False)
        widths = np.geomspace(70, 25, windows)[:, None]  # cells; the windows start as Gaussians
        self.windows = nn.Parameter(torch.tensor(np.exp(-((_KNOTS / widths) ** 2)), dtype=torch.float32))
        self.spectrum_rings, self.bev_rings = _PolarSampling(_FREQUENCIES, 2, True), _PolarSampling(_RADII, 3, False)
        self.spectrum_encoder = _RingEncoder(windows * len(_FREQUENCIES), hidden, channels, harmonics)
        self.bev_encoder = _RingEncoder(len(_RADII), hidden, channels // 2, harmonics)

    def forward(self, bevs: Tensor) -> Tensor:
        images = bevs[:, None].to(self.windows.dtype) / 48
        spectra = torch.view_as_real(torch.fft.rfft2(images * (self.windows @ self.ramps).view(-1, SIZE, SIZE)))
        rings = self.spectrum_rings(_magnitude(spectra[..., 0], spectra[..., 1])).unflatten(1, (len(self.windows), -1))
        of_spectrum = self.spectrum_encoder(_compressed(rings).flatten(1, 2))
        of_bev = self.bev_encoder(_compressed(self.bev_rings(images)))
        return normalize(torch.cat([of_spectrum, of_bev], dim=1))


def _magnitude(real: Tensor, imaginary: Tensor) -> Tensor:
    return (real * real + imaginary * imaginary + 1e-4).sqrt()


def _compressed(rings: Tensor) -> Tensor:
    """…×rings×angles relative to their mean, which removes the scan's density. The root damps the strongest walls."""
    return (rings / (rings.mean(dim=(-2, -1), keepdim=True) + 1e-6) + 1e-4).sqrt()
