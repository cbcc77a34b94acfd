"""Paired comparisons between accounts of how the sensor moved.

How well right poses fit depends on the sensor and the scene, so an account is judged only against rivals on the
same pairs of scans.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import bdtr, stdtr

from placerec.diagnosis.pairs import MIN_PAIRS, ScanPair
from placerec.geometry.transforms import pose, rotation_from_rpy

CLEAR, LIKELY = 0.001, 0.02  # one-sided p-values
PUSHES = 32
_MARGIN = 1.15  # a fit must be this many times another to count as better
_CHANCE_FIT = 0.03  # added before taking ratios, so that the ratio of two misfits says little


@dataclass(frozen=True, eq=False)
class Motion:
    """One account of how the sensor moved within each pair, and how well it fits."""

    pairs: list[ScanPair]
    T_first_second: np.ndarray  # P×4×4
    fits: np.ndarray  # (P,)

    @classmethod
    def tried(cls, pairs: list[ScanPair], T_first_second: np.ndarray) -> list["Motion"]:
        """From accounts × P×4×4."""
        fits = np.column_stack([pair.fit(T_first_second[:, index]) for index, pair in enumerate(pairs)])
        return [cls(pairs, T, fit) for T, fit in zip(T_first_second, fits, strict=True)]

    def differs_from(self, other: "Motion") -> np.ndarray:
        """(P,) the pairs that can tell the two apart. On a straight road many conventions agree."""
        both = zip(self.pairs, self.T_first_second, other.T_first_second, strict=True)
        return np.array([pair.tells_apart(T_own, T_other) for pair, T_own, T_other in both])

    def beats(self, other: "Motion", level: float, margin: float = _MARGIN) -> bool:
        """Whether it fits `margin` times better on the pairs that tell the two apart."""
        gains = self._gains(other)
        return bool(gains.sum() > 0) and _is_a_gain(gains[self.differs_from(other)], level, margin)

    def edges_out(self, other: "Motion", level: float = LIKELY) -> bool:
        """Whether it is consistently better, by however little."""
        return _is_a_gain(self._gains(other), level, margin=1.0)

    def beats_strangers(self) -> bool:
        """Whether it fits clearly better than it does once each pair is given a first scan from far away."""
        strangers = np.roll(np.arange(len(self.pairs)), len(self.pairs) // 2)
        mixed = [replace(pair, first=self.pairs[i].first) for pair, i in zip(self.pairs, strangers, strict=True)]
        return _is_a_gain(self._gains(Motion.tried(mixed, self.T_first_second[None])[0]), CLEAR, margin=2.0)

    @property
    def peaks(self) -> np.ndarray:
        """(P,) whether it fits better than every pose tried nearby."""
        return self._lead_over_nearby > 0

    def loses_to_chance(self) -> bool:
        """Whether, by a sign test, some pose tried nearby is better in most pairs."""
        holds = self._lead_over_nearby > -np.log(_MARGIN)
        return bool(bdtr(holds.sum(), len(holds), 0.5) < CLEAR)

    def _gains(self, other: "Motion") -> np.ndarray:
        """(P,) log ratios of the fits."""
        return np.log((self.fits + _CHANCE_FIT) / (other.fits + _CHANCE_FIT))

    @cached_property
    def _lead_over_nearby(self) -> np.ndarray:
        """(P,) gains over the best of random pushes of 3-6 cells and up to 6°, well past the noise of SLAM."""
        rng, shape = np.random.default_rng(0), (PUSHES, len(self.pairs))
        heading, length = rng.uniform(0, 2 * np.pi, shape), rng.uniform(3, 6, shape) * self.pairs[0].cell
        aside = np.stack([length * np.cos(heading), length * np.sin(heading), np.zeros(shape)], axis=-1)
        yaws = np.radians(rng.uniform(-6, 6, shape)).reshape(-1, 1) * [0, 0, 1]
        pushed = self.T_first_second @ pose(rotation_from_rpy(yaws).reshape(*shape, 3, 3), aside)
        return np.min([self._gains(nearby) for nearby in Motion.tried(self.pairs, pushed)], axis=0)


def _is_a_gain(log_ratios: np.ndarray, level: float, margin: float) -> bool:
    """Whether their mean exceeds the margin, and zero by a one-sided t-test."""
    count = len(log_ratios)
    if count < MIN_PAIRS or log_ratios.mean() <= np.log(margin):
        return False
    t = log_ratios.mean() * np.sqrt(count) / (log_ratios.std(ddof=1) + 1e-9)
    return bool(stdtr(count - 1, -t) < level)
