"""The time and effect of each weather on a KITTI scan, and simulated against real snow.

python benchmarks/bench_weather.py KITTI_SCAN.bin [WADS_SCAN.bin]

The WADS scan needs its .label file beside it.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from timing import measure, print_table

from placerec.io.scans import read_scan
from placerec.simulation.weather import LEVELS, apply_weather
from placerec.simulation.weather.beams import LOST, ranges_of
from placerec.simulation.weather.particles import reflectivities_of, strongest_echoes
from placerec.simulation.weather.snow import equivalent_rain_rate, snowflakes

FALLING_SNOW = 110  # WADS's class


def print_effects(points, rng):
    print("\nPoints lost, and the share of those beyond 20 m that stay there")
    for kind, levels in LEVELS.items():
        for severity in levels:
            seen = apply_weather(points, kind, severity, rng)
            far = (ranges_of(seen) > 20).sum() / (ranges_of(points) > 20).sum()
            print(f"  {kind:<5}{severity:<9}{1 - len(seen) / len(points):7.1%}{far:7.1%}")


def planar_snow_range(target, reflectivity, snowfall_rate, fall_speed, rng):
    """One beam's range by Hahner et al. 2022: discs in the scan plane shade the beam, and their pulses add up."""
    mean_diameter = 0.01 / (25.5 * equivalent_rain_rate(snowfall_rate, fall_speed) ** -0.48)
    discs_per_area = snowfall_rate / (3.6e6 * 0.1 * fall_speed) / (np.pi * mean_diameter**2 / 3)
    half_width = 1.5e-3 * target + 0.01
    count = rng.poisson(discs_per_area * 2 * half_width * target)
    distances, offsets = np.sort(rng.uniform(0, target, count)), rng.uniform(-half_width, half_width, count)
    diameters = np.minimum(rng.exponential(mean_diameter, count), 0.02)
    radii = diameters * np.sqrt(0.25 - rng.uniform(-0.5, 0.5, count) ** 2)
    rays = np.linspace(-1.5e-3, 1.5e-3, 200)
    blocked = np.abs(rays[:, None] * distances - offsets) < radii
    shares = np.bincount(np.c_[blocked, np.ones(len(rays))].argmax(axis=1), minlength=count + 1) / len(rays)
    amplitudes = shares * np.append(0.9 * np.clip((distances - 0.9) / 0.1, 0, 1) / distances**2, reflectivity)
    grid = np.arange(0, target + 3, 0.1)
    phases = np.clip((grid[:, None] - np.append(distances, target)) / 3, 0, 1)
    waveform = np.sin(np.pi * phases) ** 2 @ amplitudes
    return grid[waveform.argmax()] - 1.5 if waveform.any() else target


def print_snow(name, flakes, count):
    percentiles = np.percentile(flakes, [10, 50, 90])
    print("  {:<28}{:7.1%}{:7.1f}{:7.1f}{:7.1f}".format(name, len(flakes) / count, *percentiles))


def print_simulated_snow(points, rng):
    clear, (reflectivities, _) = ranges_of(points), reflectivities_of(points)
    for severity, rate in LEVELS["snow"].items():
        ranges, _ = strongest_echoes(clear, reflectivities, snowflakes(rate), rng)
        print_snow(severity, ranges[(ranges != LOST) & (ranges < clear - 0.5)], (ranges != LOST).sum())
    rows = rng.choice(len(points), 20_000, replace=False)
    for severity, preset in {"light": (0.5, 2.0), "extreme": (1.5, 0.6)}.items():
        ranges = np.array([planar_snow_range(clear[row], reflectivities[row], *preset, rng) for row in rows])
        print_snow(f"planar model, {severity}", ranges[ranges < clear[rows] - 0.5], len(rows))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    kitti = read_scan(sys.argv[1])
    print_effects(kitti, rng)
    print("\nShare of snow returns, and their 10th, 50th and 90th percentile of range (m)\nKITTI")
    print_simulated_snow(kitti, rng)
    for path in map(Path, sys.argv[2:]):
        wads = np.fromfile(path, np.float32).reshape(-1, 4) / np.float32([1, 1, 1, 255])
        is_snow = np.fromfile(path.with_suffix(".label"), np.uint32) == FALLING_SNOW
        print("WADS")
        print_snow("real", ranges_of(wads[is_snow]), len(wads))
        print_simulated_snow(wads[~is_snow], rng)
    weathers = {
        f"{kind}, {severity}": partial(apply_weather, kitti, kind, severity, rng)
        for kind, levels in LEVELS.items()
        for severity in levels
    }
    print_table(f"{len(kitti):,} points, one thread", measure(weathers), 1, "scan")
