import itertools
from collections import namedtuple

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import binomtest, ks_2samp

from placerec.errors import ConfigError
from placerec.io.scans import read_scan
from placerec.simulation.weather import DEFAULT_REFLECTIVITY, LEVELS, add_fog, add_rain, add_snow, apply_weather
from placerec.simulation.weather.beams import LOST, ranges_of
from placerec.simulation.weather.fog import strongest_echo
from placerec.simulation.weather.particles import reflectivities_of, strongest_echoes
from placerec.simulation.weather.rain import raindrops
from placerec.simulation.weather.snow import equivalent_rain_rate, snowflakes

FLOOR = 0.9 / 200**2
SNOW_PRESETS = (0.5, 2.0), (1.0, 1.6), (2.5, 1.6), (1.5, 0.6)  # mm/h of water, and m/s


def seeded(seed=0):
    return np.random.default_rng(seed)


def beams(ranges, intensity):
    """Points at `ranges`, each at its own azimuth, which rises with the row."""
    azimuth = np.linspace(-3, 3, len(ranges))
    directions = np.column_stack([0.8 * np.cos(azimuth), 0.8 * np.sin(azimuth), np.full(len(ranges), -0.6)])
    return np.column_stack([directions * np.c_[ranges], np.broadcast_to(intensity, len(ranges))]).astype(np.float32)


@pytest.fixture
def scan():
    """From 0.5 to 250 m, and a fifth of it with an intensity of 0."""
    rng = seeded(7)
    return beams(rng.permutation(np.geomspace(0.5, 250, 5000)), rng.random(5000) * (rng.random(5000) > 0.2))


@pytest.mark.parametrize("kind", LEVELS)
def test_weather_is_seeded_and_keeps_points_on_their_beams(scan, kind):
    scan.flags.writeable = False
    seen = apply_weather(scan, kind, "extreme", seeded())
    assert seen.dtype == np.float32
    assert np.array_equal(seen, apply_weather(scan, kind, "extreme", seeded()))
    assert not np.array_equal(seen, apply_weather(scan, kind, "extreme", seeded(1)))
    assert seen[:, 3].min() >= 0 and seen[:, 3].max() <= 1

    rows = np.rint((np.arctan2(seen[:, 1], seen[:, 0]) + 3) / 6 * (len(scan) - 1)).astype(int)
    assert (np.diff(rows) > 0).all()
    np.testing.assert_allclose(
        seen[:, :3] / np.c_[ranges_of(seen)], scan[rows, :3] / np.c_[ranges_of(scan[rows])], atol=1e-6
    )
    assert (ranges_of(seen) < ranges_of(scan[rows]) + 0.5).all()


@pytest.mark.parametrize("kind", LEVELS)
def test_empty_scans_and_points_at_the_origin_pass(kind):
    for count in (0, 3):
        points = np.zeros((count, 4), np.float32)
        assert np.array_equal(apply_weather(points, kind, "heavy", seeded()), points)


@pytest.mark.parametrize("kind", LEVELS)
def test_each_severity_leaves_fewer_far_points(scan, kind):
    far = [(ranges_of(apply_weather(scan, kind, severity, seeded())) > 15).sum() for severity in LEVELS[kind]]
    assert all(before > after for before, after in itertools.pairwise([(ranges_of(scan) > 15).sum(), *far]))


@pytest.mark.parametrize("kind", LEVELS)
def test_a_scan_without_intensity_has_the_default_reflectivity_and_stays_without(scan, kind):
    scan[:, 3] = DEFAULT_REFLECTIVITY
    with_default = apply_weather(scan, kind, "heavy", seeded())
    scan[:, 3] = 0
    without = apply_weather(scan, kind, "heavy", seeded())
    np.testing.assert_allclose(without[:, :3], with_default[:, :3], rtol=1e-5)
    assert not without[:, 3].any()


@pytest.mark.parametrize("kind", LEVELS)
def test_the_sensors_intensity_scale_does_not_matter(scan, kind):
    bright, dim = (apply_weather(scan * np.float32([1, 1, 1, s]), kind, "heavy", seeded()) for s in (1 / 4, 1 / 32))
    np.testing.assert_allclose(dim * [1, 1, 1, 8], bright, rtol=1e-5)


@pytest.mark.parametrize("model", [add_fog, add_rain, add_snow])
def test_clear_air_changes_nothing(scan, model):
    seen = model(scan, 0.0, seeded())
    assert np.array_equal(seen, scan) and not np.shares_memory(seen, scan)


def test_the_floor_alone_deletes_no_point(scan):
    assert (scan[:, 3] / ranges_of(scan) ** 2 < FLOOR).mean() > 0.2
    np.testing.assert_allclose(add_rain(scan, 1e-9, seeded()), scan, atol=1e-3)


