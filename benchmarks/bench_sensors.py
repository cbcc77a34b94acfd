"""`locate` with its default settings on simulated sensors: how many revisits it finds, and how many falsely.

Revisits are in another lane, or in reverse, among other parked cars. Strangers come from another town.
A narrow sensor is also asked with submaps. Arguments choose sensors by name.
"""

import sys
from dataclasses import replace

import numpy as np

from placerec import Map
from placerec.localization.sensor_view import SensorView
from placerec.simulation.route import OUTER_LANE
from placerec.simulation.town import Town
from placerec.simulation.trip import laps
from tests.support.narrow import submaps
from tests.support.sensors import LIDARS, Lidar, pose_error, spinning

FIRST_TOWN = 7000  # no setting was chosen on these towns
SEE_ONLY_AHEAD = "120° view", "70° rosette"
SENSORS = LIDARS | {"16 beams on its side": Lidar(spinning(16, -15, 15, 900), mount=(0, 90, 0))}


def report(name, built, revisits, strangers):
    matches = [(built.locate(points), T) for points, T in revisits]
    errors = np.reshape([pose_error(T, match.pose) for match, T in matches if match.found], (-1, 2))
    found = sum(built.locate(points).found for points, _ in strangers)
    right, wrong = (errors <= (2, 5)).all(axis=1).sum(), (errors > (5, 15)).any(axis=1).sum()
    print(f"{name:<24}{f'{right} of {len(revisits)}':>16}{wrong:>17}{f'{found} of {len(strangers)}':>17}", flush=True)


if __name__ == "__main__":
    print(f"{'Sensor':<24}{'within 2 m, 5°':>16}{'over 5 m or 15°':>17}{'strangers found':>17}")
    for seed, (name, lidar) in enumerate(SENSORS.items(), FIRST_TOWN):
        if name not in (sys.argv[1:] or SENSORS):
            continue
        rng, town, other, built = np.random.default_rng(seed), Town(seed, 2), Town(seed + 100, 2), Map()
        for points, T in replace(lidar, snow=False).drive(town, laps(town), 3, rng):
            built.add(points, T)
        legs = laps(town, visit=1, lane=OUTER_LANE) + laps(town, visit=2, reverse=name not in SEE_ONLY_AHEAD)
        revisits = [scan for leg in legs for scan in lidar.drive(town, [leg], 17, rng)]
        report(name, built, revisits, lidar.drive(other, laps(other), 5, rng))
        if SensorView([points for points, _ in revisits[::5]]).is_narrow:
            revisits = [each for leg in legs for each in list(submaps(lidar.drive(town, [leg], 3, rng)))[10::6]]
            report("  as submaps", built, revisits, list(submaps(lidar.drive(other, laps(other), 3, rng)))[10::3])
