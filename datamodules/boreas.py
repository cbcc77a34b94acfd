"""Boreas: a clear day's map, queried in rain and in snow."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.sessions import SessionsDataModule
from datamodules.training import Conditions
from placerec.datasets import boreas
from placerec.datasets.adverse import seen_by
from placerec.datasets.drive import Drive
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.splits import within

_PAIR_RADIUS = 2.0  # metres; from farther, the clear scan would show another view
_SET_NAMES = {"boreas-2021-04-29-15-55": "rain", "boreas-2021-01-26-11-22": "snow"}


class BoreasDataModule(SessionsDataModule):
    """Training and validation see clear weather only, unless `adverse` names more.

    Args:
        database: The sequence that is searched.
        train: Sequences to train on.
        validation: Sequences whose queries choose the best checkpoint.
        test: Sequences whose queries are tested, one evaluation set each.
        adverse: Sequences in real rain or snow to train on too, each frame paired with the database's nearest scan.
        spacing: Metres of travel between the frames that are kept, so that stops do not count many times. Null: all.
    """

    dataset = boreas

    def __init__(
        self,
        root: Path = Path("data/boreas"),
        labels: MatchRule = MatchRule(radius=10.0, negative_radius=50.0),
        truth: MatchRule = MatchRule(radius=10.0),
        database: str = "boreas-2021-04-08-12-44",
        train: Sequence[str] = ("boreas-2021-04-08-12-44", "boreas-2021-05-13-16-11", "boreas-2021-06-17-17-52"),
        validation: Sequence[str] = ("boreas-2021-09-02-11-42",),
        test: Sequence[str] = tuple(_SET_NAMES),
        adverse: Sequence[str] = (),
        spacing: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        sets = {_SET_NAMES.get(sequence, sequence): sequence for sequence in test}
        super().__init__(
            root, labels, truth, database, [*train, *adverse], validation, sets, 1, spacing=spacing, **kwargs
        )
        self.adverse = {f"boreas/{sequence}" for sequence in adverse}

    @cached_property
    def _clear(self) -> Drive:
        return self.sessions("train", [self.database])[0]

    def training_drives(self) -> list[Drive]:
        return [
            drive.select(within(drive, self._clear.positions, _PAIR_RADIUS)) if drive.name in self.adverse else drive
            for drive in super().training_drives()
        ]

    def conditions(self, drive: Drive) -> Conditions:
        if drive.name in self.adverse:
            return Conditions([drive], clear=seen_by(drive, self._clear))
        return super().conditions(drive)
