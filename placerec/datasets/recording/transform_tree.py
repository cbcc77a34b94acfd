"""The transforms on a bag's /tf and /tf_static, and chains of them."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from placerec.cache import cached_array
from placerec.datasets.pairing import pair_by_time
from placerec.datasets.recording.bag_topics import frame_name, pose_row, trajectory_of
from placerec.io.bags import Bag
from placerec.io.messages import stamp_of
from placerec.io.poses import Trajectory, poses_from_quaternions

_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_FIXED_TOLERANCE = 1e-6  # A link whose numbers vary by less than this does not move.


@dataclass(frozen=True, eq=False)
class TransformTree:
    """A chain is a `Trajectory`. One that never moves has a single pose and no times."""

    origin: str
    links: dict[tuple[str, str], np.ndarray]  # by parent and child: rows of seconds, x y z qx qy qz qw

    @classmethod
    def of(cls, bag: Bag, static_only: bool = False) -> "TransformTree":
        topics = sorted(tf_topics(bag, "tf_static") + ([] if static_only else tf_topics(bag, "tf")))
        records = cached_array("bag_transforms", [*bag.cache_key(), *topics], lambda: _read_links(bag, topics))
        names, link_of_row = np.unique(records["link"], return_inverse=True)
        links = {}
        for index, name in enumerate(names.tolist()):
            parent, child = name.decode().split("\n")
            rows = records["row"][link_of_row == index]
            rows = rows[np.isfinite(rows).all(axis=1) & rows[:, 4:].any(axis=1)]
            if len(rows):
                links[parent, child] = rows
        return cls(str(bag.root), links)

    def chain(self, start: str, end: str) -> Trajectory | None:
        """`T_start_end`, following links in either direction."""
        frames = self._paths(start).get(end)
        return None if frames is None else compose([self._link(near, far) for near, far in pairwise(frames)])

    def moves(self, near: str, far: str) -> bool:
        rows = self.links.get((near, far), self.links.get((far, near)))
        assert rows is not None
        turn = 1 - np.abs(rows[:, 4:] @ rows[0, 4:]) / (
            np.linalg.norm(rows[:, 4:], axis=1) * np.linalg.norm(rows[0, 4:])
        )
        return bool(np.ptp(rows[:, 1:4], axis=0).max() > _FIXED_TOLERANCE or turn.max() > _FIXED_TOLERANCE**2)

    def worlds_of(self, frame: str) -> list[str]:
        """The frames without a parent in which this one moves."""
        children = {child for _, child in self.links}
        paths = self._paths(frame).items()
        return [end for end, path in paths if end not in children and any(self.moves(*step) for step in pairwise(path))]

    def _paths(self, start: str) -> dict[str, list[str]]:
        """For each frame that is linked to `start`, the frames along the shortest way there."""
        paths, reached = {start: [start]}, [start]
        for frame in reached:
            for parent, child in self.links:
                if frame in (parent, child) and (far := child if parent == frame else parent) not in paths:
                    paths[far] = [*paths[frame], far]
                    reached.append(far)
        return paths

    def _link(self, near: str, far: str) -> Trajectory:
        if (near, far) not in self.links:
            backwards = self._link(far, near)
            return Trajectory(np.linalg.inv(backwards.T_world_sensor), backwards.times)
        origin, rows = f"{self.origin}, the transform from {near} to {far}", self.links[near, far]
        if self.moves(near, far):
            return trajectory_of(origin, rows)
        return Trajectory(poses_from_quaternions(origin, rows[:1, 1:]), None)


def compose(links: list[Trajectory]) -> Trajectory:
    """The product of the links, at those times of the most frequent one that all the others cover."""
    moving = [link for link in links if link.times is not None]
    if not moving:
        return Trajectory(reduce(np.matmul, [link.T_world_sensor for link in links], np.eye(4)[None]), None)
    times = max((np.asarray(link.times) for link in moving), key=len)
    for link in moving:
        times = times[pair_by_time(times, link, "").rows]
    factors = [
        link.T_world_sensor if link.times is None else pair_by_time(times, link, "").T_world_lidar for link in links
    ]
    return Trajectory(reduce(np.matmul, factors), times)


def tf_topics(bag: Bag, name: str) -> list[str]:
    return [topic for topic, kind in bag.types.items() if kind in _TF_TYPES and topic.endswith(name)]


def _read_links(bag: Bag, topics: list[str]) -> np.ndarray:
    names, rows = [], []
    for topic in topics:
        for _, message in bag.messages(topic):
            for link in message.transforms:
                names.append(f"{frame_name(link.header.frame_id)}\n{frame_name(link.child_frame_id)}".encode())
                rows.append((stamp_of(link) / 1e9, *pose_row(link)))
    records = np.empty(len(rows), [("link", f"S{max(map(len, names), default=1)}"), ("row", float, 8)])
    records["link"], records["row"] = names, np.reshape(rows, (-1, 8))
    return records
