"""Handing a hypothesis from a distant submap that holds the scan's view to the place where the scan was taken."""

from dataclasses import replace

import numpy as np

from placerec.localization.candidates import Hypothesis
from placerec.localization.storage.places import Places
from placerec.localization.verification import Scope

_MAX_REACH = 0.8  # the share of the reach from which a rough pose may end up beyond it
_MAX_DETOUR = 2.0  # metres of travel between the two places for each metre to the scan. More is another pass.


def within_reach(places: Places, hypothesis: Hypothesis, scope: Scope) -> Hypothesis:
    """The same pose beside the nearest place of the same pass, if its own place is too far away to be accepted."""
    row, guess = hypothesis.row, hypothesis.guess
    distance = np.linalg.norm(guess.T_target_source[:3, 3])
    if distance <= _MAX_REACH * scope.reach * places.voxel_of(row):
        return hypothesis
    T_map_scan = hypothesis.pose(places)
    nearest = places.nearest(T_map_scan[:3, 3], scope.allowed, row)
    own, other = places.table[row], places.table[nearest]
    if own["drive"] == other["drive"] and abs(own["travelled"] - other["travelled"]) <= _MAX_DETOUR * distance:
        return Hypothesis(nearest, replace(guess, T_target_source=np.linalg.inv(places.pose(nearest)) @ T_map_scan))
    return hypothesis
