"""Snow: Gunn and Marshall's sizes in the beam model of rain, with the rates and flakes of Hahner et al. 2022."""

import numpy as np

from placerec.simulation.weather.beams import require_amount
from placerec.simulation.weather.particles import Particles, add_particles

FLAKE_REFLECTIVITY = 0.9
FLAKE_DENSITY = 0.1  # g/cm³
MEAN_DIAMETER = 0.003  # m


def equivalent_rain_rate(snowfall_rate: float, fall_speed: float) -> float:
    """The `rate` (mm/h) of a snowfall of `snowfall_rate` mm/h whose flakes fall at `fall_speed` m/s."""
    return (snowfall_rate / (487 * FLAKE_DENSITY * MEAN_DIAMETER * fall_speed)) ** 1.5


def snowflakes(rate: float) -> Particles:
    return Particles(intercept=7600 * rate**-0.87, slope=2.55 * rate**-0.48, reflectivity=FLAKE_REFLECTIVITY)


def add_snow(points: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """N×4 points in snow of an equivalent rain `rate` (mm/h), without the lost ones."""
    require_amount("rate", rate)
    return add_particles(points, snowflakes(rate), rng) if rate else points.astype(np.float32)
