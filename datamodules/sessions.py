"""Datasets that drive one area many times: one session is the database, and others query it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from datamodules.base import PlaceDataModule, Role
from placerec.datasets.drive import Drive
from placerec.errors import ConfigError, require_positive
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol


class SessionsDataModule(PlaceDataModule):
    """One evaluation set for each query session. `test` maps a set's name to its session."""

    dataset: ModuleType  # the reader, which a subclass names

    def __init__(
        self,
        root: Path,
        labels: MatchRule,
        truth: MatchRule,
        database: str,
        train: Sequence[str],
        validation: Sequence[str],
        test: Mapping[str, str],
        query_stride: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, labels, truth, **kwargs)
        self.database, self.train, self.validation, self.test = database, train, validation, test
        self.query_stride = query_stride
        require_positive(self, "query_stride")
        if not test:
            raise ConfigError("--data.test names no session to query with.")
        known, queried = {database, *train}, set(test.values())
        if shared := (known | set(validation)) & queried | known & set(validation):
            raise ConfigError(
                f"{', '.join(sorted(shared))} has two roles. A session under --data.test or --data.validation "
                "may not be the other, the database or a training session."
            )

    def sessions(self, role: Role, wanted: Sequence[str]) -> list[Drive]:
        """Those of the wanted sessions that were downloaded."""
        present = self.dataset.list_drives(self.root)
        return self.read_present(
            role, wanted, present, lambda name: self.dataset.read_drive(self.root, name), self.dataset.DOWNLOAD
        )

    def training_drives(self) -> list[Drive]:
        return self.sessions("train", self.train)

    def validation_protocols(self) -> list[Protocol]:
        return self._protocols("validation", {session: session for session in self.validation})

    def test_protocols(self) -> list[Protocol]:
        return self._protocols("test", self.test)

    def _protocols(self, role: Role, sets: Mapping[str, str]) -> list[Protocol]:
        drives = {drive.name.partition("/")[2]: drive for drive in self.sessions(role, list(sets.values()))}
        queries = {session: drive.select(drive.numbers % self.query_stride == 0) for session, drive in drives.items()}
        return [
            Protocol.database_query(name, database, queries[session], self.truth)
            for database in (self.sessions(role, [self.database]) if queries else [])
            for name, session in sets.items()
            if session in queries
        ]
