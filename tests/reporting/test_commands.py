"""The report as `test` writes it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from callbacks import figures, report
from placerec.datasets import kitti
from placerec.datasets.synthetic.camera_demo import EVALUATION_LAPS, write_laps
from placerec.geometry.bev import BevProjection
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.town import Town
from tests.reporting.pages import HOSTILE, Page, picture_of, text_of
from tests.support.builders import TINY, miniature_demo

TESTS = Path(__file__).parents[1]
REPORT = "--evaluation.report", "true"


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    return miniature_demo(tmp_path_factory.mktemp("report") / "towns", spacing=3.0)


def tiny(root):
    loops = "--data.first_query", 0, "--data.exclude_frames", 30
    return "--config", "overlap_transformer_demo", "--config", TINY, "--data.root", root, *loops


def written():
    """The metrics and the page of the one run that has a report."""
    (path,) = Path("runs").glob("*/report.html")
    return json.loads(path.with_name("metrics.json").read_text()), Page(path.read_bytes())


def percent(fraction):
    return f"{100 * fraction:.1f}"


def pooled(table, column="Recall@1"):
    """How many queries of a table of groups are right."""
    return sum(round(float(row[column]) * int(row["Queries"]) / 100) for row in table.values() if row["Queries"] != "0")


@pytest.mark.slow
def test_fit_draws_and_test_reports_in_the_same_run(towns, run, caplog):
    weather = "--data.weather.fog", "light", "--evaluation.full_validation", "true"
    folder = Path(run("fit", *tiny(towns), *weather, *REPORT, "--trainer.max_epochs", 3).strip())
    events = EventAccumulator(str(folder), {"images": 0, "scalars": 0}).Reload()
    for tag in ("val/recall_at_n", "val/precision_recall", "val/02/fog/route", "val/02/fog/query_retrieved_true"):
        steps = [image.step for image in events.Images(tag)]
        assert (steps[0], steps[-1]) == (2, 6)
    (inputs,) = events.Images("train/inputs")
    assert (inputs.step, inputs.width) == (0, 30 + 8)  # a framed range image
    assert events.Scalars("val_recall@1_by_heading/0–30°")

    printed = json.loads(run("test", "--evaluation.yaw_queries", 999))
    metrics, page = written()
    assert f"Report: {folder / 'report.html'}" in caplog.messages and printed == metrics
    assert page.text("notices").startswith("Synthetic data.") and len(page.part("notices")) == 1
    assert page.part("papers").find(".//table") is None
    for name in ("clear", "fog"):
        assert page.table("retrieved")[f"00/{name}"]["Recall@10"] == percent(metrics[f"00/{name}/recall@10"])
        assert page.table("weather")[name]["@5"] == percent(metrics[f"{name}/recall@5"])
    assert pooled(page.table("heading")) == round(metrics["recall@1"] * metrics["queries"])
    sweep = page.table("yaw")
    assert list(sweep) == [f"{angle}°" for angle in range(0, 360, 30)]
    assert sweep["0°"]["Recall@1"] == sweep["180°"]["Recall@1"] == percent(metrics["clear/recall@1"])

    # Neither setting changes a figure or starts another run, and no page is lost.
    first = (folder / "report.html").read_bytes()
    assert json.loads(run("test", "--evaluation.report", "false")) == metrics
    assert list(Path("runs").iterdir()) == [folder] and (folder / "report.html").read_bytes() == first
    run("test", "--evaluation.yaw_queries", 0)
    assert "left out" in written()[1].text("yaw")
    assert [(path.name, path.read_bytes()) for path in folder.glob("earlier/*/*")] == [("report.html", first)]


@pytest.mark.slow
def test_tensorboard_figures_are_drawn_seldom_and_at_the_end(towns, run, monkeypatch):
    monkeypatch.setattr(figures, "_SECONDS_BETWEEN_DRAWINGS", 10**6)
    folder = run("fit", *tiny(towns), *REPORT, "--trainer.max_epochs", 3).strip()
    assert [image.step for image in EventAccumulator(folder).Reload().Images("val/02/route")] == [2, 6]


@pytest.mark.slow
def test_the_sweep_shows_a_method_that_depends_on_heading(towns, run, monkeypatch):
    def by_sector(self, frame):
        """The mean range in each direction."""
        sectors = (np.degrees(np.arctan2(frame.points[:, 1], frame.points[:, 0])) // 10 % 36).astype(int)
        ranges = np.bincount(sectors, np.linalg.norm(frame.points[:, :2], axis=1), 36) / np.bincount(
            sectors, None, 36
        ).clip(1)
        return np.float32(ranges / np.linalg.norm(ranges))

    monkeypatch.setattr("placerec.methods.training_free.FourierDescriptor.__call__", by_sector)
    monkeypatch.setattr("placerec.methods.training_free_module.TrainingFree.reranker", lambda self: None)
    run("test", "--config", "training_free_demo", *tiny(towns)[4:], "--data.batch_size", 5)
    recalls = {angle: float(row["Recall@1"]) for angle, row in written()[1].table("yaw").items()}
    assert recalls["0°"] > 25 and recalls["90°"] < recalls["0°"] / 3


@pytest.mark.slow
def test_the_report_shows_a_user_s_drive_with_awkward_names_and_verified_poses(towns, run, monkeypatch):
    # Noise in place of the descriptor gives the page failures to show.
    noise = np.random.default_rng(0)
    monkeypatch.setattr("placerec.methods.training_free.FourierDescriptor.__call__", lambda *_: noise.random(8, "f"))
    drive, folder = kitti.read_drive(towns, "00"), Path(HOSTILE.removesuffix(" \udcff"))
    folder.mkdir()
    for number, path in enumerate(sorted(towns.glob("sequences/00/velodyne/*"))):
        shutil.copy(path, folder / f"{folder} {number}.bin")
    np.savetxt(folder / "poses.txt", drive.T_world_lidar[:, :3].reshape(-1, 12))
    options = "--data.root", folder, "--data.truth.radius", 2, "--evaluation.verify", "true"
    run("test", "--config", "training_free_drive", *options, "--evaluation.yaw_queries", 2)
    metrics, page = written()
    assert page.text("notices") == "" and page.root.find(".//script") is None
    assert text_of(page.root.find(".//h1")) == f"Training-free method on {folder}"
    assert re.search(rf"{re.escape(folder.name)} \d+", page.text("failures"))
    second = page.table("reranked")["revisits"]
    assert second["Recall@1"] == percent(metrics["recall@1_reranked"])
    assert second["Median error (m)"] == f"{metrics['translation_error']:.2f}"
    assert pooled(page.table("heading"), "@1 re\u2011ranked") == round(
        metrics["recall@1_reranked"] * metrics["queries"]
    )


@pytest.mark.slow
def test_broken_scans_are_misses_even_if_they_break_after_the_metrics(towns, run, tmp_path, monkeypatch):
    root = Path(shutil.copytree(towns, tmp_path / "own"))
    scans = sorted(root.glob("sequences/00/velodyne/*"))
    for path in (scans[3], scans[-20]):
        path.write_bytes(b"broken")
    arguments = "test", *tiny(root), *REPORT, "--untrained", "--evaluation.yaw_queries", 999
    run(*arguments)
    metrics, page = written()
    assert all(label in page.text("notices") for label in ("Partial run.", str(scans[3]), "Untrained."))
    recall = percent(metrics["recall@1"])
    assert page.table("retrieved")["00 partial"]["Recall@1"] == page.table("yaw")["0°"]["Recall@1"] == recall
    assert "no answer (1)" in page.text("route")

    def break_all(*arguments):
        assert list(Path("runs").glob("*/metrics.json"))
        for path in scans:
            path.write_bytes(b"broken")
        report.write_report(*arguments)

    shutil.rmtree("runs")
    monkeypatch.setattr("callbacks.retrieval.write_report", break_all)
    run(*arguments)
    later, page = written()
    assert later == metrics and "Cannot be read" in page.text("failures")
    assert {row["Recall@1"] for row in page.table("yaw").values()} == {"0.0"}


@pytest.mark.slow
def test_the_report_shows_clav_on_ready_made_bevs(towns, run):
    drive, folder = kitti.read_drive(towns, "00"), Path("bevs/06/imgs")
    folder.mkdir(parents=True)
    numbers = [*range(0, 30), *range(800, 830)]  # the protocol's database and queries
    poses = np.tile(np.eye(4), (830, 1, 1))
    for index, number in enumerate(numbers):
        poses[number] = drive.T_world_lidar[index % 30]
        Image.fromarray(BevProjection(60)(drive[index].points)).save(folder / f"{number:06d}.png")
    np.savetxt(folder.parent / "pose.txt", poses[:, :3].reshape(-1, 12))
    configs = "--config", "clav_kitti_bev", "--config", TESTS / "configs/tiny_clav.yaml"
    run("test", *configs, "--data.root", "bevs", "--untrained", *REPORT)
    _, page = written()
    assert "Untrained." in page.text("notices")
    assert "8 of 30 queries" in page.text("yaw") and len(page.table("yaw")) == 12
    assert np.ptp(picture_of(page.part("failures").find(".//img"))) > 0


@pytest.mark.slow
def test_the_report_of_a_camera_method_has_photos_and_no_yaw_sweep(run):
    with synthetic_dataset(Path("towns")) as folder:
        write_laps(folder, "00", Town(0, blocks=1), list(EVALUATION_LAPS.values())[:2], 15.0)
    configs = "--config", "vggt_mpr_demo", "--config", TESTS / "configs/tiny_vggt_mpr.yaml"
    run("test", *configs, "--data.root", "towns", "--data.truth.radius", 12, "--untrained", *REPORT)
    metrics, page = written()
    assert "Light engine." in page.text("notices") and "does not apply" in page.text("yaw")
    assert page.table("weather")["rain"]["@1 re\u2011ranked"] == percent(metrics["recall@1_reranked"])
    first = page.part("failures").find(".//article")
    assert [picture_of(image).format for image in first.iter("img")] == ["JPEG", "PNG"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 7])  # with one, a rank has nothing to turn
def test_two_ranks_write_the_same_report_as_one(towns, run, queries):
    arguments = "test", "--config", "training_free_demo", *tiny(towns)[4:], "--evaluation.yaw_queries", queries
    two = "--trainer.accelerator", "cpu", "--trainer.devices", 2, "--trainer.strategy", "ddp"
    subprocess.run([sys.executable, TESTS.parent / "main.py", *map(str, arguments + two)], check=True, timeout=600)
    _, shared = written()
    shutil.rmtree("runs")
    run(*arguments)
    for part in ("yaw", "conditions", "metrics"):
        assert shared.table(part) == written()[1].table(part)


@pytest.mark.slow
def test_the_report_shows_a_real_drive_that_is_revisited_in_reverse(shared, run):
    run("test", "--config", "training_free_drive", "--data.root", shared / "nclt_drive", "--evaluation.yaw_queries", 4)
    headings = written()[1].table("heading")
    assert [int(row["Queries"]) for row in headings.values()] == [0, 0, 2, 5, 16, 114]


def test_a_negative_number_of_yaw_queries_is_refused(refusal):
    assert "--evaluation.yaw_queries must be" in refusal(
        "test", "--config", "training_free_demo", "--evaluation.yaw_queries", -1
    )
