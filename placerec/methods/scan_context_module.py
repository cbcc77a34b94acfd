"""Scan Context as a LightningModule, so that `test` can score it like the others."""

from dataclasses import replace

import numpy as np

from placerec.datasets.drive import Drive
from placerec.datasets.mounting import sensor_up
from placerec.errors import ConfigError
from placerec.geometry.levelling import SAME_MOUNT, Z
from placerec.methods.interface import data_of
from placerec.methods.scan_context import PolarGrid
from placerec.methods.weightless import WeightlessMethod


class ScanContext(WeightlessMethod):
    """A polar grid of heights. Every pair is compared at every shift, without the paper's shortlist by ring key.

    Args:
        rings: Bins along the range.
        sectors: Bins around the sensor.
        max_range: Metres to the outer edge of the last ring.
        sensor_height: Metres that are added to each height, so that the ground lies near 0.
        up: The vertical in the sensor's frame. Null: z, unless the drive shows that the sensor is mounted otherwise.
    """

    name, title, is_quick = "scan_context", "Scan Context", True
    preprocess: PolarGrid

    def __init__(
        self,
        rings: int = PolarGrid.rings,
        sectors: int = PolarGrid.sectors,
        max_range: float = PolarGrid.max_range,
        sensor_height: float = PolarGrid.sensor_height,
        up: tuple[float, float, float] | None = None,
    ) -> None:
        super().__init__(PolarGrid(rings, sectors, max_range, sensor_height, up))
        self.up = up

    def distances(self, queries: np.ndarray, database: np.ndarray) -> np.ndarray:
        return self.preprocess.distances(queries, database)

    def setup(self, stage: str) -> None:
        if self.up is None:
            drives = dict.fromkeys(drive for drive, _ in data_of(self.trainer).evaluation_frames)
            self.preprocess = replace(self.preprocess, up=_common_mount(list(drives)))


def _common_mount(drives: list[Drive]) -> tuple[float, float, float]:
    """The sensor's vertical. It is z for a sensor that is nearly upright, as the paper assumes."""
    ups = np.array([sensor_up(drive) for drive in drives])
    if (ups @ Z > SAME_MOUNT).all():
        return 0.0, 0.0, 1.0
    if (agree := ups @ ups[0] > SAME_MOUNT).all():
        return tuple(ups.mean(axis=0).tolist())
    raise ConfigError(
        f"{drives[0].name} and {drives[agree.argmin()].name} have sensors that are mounted differently, and Scan "
        "Context does not level scans. Use the training-free method, or pass --model.up for both."
    )
