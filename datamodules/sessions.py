"""Datasets that drive one area many times. They are split by session, or under C-LaV's protocol by place."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

from datamodules.base import PlaceDataModule, Role, short_name
from placerec.datasets.drive import Drive
from placerec.datasets.pooled import pooled
from placerec.errors import ConfigError, require_positive
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.regions import RegionSplit, Squares

SessionsProtocol = Literal["sessions", "clav"]


class SessionsDataModule(PlaceDataModule):
    """The base of NCLT and Boreas. `test` maps the name of each evaluation set to its session."""

    dataset: ModuleType  # Each subclass sets this to its reader's module.

    def __init__(
        self,
        root: Path,
        labels: MatchRule,
        truth: MatchRule,
        protocol: SessionsProtocol,
        database: str | None,
        train: Sequence[str],
        validation: Sequence[str],
        test: Mapping[str, str],
        query_stride: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, labels, truth, **kwargs)
        self.database, self.train, self.validation, self.test = database, train, validation, test
        self.protocol_name, self.query_stride = protocol, query_stride
        require_positive(self, "query_stride")
        if not test:
            raise ConfigError("`test=` names no session to query with.")
        known, queried = {database, *train}, set(test.values())
        if protocol == "sessions" and (shared := (known | set(validation)) & queried | known & set(validation)):
            raise ConfigError(
                f"{', '.join(sorted(map(str, shared)))} has two roles. A session under `test=` or "
                "`validation=` may not be the other, the database or a training session."
            )

    @property
    @abstractmethod
    def test_regions(self) -> Squares:
        """The places that C-LaV's protocol tests."""

    @abstractmethod
    def pooled_sets(self, database: Sequence[Drive], queries: Sequence[Drive]) -> list[Protocol]:
        """C-LaV's evaluation sets, from the frames of one region."""

    def sessions(self, role: Role, wanted: Sequence[str]) -> list[Drive]:
        """Read the wanted sessions that were downloaded. A few missing or extra files do not make one partial."""
        present = self.dataset.list_drives(self.root)
        drives = self.read_present(
            role, wanted, present, lambda name: self.dataset.read_drive(self.root, name), self.dataset.DOWNLOAD
        )
        return [replace(drive, skipped=0) if drive.is_nearly_complete else drive for drive in drives]

    def training_drives(self) -> list[Drive]:
        if self.protocol_name == "clav":
            return [self._regions.training(drive) for drive in self._training_sessions]
        return self._training_sessions

    def validation_protocols(self) -> list[Protocol]:
        if self.protocol_name == "clav":
            return self._by_place("validation", self.validation, self._regions.validation)
        return self._by_session("validation", {session: session for session in self.validation})

    def test_protocols(self) -> list[Protocol]:
        if self.protocol_name == "clav":
            return self._by_place("test", list(self.test.values()), self.test_regions.inside)
        return self._by_session("test", self.test)

    def pooled_set(self, name: str, database: Sequence[Drive], queries: Sequence[Drive]) -> Protocol:
        return Protocol.database_query(name, pooled(database), pooled(queries), self.truth)

    @cached_property
    def _training_sessions(self) -> list[Drive]:
        return self.sessions("train", self.train)

    @cached_property
    def _regions(self) -> RegionSplit:
        return RegionSplit.of(self.test_regions, [drive.thinned(self.spacing) for drive in self._training_sessions])

    def _by_session(self, role: Role, sets: Mapping[str, str]) -> list[Protocol]:
        drives = {short_name(drive): drive for drive in self.sessions(role, list(sets.values()))}
        queries = {session: drive.select(drive.numbers % self.query_stride == 0) for session, drive in drives.items()}
        return [
            Protocol.database_query(name, database, queries[session], self.truth)
            for database in (self.sessions(role, [str(self.database)]) if queries else [])
            for name, session in sets.items()
            if session in queries
        ]

    def _by_place(self, role: Role, queried: Sequence[str], in_region: Callable[[Drive], Drive]) -> list[Protocol]:
        """Without a database session, the sessions that query are also the database."""

        def frames(sessions: Sequence[str]) -> list[Drive]:
            drives = (in_region(drive.thinned(self.spacing)) for drive in self.sessions(role, sessions))
            return [drive for drive in drives if len(drive)]

        queries = frames(queried)
        database = frames([self.database]) if self.database else queries
        if not queries or not database:
            return []
        return self.pooled_sets(database, [drive.select(np.s_[:: self.query_stride]) for drive in queries])
