"""A scan that is searched for, prepared at the scale of each place that it meets."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from placerec.geometry.scene import ThinnedScan
from placerec.localization.describers import Describer
from placerec.localization.registration import PreparedScan
from placerec.localization.storage.places import Places


@dataclass(frozen=True, eq=False)
class Query:
    points: np.ndarray  # N×3 or N×4, all valid
    describer: Describer
    voxels: list[float]  # the scales at which it may have been mapped, starting with the likeliest
    up: np.ndarray | None = None  # roughly, in the LiDAR's frame. None: the scan's own guess.
    own: "Query | None" = None  # If the points are a submap: the one scan in whose frame they lie.
    _downsampled: dict[float, ThinnedScan] = field(default_factory=dict)
    _scans: dict[float, PreparedScan] = field(default_factory=dict)
    _descriptors: dict[float | None, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of_place(cls, places: Places, row: int, describer: Describer, voxels: list[float]) -> Self:
        """A stored place, to be searched for in another map."""
        scene = places.scan(row).scene
        query = cls((scene.points @ scene.T_level_lidar[:3, :3]).astype(np.float32), describer, voxels, scene.up)
        query._scans[scene.voxel] = PreparedScan(scene)  # The cached one would keep megabytes of turned spectra.
        if describer.reference:  # A stored signature may be that of only one of a submap's scans.
            query._descriptors[None] = places.descriptors[row]
        return query

    def with_up(self, up: np.ndarray) -> Self:
        """The same scan, levelled from another guess. Only a model's descriptor stays the same."""
        return replace(self, up=up, _scans={}, _descriptors=self._descriptors if self.describer.reference else {})

    def downsampled(self, voxel: float | None = None) -> ThinnedScan:
        voxel = voxel or self.voxels[0]
        if voxel not in self._downsampled:
            self._downsampled[voxel] = ThinnedScan.of(self.points, voxel)
        return self._downsampled[voxel]

    def scan(self, voxel: float | None = None) -> PreparedScan:
        voxel = voxel or self.voxels[0]
        if voxel not in self._scans:
            rough_up = self.downsampled().guessed_up if self.up is None else self.up
            self._scans[voxel] = PreparedScan(self.downsampled(voxel).levelled(rough_up))
        return self._scans[voxel]

    def descriptor(self, voxel: float | None = None) -> np.ndarray:
        if self.own and self.describer.reference:
            return self.own.descriptor(voxel)  # A model was trained on single scans.
        if (key := self._key(voxel or self.voxels[0])) not in self._descriptors:
            self._descriptors[key] = self.describer.describe(self.points, self.scan(voxel))
        return self._descriptors[key]

    def _key(self, voxel: float) -> float | None:
        return None if self.describer.reference else voxel
