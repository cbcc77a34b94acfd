"""A user's own drive."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.base import PlaceDataModule, log
from placerec.datasets.drive import Drive
from placerec.datasets.pose_gaps import with_poses_across_gaps
from placerec.datasets.recording import ODOMETRY, read_recording
from placerec.errors import ConfigError, DataError, require_positive
from placerec.localization.odometry import corrected_odometry
from placerec.localization.same_world import confirmed_pairs
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.splits import DriveSplit, split_drive

_MIN_CONFIRMED = 0.3  # the share of pairs. Under poses of another world, hardly any lines up.


class DriveDataModule(PlaceDataModule):
    """Tests on the drive's revisits and trains on places away from them.

    Args:
        queries: A second drive, with poses in the same world frame. It is tested against the whole of the first.
        query_poses: The second drive's pose file. It shares the other options of reading with the first.
        poses: The pose file, if it is not poses.txt in the drive's folder.
        extrinsic: The LiDAR's pose on the body whose poses are given: x y z qx qy qz qw, a matrix, or a file of either.
        topic: A bag's point cloud topic, if it has several.
        pose_topic: A bag's pose topic, if it has several; "none" runs KISS-ICP instead.
        deskew: Undo the sensor's motion in scans that have a time for each point.
        exclude_metres: A query may match only frames that lie at least this much travel behind it.
        gap: Metres between any training place and any evaluated one.
    """

    protocol_name = "revisits"

    def __init__(
        self,
        root: Path = Path("data/drive"),
        labels: MatchRule = MatchRule(radius=2.5, negative_radius=6.0),
        truth: MatchRule = MatchRule(radius=5.0),
        poses: Path | None = None,
        extrinsic: str | list[float] | None = None,
        topic: str | None = None,
        pose_topic: str | None = None,
        deskew: bool = True,
        exclude_metres: float = 80.0,
        gap: float = 25.0,
        queries: Path | None = None,
        query_poses: Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, labels, truth, **kwargs)
        self.poses, self.exclude_metres, self.gap = poses, exclude_metres, gap
        self.extrinsic = None if extrinsic is None else str(extrinsic)
        self.topic, self.pose_topic, self.deskew = topic, pose_topic, deskew
        require_positive(self, "exclude_metres", "gap")
        self.queries, self.query_poses = queries and Path(queries).expanduser(), query_poses
        if query_poses and not queries:
            raise ConfigError("`query_poses=` belongs to a second drive. Pass that as `queries=`.")
        if self.queries:
            self.protocol_name = "two_drives"
            if self.queries.resolve() == self.root.resolve():
                raise ConfigError(f"{queries}: is the database too. Leave out `queries=` to test its own revisits.")

    @cached_property
    def drive(self) -> Drive:
        drive = self._read(self.root, self.poses)
        return with_poses_across_gaps(drive, corrected_odometry) if drive.pose_origin == ODOMETRY else drive

    @cached_property
    def second_drive(self) -> Drive:
        assert self.queries
        first, second = self.drive, self._read(self.queries, self.query_poses)
        name = f"{second.name} (queries)" if second.name == first.name else second.name
        return replace(second, name=name, world=first.world, measured_up=first.up)

    def _read(self, root: Path, poses: Path | None) -> Drive:
        drive = read_recording(
            root, poses, extrinsic=self.extrinsic, topic=self.topic, pose_topic=self.pose_topic, deskew=self.deskew
        )
        log.info(drive.summary())
        if self.queries and drive.pose_origin == ODOMETRY:
            raise DataError(
                f"{root}: has no poses, and a test of two drives needs those of both in one world frame. "
                f"Pass them as `{'poses' if root is self.root else 'query_poses'}=`."
            )
        return drive

    @cached_property
    def split(self) -> DriveSplit:
        return split_drive(self.drive, self.exclude_metres, self.gap)

    @property
    def dataset_name(self) -> str:
        return f"drive/{self.drive.name}" + (f"+{self.second_drive.name}" if self.queries else "")

    @property
    def truth_is_estimated(self) -> bool:
        return self.drive.pose_origin == ODOMETRY

    def training_drives(self) -> list[Drive]:
        return [self.split.training]

    def validation_protocols(self) -> list[Protocol]:
        return [replace(self.split.validation, rule=self.truth)] if self.split.validation else []

    def test_protocols(self) -> list[Protocol]:
        if not self.queries:
            return [replace(self.split.test, rule=self.truth)]
        if self.check_poses:
            self._require_one_world()
        return [Protocol.database_query("queries", self.drive, self.second_drive, self.truth)]

    def prediction_drives(self) -> list[Drive]:
        return [self.drive, self.second_drive] if self.queries else [self.drive]

    def _require_one_world(self) -> None:
        """Two drives that each start at their own origin would get a truth that means nothing."""
        confirmed = confirmed_pairs(self.drive, self.second_drive, self.truth.radius)
        if len(confirmed) and confirmed.mean() < _MIN_CONFIRMED:
            raise DataError(
                f"{self.queries}: its poses do not seem to be in the world frame of {self.root}. Only "
                f"{confirmed.sum()} of {len(confirmed)} pairs of nearby scans line up under them. Pass poses in that "
                "frame as `query_poses=`, or `check_poses=false` if you are sure of these."
            )
