import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from placerec.datasets import kitti
from placerec.papers.reproduction import jobs
from placerec.papers.tables import PAPERS
from placerec.training.resuming import Record
from tests.papers.faults import VARIABLE

HERE = Path(__file__).parent
MAIN = HERE.parents[1] / "main.py"
TINY = [
    f"--config={overlay}"
    for overlay in (
        f"overlap_transformer:{HERE.parent}/configs/tiny_overlap_transformer.yaml",
        f"overlap_transformer:{HERE.parent}/configs/by_distance.yaml",
        f"clav:{HERE.parent}/configs/tiny_clav.yaml",
        f"vggt_mpr:{HERE.parent}/configs/tiny_vggt_mpr.yaml",
        *(
            f"{scope}:{HERE.parent}/configs/sparse_loops.yaml"
            for scope in ("overlap_transformer_kitti", "ford", "vggt_mpr_kitti")
        ),
    )
]
KITTI, FORD = "overlap_transformer_kitti+kitti_paper_sequences", "overlap_transformer_ford"


def cells(text):
    """The lines of the printed tables, by row and metric: published, ours and what ours is from."""
    lines = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    return {(line[0], line[1]): line[2:] for line in lines if len(line) == 5}


def test_reproduce_trains_and_tests_a_row_and_prints_its_figure(simulated, run, launched):
    printed = run("reproduce", simulated("kitti") / "kitti", "--dataset=kitti", "--table=loops", *TINY)
    assert launched == [("fit", KITTI), ("test", KITTI)]
    (metrics,) = Path("runs/reproduce").glob("*/*/metrics.json")
    ours = f"{100 * json.loads(metrics.read_text())['recall@1']:.2f}"
    assert cells(printed)["KITTI 00", "recall@1"][:2] == ["90.6", ours]


@pytest.mark.slow
def test_reproduce_resumes_after_an_interruption_and_then_reruns_nothing(simulated, run, launched, capsys):
    stop = '--trainer.callbacks=[{"class_path": "tests.papers.faults.StopReproduce"}]'
    command = "reproduce", simulated("kitti", "ford"), "--table=loops", *TINY, stop, "--trainer.max_epochs", "2"
    stopped = subprocess.run(
        [sys.executable, MAIN, *command], env=os.environ | {VARIABLE: "1"}, capture_output=True, text=True, timeout=500
    )
    assert stopped.returncode == 130 and "Traceback" not in stopped.stderr, stopped.stderr
    assert cells(stopped.stdout)["KITTI 00", "recall@1"] == ["90.6", "-", "not run yet"]
    (folder,) = Path("runs/reproduce").iterdir()
    assert b"Starting epoch 1" in (folder / "log.txt").read_bytes()
    assert f"resume {KITTI}" in run(*command, "--list")

    launch, messages = jobs.launch, []
    jobs.launch = lambda *arguments: launch(*arguments) or messages.append(capsys.readouterr().err)
    printed = run(*command)
    assert re.findall(r"Starting epoch (\d)", "".join(messages)) == ["1"]
    assert launched == [("fit", KITTI), ("test", KITTI), ("test", FORD)]
    for row, name, published in ("KITTI 00", KITTI, "90.6"), ("Ford, zero-shot", FORD, "91.4"):
        (metrics,) = Path("runs/reproduce").glob(f"{name}-*/*/metrics.json")
        ours = f"{100 * json.loads(metrics.read_text())['recall@1']:.2f}"
        assert cells(printed)[row, "recall@1"] == [published, ours, "SYNTHETIC, PARTIAL, CHANGED: not a reproduction"]

    assert run(*command, "--data.num_workers=0") == printed
    assert len(launched) == 3


@pytest.mark.slow
def test_a_failing_row_stops_neither_the_others_nor_a_later_try(simulated, run, launched, capsys, monkeypatch):
    monkeypatch.setenv("PLACEREC_VGGT", "absent.safetensors")
    command = "reproduce", simulated("kitti", "nuscenes", "nclt"), "--table=recall", *TINY
    Path("light.yaml").write_text("model: {init_args: {engine: {name: light}, reranking: {candidates: 0}}}")
    Path("vggt.yaml").write_text("model: {init_args: {images: {height: 140, width: 140}}}")
    for _ in range(2):
        with pytest.raises(SystemExit, match="vggt_mpr_nuscenes, vggt_mpr_nclt failed"):
            run(*command, "--config=kitti:light.yaml", "--config=nuscenes:vggt.yaml")
        printed = capsys.readouterr().out
        assert cells(printed)["nuScenes", "BS/recall@1_reranked"] == ["98.28", "-", "FAILED"]
        assert cells(printed)["KITTI 00", "recall@1_reranked"][2].startswith("SYNTHETIC")
        assert "absent.safetensors" in printed
    failing = "fit", "vggt_mpr_nuscenes"
    assert launched == [failing, ("fit", "vggt_mpr_kitti"), ("test", "vggt_mpr_kitti"), failing]


