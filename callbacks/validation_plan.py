"""Which frames a validation describes during `fit`, and which figures those frames determine exactly."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from callbacks.results import by_weather
from placerec.methods.interface import Data
from placerec.retrieval.protocol import Protocol

_MIN_SAVING = 0.1  # Leaving out a smaller share of the frames is not worth the figures that would be lost.


@dataclass(frozen=True, eq=False)
class ValidationPlan:
    """A part of the validation. A figure that it `gives` has the value that the whole validation would give it."""

    rows: np.ndarray  # the rising indices of the frames to describe, among the datamodule's `evaluation_frames`
    sets: Sequence[Protocol]  # the evaluation sets to score
    has_all_queries: bool  # False if those without a true match are left out, which leaves only recall
    _sets_by_prefix: Mapping[str, Sequence[Protocol]]

    @classmethod
    def for_figures(cls, keys: Collection[str], data: Data) -> Self | None:
        """The least that determines these figures, such as `fog/recall@1`. None if that is nearly everything."""
        by_prefix = _sets_by_prefix(data.protocols)
        has_all_queries = not all(map(_is_of_matched_queries, keys))
        needs = {each: _rows_of(each, data, has_all_queries) for each in data.protocols}
        rows = np.unique(np.concatenate([needs[each] for key in keys for each in by_prefix[_prefix(key)]]))
        if len(rows) > (1 - _MIN_SAVING) * len(data.evaluation_frames):
            return None
        sets = [each for each in data.protocols if np.isin(needs[each], rows).all()]
        return cls(rows, sets, has_all_queries, by_prefix)

    def gives(self, key: str) -> bool:
        has_sets = all(each in self.sets for each in self._sets_by_prefix[_prefix(key)])
        return has_sets and (self.has_all_queries or _is_of_matched_queries(key))


def _is_of_matched_queries(key: str) -> bool:
    """Recall counts only the queries that have a true match. Precision also counts those that have none."""
    return key.rpartition("/")[2].startswith(("recall@", "queries"))


def _prefix(key: str) -> str:
    return key.rpartition("/")[0]


def _sets_by_prefix(protocols: Sequence[Protocol]) -> dict[str, list[Protocol]]:
    """The sets from which a figure is computed: the headline's, a weather's, or the one that it names."""
    groups = {"": [each for each in protocols if each.in_headline], **by_weather(protocols)}
    for each in protocols:
        groups.setdefault(each.name, []).append(each)
    return groups


def _rows_of(protocol: Protocol, data: Data, all_queries: bool) -> np.ndarray:
    database, queries = data.evaluation_rows(protocol.database), data.evaluation_rows(protocol.queries)
    if not all_queries:
        database, queries = database[: protocol.searchable[protocol.has_match].max()], queries[protocol.has_match]
    return np.concatenate([database, queries])
