"""Rain, fog and snow on a clear LiDAR scan. docs/weather.md has the equations."""

from typing import Literal

import numpy as np

from placerec.errors import ConfigError
from placerec.simulation.weather.fog import add_fog
from placerec.simulation.weather.particles import DEFAULT_REFLECTIVITY
from placerec.simulation.weather.rain import add_rain
from placerec.simulation.weather.snow import add_snow

__all__ = ["DEFAULT_REFLECTIVITY", "LEVELS", "Kind", "Severity", "add_fog", "add_rain", "add_snow", "apply_weather"]

Kind = Literal["rain", "fog", "snow"]
Severity = Literal["light", "moderate", "heavy", "extreme"]

LEVELS: dict[Kind, dict[Severity, float]] = {
    "rain": {"light": 10.0, "moderate": 25.0, "heavy": 50.0, "extreme": 100.0},  # mm/h
    "fog": {"light": 0.03, "moderate": 0.06, "heavy": 0.12, "extreme": 0.2},  # extinction, 1/m
    "snow": {"light": 2.24, "moderate": 8.85, "heavy": 35.0, "extreme": 70.8},  # equivalent rain, mm/h
}
_MODELS = {"rain": add_rain, "fog": add_fog, "snow": add_snow}


def apply_weather(points: np.ndarray, kind: Kind, severity: Severity, rng: np.random.Generator) -> np.ndarray:
    """N×4 points (origin at the sensor, intensity 0-1) as a new M×4 float32 array, without the lost ones."""
    if kind not in LEVELS:
        raise ConfigError(f"There is no weather {kind!r}. Use one of {', '.join(LEVELS)}.")
    if severity not in LEVELS[kind]:
        raise ConfigError(f"There is no severity {severity!r}. Use one of {', '.join(LEVELS[kind])}.")
    return _MODELS[kind](points, LEVELS[kind][severity], rng)
