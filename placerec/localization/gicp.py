"""Generalized-ICP (Segal et al., 2009), in which each point is a thin disc along its surface."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.neighbours import Blocks
from placerec.geometry.normals import estimate_normals
from placerec.geometry.transforms import orthonormal, transform_points

THINNESS = 1e-3  # a disc's variance along its normal, where that within its plane is 1
_DAMPING = 1e-3  # keeps the step finite in a direction that nothing fixes
_CONVERGED_TURN = np.radians(0.1)
_CONVERGED_SHARE = 0.01  # of the distance within which partners are sought. A step below both is the last.

_Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Discs:
    blocks: Blocks
    normals: np.ndarray  # N×3 float32, in the order of the blocks' points

    @classmethod
    def of(cls, points: np.ndarray) -> "Discs":
        """For ten or more N×3 points."""
        blocks = Blocks.of(points)
        return cls(blocks, estimate_normals(blocks.points, blocks.neighbourhoods()))


def align(
    target: Discs, source: Discs, T_target_source: np.ndarray, max_distance: float, max_iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton from a guess: the pose, and the 6×6 Hessian for each pair, of a twist in the source's frame."""
    # A rounded rotation would stretch the normals, and could turn a weight negative.
    points, T_target_source = source.blocks.points, orthonormal(T_target_source)
    for _ in range(max_iterations):
        partners = target.blocks.nearest(transform_points(T_target_source, points), max_distance)
        system = _linearise(target.blocks.points, target.normals, points, source.normals, partners, T_target_source)
        T_target_source, turn, shift = _take_step(T_target_source, system)
        if turn <= _CONVERGED_TURN and shift <= _CONVERGED_SHARE * max_distance:
            break
    return T_target_source, system[:, :6] / max(int(np.count_nonzero(partners >= 0)), 1)


@njit(cache=True, nogil=True, error_model="numpy")
def _take_step(T: np.ndarray, system: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The next pose, and the radians and metres to it. In NumPy, the calls alone would outlast the rest of a round."""
    solved = system.copy()
    for pivot in range(6):  # Gauss-Jordan elimination, which needs no pivoting in a positive definite matrix
        solved[pivot, pivot] += _DAMPING
        for row in range(6):
            factor = solved[row, pivot] / solved[pivot, pivot] if row != pivot else 0.0
            for column in range(7):
                solved[row, column] -= factor * solved[pivot, column]
    turn = solved[0, 6] / solved[0, 0], solved[1, 6] / solved[1, 1], solved[2, 6] / solved[2, 2]
    shift = solved[3, 6] / solved[3, 3], solved[4, 6] / solved[4, 4], solved[5, 6] / solved[5, 5]
    # Cayley's transform is a rotation, and equals the exponential to second order.
    result, scale = T.copy(), 1 / (1 + _dot(turn, turn) / 4)
    for row in range(3):
        axis = T[row, 0], T[row, 1], T[row, 2]
        once = _cross(axis, turn)
        twice = _cross(once, turn)
        for column in range(3):
            result[row, column] += scale * (once[column] + twice[column] / 2)
        result[row, 3] += _dot(axis, shift) + _dot(once, shift) / 2
    return result, math.sqrt(_dot(turn, turn)), math.sqrt(_dot(shift, shift))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _linearise(
    target: np.ndarray,
    target_normals: np.ndarray,
    source: np.ndarray,
    source_normals: np.ndarray,
    partners: np.ndarray,
    T: np.ndarray,
) -> np.ndarray:
    """The 6×7 normal equations: the Hessian, and beside it what it must map the step to."""
    system, flatness = np.zeros((6, 7)), (1 - THINNESS) / 2
    for row in range(len(source)):
        other = partners[row]
        if other < 0:
            continue
        x, y, z = np.float64(source[row, 0]), np.float64(source[row, 1]), np.float64(source[row, 2])
        px, py, pz = _turned_back(T, target[other, 0] - T[0, 3], target[other, 1] - T[1, 3], target[other, 2] - T[2, 3])
        nx, ny, nz = _turned_back(T, target_normals[other, 0], target_normals[other, 1], target_normals[other, 2])
        mx, my, mz = source_normals[row, 0], source_normals[row, 1], source_normals[row, 2]
        # The sum and the difference of the two normals are eigenvectors of the two discs' covariance. So its inverse
        # is half the identity plus a term for each of them.
        ux, uy, uz, vx, vy, vz = nx + mx, ny + my, nz + mz, nx - mx, ny - my, nz - mz
        a, b = (
            flatness / (4 - 2 * flatness * (ux * ux + uy * uy + uz * uz)),
            flatness / (4 - 2 * flatness * (vx * vx + vy * vy + vz * vz)),
        )
        xy, xz, yz = a * ux * uy + b * vx * vy, a * ux * uz + b * vx * vz, a * uy * uz + b * vy * vz
        weights = (
            (0.5 + a * ux * ux + b * vx * vx, xy, xz),
            (xy, 0.5 + a * uy * uy + b * vy * vy, yz),
            (xz, yz, 0.5 + a * uz * uz + b * vz * vz),
        )
        # How each part of a twist moves the point, and then the way to its partner.
        motions = (0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
        columns = motions[0], motions[1], motions[2], motions[3], motions[4], motions[5], (px - x, py - y, pz - z)
        for i in range(6):
            weighted = _dot(weights[0], motions[i]), _dot(weights[1], motions[i]), _dot(weights[2], motions[i])
            for j in range(7):
                if j >= i:
                    system[i, j] += _dot(weighted, columns[j])
    for i in range(6):
        for j in range(i):
            system[i, j] = system[j, i]
    return system


@njit(fastmath=True)
def _turned_back(T: np.ndarray, x: float, y: float, z: float) -> _Vector:
    return (
        T[0, 0] * x + T[1, 0] * y + T[2, 0] * z,
        T[0, 1] * x + T[1, 1] * y + T[2, 1] * z,
        T[0, 2] * x + T[1, 2] * y + T[2, 2] * z,
    )


@njit(fastmath=True)
def _dot(a: _Vector, b: _Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit
def _cross(a: _Vector, b: _Vector) -> _Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
