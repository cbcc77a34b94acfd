"""Boreas: a clear day's map, queried in rain and in snow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.sessions import SessionsDataModule
from placerec.datasets import boreas
from placerec.retrieval.matching import MatchRule

_SET_NAMES = {"boreas-2021-04-29-15-55": "rain", "boreas-2021-01-26-11-22": "snow"}


class BoreasDataModule(SessionsDataModule):
    """Training and validation see clear weather only.

    Args:
        database: The sequence that is searched.
        train: Sequences to train on.
        validation: Sequences whose queries choose the best checkpoint.
        test: Sequences whose queries are tested, one evaluation set each.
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
        spacing: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        sets = {_SET_NAMES.get(sequence, sequence): sequence for sequence in test}
        super().__init__(root, labels, truth, database, train, validation, sets, 1, spacing=spacing, **kwargs)
