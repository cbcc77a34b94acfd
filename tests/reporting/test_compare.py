"""`compare`, on copies of one real run that differ as other runs would."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import yaml

from placerec.cli import main
from placerec.training.settings import changed
from tests.reporting.pages import Page
from tests.support.jobs import tiny_fit

RELEASED = Path(__file__).parents[1] / "training/run_of_0_1_0"
OURS = "OverlapTransformer"


@pytest.fixture(scope="module")
def trained(small_towns, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("compared")):
        main([str(each) for each in tiny_fit("overlap_transformer", small_towns, "--trainer.max_epochs", 1)])
        main(["test", "--evaluation.report", "false"])
        return next(Path("runs").glob("2*")).absolute()


@pytest.fixture
def copy(trained, in_empty_folder):
    def copy(name, seed=0, recall=0.5, settings=None, source=trained, **results):
        folder = Path(shutil.copytree(source, f"runs/{name}", ignore=shutil.ignore_patterns("*.ckpt", "events*")))
        config = changed(
            yaml.safe_load((folder / "config.yaml").read_text()), {"seed_everything": seed} | (settings or {})
        )
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        metrics = json.loads((folder / "metrics.json").read_text()) | {"recall@1": recall, "00/recall@1": recall}
        (folder / "metrics.json").write_text(
            json.dumps(metrics | ({"seed": seed} if "seed" in metrics else {}) | results)
        )
        return folder

    return copy


@pytest.fixture
def cells(run):
    def cells(*options):
        lines = csv.DictReader(run("compare", "runs", "--format", "csv", *options).splitlines())
        return {(line["method"], line["column"]): line for line in lines}

    return cells


def test_seeds_share_a_row_and_nothing_else_does(copy, cells, run):
    for seed, recall in enumerate((0.5, 0.6, 0.7)):
        copy(f"deeper/{seed}", seed, recall, {"data.num_workers": seed})
    copy("again", 2, 0.7)
    copy("margin", 3, 0.1, {"model.margin": 0.25})
    table = {method: line for (method, _), line in cells().items()}
    assert table.keys() == {f"{OURS} (margin=0.5)", f"{OURS} (margin=0.25)"}
    line = table[f"{OURS} (margin=0.5)"]
    assert [float(line[key]) for key in ("mean", "deviation", "seeds")] == pytest.approx([0.6, 0.1, 3])
    assert "| 3 | 60.0 ± 10.0" in run("compare", "runs") and r"60.0 $\pm$ 10.0" in run(
        "compare", "runs", "--format=latex"
    )


def test_a_test_of_another_run_s_checkpoint_has_that_run_s_training(copy, cells):
    for seed, epochs in enumerate((1, 1, 9)):
        (copy(f"fit{seed}", seed, settings={"trainer.max_epochs": epochs}) / "metrics.json").unlink()
        copy(f"test{seed}", seed, settings={"ckpt_path": f"moved/fit{seed}/checkpoints/best.ckpt"})
    copy("stranger", 5, settings={"ckpt_path": "theirs.ckpt"})
    seeds = {method: line["seeds"] for (method, _), line in cells().items()}
    assert seeds == {f"{OURS} (max_epochs=1)": "2", f"{OURS} (max_epochs=9)": "1", f"{OURS} (theirs.ckpt)": "1"}


@pytest.mark.parametrize(
    "other", [{"settings": {"data.exclude_frames": 9}}, {"00/task": "other frames"}, {"synthetic": False}]
)
def test_another_protocol_never_shares_a_column(other, copy, cells, run):
    copy("first"), copy("second", 1, **other)
    assert [line["seeds"] for line in cells().values()] == ["1", "1"]
    assert "cannot be compared" in run("compare", "runs")


def test_a_released_run_stands_beside_a_new_one_of_its_protocol(copy, cells):
    copy("new"), copy("old", 1, 0.25, source=RELEASED), copy("wider", 1, 0.75, {"data.truth.radius": 13}, RELEASED)
    by_recall = {float(line["mean"]): key for key, line in cells().items()}
    assert by_recall[0.25][1] == by_recall[0.5][1] != by_recall[0.75][1]
    assert "version 0.1.0" in by_recall[0.25][0] and by_recall[0.25][0] != by_recall[0.5][0]


def test_the_interval_is_wider_when_misses_lie_together(copy, cells):
    queries = np.arange(1000)
    for name, wrong in {"together": queries < 200, "spread": queries % 5 == 0}.items():
        arrays = {"has_match": queries >= 0, "travelled": queries * 1.0, "queries": queries.astype(str)}
        arrays = {f"00/{key}": array for key, array in (arrays | {"correct": ~wrong[:, None]}).items()}
        np.savez(copy(name, recall=0.8, method=name) / "candidates.npz", **arrays)
    bounds = {method: [float(line["low"]), float(line["high"])] for (method, _), line in cells().items()}
    half = 1.96 * np.sqrt(0.8 * 0.2 / 40)  # of a share among 40 stretches
    assert bounds == {
        "spread": pytest.approx([0.8, 0.8]),
        "together": pytest.approx([0.8 - half, 0.8 + half], abs=0.03),
    }


@pytest.mark.slow
def test_published_rows_appear_only_under_their_protocol(copy, cells, run, capsys):
    with pytest.raises(SystemExit):
        run("test", "--config", "scan_context_kitti", "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    for name, settings in {"same": {}, "other": {"data.exclude_frames": 50}}.items():
        folder = copy(name, method="scan_context", dataset="kitti", synthetic=False)
        (folder / "config.yaml").write_text(yaml.safe_dump(changed(config, settings)))
    published = {key: float(line["mean"]) for key, line in cells().items() if not line["runs"]}
    column = "kitti (exclude_frames=100)"
    assert {each for _, each in published} == {column} and published[f"{OURS} (published)", column] == 0.906
    assert published[f"Scan Context (in {OURS}'s paper)", column] == 0.82


def test_names_stay_text_in_every_format(copy, cells, run, refusal):
    name = "=1+1 | <script>\\input{x} & 50%_\n"
    copy("hostile", method=name), copy("old", source=RELEASED)
    assert any(method.startswith("'=1+1") for method, _ in cells())
    assert r"=1+1 \| \<script\>\\input{x} \& 50%\_\\n |" in run("compare", "runs", "--out", "page.html")
    assert r"\textbackslash{}input\{x\} \& 50\%\_" in run("compare", "runs", "--format", "latex")
    page = Page(Path("page.html").read_bytes())
    assert (
        page.root.find(".//script") is None and len(page.table("comparison")) == len(page.root.findall(".//img")) == 2
    )
    assert "already exists" in refusal("compare", "runs", "--out", "page.html")


def test_what_cannot_be_compared_gets_one_message(copy, refusal):
    folder = copy("run")
    assert "No run has the metric recall@3" in refusal("compare", folder, "--metric", "recall@3")
    assert "no such folder" in refusal("compare", "absent")
    assert "holds no metrics.json" in refusal("compare", folder / "checkpoints")
    for content, message in {"{": "not valid JSON", "[]": "does not say which method"}.items():
        (folder / "metrics.json").write_text(content)
        assert message in refusal("compare", folder)