@pytest.mark.slow
def test_a_failed_job_reports_the_reason_from_its_process(tmp_path, capfd):
    reason = jobs.launch(["fit", "--config", "no_such_method"], tmp_path / "log.txt")
    assert reason.startswith("no_such_method: no such config")
    assert reason in capfd.readouterr().err and reason in (tmp_path / "log.txt").read_text()
    assert jobs.launch(["--help"], tmp_path / "log.txt") is None


@pytest.fixture
def pretended(monkeypatch):
    """Runs that only write their files, as a full benchmark on real data would. Returns the metrics that they write."""
    from tests.papers.test_comparison import resolved

    metrics = {"synthetic": False, "partial": False, "recall@1": 0.875}

    def launch(arguments, log_file):
        (run := log_file.parent / "run/checkpoints").mkdir(parents=True, exist_ok=True)
        (run / "best.ckpt").touch()
        Record({}, finished=True).save(run.parent)
        config = resolved("overlap_transformer_kitti") | {"ckpt_path": "best.ckpt"}
        if "ford" in log_file.parent.name:
            config["data"] = resolved("overlap_transformer_ford")["data"]
        (run.parent / "config.yaml").write_text(json.dumps(config))
        (run.parent / "metrics.json").write_text(json.dumps(metrics))

    monkeypatch.setattr(jobs, "launch", launch)
    return metrics


@pytest.fixture
def data(simulated, tmp_path, monkeypatch):
    """KITTI with every training sequence, and Ford, neither marked as synthetic, and taken to be of full length."""
    data = tmp_path / "data"
    for name in ("kitti", "ford"):
        shutil.copytree(simulated(name) / name, data / name, ignore=shutil.ignore_patterns("SYNTHETIC", "image_*"))
    for number in range(5, 11):
        shutil.copytree(data / "kitti/sequences/03", data / f"kitti/sequences/{number:02d}")
        shutil.copy(data / "kitti/poses/03.txt", data / f"kitti/poses/{number:02d}.txt")
    lengths = {f"kitti/{path.stem}": len(path.read_bytes().splitlines()) for path in data.glob("kitti/poses/*.txt")}
    monkeypatch.setattr(kitti, "FRAMES", lengths)
    return data


@pytest.mark.slow
def test_only_the_whole_unchanged_benchmark_counts_as_a_reproduction(data, run, pretended):
    def labels(*options):
        table = cells(run("reproduce", data, "--table=loops", *options))
        return [table[row, "recall@1"][2].partition(":")[0] for row in ("KITTI 00", "Ford, zero-shot")]

    assert labels("--trainer.devices=2", "--trainer.max_epochs=100") == ["full benchmark"] * 2
    assert labels("--trainer.max_epochs=1") == ["CHANGED"] * 2
    assert labels("--config=kitti:variants/no_transformer") == ["CHANGED"] * 2  # Ford's model is KITTI's
    kitti.FRAMES["kitti/00"] += 1
    assert labels() == ["PARTIAL"] * 2
    kitti.FRAMES["kitti/00"] -= 1
    (data / "kitti/sequences/02").rename(data / "aside")  # it chooses the checkpoint
    assert labels() == ["PARTIAL"] * 2
    (data / "aside").rename(data / "kitti/sequences/02")
    shutil.rmtree(data / "kitti/sequences/07")
    assert labels() == ["PARTIAL"] * 2
    (data / "kitti/SYNTHETIC").touch()
    assert labels() == ["SYNTHETIC, PARTIAL"] * 2
    pretended["partial"] = True
    assert "Only part of the test" in run("reproduce", data, "--table=loops", "--seed_everything=1")


