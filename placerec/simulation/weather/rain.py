"""Rain: water drops with Marshall and Palmer's sizes (Kilic et al. 2021)."""

import numpy as np

from placerec.simulation.weather.beams import require_amount
from placerec.simulation.weather.particles import Particles, add_particles

WATER_INDEX = 1.328  # refractive, at 905 nm
DROP_REFLECTIVITY = ((WATER_INDEX - 1) / (WATER_INDEX + 1)) ** 2


def raindrops(rate: float) -> Particles:
    return Particles(intercept=8000.0, slope=4.1 * rate**-0.21, reflectivity=DROP_REFLECTIVITY)


def add_rain(points: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """N×4 points in rain of `rate` mm/h, without the lost ones."""
    require_amount("rate", rate)
    return add_particles(points, raindrops(rate), rng) if rate else points.astype(np.float32)
