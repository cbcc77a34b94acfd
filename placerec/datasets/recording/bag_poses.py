"""A bag's scans under the poses in that bag: those of a pose topic, or those on /tf."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np

from placerec.datasets.pairing import pair_by_time, require_pairs
from placerec.datasets.recording import bag_topics
from placerec.datasets.recording.assembly import source_of, with_extrinsic
from placerec.datasets.recording.bag_topics import BagScans
from placerec.datasets.recording.recorded_scans import RecordedScans
from placerec.datasets.recording.transform_tree import TransformTree, compose, tf_topics
from placerec.errors import DataError
from placerec.io.poses import Trajectory

log = logging.getLogger(__name__)

_WORLD_NAME = re.compile(r"(.*/)?(map|odom|world|earth|camera_init)(_(combined|frame|lidar|enu|ned))?")
_MAX_JOINT_TRAVEL = 3.0  # metres; a link that moves further is no joint on the vehicle


@dataclass(frozen=True, eq=False)
class _BagPoses:
    poses: Trajectory
    topic: str  # for messages
    world: str
    body: str  # empty if the messages do not name it


def with_bag_poses(
    scans: BagScans, chosen: str | None, T_body_lidar: np.ndarray | None, deskew: bool
) -> RecordedScans | None:
    """`chosen` is a pose topic, "/tf", or "/tf:FRAME" to name the world. By default a pose topic precedes /tf."""
    topic, _, world = (chosen or "").partition(":")
    is_tf = topic.lstrip("/") in [name.lstrip("/") for name in tf_topics(scans.bag, "tf")]
    readers = [
        lambda: _on_topic(scans, chosen),
        lambda: _on_tf(scans, bag_topics.frame_name(world), is_tf, of_vehicle=T_body_lidar is not None),
    ]
    for read in readers[1:] if is_tf else readers:
        if (found := read()) is None:
            continue
        origin = f"{found.topic} in {scans.bag.root}"
        pairs = pair_by_time(scans.stamps, found.poses, origin)
        if chosen is None and not len(pairs.rows):
            log.warning(f"{origin} has no pose at the time of any scan, so it is not used.")
            continue
        require_pairs(pairs, scans.stamps, np.asarray(found.poses.times))
        claims_world = bool(found.world) and scans.frame == found.world
        poses = with_extrinsic(found.poses, T_body_lidar)
        if T_body_lidar is None and not claims_world:
            poses = _at_lidar(scans, found)
        pairs = require_pairs(pair_by_time(scans.stamps, poses, origin), scans.stamps, np.asarray(poses.times))
        return source_of(scans, pairs, poses, deskew, claims_world)
    return None


def _on_topic(scans: BagScans, chosen: str | None) -> _BagPoses | None:
    if (topic := bag_topics.choose_topic(scans.bag, bag_topics.POSE_TYPES, chosen, "pose_topic")) is None:
        return None
    return _BagPoses(bag_topics.read_pose_topic(scans.bag, topic), topic, *bag_topics.pose_frames(scans.bag, topic))


def _on_tf(scans: BagScans, world: str, is_chosen: bool, of_vehicle: bool) -> _BagPoses | None:
    """The poses of the scans' frame or, with `of_vehicle`, those of the one frame that moves in a world."""
    if not tf_topics(scans.bag, "tf"):
        return None
    tree, body = TransformTree.of(scans.bag), scans.frame
    vehicles = [far for near, far in tree.links if _is_world(near) and not _is_world(far) and tree.moves(near, far)]
    if of_vehicle and len(vehicles) != 1:
        if not tree.worlds_of(body) and not is_chosen:
            return None
        raise DataError(f"{scans.bag.root}: /tf has no one vehicle frame for `extrinsic=` to start from. Leave it out.")
    if _is_world(body):  # The scans are published in a world's frame, which says nothing of the sensor's pose.
        world, body = body, vehicles[0] if len(vehicles) == 1 else body
    elif of_vehicle or (is_chosen and len(vehicles) == 1 and not tree.worlds_of(body)):
        body = vehicles[0]
    worlds = [world] if world else tree.worlds_of(body)
    if len(worlds) > 1:
        options = " or ".join(f"`pose_topic='/tf:{name}'`" for name in worlds)
        raise DataError(f"{scans.bag.root}: {body!r} moves in several frames on /tf. Pass {options}.")
    poses = tree.chain(worlds[0], body) if worlds else None
    if poses is None or poses.times is None:
        if is_chosen:
            frames = ", ".join(sorted({parent for parent, _ in tree.links}))
            raise DataError(
                f"{scans.bag.root}: no moving transforms on /tf lead from {world or 'any frame'} to {body!r}. "
                f"Its parent frames are {frames}. Name another, or pass `pose_topic='none'` to use no poses."
            )
        return None
    if not is_chosen and not _is_world(worlds[0]) and _is_joint(poses):
        return None
    return _BagPoses(poses, f"/tf ({worlds[0]} to {body})", worlds[0], body)


def _at_lidar(scans: BagScans, found: _BagPoses) -> Trajectory:
    """The body's poses moved to the LiDAR, which may sit on a joint."""
    if found.body and found.body == scans.frame:
        return found.poses
    for static_only in (True, False) if found.body else ():  # /tf is long, so it is read only if it is needed.
        mount = TransformTree.of(scans.bag, static_only).chain(found.body, scans.frame)
        if mount is not None and mount.times is None:
            return replace(found.poses, T_world_sensor=found.poses.T_world_sensor @ mount.T_world_sensor)
        if mount is not None and not static_only and _is_joint(mount):
            return compose([found.poses, mount])
    raise DataError(
        f"{scans.bag.root}: {found.topic} gives the pose of {repr(found.body) if found.body else 'an unnamed frame'}, "
        f"the scans are in {scans.frame!r}, and /tf_static and /tf do not link the two. Pass the LiDAR's pose on that "
        "body as `extrinsic='x y z qx qy qz qw'` ('0 0 0 0 0 0 1' if they coincide), "
        "or `pose_topic='none'` to use no poses."
    )


def _is_world(frame: str) -> bool:
    return _WORLD_NAME.fullmatch(frame) is not None


def _is_joint(link: Trajectory) -> bool:
    positions = link.T_world_sensor[:, :3, 3]
    return bool(np.abs(positions - positions[:1]).max(initial=0) < _MAX_JOINT_TRAVEL)
