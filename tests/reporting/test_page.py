"""The page, made from outcomes and read back."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from placerec.papers.comparison import Figure
from placerec.reporting import charts, page
from placerec.reporting.page import Report
from placerec.reporting.yaw import Sweep
from tests.reporting.pages import HOSTILE, SHOWN, Page, content_of, outcome_of, text_of
from tests.support.builders import along, drive_through


def report_on(names=("set",), frames=60, offset=0.0, **labels):
    """Every other query is wrong, and all text is a user's worst."""
    road = drive_through(along((0, 0), (frames * 10, 0), step=10) + offset)
    road = replace(road, name=HOSTILE, names=np.array([f"{HOSTILE}{number}" for number in range(frames)]))
    believed = road.positions + np.outer(np.arange(frames) % 2, (-32, 0, 0))
    outcomes = [outcome_of(road, road, believed, name) for name in names]
    figures = {"recall@1": 0.5, "recall@5": 0.625, "f1_max": 0.25, "queries": frames, "partial": False}
    results = figures | {f"{name}/{key}": value for name in names for key, value in figures.items()}
    sweep = Sweep(np.arange(4)[:, None] < np.arange(12), frames)
    return Report(HOSTILE, HOSTILE, results | {"synthetic": False} | labels, outcomes, sweep, {"ckpt_path": HOSTILE})


def test_the_page_stands_alone_and_users_text_stays_text():
    with matplotlib.rc_context({"text.usetex": True}):  # a matplotlibrc of the user's must not reach the charts
        report = report_on([HOSTILE, "other"], engine=f"light {HOSTILE}")
        content = report.html()
        legend = charts.recall_chart(report.outcomes)
        assert legend.pixels().shape[2] == 3
    assert [text.get_text() for text in legend.axes.get_legend().get_texts()] == [SHOWN, "other"]

    shown = Page(content)
    for part in ("notices", "metrics", "curves", "route", "failures", "protocol"):
        assert SHOWN in shown.text(part)
    assert text_of(shown.root.find(".//title")) == f"{SHOWN} on {SHOWN}"
    assert not re.search(rb"<(script|link|iframe|object|svg)|url\(|@import", content)
    assert all(shown.part(link.get("href").removeprefix("#")) is not None for link in shown.root.iter("a"))
    for image in shown.root.iter("img"):
        assert image.get("alt") and image.get("src").startswith("data:image/")
        if "svg" in image.get("src")[:20]:
            assert "script" not in text_of(ElementTree.fromstring(content_of(image)))


def test_the_report_s_tables_hold_the_metrics():
    shown = Page(report_on().html())
    assert shown.table("retrieved") == {
        "set": {"Recall@1": "50.0", "Recall@5": "62.5", "F1 max": "25.0", "Queries": "60"}
    }
    assert shown.table("heading")["0–30°"]["Recall@1"] == "50.0"
    assert shown.table("heading")["150–180°"] == {"Recall@1": "–", "@5": "–", "Queries": "0"}
    assert [row["Recall@1"] for row in shown.table("yaw").values()] == ["0.0", "25.0", "50.0", "75.0", *["100.0"] * 8]
    assert "4 of 60 queries" in shown.text("yaw")
    assert "right (30)" in shown.text("route") and "wrong (30)" in shown.text("route")
    assert len(shown.part("failures").findall(".//img")) == 8 * 3
    assert shown.text("notices") == "" and shown.part("reranked") is None


def test_the_report_shows_published_figures_beside_ours(monkeypatch):
    figure = Figure("Paper", "Table 2", "KITTI 00", "set/recall@1", 0.906, "Mind the poses.", {"Rival": 0.82})
    monkeypatch.setattr(page, "published_for", lambda config, results: ([figure], None))
    shown = Page(report_on(frames=4).html())
    row = {"This run": "50.0", "Published": "90.6", "Difference": "−40.6", "Rival": "82"}
    assert shown.table("papers") == {"set: Recall@1": row}
    assert "Paper, Table 2: KITTI 00" in shown.text("papers") and "Mind the poses." in shown.text("papers")


@pytest.mark.slow
def test_many_sets_and_queries_in_utm_coordinates_give_a_page_of_bounded_size():
    content = report_on([f"{number}_rain" for number in range(20)], frames=2000, offset=4.8e6).html()
    shown = Page(content)
    assert len(shown.table("retrieved")) == 21 and len(shown.part("route").findall(".//img")) == 8
    assert "Of 20 sets, the 8" in shown.text("route") and "each set in rain weather" in shown.text("curves")
    assert b"x -4800000 (m)" in content_of(shown.part("route").find(".//img"))
    assert len(content) < 2e6


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser_every_picture_loads_and_nothing_overflows(tmp_path):
    (tmp_path / "report.html").write_bytes(report_on([HOSTILE, "snow"], synthetic=True).html())
    frames = "".join(f'<iframe src="report.html" width="{width}"></iframe>' for width in (360, 1280))
    script = """onload = () => document.title = Array.from(frames, ({document: page}) =>
        [page.images.length, [...page.images].filter(image => image.naturalWidth).length,
         page.documentElement.scrollWidth - page.documentElement.clientWidth, page.scripts.length])"""
    (tmp_path / "probe.html").write_text(f"<title></title><script>{script}</script>{frames}")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    document = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=300).stdout
    assert re.search(rb"<title>(.*?)<", document)[1] == b"29,29,0,0,29,29,0,0"
