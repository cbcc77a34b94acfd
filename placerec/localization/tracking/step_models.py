"""What is known of a step before its scan is registered. Both models learn how far they can be trusted."""

import math

import numpy as np

from placerec.geometry.transforms import separation
from placerec.geometry.voxels import lengths
from placerec.localization.tracking.belief import BIASES, Belief, isotropic


class GivenOdometry:
    """The robot's odometry, which is taken for poor wheel odometry until the scans show better."""

    _HORIZON = 100.0  # metres over which the evidence fades
    _MIN_SCALE_ERROR = 0.005  # A wheel's radius changes with the ground.
    _MIN_LENGTH = 0.02  # metres. At a stop, the scans' noise would pass for the odometry's.

    def __init__(self) -> None:
        self._given = self._measured = 2.0  # metres
        self._squares = self._given * np.array([np.radians(1), 0.06]) ** 2

    def predict(self, T_given: np.ndarray) -> Belief:
        T_step, walk = T_given.copy(), np.sqrt(self._squares / self._given)  # radians and metres over 1 m
        T_step[:3, 3] *= self._measured / self._given
        scale_error = math.hypot(self._MIN_SCALE_ERROR, walk[1] / math.sqrt(self._given))
        return Belief(T_step, isotropic(*walk * math.sqrt(length_of(T_step) / 2)), _scale_bias(T_step, scale_error))

    def learn(self, T_given: np.ndarray, T_step: np.ndarray) -> None:
        if (length := length_of(T_given)) > self._MIN_LENGTH:
            fading, along = math.exp(-length / self._HORIZON), T_step[:3, 3] @ T_given[:3, 3] / length
            self._squares = fading * self._squares + separation(self.predict(T_given).T, T_step) ** 2
            self._given, self._measured = fading * self._given + length, fading * self._measured + along


class ConstantVelocity:
    """It predicts a car at 10 Hz to centimetres, and a hand-held sensor's key frames to a metre."""

    _MIN_CHANGE = np.radians(1), 0.05  # from one step to the next
    _SPEED_CHANGE = 0.3  # the share by which the speed may change for good
    _MEMORY = 0.15  # the weight of each new step

    def __init__(self) -> None:
        self._squares = np.array([np.radians(5), 0.3]) ** 2

    def predict(self, T_usual: np.ndarray) -> Belief:
        change = np.maximum(np.sqrt(self._squares), self._MIN_CHANGE)
        return Belief(T_usual, isotropic(*change), _scale_bias(T_usual, self._SPEED_CHANGE))

    def learn(self, T_usual: np.ndarray, T_step: np.ndarray) -> None:
        self._squares += self._MEMORY * (separation(T_usual, T_step) ** 2 - self._squares)


def length_of(T_step: np.ndarray) -> float:
    return max(float(lengths(T_step[None, :3, 3])[0]), 1e-6)


def _scale_bias(T_step: np.ndarray, scale_error: float) -> np.ndarray:
    biases = np.zeros((6, BIASES))
    biases[3:, 0] = scale_error * T_step[:3, 3] @ T_step[:3, :3]
    return biases
