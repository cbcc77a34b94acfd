"""The pose graph: its edges, its optimisation with GTSAM, and its text in g2o's format."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.geometry.transforms import orthonormal

STEP, LOOP, MATCH = range(3)  # an edge joins successive places, two passes of one drive, or two drives
EDGE = np.dtype(
    [
        ("first", "<u4"),  # rows of the map
        ("second", "<u4"),
        ("kind", "<u4"),
        ("confidence", "<f4"),
        ("T_first_second", "<f8", (4, 4)),
        ("covariance", "<f8", (6, 6)),  # of a twist in the second place's frame
    ]
)
_KERNEL_WIDTH = 3.0  # sigmas of the Cauchy kernel, which takes the weight from a loop that the others contradict


def edges_between(
    first: np.ndarray, second: np.ndarray, kind: int, T_first_second: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    edges = np.empty(len(first), EDGE)
    edges["first"], edges["second"], edges["kind"], edges["confidence"] = first, second, kind, 1
    edges["T_first_second"], edges["covariance"] = T_first_second, covariance
    return edges


def misfits(T_world_lidar: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """N×4×4: where the poses have each edge's second place, seen from where the edge puts it."""
    return np.linalg.inv(T_world_lidar[edges["first"]] @ edges["T_first_second"]) @ T_world_lidar[edges["second"]]


def optimise(T_world_lidar: np.ndarray, edges: np.ndarray, movable: np.ndarray) -> np.ndarray:
    """The N×4×4 poses that fit the edges best. Only those in the mask `movable` change."""
    import gtsam  # here, since it is slow to import and `locate` does without it

    edges = edges[movable[edges["first"]] | movable[edges["second"]]]
    result, rows = T_world_lidar.copy(), np.union1d(edges["first"], edges["second"]).tolist()
    if not rows:
        return result
    origin = np.zeros((4, 4))
    origin[:3, 3] = T_world_lidar[rows[0], :3, 3]  # UTM coordinates would cost the solver its precision
    # A pose file holds few digits, and GTSAM takes a rotation on trust.
    starts, measured = orthonormal(T_world_lidar[rows] - origin), orthonormal(edges["T_first_second"])
    values, fixed, noise = gtsam.Values(), gtsam.NonlinearFactorGraph(), gtsam.noiseModel
    for row, T in zip(rows, starts, strict=True):
        values.insert(row, start := gtsam.Pose3(T))
        if not movable[row]:
            fixed.add(gtsam.PriorFactorPose3(row, start, noise.Isotropic.Sigma(6, 1e-6)))
    # A kernel from the start would reject every loop after a long drift.
    for is_robust in (False, True):
        graph = gtsam.NonlinearFactorGraph(fixed)
        for (first, second, kind, *_, covariance), T in zip(edges.tolist(), measured, strict=True):
            model: gtsam.noiseModel.Base = noise.Gaussian.Covariance(covariance)
            if is_robust and kind != STEP:
                model = noise.Robust.Create(noise.mEstimator.Cauchy.Create(_KERNEL_WIDTH), model)
            graph.add(gtsam.BetweenFactorPose3(first, second, gtsam.Pose3(T), model))
        values = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    for row in filter(movable.__getitem__, rows):
        result[row] = values.atPose3(row).matrix() + origin
    return result


def pose_numbers(T: np.ndarray) -> list[list[float]]:
    """x y z qx qy qz qw of each of N×4×4 poses."""
    return np.hstack([T[:, :3, 3], Rotation.from_matrix(T[:, :3, :3]).as_quat(canonical=True)]).tolist()


def g2o_lines(T_world_lidar: np.ndarray, edges: np.ndarray) -> Iterator[str]:
    """The poses as vertices, numbered from 0, then the edges."""
    for index, numbers in enumerate(pose_numbers(T_world_lidar)):
        yield " ".join(map(str, ["VERTEX_SE3:QUAT", index, *numbers])) + "\n"
    # g2o puts translation first, and measures rotation by a quaternion's vector: half the angle.
    to_g2o = np.kron([[0, 1], [0.5, 0]], np.eye(3))
    measured = pose_numbers(edges["T_first_second"])
    for (first, second, *_, covariance), step in zip(edges.tolist(), measured, strict=True):
        information = np.linalg.inv(to_g2o @ covariance @ to_g2o.T)[np.triu_indices(6)]
        fields = [first, second, *step, *(f"{value:.9g}" for value in information)]
        yield " ".join(map(str, ["EDGE_SE3:QUAT", *fields])) + "\n"
