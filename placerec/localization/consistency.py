"""Accepting loops and matches together: they must fit each other, and leave a map that does not contradict itself.

The first test is pairwise consistency maximisation (Mangelson et al., 2018).
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from placerec.geometry.twists import chi_squared, moved_covariance, to_twist
from placerec.localization.agreement import free_space_share
from placerec.localization.drift import Drift, GrowingDrift
from placerec.localization.registration import PreparedScan, between_levels
from placerec.localization.settings import LocalizationSettings

AnyDrift = Drift | GrowingDrift

_RUN = 16  # Up to so many successive edges that fit each other are judged as one, which keeps the pairs few.
_RUN_GAP = 8  # places by which two edges of a run may lie apart
_NEAR_RUNS, _FAR_RUNS = 128, 256  # Each run meets so many of those after it: the next, and a sample of the rest.
_SHARES = np.geomspace(1e-4, 1, 9)  # of the measured variance, which the odometry may turn out to have
_MAX_PAIRS = 60  # of places that are checked for contradictions
OVERLAP_VOXELS = 12.5  # Two places this near see much the same.


def cycles(
    a: np.ndarray, b: np.ndarray, first: AnyDrift, second: AnyDrift
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The error around the cycle of each two edges, and its covariance: that from drift, and that from the edges.

    An edge leads from a pose of the trajectory `first` to one of `second`.
    """
    T_first, T_second = first.T_world_lidar, second.T_world_lidar
    T_across = np.linalg.inv(T_first[a["first"]] @ a["T_first_second"]) @ T_first[b["first"]]
    T_via_b = T_across @ b["T_first_second"]
    errors = to_twist(T_via_b @ np.linalg.inv(T_second[b["second"]]) @ T_second[a["second"]])
    drift = moved_covariance(T_across, first.between(a["first"], b["first"])) + second.between(b["second"], a["second"])
    return errors, drift, a["covariance"] + moved_covariance(T_via_b, b["covariance"])


def consistent(edges: np.ndarray, first: AnyDrift, second: AnyDrift, gate: float) -> np.ndarray:
    """A mask of a large set of edges in which every two fit each other. They come in the order of `second`."""
    if len(edges) < 2:
        return np.ones(len(edges), bool)

    def fit(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        errors, drift, noise = cycles(a, b, first, second)
        return chi_squared(errors, drift + noise) <= gate

    gaps = np.maximum(*(np.abs(np.diff(edges[end].astype(int))) for end in ("first", "second")))
    goes_on = fit(edges[:-1], edges[1:]) & (gaps <= _RUN_GAP) & (np.arange(1, len(edges)) % _RUN > 0)
    runs = np.cumsum(np.append(False, ~goes_on))
    sizes, weights = np.bincount(runs), np.bincount(runs, edges["confidence"])
    middles = edges[np.cumsum(sizes) - (sizes + 1) // 2]

    a, b, votes = _pairs(len(middles))
    is_conflict = np.zeros(len(a), bool)
    for start in range(0, len(a), 50_000):
        part = slice(start, start + 50_000)
        is_conflict[part] = ~fit(middles[a[part]], middles[b[part]])
    conflicts = csr_array((votes[is_conflict], (a[is_conflict], b[is_conflict])), shape=(len(middles),) * 2)
    conflicts = conflicts + conflicts.T
    kept, against = np.ones(len(middles), bool), conflicts @ weights
    while (against[kept] > 1e-6).any():  # The run that the others oppose most goes first.
        worst = np.where(kept, against / weights, 0).argmax()
        kept[worst] = False
        against -= conflicts[[worst]].toarray()[0] * weights[worst]
    return kept[runs]


def _pairs(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The earlier and later run of each pair that is compared, and for how many pairs it stands.

    All pairs are, unless their number would outgrow the rest of the work. Runs that follow each other are always
    compared, since little drift lies between them, and so they test each other best.
    """
    if count <= 2 * (_NEAR_RUNS + _FAR_RUNS) + 1:
        a, b = np.triu_indices(count, 1)
        return a, b, np.ones(len(a))
    stride = ((count - 1) // 2 - _NEAR_RUNS) / _FAR_RUNS
    strides = np.repeat([1, stride], [_NEAR_RUNS, _FAR_RUNS])
    a = np.arange(count).repeat(len(strides))
    b = (a + np.tile(np.rint(strides.cumsum()).astype(int), count)) % count
    return np.minimum(a, b), np.maximum(a, b), np.tile(strides, count)


def likeliest_share(errors: np.ndarray, drift: np.ndarray, noise: np.ndarray) -> float:
    """The share of the `drift` covariances that best explains N×6 errors, each of which has its own `noise` too."""
    totals = _SHARES[:, None, None, None] * drift + noise
    costs = np.linalg.slogdet(totals)[1] + 7 * np.log1p(chi_squared(errors, totals))  # heavy tails, as loops have
    return float(_SHARES[costs.sum(axis=1).argmin()])


def contradicts_itself(
    scan_of: Callable[[int], PreparedScan],
    T_map_lidar: np.ndarray,
    pairs: np.ndarray,
    edges: np.ndarray,
    settings: LocalizationSettings,
) -> bool:
    """Whether, under these poses, most of N×2 pairs of nearby places lie in each other's free space.

    The edges show how much of that is only change, such as other cars or fallen leaves.
    """

    def share(first: int, second: int, T_first_second: np.ndarray) -> float:
        target, source = scan_of(first), scan_of(second)
        return free_space_share(target.scene, source.scene, between_levels(target, source, T_first_second))

    usual = [share(edge["first"], edge["second"], edge["T_first_second"]) for edge in _some(edges)]
    limit = max(settings.max_free_space, 2 * np.median(np.nan_to_num(usual)))
    shares = np.array([share(a, b, np.linalg.inv(T_map_lidar[a]) @ T_map_lidar[b]) for a, b in _some(pairs).tolist()])
    return bool(np.count_nonzero(shares > limit) > len(shares) / 2)


def overlapping(T_map_lidar: np.ndarray, rows: np.ndarray, among: np.ndarray, voxel: float) -> np.ndarray:
    """N×2 pairs: the nearest of the rows `among` to each of the `rows`, if that is near, and that row itself."""
    distances, nearest = KDTree(T_map_lidar[among, :3, 3]).query(T_map_lidar[rows, :3, 3])
    return np.column_stack([among[nearest], rows])[distances <= OVERLAP_VOXELS * voxel]


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _MAX_PAIRS + 1]
