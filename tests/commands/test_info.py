import json
from pathlib import Path

import numpy as np
import pytest
import torch

import placerec
from placerec.methods.checkpoint import HEADER_KEY, header
from tests.localization.worlds import at, first_lap
from tests.support.builders import official_checkpoint

TESTS = Path(__file__).parents[1]
CHECKPOINT = TESTS / "training/run_of_0_1_0/checkpoints/last.ckpt"


def test_a_map_shows_each_drive_and_names_stay_text(run):
    built, names = placerec.Map(), ["007", "two\nlines \x1b[2J\udcff"]
    for name, xs, y in zip(names, ([0, 3, 7], [100, 105]), (0, -20), strict=True):
        built.start_drive(name, [first_lap()[0][0]])
        for x in xs:
            built.add(first_lap()[0][0], at(x, y, z=2))
    built.save("a.map")
    facts = json.loads(run("info", "a.map", "--json"))
    drives = [(drive["name"], drive["places"], drive["length_m"]) for drive in facts["drives"]]
    assert drives == [(names[0], 3, 7), (names[1], 2, 5)]
    assert facts["extent_m"] == {"x": [0, 105], "y": [-20, 0], "z": [2, 2]} and facts["up"] == [0, 0, 1]
    assert (facts["method"], facts["model"], facts["index"], facts["voxels_m"]) == ("training_free", None, None, [0.4])
    assert (facts["kind"], facts["places"], facts["bytes"]) == ("map", 5, Path("a.map").stat().st_size)
    text = run("info", "a.map")
    assert "  name: 007, places: 3, length_m: 7.0" in text and r'"two\nlines \u001b[2J\udcff"' in text


@pytest.mark.parametrize("version", [1, 2])
def test_stored_maps_show_their_format_and_index(run, version):
    facts = json.loads(run("info", TESTS / f"localization/format_{version}.map", "--json"))
    assert facts["format_version"] == version and bool(facts["index"]) == (version == 2)


@pytest.mark.slow
def test_a_map_names_its_model_which_may_be_gone(run):
    Path("best.ckpt").write_bytes(CHECKPOINT.read_bytes())
    (built := placerec.Map("best.ckpt")).add(*first_lap()[0])
    built.save("a.map")
    Path("best.ckpt").unlink()
    facts = json.loads(run("info", "a.map", "--json"))
    assert facts["method"] == "overlap_transformer" and facts["model"]["path"].endswith("best.ckpt")


def test_a_checkpoint_shows_its_run(run):
    facts, stored = json.loads(run("info", CHECKPOINT, "--json")), torch.load(CHECKPOINT, weights_only=True)
    assert (facts["kind"], facts["format_version"], facts["method"]) == ("checkpoint", 1, "overlap_transformer")
    assert (facts["epoch"], facts["step"]) == (stored["epoch"], stored["global_step"]) and facts["step"] > 0
    assert facts["settings"] == json.loads(json.dumps(stored[HEADER_KEY]["settings"]))
    parameters = sum(each.numel() for each in placerec.load(CHECKPOINT).parameters())
    assert parameters <= facts["parameters"] < 1.05 * parameters
    assert "\nsettings:\n  " in run("info", CHECKPOINT)


def test_a_method_that_is_not_installed_is_shown_in_strict_json(run):
    about = header("mine", {"network": {"limit": np.inf, "scale": torch.ones(1)}}) | {"seed": 7}
    torch.save({HEADER_KEY: about, "state_dict": {"weight": torch.ones(2, 3), "batches": torch.tensor(9)}}, "a.ckpt")
    facts = json.loads(run("info", "a.ckpt", "--json"), parse_constant=pytest.fail)
    assert (facts["method"], facts["seed"], facts["parameters"]) == ("mine", 7, 6)
    assert facts["settings"]["network"]["limit"] == "inf"


@pytest.mark.slow
def test_official_weights_have_no_format_or_step(run, shared):
    facts = json.loads(run("info", official_checkpoint(shared, "haomo", Path("a.pth.tar")), "--json"))
    assert (facts["method"], facts["format_version"], facts["step"]) == ("overlap_transformer", None, None)


def test_other_files_are_refused(refusal):
    Path("notes.txt").write_text("notes")
    Path("cut.map").write_bytes((TESTS / "localization/format_1.map").read_bytes()[:-9])
    assert "no such file" in refusal("info", "absent") and "no such file" in refusal("info", ".")
    assert "neither a map nor a checkpoint" in refusal("info", "notes.txt")
    assert "cut.map" in refusal("info", "cut.map")
