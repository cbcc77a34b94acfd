"""The training-free method as a LightningModule, so that `test` can score it like the others."""

import numpy as np

from placerec.datasets.drive import Drive, Frame
from placerec.datasets.pooled import worlds_of
from placerec.geometry.footprint import Footprint, similarities
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.geometry.voxels import lengths
from placerec.lru import LruCache
from placerec.methods.training_free import FourierDescriptor, footprint_of
from placerec.methods.weightless import WeightlessMethod
from placerec.retrieval.reranking import Reranker, Reranking

_MAX_PLACES, _MAX_NEAREST = 16, 4  # candidates that are registered in 2D: to find the query, then around it
_MAX_CACHED = 400  # BEV spectra of database frames, which successive queries share
_PLACE_VOXELS = 8  # Candidates this close together are one place, of which one frame is enough to find the query.
_AGREEMENT_VOXELS, _SHARE_OF_BEST = 6, 0.5  # what a candidate needs to confirm the best one's position
_BETWEEN_WORLDS = 1e6  # metres


class FootprintReranker(Reranker):
    """Registers the query in 2D at several distinct places. The best fit says where it is, and the nearest frame wins.

    A look-alike place may fit almost as well and with a smaller shift. So a frame is ranked by its distance only if it
    puts the query where the best fit does, which the database's poses tell. The query's pose is never read.
    """

    depth = 100

    def __init__(self, voxel: float = OUTDOOR_VOXEL) -> None:
        self.voxel = voxel
        self._footprints: LruCache[tuple[Footprint, np.ndarray]] = LruCache(_MAX_CACHED)
        self._plan: tuple[Drive, np.ndarray] | None = None

    def __call__(self, query: Frame, database: Drive, candidates: np.ndarray, distances: np.ndarray) -> Reranking:
        own, _ = footprint_of(query, self.voxel)
        others, T_level_lidar = zip(*(self._footprint(database, index) for index in candidates), strict=True)
        T_plan_level = self._poses_from_above(database)[candidates] @ np.array(T_level_lidar).swapaxes(1, 2)
        places = T_plan_level[:, :, 3]
        similarity = similarities(np.array([each.signature for each in others]), own.signature)

        def position(rank: int) -> np.ndarray:
            return T_plan_level[rank] @ poses[rank].matrix()[:, 3]

        # The descriptor's order and the signature's take turns.
        order = np.column_stack([np.arange(len(others)), np.argsort(-similarity)]).ravel()
        poses = {rank: own.poses_in(others[rank])[0] for rank in self._distinct(places, order)}
        best = max(poses, key=lambda rank: poses[rank].score)
        for rank in np.argsort(lengths(places - position(best)))[:_MAX_NEAREST].tolist():
            poses[rank] = poses.get(rank) or own.poses_in(others[rank])[0]

        scores = similarity - 2.0  # those that are not registered rank below all that are
        for rank, planar in poses.items():
            agrees = np.linalg.norm(position(rank) - position(best)) <= _AGREEMENT_VOXELS * self.voxel
            confirms = agrees and planar.score >= _SHARE_OF_BEST * poses[best].score
            scores[rank] = 1 + 1 / (1 + planar.distance) if confirms else planar.score
        return Reranking(scores)

    def _distinct(self, places: np.ndarray, order: np.ndarray) -> list[int]:
        """The first candidates in that order that lie apart from all before them."""
        chosen: list[int] = []
        while len(order) and len(chosen) < _MAX_PLACES:
            chosen.append(int(order[0]))
            order = order[lengths(places[order] - places[order[0]]) > _PLACE_VOXELS * self.voxel]
        return chosen

    def _poses_from_above(self, database: Drive) -> np.ndarray:
        """N×2×4, from each LiDAR's frame to the horizontal plane. Further worlds are moved far aside."""
        if self._plan is None or self._plan[0] is not database:
            T_plan_lidar = database.horizontal(np.eye(3)).T @ database.T_world_lidar[:, :3]
            T_plan_lidar[:, 0, 3] += _BETWEEN_WORLDS * np.unique(worlds_of(database), return_inverse=True)[1]
            self._plan = database, T_plan_lidar
        return self._plan[1]

    def _footprint(self, database: Drive, index: int) -> tuple[Footprint, np.ndarray]:
        key = database.source, int(database.rows[index])
        return self._footprints.get(key, lambda: footprint_of(database[index], self.voxel))


class TrainingFree(WeightlessMethod):
    """Rings of a scan's BEV and of its spectrum. Its second stage aligns the best candidates in 2D.

    Args:
        voxel: The scale in metres: 0.4 outdoors, 0.2 or 0.1 in rooms.
    """

    name, title, is_quick = FourierDescriptor.name, "Training-free method", True

    def __init__(self, voxel: float = OUTDOOR_VOXEL) -> None:
        super().__init__(FourierDescriptor(voxel))
        self.voxel = voxel

    def reranker(self) -> Reranker:
        return FootprintReranker(self.voxel)
