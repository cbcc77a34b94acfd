"""Each test builds a clean environment from the committed tree. `make test-full` runs them."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_outside_the_checkout(source, tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    venv.create(environment := tmp_path / "environment", with_pip=True)
    try:
        call(environment / "bin/pip", "install", requirement)
        program = environment / "bin/placerec"
        call(program, "fit", "--config", "overlap_transformer_demo", "--trainer.max_epochs", "1")
        assert json.loads(call(program, "test"))["recall@1"] > 0.5
    finally:
        shutil.rmtree(environment)  # several GB
