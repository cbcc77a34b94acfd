"""NCLT across dates, by default under the protocol of SeqOT and CVTNet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.base import Role
from datamodules.sessions import SessionsDataModule
from placerec.datasets import nclt
from placerec.datasets.drive import Drive
from placerec.errors import require_positive
from placerec.retrieval.matching import MatchRule


class NcltDataModule(SessionsDataModule):
    """Scans of later dates are searched for among those of one date.

    Args:
        database: The date that is searched.
        train: Dates to train on.
        validation: Dates whose queries choose the best checkpoint.
        test: Dates whose queries are tested, one evaluation set each.
        query_stride: One scan in this many is a query.
        train_spacing: Metres of travel between training frames, which bounds the pairs to label. Null: all frames.
    """

    dataset = nclt

    def __init__(
        self,
        root: Path = Path("data/nclt"),
        labels: MatchRule = MatchRule(radius=30.0, min_overlap=0.3),
        truth: MatchRule = MatchRule(radius=15.0, horizontal=False),
        database: str = "2012-01-08",
        train: Sequence[str] = ("2012-01-08",),
        validation: Sequence[str] = ("2012-01-22",),
        test: Sequence[str] = ("2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05"),
        query_stride: int = 5,
        train_spacing: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        sets = {date: date for date in test}
        super().__init__(root, labels, truth, database, train, validation, sets, query_stride, **kwargs)
        self.train_spacing = train_spacing
        require_positive(self, "train_spacing")

    def sessions(self, role: Role, wanted: Sequence[str]) -> list[Drive]:
        return [
            replace(drive, skipped=0) if drive.is_nearly_whole else drive for drive in super().sessions(role, wanted)
        ]

    def training_drives(self) -> list[Drive]:
        return [drive.thinned(self.train_spacing) for drive in super().training_drives()]
