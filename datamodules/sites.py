"""Simulated sites of many kinds, each with another LiDAR. They train the shipped weights."""

from pathlib import Path
from typing import Any

from datamodules.base import PlaceDataModule
from placerec.datasets.drive import Drive
from placerec.datasets.synthetic.sites import sites_drive
from placerec.errors import ConfigError, require_positive
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol

_VALIDATION_SEED, _TEST_SEED = 100_000, 200_000  # of the first site of each. Training's seeds start at 0.


class SitesDataModule(PlaceDataModule):
    """Trains, validates and tests at different sites. The scans are simulated as they are read, so `root` is unused.

    Args:
        training_sites: Each has 20 scans along 30 m.
        evaluation_sites: In validation and in the test. Each has 45 database scans and 20 queries along 100 m.
    """

    protocol_name = "sites"

    def __init__(
        self,
        root: Path = Path("data/sites"),
        labels: MatchRule = MatchRule(radius=9.0),
        truth: MatchRule = MatchRule(radius=5.0),
        training_sites: int = 2000,
        evaluation_sites: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, labels, truth, check_poses=False, **kwargs)
        self.training_sites, self.evaluation_sites = training_sites, evaluation_sites
        require_positive(self, "training_sites", "evaluation_sites")
        if max(training_sites, evaluation_sites) > _VALIDATION_SEED:
            raise ConfigError(f"More than {_VALIDATION_SEED:,} sites would overlap those of another role. Use fewer.")

    @property
    def synthetic(self) -> bool:
        return True

    def training_drives(self) -> list[Drive]:
        return [sites_drive(range(self.training_sites), length=30.0, scans=20)]

    def validation_protocols(self) -> list[Protocol]:
        return [self._second_visit(_VALIDATION_SEED)]

    def test_protocols(self) -> list[Protocol]:
        return [self._second_visit(_TEST_SEED)]

    def _second_visit(self, first_seed: int) -> Protocol:
        seeds = range(first_seed, first_seed + self.evaluation_sites)
        database, queries = sites_drive(seeds, 100.0, scans=45), sites_drive(seeds, 100.0, scans=20, visit=1)
        return Protocol.database_query("sites", database, queries, self.truth)