def test_points_under_the_floor_are_lost_in_step_with_the_dimming():
    ranges, _ = strongest_echoes(*np.full((2, 20_000), [[80], [0.01]], np.float32), raindrops(10), seeded())
    assert (ranges == LOST).mean() == pytest.approx(np.expm1(2 * 1.56e-3 * 80), abs=0.02)


def test_unknown_and_negative_settings_are_refused(scan):
    with pytest.raises(ConfigError, match="rain, fog, snow"):
        apply_weather(scan, "hail", "light", seeded())
    with pytest.raises(ConfigError, match="light, moderate, heavy, extreme"):
        apply_weather(scan, "fog", "thick", seeded())
    for model, amount in itertools.product([add_fog, add_rain, add_snow], [-1, np.nan, np.inf]):
        with pytest.raises(ConfigError, match="0 or more"):
            model(scan, amount, seeded())


@pytest.mark.parametrize(
    ("alpha", "peak", "peak_range"),
    [(0.005, 4.568e-9, 4.7), (0.02, 4.347e-9, 4.7), (0.06, 3.816e-9, 4.6), (0.2, 2.476e-9, 4.5)],
)
def test_fog_echo_matches_the_published_tables(alpha, peak, peak_range):
    peaks, ranges = strongest_echo(alpha)
    assert peaks[-1] / peak == pytest.approx(1, abs=3e-4)
    assert ranges[-1] == pytest.approx(peak_range)


@pytest.mark.parametrize(("alpha", "limit"), [(0.02, 86.6), (0.06, 35.6), (0.2, 13.6)])
def test_points_turn_into_fog_beyond_a_range(alpha, limit):
    near, far = np.linspace(0.5, limit - 0.1, 5000), np.linspace(limit + 0.1, 120, 5000)
    kept, fogged = np.split(add_fog(beams(np.r_[near, far], 0.5), alpha, seeded()), 2)
    np.testing.assert_allclose(kept, beams(np.r_[near, far], 0.5 * np.exp(-2 * alpha * np.r_[near, far]))[:5000], 1e-5)

    peak, peak_range = (values[-1] for values in strongest_echo(alpha))
    assert np.quantile(np.log2(ranges_of(fogged) / peak_range), [0, 0.5, 1]) == pytest.approx([-1, 0, 1], abs=0.1)
    np.testing.assert_allclose(fogged[:, 3], 0.5 * far**2 * 0.046 / (3 / alpha) / (1e-6 / np.pi) * peak, 2e-3)


def test_the_extinction_of_rain_follows_its_power_law():
    assert [raindrops(rate).extinction for rate in (10, 50)] == pytest.approx([1.56e-3, 4.29e-3], rel=3e-3)


@pytest.mark.parametrize(("snowfall_rate", "fall_speed"), SNOW_PRESETS)
def test_the_flakes_in_the_air_bring_down_the_water_of_their_snowfall(snowfall_rate, fall_speed):
    intercept, slope, _ = snowflakes(equivalent_rain_rate(snowfall_rate, fall_speed))
    volume, _ = quad(lambda diameter: np.pi / 6 * diameter**3 * intercept * np.exp(-slope * diameter), 0, np.inf)
    millimetres_a_second = 1e-6 * volume * 0.1 * fall_speed
    assert 3600 * millimetres_a_second == pytest.approx(snowfall_rate)


def test_snow_levels_are_the_published_presets():
    rates = [equivalent_rain_rate(*preset) for preset in SNOW_PRESETS]
    assert rates == pytest.approx([*LEVELS["snow"].values()], rel=3e-3)


