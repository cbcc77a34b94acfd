import json
from pathlib import Path

import pytest
import yaml

from placerec.methods.training_free_module import TrainingFree
from tests.support.jobs import Job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


class Renamed(TrainingFree):
    pass


def test_a_method_without_weights_is_known_by_that_and_not_by_its_name(small_towns, run, refusal):
    Path("own.yaml").write_text(
        "model: {class_path: tests.training.test_configs.Renamed}\ndata: datamodules.demo.DemoDataModule"
    )
    model = "--config", "own.yaml", "--data.root", small_towns
    assert "nothing to train" in refusal("fit", *model)
    loops = "--data.first_query", 0, "--data.exclude_frames", 5, "--data.truth.radius", 12
    assert json.loads(run("validate", *model, *loops))["queries"]


@pytest.mark.parametrize(
    ("options", "min_overlap"),
    [
        (("--data.truth.radius", 10), None),
        (("--data.truth", "{radius: 10}"), None),
        (("--config", "radius.yaml"), None),
        (("--data.truth.min_overlap", 0.4, "--data.truth.radius", 10), 0.4),
        (("--config", "radius.yaml", "--data.truth.tolerance", 2), 0.3),
    ],
)
def test_a_radius_alone_turns_the_overlap_rule_off(options, min_overlap, run, capsys):
    Path("radius.yaml").write_text("data: {init_args: {truth: {radius: 10}}}")
    with pytest.raises(SystemExit):
        run("fit", "--config", "overlap_transformer_kitti", *options, "--print_config")
    data = yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]
    assert (data["truth"]["radius"], data["truth"]["min_overlap"]) == (10, min_overlap)
    assert data["labels"]["min_overlap"] == 0.3


def test_a_setting_that_its_class_rejects_gets_one_message():
    assert "radius must be above 0" in Job("fit", "--config", "clav_kitti", "--data.truth.radius", 0).message()


def test_a_config_is_utf_8_in_any_locale():
    Path("own.yaml").write_text("# ±5° für Straßen\nmonitor: val/auc\n", encoding="utf-8")
    configs = "--config", "overlap_transformer_demo", "--config", "own.yaml"
    assert "monitor: val/auc" in Job("fit", *configs, "--print_config", env=ASCII, program=()).output()

    Path("own.yaml").write_text("data: {init_args: {root: straße}}\n", encoding="utf-8")
    assert "PYTHONUTF8=1" in Job("fit", *configs, env=ASCII, program=()).message()
