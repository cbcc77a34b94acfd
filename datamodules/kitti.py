"""KITTI odometry under OverlapTransformer's loop-closure protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.base import PlaceDataModule, Role
from placerec.datasets import kitti
from placerec.datasets.drive import Drive
from placerec.errors import ConfigError
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol

_OVERLAP = MatchRule(radius=30.0, min_overlap=0.3)


class KittiDataModule(PlaceDataModule):
    """Each evaluated sequence is searched for loops in its own past.

    Args:
        train: Sequences to train on.
        validation: Sequences that choose the best checkpoint.
        test: Sequences to test on.
        exclude_frames: How many of the latest frames a query may not match.
        first_query: The first frame that is a query.
    """

    def __init__(
        self,
        root: Path = Path("data/kitti"),
        labels: MatchRule = _OVERLAP,
        truth: MatchRule = _OVERLAP,
        train: Sequence[int] = (3, 4, 5, 6, 7, 8, 9),
        validation: Sequence[int] = (2,),
        test: Sequence[int] = (0,),
        exclude_frames: int = 100,
        first_query: int = 150,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, labels, truth, **kwargs)
        self.sequences: dict[Role, Sequence[int]] = {"train": train, "validation": validation, "test": test}
        self.exclude_frames, self.first_query = exclude_frames, first_query
        if len({*train, *validation, *test}) < len(train) + len(validation) + len(test):
            raise ConfigError(f"A KITTI sequence may have one role only, but these overlap: {self.sequences}.")

    def read(self, sequence: str) -> Drive:
        return kitti.read_drive(self.root, sequence)

    def training_drives(self) -> list[Drive]:
        return self._drives("train")

    def validation_protocols(self) -> list[Protocol]:
        return [self._loops(drive) for drive in self._drives("validation")]

    def test_protocols(self) -> list[Protocol]:
        return [self._loops(drive) for drive in self._drives("test")]

    def _drives(self, role: Role) -> list[Drive]:
        wanted = [f"{number:02d}" for number in self.sequences[role]]
        return self.read_present(role, wanted, kitti.list_drives(self.root), self.read, kitti.DOWNLOAD)

    def _loops(self, drive: Drive) -> Protocol:
        return Protocol.loop_closure(
            drive.name.removeprefix("kitti/"),
            drive,
            self.truth,
            exclude_frames=self.exclude_frames,
            queries=drive.numbers >= self.first_query,
        )
