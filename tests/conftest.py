import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis.internal.conjecture import providers

from placerec.cli import main
from placerec.datasets.synthetic.camera_demo import EVALUATION_LAPS, write_laps
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.town import Town

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects live as long as the process, and each full garbage collection would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def shared():
    """The folder of real samples, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the real samples in ../shared/data")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["PLACEREC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def small_towns(tmp_path_factory):
    """Two laps of three towns, with a camera: data that both demo datamodules read."""
    root = tmp_path_factory.mktemp("small_towns") / "towns"
    with synthetic_dataset(root) as folder:
        for sequence in ("00", "02", "03"):
            write_laps(folder, sequence, Town(int(sequence), blocks=1), list(EVALUATION_LAPS.values())[:2], 15.0)
    return root


@pytest.fixture(autouse=True)
def _same_examples(monkeypatch):
    """Hypothesis mixes in constants from whichever of our modules are loaded, which depends on the other tests."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the real command in an empty working directory and returns its standard output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(run):
    """Runs a command that must fail and returns its one message."""

    def refusal(*arguments):
        with pytest.raises(SystemExit) as failure:
            run(*arguments)
        assert isinstance(failure.value.code, str)
        return failure.value.code

    return refusal


@pytest.fixture
def fit_and_test(run):
    """Takes two steps of a config with a tiny OverlapTransformer, tests the run and returns its metrics."""

    def fit_and_test(config, root, *overrides):
        folder = run(
            *("fit", "--config", config, "--data.root", root),
            *("--config", Path(__file__).parent / "configs/tiny_overlap_transformer.yaml", *overrides),
        )
        run("test")
        return json.loads((Path(folder.strip()) / "metrics.json").read_text())

    return fit_and_test
