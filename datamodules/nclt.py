"""NCLT across dates, by default under the protocol of SeqOT and CVTNet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.sessions import SessionsDataModule, SessionsProtocol
from placerec.datasets import nclt
from placerec.datasets.drive import Drive
from placerec.errors import ConfigError, require_positive
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.regions import Squares

# C-LaV's authors give the centres in UTM zone 17. These are the same points in the dataset's own frame, x north and
# y west of 42.293227° N, 83.709657° W. There the UTM grid is turned by 1.824° from true north.
_CLAV_REGIONS = Squares(np.array([[-223.67, 521.84], [-191.55, 301.99], [-0.13, 501.53]]), 150.0, np.radians(1.824))


class NcltDataModule(SessionsDataModule):
    """Scans of later dates are searched for among those of one date.

    Args:
        database: The date that is searched. Null under the clav protocol, which pools the dates that query.
        train: Dates to train on.
        validation: Dates whose queries choose the best checkpoint.
        test: Dates whose queries are tested.
        query_stride: One scan in this many is a query.
        train_spacing: Metres of travel between training frames, which bounds the pairs to label. Null: all frames.
        protocol: sessions: each test date is an evaluation set. clav: three squares of the campus are held out, and
            their frames of all test dates are one database, which the same frames search in each weather.
    """

    dataset = nclt
    test_regions = _CLAV_REGIONS

    def __init__(
        self,
        root: Path = Path("data/nclt"),
        labels: MatchRule = MatchRule(radius=30.0, min_overlap=0.3),
        truth: MatchRule = MatchRule(radius=15.0, horizontal=False),
        database: str | None = "2012-01-08",
        train: Sequence[str] = ("2012-01-08",),
        validation: Sequence[str] = ("2012-01-22",),
        test: Sequence[str] = ("2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05"),
        query_stride: int = 5,
        train_spacing: float | None = 1.0,
        protocol: SessionsProtocol = "sessions",
        **kwargs: Any,
    ) -> None:
        sets = {date: date for date in test}
        super().__init__(root, labels, truth, protocol, database, train, validation, sets, query_stride, **kwargs)
        self.train_spacing = train_spacing
        require_positive(self, "train_spacing")
        if (protocol == "clav") != (database is None):
            raise ConfigError(
                "`database=` must name a date under the sessions protocol, and be null under clav, which "
                "the config variants/nclt_clav sets up."
            )

    def pooled_sets(self, database: Sequence[Drive], queries: Sequence[Drive]) -> list[Protocol]:
        return [replace(self.pooled_set("pooled", database, queries), own_scans=True)]

    def training_drives(self) -> list[Drive]:
        return [drive.thinned(self.train_spacing) for drive in super().training_drives()]