def test_only_a_training_that_came_to_its_end_is_tested(tmp_path, monkeypatch):
    for name, finished in ("older", True), ("younger", False):
        (tmp_path / name / "checkpoints").mkdir(parents=True)
        (tmp_path / name / "checkpoints/best.ckpt").touch()
        Record({}, finished).save(tmp_path / name)
    commands = []
    monkeypatch.setattr(jobs, "launch", lambda arguments, _: commands.append(arguments))
    (job := jobs.Job("mine", tmp_path, [])).run()
    assert [(each[0], each[-1]) for each in commands] == [
        ("test", f"--ckpt_path={tmp_path}/older/checkpoints/best.ckpt")
    ]
    assert "scored nothing" in job.failure


@pytest.mark.slow
def test_changed_data_or_settings_never_reuse_a_result(data, run, pretended):
    def finished(*options):
        plan = run("reproduce", data, "--table=loops", "--config=mine.yaml", "--list", *options)
        return ["finished" in line for line in plan.splitlines()[1:]]

    Path("mine.yaml").write_text("trainer: {max_epochs: 3}")
    run("reproduce", data, "--table=loops", "--config=mine.yaml")
    (data / "kitti/.DS_Store").touch()
    Path("mine.yaml").write_text("# A comment changes nothing.\ntrainer:\n  max_epochs: 3\n")
    assert finished() == finished("--data.batch_size", 3) == [True, True]
    assert finished("--model.optimization.learning_rate", 0.1) == finished("--seed_everything", 1) == [False, False]
    Path("mine.yaml").write_text("trainer: {max_epochs: 4}")
    assert finished() == [False, False]
    assert finished("--trainer.max_epochs", 3) == [True, True]

    def rewrite(path):
        shutil.copy(path, path.with_suffix(".new"))
        with path.with_suffix(".new").open("ab") as file:
            file.write(bytes(16))
        path.with_suffix(".new").replace(path)

    rewrite(next(data.glob("ford/*-1/SCANS/*.mat")))
    assert finished("--trainer.max_epochs", 3) == [True, False]
    run("reproduce", data, "--table=loops", "--config=mine.yaml")
    rewrite(data / "kitti/sequences/03/velodyne/000002.bin")
    assert finished() == [False, False]


def test_the_plan_says_what_it_skips_and_why(data, run, refusal):
    plan = run("reproduce", data, "--list")
    assert f"skip: no haomo under {data}" in plan and "has no camera images" in plan
    assert plan.count("train and test clav_kitti+clav_paper_cost ") == 1 and plan.count("shares the run") == 2
    shutil.rmtree(data / "kitti/sequences/00")
    plan = run("reproduce", data, "--list", "--table=loops")
    assert "none of the test drives 00" in plan and f"test {FORD} with the model of {KITTI}" in plan
    assert "needs a model trained on another dataset" in run("reproduce", data / "ford", "--list", "--dataset=ford")
    assert "no row can run" in refusal("reproduce", data, "--table=haomo")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--data.root", "elsewhere"], "chosen for each row"),
        (["--trainer.default_root_dir=x"], "chosen for each row"),
        (["--trainer.devices"], "has no value"),
        (["--data.test", "[1"], "--data.test: not valid YAML"),
        (["--config", "clva:variants/clav_bridge"], "is no scope"),
        (["--config", "absent.yaml"], "no such config"),
        (["--paper=clav", "--table=loops"], "No row"),
        (["--out", "data/kitti/results"], "lies in the dataset"),
    ],
)
def test_reproduce_refuses_a_wrong_option_before_any_work(options, reason, simulated, refusal):
    Path("data").symlink_to(simulated("kitti"))
    assert reason in refusal("reproduce", "data", *options)
    assert "is no folder" in refusal("reproduce", "absent")


@pytest.mark.slow
def test_reproduce_runs_every_row_of_every_table(simulated, run, launched):
    data = simulated("kitti", "ford", "haomo", "nclt", "boreas", "nuscenes")
    table = cells(run("reproduce", data, *TINY, "--config=vggt_mpr:variants/vggt_mpr_light"))
    for row in (row for paper in PAPERS for each in paper.tables for row in each.rows):
        for key, percent in row.percent.items():
            published, ours, label = table[row.title, key]
            assert published == ("-" if percent is None else f"{percent:g}")
            assert 0 <= float(ours) <= 100 and label.startswith("SYNTHETIC")
    assert len(launched) == len(set(launched))
    assert [command for command, _ in launched].count("fit") == 19