def place_every_particle(target, reflectivity, particles, rng):
    """One beam by LISA's equations: the range and intensity of its strongest echo, without range noise."""
    intercept, slope, particle_reflectivity = particles
    volume = np.pi / 3 * target * (target * np.tan(3e-3) / 2) ** 2
    count = rng.poisson(intercept / slope * np.exp(-slope * 0.05) * volume)
    ranges = target * np.cbrt(rng.random(count))
    cover = np.minimum(1, ((0.05 + rng.exponential(1 / slope, count)) / (1000 * ranges * np.tan(3e-3))) ** 2)
    reflectivities = np.append(particle_reflectivity * cover * (ranges > 1.5), reflectivity)
    ranges = np.append(ranges, target)
    intensities = reflectivities * np.exp(-2 * particles.extinction * ranges)
    best = np.argmax(intensities / ranges**2)
    return ranges[best] if intensities[best] / ranges[best] ** 2 >= FLOOR else LOST, intensities[best]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("particles", "target", "reflectivity"),
    [
        (raindrops(100), 15, 0.015),
        (raindrops(100), 55, 0.138),  # the target falls under the floor
        (snowflakes(2.24), 25, 0.1),
        (snowflakes(70.8), 4, 0.01),  # the target hides flakes that would outshine it
        (snowflakes(70.8), 60, 0.3),
    ],
)
def test_sampling_matches_placing_every_particle(particles, target, reflectivity):
    rng = seeded()
    slow = np.array([place_every_particle(target, reflectivity, particles, rng) for _ in range(8000)])
    clear = np.full((2, 200_000), [[target], [reflectivity]], np.float32)
    fast = np.column_stack(strongest_echoes(*clear, particles, rng))
    slow_hits, fast_hits = (echoes[(echoes[:, 0] != LOST) & (echoes[:, 0] < target - 0.2)] for echoes in (slow, fast))
    assert len(slow_hits) > 200
    assert binomtest(len(slow_hits), len(slow), len(fast_hits) / len(fast)).pvalue > 1e-3
    assert (fast[:, 0] == LOST).mean() == pytest.approx((slow[:, 0] == LOST).mean(), abs=0.015)
    assert ks_2samp(slow_hits, fast_hits, method="asymp").pvalue.min() > 1e-3


def test_targets_dim_and_gain_the_range_noise_that_dimming_adds():
    seen = add_rain(beams(np.full(20_000, 40), 0.5), 50, seeded())
    targets = seen[ranges_of(seen) > 39]
    transmission, clear_power = np.exp(-2 * 4.29e-3 * 40), DEFAULT_REFLECTIVITY / 40**2
    variances = 0.09**2 / (2 * clear_power * np.array([1, transmission]) / FLOOR)
    np.testing.assert_allclose(targets[:, 3], 0.5 * transmission, 1e-3)
    assert ranges_of(targets).var() == pytest.approx(variances[1] - variances[0], rel=0.05)


Snowfall = namedtuple("Snowfall", "share ranges intensities")


@pytest.fixture
def snowfalls(shared):
    """The snow returns of a real scan in severe snow, and those of each severity simulated on its other points."""
    points = np.fromfile(shared / "wads_snow/sample.bin", np.float32).reshape(-1, 4)
    is_snow = np.fromfile(shared / "wads_snow/sample.label", np.uint32) == 110
    clear, (reflectivities, unit) = ranges_of(points[~is_snow]), reflectivities_of(points[~is_snow])
    snowfalls = {"real": Snowfall(is_snow.mean(), ranges_of(points[is_snow]), points[is_snow, 3])}
    for severity, rate in LEVELS["snow"].items():
        ranges, echoes = strongest_echoes(clear, reflectivities, snowflakes(rate), seeded())
        flakes = (ranges != LOST) & (ranges < clear - 0.5)
        snowfalls[severity] = Snowfall(flakes.sum() / (ranges != LOST).sum(), ranges[flakes], unit * echoes[flakes])
    return snowfalls


def test_heavy_snow_takes_the_share_of_returns_that_a_real_severe_snowfall_takes(snowfalls):
    assert 1 / 1.5 < snowfalls["heavy"].share / snowfalls["real"].share < 1.5


def test_snow_levels_rise_and_bracket_the_share_of_a_real_snowfall(snowfalls):
    real, *simulated = (snowfall.share for snowfall in snowfalls.values())
    assert simulated == sorted(simulated) and simulated[0] < real < simulated[-1]


def test_snow_returns_lie_within_a_factor_of_two_of_real_ranges(snowfalls):
    nearest = snowfalls["real"].ranges.min()  # that sensor sees no flake within 2.3 m
    real, *simulated = (np.percentile(s.ranges[s.ranges >= nearest], [10, 50, 90]) for s in snowfalls.values())
    assert np.abs(np.log2(simulated / real)).max() < 1


def test_heavy_snow_returns_are_as_far_and_as_faint_as_real_ones(snowfalls):
    real, heavy = snowfalls["real"], snowfalls["heavy"]
    ratios = np.percentile(heavy.ranges, [50, 90]) / np.percentile(real.ranges, [50, 90])
    assert np.abs(np.log(ratios)).max() < np.log(1.5)
    assert (heavy.intensities < 1).mean() == pytest.approx((real.intensities < 1).mean(), abs=0.1)  # of 255


def test_light_rain_keeps_the_zero_intensity_points_of_a_kitti_scan(shared):
    points = read_scan(shared / "kitti/sequences/00/velodyne/000000.bin")
    dark = (points[:, 3] == 0).sum()
    assert dark > 10_000
    assert (apply_weather(points, "rain", "light", seeded())[:, 3] == 0).sum() > 0.85 * dark
