import pytest

from placerec.simulation.camera_demo import EVALUATION_LAPS, write_laps
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.town import Town


@pytest.fixture(scope="session")
def small_towns(tmp_path_factory):
    """Two laps of three towns, with a camera: data that both demo datamodules read."""
    root = tmp_path_factory.mktemp("small_towns") / "towns"
    with synthetic_dataset(root) as folder:
        for sequence in ("00", "02", "03"):
            write_laps(folder, sequence, Town(int(sequence), blocks=1), list(EVALUATION_LAPS.values())[:2], 15.0)
    return root


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
