"""Scan Context (Kim and Kim, IROS 2018), written from the paper's description. It needs neither torch nor Lightning."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from placerec.datasets.drive import Frame
from placerec.errors import ConfigError, require_positive
from placerec.geometry.levelling import Z, level_rotation
from placerec.methods.preprocessing import Preprocessor, UnusableFrame

_PAIRS_AT_ONCE = 2**14  # Their cosines at every shift take 4 MB.


@dataclass(frozen=True)
class PolarGrid(Preprocessor):
    """The greatest height above the ground in each bin of a polar grid around the sensor, and 0 in an empty bin.

    A ready-made BEV has no heights, so its densities take their place.
    """

    rings: int = 20
    sectors: int = 60
    max_range: float = 80.0
    sensor_height: float = 2.0
    up: tuple[float, float, float] | None = None  # in the sensor's frame; None is z

    accepts_bev = True
    cacheable = False  # computing it costs about as much as reading it back

    def __post_init__(self) -> None:
        require_positive(self, "rings", "sectors", "max_range")
        if self.up is not None and not 0 < np.linalg.norm(self.up) < np.inf:
            raise ConfigError(f"up must be a direction, such as [0, 0, -1], not {list(self.up)}.")

    def __call__(self, frame: Frame) -> np.ndarray:
        context = self._highest(*(self._heights(frame.points) if frame.bev is None else _densities(frame)))
        if not context.any():
            raise UnusableFrame(f"shows nothing above the ground within {self.max_range:g} m")
        return context.ravel()

    def blank(self) -> np.ndarray:
        return np.zeros(self.rings * self.sectors, np.float32)

    def distances(self, queries: np.ndarray, database: np.ndarray) -> np.ndarray:
        """Q×N: the mean cosine distance between the sectors that both contexts fill, at the best circular shift."""
        (own, own_filled), (others, others_filled) = self._spectra(queries), self._spectra(database)
        table, step = np.empty((len(queries), len(database)), np.float32), _PAIRS_AT_ONCE // len(database) + 1
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            # A product of spectra is the correlation at every shift.
            cosines = fft.irfft(own[:, rows].conj() @ others.mT, self.sectors, axis=0)
            shared = fft.irfft(own_filled[:, rows, None].conj() * others_filled[:, None], self.sectors, axis=0)
            table[rows] = 1 - (cosines / np.rint(shared).clip(min=1)).max(axis=0)
        return table.clip(min=0)

    def _spectra(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Fourier series over the sectors of their unit columns, F×N×rings, and of which are filled, F×N."""
        columns = descriptors.reshape(-1, self.rings, self.sectors).transpose(2, 0, 1)
        lengths = np.linalg.norm(columns, axis=2)
        unit = columns / lengths[..., None].clip(min=1e-12)
        return np.ascontiguousarray(fft.rfft(unit, axis=0)), fft.rfft((lengths > 0).astype(np.float32), axis=0)

    def _heights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        up = Z if self.up is None else np.array(self.up) / np.linalg.norm(self.up)
        x, y, z = level_rotation(up).astype(np.float32) @ points[:, :3].T
        return x, y, z + self.sensor_height

    def _highest(self, x: np.ndarray, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        rings = np.minimum(np.hypot(x, y) * (self.rings / self.max_range), self.rings).astype(np.intp)
        sectors = np.floor(np.arctan2(y, x) * (self.sectors / (2 * np.pi))).astype(np.intp) % self.sectors
        bins = np.zeros((self.rings + 1) * self.sectors, np.float32)  # The last ring takes all that is out of range.
        np.maximum.at(bins, rings * self.sectors + sectors, values.astype(np.float32, copy=False))
        return bins[: -self.sectors]


def _densities(frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    assert frame.bev is not None and frame.sensor
    rows, columns = np.nonzero(frame.bev[..., 0])
    pixel, middle = 2 * frame.sensor.projection.max_range / len(frame.bev), (len(frame.bev) - 1) / 2
    return (middle - rows) * pixel, (middle - columns) * pixel, frame.bev[rows, columns, 0]
