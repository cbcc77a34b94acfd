"""The folders that hdl_graph_slam and GLIM dump, as scans with their optimised poses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from placerec.datasets.recording.scan_folder import FolderScans
from placerec.files import file_stamp
from placerec.geometry.transforms import transform_points
from placerec.io.clouds import Cloud
from placerec.io.key_frames import KeyFrame, read_glim_cloud, read_glim_submap, read_hdl_key_frame
from placerec.io.scans import read_cloud


@dataclass(frozen=True)
class _Layout:
    title: str
    text_file: str
    cloud_file: str
    read_text: Callable[[Path], KeyFrame]
    read_cloud: Callable[[Path], Cloud]


_LAYOUTS = (
    _Layout("hdl_graph_slam's optimised key frames", "data", "cloud.pcd", read_hdl_key_frame, read_cloud),
    _Layout("GLIM's optimised submaps", "data.txt", "points_compact.bin", read_glim_submap, read_glim_cloud),
)


@dataclass(frozen=True, eq=False)
class DumpedScans(FolderScans):
    layout: _Layout
    key_frames: Sequence[KeyFrame]

    @property
    def origin(self) -> str:
        return str(self._each(self.layout.cloud_file))

    @property
    def pose_origin(self) -> str:
        return f"{self._each(self.layout.text_file)}, {self.layout.title}"

    @property
    def T_world_lidar(self) -> np.ndarray:
        return np.array([frame.T_world_lidar for frame in self.key_frames])

    def cloud(self, row: int) -> Cloud:
        cloud, T_lidar_stored = self.layout.read_cloud(self.paths[row]), self.key_frames[row].T_lidar_stored
        return (
            cloud if T_lidar_stored is None else replace(cloud, points=transform_points(T_lidar_stored, cloud.points))
        )

    def fingerprint(self, row: int) -> str:
        return file_stamp(self.paths[row]) + file_stamp(self.paths[row].with_name(self.layout.text_file))

    def _each(self, name: str) -> Path:
        return self.paths[0].parents[1] / "*" / name


def find_dump(root: Path) -> DumpedScans | None:
    for layout in _LAYOUTS:
        texts = [path for path in root.glob(f"*/{layout.text_file}") if path.parent.name.isdecimal() and path.is_file()]
        clouds = [path.with_name(layout.cloud_file) for path in sorted(texts, key=lambda path: int(path.parent.name))]
        if any(path.exists() for path in clouds):
            frames = [layout.read_text(path.with_name(layout.text_file)) for path in clouds]
            # A dump of several sessions may go back in time, and then only its order counts.
            stamps, numbers = (
                values if (np.diff(values) > 0).all() else None
                for values in (
                    np.array([frame.stamp for frame in frames]),
                    np.array([frame.number for frame in frames]),
                )
            )
            return DumpedScans(clouds, np.array([path.parent.name for path in clouds]), stamps, numbers, layout, frames)
    return None
