"""A protocol: which frames are database and query, which may match, and which matches are right."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np
from scipy import sparse

from placerec.datasets.drive import Drive
from placerec.datasets.pooled import is_pooled
from placerec.retrieval.matching import MatchRule

_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Protocol:
    """One evaluation set. Its name prefixes its metrics."""

    name: str
    database: Drive
    queries: Drive
    rule: MatchRule
    searchable: np.ndarray  # (Q,) query q may match the first searchable[q] database frames

    weather: str | None = None  # the queries' weather, if the set tests one
    in_headline: bool = True  # whether the means over the sets include it
    own_scans: bool = False  # The queries' own scans are in the database, so the task is trivial without weather.

    @classmethod
    def database_query(cls, name: str, database: Drive, queries: Drive, rule: MatchRule) -> "Protocol":
        """Every query may match every database frame."""
        return cls(name, database, queries, rule, np.full(len(queries), len(database)))

    @classmethod
    def loop_closure(
        cls,
        name: str,
        drive: Drive,
        rule: MatchRule,
        *,
        exclude_frames: int = 100,
        exclude_metres: float = 0.0,
        queries: np.ndarray | slice = _ALL,
        database: np.ndarray | slice = _ALL,
    ) -> "Protocol":
        """A query may match the earlier frames of its own drive, except the most recent ones.

        `queries` and `database` select frames of `drive`; the exclusion is measured along all of it.
        """
        numbers, travelled = drive.numbers, drive.travelled
        searchable = np.minimum(
            np.searchsorted(numbers[database], numbers[queries] - exclude_frames),
            np.searchsorted(travelled[database], travelled[queries] - exclude_metres, side="right"),
        )
        return cls(name, drive.select(database), drive.select(queries), rule, searchable)

    def thinned(self, spacing: float) -> "Protocol":
        """The protocol on one frame in every `spacing` metres of travel. Pooled drives were thinned one by one."""
        if is_pooled(self.database):
            return self
        in_database, in_queries = self.database.spaced(spacing), self.queries.spaced(spacing)
        searchable = np.searchsorted(np.flatnonzero(in_database), self.searchable[in_queries])
        database, queries = self.database.select(in_database), self.queries.select(in_queries)
        return replace(self, database=database, queries=queries, searchable=searchable)

    def without_queries(self, lacking: np.ndarray) -> "Protocol":
        """The protocol without the queries in the mask `lacking`, whose scans are missing. It is then partial."""
        queries = replace(self.queries.select(~lacking), skipped=self.queries.skipped + int(lacking.sum()))
        return replace(self, queries=queries, searchable=self.searchable[~lacking])

    def in_weather(self, weather: str, queries: Drive) -> "Protocol":
        """The protocol with the same queries in other weather. The truth stays that of the clear scans."""
        protocol = replace(
            self,
            name=weather if self.own_scans else f"{self.name}/{weather}",
            queries=replace(queries, skipped=self.queries.skipped),
            weather=weather,
            in_headline=self.in_headline and not (self.own_scans and weather == "clear"),
        )
        protocol.__dict__["_verdicts"] = self._verdicts
        return protocol

    def within(self, radius: float) -> "Protocol":
        """The same frames, where distance alone decides which matches are right."""
        return replace(self, rule=MatchRule(radius, horizontal=self.rule.horizontal))

    @property
    def task_id(self) -> str:
        """A hash of the frames' names, of what may be searched and of the truth. Equal tasks have equal ones."""
        names = (np.char.encode(side.names, errors="surrogateescape") for side in (self.database, self.queries))
        truth = self.truth.sorted_indices()
        numbers = (each.astype("<i8").tobytes() for each in (self.searchable, truth.indptr, truth.indices))
        return blake2b(b"\n".join([*map(b"\0".join, names), *numbers]), digest_size=8).hexdigest()

    @cached_property
    def _verdicts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.rule.verdicts(self.queries, self.database, self.searchable)

    @property
    def truth(self) -> sparse.csr_array:
        """Boolean, queries × database: the searchable frames that show each query's place."""
        return self._verdicts[0]

    @property
    def has_match(self) -> np.ndarray:
        """(Q,) whether a query has a true match, or might have one in a broken scan. Such a query still counts."""
        matches, undecided = self._verdicts
        return (np.diff(matches.indptr) > 0) | (np.diff(undecided.indptr) > 0)

    @property
    def partial(self) -> bool:
        """Whether frames of the recordings were missing, so that figures do not compare with published ones."""
        return bool(self.database.skipped or self.queries.skipped or self._verdicts[1].nnz)
