"""LiDAR place recognition. Names load on first use, so importing the package costs nothing."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from placerec.read_only import make_room_for_numba

if TYPE_CHECKING:
    from placerec.errors import CheckpointError, ConfigError, DataError, PlacerecError
    from placerec.io.scans import read_scan
    from placerec.localization.cloud.mapping import map_cloud
    from placerec.localization.loops import Loop, LoopCloser
    from placerec.localization.map import Map, Match
    from placerec.localization.registration import register
    from placerec.localization.tracking.tracker import Estimate, Tracker
    from placerec.methods.loading import load

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "Estimate",
    "Loop",
    "LoopCloser",
    "Map",
    "Match",
    "PlacerecError",
    "Tracker",
    "load",
    "map_cloud",
    "read_scan",
    "register",
]

_IMPORT_TIME = time.time_ns()  # The cache does not trust a source file that changes after this moment.

make_room_for_numba()

_HOMES = {
    "Estimate": "placerec.localization.tracking.tracker",
    "Loop": "placerec.localization.loops",
    "LoopCloser": "placerec.localization.loops",
    "Map": "placerec.localization.map",
    "Match": "placerec.localization.map",
    "Tracker": "placerec.localization.tracking.tracker",
    "map_cloud": "placerec.localization.cloud.mapping",
    "register": "placerec.localization.registration",
    "load": "placerec.methods.loading",
    "read_scan": "placerec.io.scans",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'placerec' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "placerec.errors")), name)
