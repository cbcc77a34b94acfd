"""From a ranking of places to hypotheses: rough poses of a scan, each beside one place."""

from dataclasses import dataclass

import numpy as np

from placerec.geometry.voxels import lengths
from placerec.localization.query import Query
from placerec.localization.registration import Guess, guesses_from_above
from placerec.localization.settings import LocalizationSettings
from placerec.localization.storage.places import Places
from placerec.localization.submap import view_distances

_GUESSES_A_PLACE = 2  # a straight street often fits about as well when it is turned around
# A view that is rendered from a cloud shows more than any scan does, so its descriptor ranks it less well. Such views
# are shortlisted this many times as often and as far apart, and more hypotheses are tried again from the nearest.
_VIEW_BREADTH, _VIEW_LEADS = 3, 8
_MIN_STOREY, _MAX_HEIGHT, _MAX_ASIDE = 2.0, 60.0, 5.0  # metres: where a place on another storey is sought


@dataclass(frozen=True, eq=False)
class Hypothesis:
    row: int  # of the place
    guess: Guess  # the scan's pose in that place's frame

    def pose(self, places: Places) -> np.ndarray:
        """`T_map_scan`."""
        return places.pose(self.row) @ self.guess.T_target_source


def find_hypotheses(
    places: Places, query: Query, ranked: np.ndarray, allowed: np.ndarray, settings: LocalizationSettings
) -> list[Hypothesis]:
    """Best first. `ranked` has the rows that are most like the scan, and the mask `allowed` all that it may match."""

    def beside(row: int) -> list[Hypothesis]:
        place = places.scan(row)
        guesses = guesses_from_above(place, query.scan(place.scene.voxel), _GUESSES_A_PLACE)
        return [Hypothesis(row, guess) for guess in guesses]

    shortlist = shortlist_of(places, ranked, settings)
    hypotheses = _best_first([hypothesis for row in shortlist for hypothesis in beside(row)])
    # A signature does not change with a shift, so the ranking may have missed the very nearest place.
    best = hypotheses[0]
    if places.is_rendered(best.row):
        leads, rows = hypotheses[:_VIEW_LEADS], _on_other_storeys(places, best, allowed)
    else:
        leads, rows = [best] if best.guess.correlation >= settings.min_correlation else [], []
    rows += [places.nearest(each.pose(places)[:3, 3], allowed, each.row) for each in leads]
    missed = [row for row in dict.fromkeys(rows) if row not in shortlist]
    return _best_first(hypotheses + [each for row in missed for each in beside(row)])


def _on_other_storeys(places: Places, hypothesis: Hypothesis, allowed: np.ndarray) -> list[int]:
    """The nearest view on each storey above and below. They are the likeliest rivals, whatever their rank or scale."""
    position = hypothesis.pose(places)[:3, 3]
    rows = places.within(position, _MAX_HEIGHT, [0, 1, 2])
    rows = rows[allowed[rows] & places.is_rendered(rows)]
    offsets = (places.positions[rows] - position) @ places.pose(hypothesis.row)[:3, :3]
    aside, heights, chosen = lengths(offsets[:, :2]), [0.0], []
    for index in aside.argsort()[: np.count_nonzero(aside < _MAX_ASIDE)]:
        if np.abs(offsets[index, 2] - heights).min() > _MIN_STOREY:
            heights.append(offsets[index, 2])
            chosen.append(int(rows[index]))
    return chosen


def _best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda each: -each.guess.correlation)


def shortlist_of(places: Places, ranked: np.ndarray, settings: LocalizationSettings) -> list[int]:
    """The best-ranked places, leaving out each that lies close to a better one."""
    positions, is_open, is_rendered = places.positions[ranked], np.ones(len(ranked), bool), places.is_rendered(ranked)
    shortlist: list[int] = []
    room, spacings = (
        _VIEW_BREADTH * settings.shortlist,
        settings.shortlist_spacing_voxels * places.table["voxel"][ranked],
    )
    while is_open.any() and room > 0:
        best = is_open.argmax()
        shortlist.append(row := int(ranked[best]))
        offsets, spacing = positions - positions[best], spacings[best]
        if is_rendered[best]:
            is_open &= view_distances(places, row, offsets) > _VIEW_BREADTH * spacing
        else:
            is_open &= lengths(offsets) > spacing
        room -= 1 if is_rendered[best] else _VIEW_BREADTH
    return shortlist
