"""The entries of metrics.json beside each set's metrics: their means, and the model and task that were scored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np

from placerec.methods.base import Method
from placerec.methods.interface import Data, Results
from placerec.retrieval.protocol import Protocol

WEATHER_KEYS = "recall@1", "recall@5"


def headline(protocols: Sequence[Protocol], by_set: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Each metric's mean over the headline's sets that have it, and recall's over those of each weather."""
    values: dict[str, list[float]] = defaultdict(list)
    for protocol in protocols:
        for key, value in by_set[protocol.name].items() if protocol.in_headline else ():
            values[key].append(value)
    # A further radius may leave a set without queries. A mean over the others would be of another task.
    sets_in_mean = sum(protocol.in_headline for protocol in protocols)
    values = {key: each for key, each in values.items() if "_within_" not in key or len(each) == sets_in_mean}
    for weather, sets in by_weather(protocols).items():
        values |= {f"{weather}/{key}": [by_set[each.name][key] for each in sets] for key in WEATHER_KEYS}
    return {key: float(np.mean(each)) for key, each in values.items()}


def by_weather(protocols: Sequence[Protocol]) -> dict[str, list[Protocol]]:
    """The headline's sets, grouped by weather. The group `adverse` holds all that are not clear."""
    groups = defaultdict(list)
    for protocol in protocols:
        if protocol.in_headline and protocol.weather:
            groups[protocol.weather].append(protocol)
        if protocol.in_headline and protocol.weather not in (None, "clear"):
            groups["adverse"].append(protocol)
    return groups


def is_untrained(method: Method) -> bool:
    return not method.checkpoint_origin and not len(method.history.frames) and any(True for _ in method.parameters())


def provenance(method: Method, data: Data) -> Results:
    """Which model was scored, and on which task."""
    return {
        "method": method.name,
        **method.result_labels(),
        "checkpoint": method.checkpoint_origin,
        "seed": method.seed if is_untrained(method) else method.training_seed,
        "version": version("placerec"),
        **data.result_labels(method.history),
    }
