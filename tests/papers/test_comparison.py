import io
import re
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from placerec.cli import main
from placerec.papers.comparison import PAPERS, departures_of, published_for
from placerec.papers.reproduction.printing import Entry, results_text

ROWS = [(paper, table, row) for paper in PAPERS for table in paper.tables for row in table.rows]
WITH_FIGURES = [(paper, table, row) for paper, table, row in ROWS if any(row.percent.values())]
FULL = {"synthetic": False, "partial": False} | {key: 0.5 for *_, row in ROWS for key in row.percent}


@cache
def resolved(*configs):
    """What a run of these configs would write into its config.yaml."""
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        main(["fit", *(f"--config={name}" for name in configs), "--print_config"])
    return yaml.safe_load(text.getvalue())


def figures_for(config, results):
    return published_for(config, results)[0]


def why_no_figures(config, results):
    return published_for(config, results)[1]


def changed(config, option, value):
    config = group = deepcopy(resolved(config))
    *parents, name = option.split(".")
    for parent in parents:
        group = group[parent].get("init_args", group[parent])
    assert name in group
    group[name] = value
    return config


def values(config, results=FULL):
    return [(figure.key, figure.value) for figure in figures_for(config, results)]


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "table", "row"), WITH_FIGURES, ids=[row.title for *_, row in WITH_FIGURES])
def test_a_row_s_configs_match_the_paper_s_protocol_and_model(paper, table, row):
    config = deepcopy(resolved(*row.configs)) | {"ckpt_path": "kitti.ckpt" if row.trained_by else None}
    config["model"]["init_args"].get("image", {})["width"] = 900  # a run takes it from the sensor
    figures = [figure for figure in figures_for(config, FULL) if figure.table == table.title]
    assert {figure.row for figure in figures} == {row.title}
    assert why_no_figures(config, FULL) is None
    assert "The model is not the paper's" not in figures[0].note


@pytest.mark.slow
def test_a_benchmark_names_the_validation_drives_of_its_config():
    for row in {row.configs[0]: row for *_, row in ROWS if not row.trained_by}.values():
        names = resolved(row.configs[0])["data"]["init_args"].get("validation", ())
        assert row.benchmark.validation_drives == tuple(str(name).zfill(2) for name in names)


def test_the_headline_figures_are_those_of_the_papers():
    assert dict(values(resolved("overlap_transformer_kitti"))) == {
        "recall@1": 0.906,
        "recall@1%": 0.964,
        "auc_official": 0.907,
        "f1_max_official": 0.877,
    }
    assert values(resolved("vggt_mpr_nuscenes")) == [("BS/recall@1_reranked", 0.9828)]
    boreas = dict(values(resolved("clav_boreas")))
    assert boreas["recall@1"] == 0.7582 == pytest.approx((boreas["rain/recall@1"] + boreas["snow/recall@1"]) / 2)
    assert values(changed("clav_kitti", "model.denoiser.kind", "none")) == [("adverse/recall@1", 0.2932)]


def test_another_model_under_the_protocol_gets_the_main_figures_with_a_note():
    figures = figures_for(changed("clav_kitti", "model.denoiser.kind", "bridge"), FULL)
    assert {figure.row for figure in figures} == {"KITTI", "KITTI, full", "KITTI, latent flow"}
    assert 'model.denoiser.kind is "bridge", not "flow"' in figures[0].note
    assert "simulation" in figures[0].note


@pytest.mark.parametrize(
    ("config", "option", "value", "reason"),
    [
        ("overlap_transformer_kitti", "data.test", [5], "data.test is [5], not [0]"),
        ("overlap_transformer_kitti", "data.truth.min_overlap", None, "min_overlap"),
        ("overlap_transformer_kitti", "data.spacing", 2.0, "spacing"),
        ("overlap_transformer_kitti", "data.weather.fog", "light", "weather.fog"),
        ("overlap_transformer_kitti", "data.exclude_frames", 50, "exclude_frames"),
        ("overlap_transformer_kitti", "data.poses", "semantic_kitti", "poses"),
        ("overlap_transformer_kitti", "data.allow_seen_queries", True, "trained on"),
        ("overlap_transformer_kitti", "trainer.limit_test_batches", 1, "limited"),
        ("overlap_transformer_kitti", "trainer.limit_train_batches", 0.5, "limited"),
        ("overlap_transformer_kitti", "trainer.fast_dev_run", True, "limited"),
        ("overlap_transformer_ford", "ckpt_path", None, "zero-shot"),
        ("clav_kitti", "data.weather.rain", "light", "weather.rain"),
        ("clav_kitti", "data.truth.radius", 25.0, "radius"),
        ("clav_boreas", "data.database", "boreas-2021-05-13-16-11", "database"),
        ("vggt_mpr_nuscenes", "model.engine.name", "light", "light engine"),
        ("vggt_mpr_nuscenes", "evaluation.verify", True, "verify"),
        ("clav_kitti", "model", {"class_path": "mine.Method"}, "this method"),
        ("overlap_transformer_nclt", "seed_everything", 0, "this dataset"),
    ],
)
def test_a_changed_protocol_gets_no_published_figures(config, option, value, reason):
    config = changed(config, option, value)
    assert figures_for(config, FULL) == []
    assert reason in why_no_figures(config, FULL)


@pytest.mark.parametrize(
    ("option", "value"),
    [("data.batch_size", 2), ("data.root", "/x"), ("trainer.limit_test_batches", 1.0), ("data.truth.radius", 30)],
)
def test_a_setting_that_leaves_the_protocol_alone_keeps_the_figures(option, value):
    assert len(values(changed("overlap_transformer_kitti", option, value))) == 4


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (FULL | {"synthetic": True}, "synthetic"),
        (FULL | {"partial": True}, "part of"),
        ({"synthetic": False, "partial": False, "BS/recall@1": 0.5}, "none of the metrics"),
    ],
)
def test_results_that_are_not_the_benchmarks_have_no_figures(results, reason):
    assert figures_for(resolved("vggt_mpr_nuscenes"), results) == []
    assert reason in why_no_figures(resolved("vggt_mpr_nuscenes"), results)


def test_a_model_that_knows_the_held_out_places_has_no_figures():
    assert "holds out" in why_no_figures(resolved("clav_nclt"), FULL | {"trained_on_test_places": True})
    assert figures_for(resolved("vggt_mpr_nuscenes"), FULL | {"trained_on_test_places": True})


def test_the_comparison_with_papers_does_not_import_torch():
    code = "import sys, placerec.papers; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manual_lists_every_published_figure():
    manual = (Path(__file__).parents[2] / "docs/reproducing.md").read_text(encoding="utf-8")
    listed = {float(number) for number in re.findall(r"\d+\.\d+", manual)}
    tables = [figures for *_, row in ROWS for figures in (row.percent, *row.baselines.values())]
    assert {percent for figures in tables for percent in figures.values() if percent} <= listed


def test_a_finished_row_is_printed_with_each_of_its_departures():
    job = SimpleNamespace(result=lambda: ({}, FULL | {"synthetic": True}), caveats={}, folder="run")
    for paper, table, row in ROWS:
        printed = " ".join(results_text([Entry(paper, table, row, job)]).split())
        departures = departures_of(paper, row)
        assert departures and [each for each in departures if each not in printed] == []


def test_a_figure_comes_with_its_tables_baselines():
    (figure,) = (each for each in figures_for(resolved("overlap_transformer_kitti"), FULL) if each.key == "recall@1")
    assert (len(figure.baselines), figure.baselines["Scan Context"]) == (7, 0.82)
