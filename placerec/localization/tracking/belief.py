"""A pose with its uncertainty, as a Kalman filter carries it. Errors are twists in the LiDAR's frame."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from placerec.geometry.transforms import separation
from placerec.geometry.twists import adjoint

BIASES = 2  # the odometry's scale, and its disagreement with the scans


def isotropic(radians: float, metres: float) -> np.ndarray:
    """The 6×6 covariance with these standard deviations on every axis."""
    return np.diag(np.repeat([radians, metres], 3) ** 2)


@dataclass(frozen=True, eq=False)
class Belief:
    T: np.ndarray  # a pose, or the step from one scan to the next
    noise: np.ndarray  # 6×6: the covariance of the errors that are new at each step
    # Each column is the error that one bias has caused. It grows with the travel, not with its square root.
    biases: np.ndarray = field(default_factory=lambda: np.zeros((6, BIASES)))

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.noise + self.biases @ self.biases.T

    @cached_property
    def sigmas(self) -> np.ndarray:
        """The standard deviations along the least certain axes, in radians and metres."""
        return np.sqrt(np.linalg.eigvalsh(np.array([self.covariance[:3, :3], self.covariance[3:, 3:]]))[:, -1].clip(0))

    def after(self, step: "Belief") -> "Belief":
        jacobian = adjoint(np.linalg.inv(step.T))
        return Belief(
            self.T @ step.T, jacobian @ self.noise @ jacobian.T + step.noise, jacobian @ self.biases + step.biases
        )

    def corrected(self, T: np.ndarray, kept: np.ndarray, noise: np.ndarray) -> "Belief":
        """After a measurement with that `noise`, which leaves `kept` times the error. This is the Joseph form."""
        return Belief(T, kept @ self.noise @ kept.T + noise, kept @ self.biases)

    def allows(self, T: np.ndarray, slack: np.ndarray) -> bool:
        """Whether a pose is within four standard deviations, plus a `slack` in radians and metres."""
        return bool((separation(self.T, T) <= 4 * self.sigmas + slack).all())
