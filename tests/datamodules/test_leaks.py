"""No shipped config trains on a frame that it scores, or chooses its checkpoint on a test query.

Frames are told apart by their scan's file and their position, not by the roles or ids that made the split.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import yaml
from jsonargparse import ArgumentParser

from datamodules import splitting
from datamodules.base import PlaceDataModule
from datamodules.drive import DriveDataModule
from datamodules.kitti import KittiDataModule
from datamodules.nclt import NcltDataModule
from datamodules.sessions import SessionsDataModule
from datamodules.splitting import refuse_seen_queries
from placerec.datasets.pooled import parts_of
from placerec.errors import ConfigError, DataError
from placerec.methods.history import TrainingHistory
from placerec.retrieval import matching
from tests.datamodules.layouts import add_sessions, write_drive, write_layout
from tests.support.builders import TINY

REPOSITORY = Path(__file__).parents[2]
DATASETS = {path.stem for path in (REPOSITORY / "docs/datasets").glob("*.md")}
NOT_OF_THE_SPLIT = "sampling", "augmentation", "batch_size", "num_workers"


def data_section(path):
    config = yaml.safe_load(path.read_text())
    data = config.get("data", {}) if isinstance(config, dict) else {}
    settings = {key: value for key, value in data.get("init_args", {}).items() if key not in NOT_OF_THE_SPLIT}
    return data.get("class_path"), settings


def shipped_splits():
    """Each config that trains, alone and under each overlay that may change its split. Equal ones come once."""
    paths, cases = sorted((REPOSITORY / "configs").rglob("*.yaml")), {}
    sections = {
        path: data_section(path)
        for path in paths
        if not path.stem.startswith(("training_free", "scan_context"))
        and not path.stem.endswith("_sites")  # The simulated sites are no files, and have a test of their own.
    }
    overlays = {path.stem: settings for path, (class_path, settings) in sections.items() if settings and not class_path}
    for path, (class_path, settings) in sections.items():
        for name, overlay in {"": {}, **overlays}.items() if class_path else ():
            if DATASETS & set(name.split("_")) <= {dataset_of(class_path)}:
                marks = [pytest.mark.slow] if overlay else []
                case = pytest.param(class_path, [settings, overlay], id=f"{path.stem}+{name}".strip("+"), marks=marks)
                cases.setdefault(repr((class_path, settings | overlay)), case)
    return list(cases.values())


def dataset_of(class_path):
    return class_path.split(".")[1]


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    @cache
    def layout(dataset):
        write_layout(dataset, root := tmp_path_factory.mktemp(dataset))
        return root

    return lambda dataset: layout("kitti" if dataset == "demo" else dataset)


@pytest.fixture(autouse=True)
def overlap_by_distance(monkeypatch):
    """The scans are placeholders, so frames overlap where they are close."""

    def overlaps(rule, queries, database, pairs):
        return 1.0 * (np.linalg.norm(queries.positions[pairs[:, 0]] - database.positions[pairs[:, 1]], axis=1) < 10)

    monkeypatch.setattr(matching.MatchRule, "_cached_overlaps", overlaps)


@cache
def parser_of(class_path):
    parser = ArgumentParser(exit_on_error=False)
    module, _, name = class_path.rpartition(".")
    parser.add_class_arguments(getattr(import_module(module), name), "data")
    return parser


def datamodule(class_path, layers, root):
    parser, settings = parser_of(class_path), None
    for layer in [*layers, {"root": str(root)}]:
        settings = parser.parse_object({"data": layer}, settings)
    data = parser.instantiate_classes(settings).data
    if isinstance(data, SessionsDataModule):
        add_sessions(data)
    return data


def files_of(drives, root):
    path = re.compile(rf"{re.escape(str(root))}[^:]*")
    return {path.search(drive.fingerprint(index))[0] for drive in drives for index in range(len(drive))}


def metres_apart(trained, queries):
    gaps = [
        np.linalg.norm(a.positions[:, None, :2] - b.positions[:, :2], axis=2).min(initial=np.inf)
        for a in trained
        for pool in queries
        for b in parts_of(pool)
        if a.world == b.world
    ]
    return min(gaps, default=np.inf)


def scored(data: PlaceDataModule, stage):
    data.setup(stage)
    return data.protocols


def require_no_leak(data):
    validation, test = scored(data, "validate"), scored(data, "test")
    versions = [data.conditions(drive) for drive in data.trained_drives]
    trained = files_of([drive for each in versions for drive in (each.clear, *each.seen)], data.root)
    validating, searched, tested = (
        files_of([getattr(protocol, side) for protocol in protocols], data.root)
        for protocols, side in ((validation, "queries"), (validation, "database"), (test, "queries"))
    )
    assert trained and validating and tested
    assert not tested & trained, "test queries are trained on"
    assert not validating & trained, "validation queries are trained on"
    assert not tested & (validating | searched), "validation uses test queries"
    return validation, test


@pytest.mark.parametrize(("class_path", "layers"), shipped_splits())
def test_no_config_leaks_test_frames_into_training(class_path, layers, layout):
    dataset = dataset_of(class_path)
    try:
        data = datamodule(class_path, layers, layout(dataset))
    except ConfigError as refusal:  # an overlay may contradict a config, and then nothing runs
        assert layers[1] and re.search("negative_radius|one role only", str(refusal))
        return
    validation, test = require_no_leak(data)

    apart = metres_apart(data.trained_drives, [protocol.queries for protocol in test])
    promised = {"drive": 25, "kitti": 50, "demo": np.inf, "camera_demo": np.inf, "kitti_bev": np.inf, "ford": np.inf}
    if dataset in promised:
        assert apart >= promised[dataset]
    elif data.protocol_name == "clav":
        assert apart >= 15
    else:
        assert "raining and test share places" in (REPOSITORY / f"docs/datasets/{dataset}.md").read_text()
    if dataset in ("nclt", "boreas") and data.protocol_name == "clav":
        assert metres_apart(data.trained_drives, [each.queries for each in validation]) >= 15
    if dataset in ("drive", "kitti_bev") or validation[0].name.startswith("augmented"):
        assert metres_apart(data.trained_drives, [each.queries.select(each.has_match) for each in validation]) >= 25


def test_the_leak_check_covers_every_config_with_a_datamodule():
    covered = {case.values[0] for case in shipped_splits()}
    assert {dataset_of(class_path) for class_path in covered} >= DATASETS | {"demo", "camera_demo"}
    assert any("kitti_bevplace" in case.id for case in shipped_splits())


def test_the_leak_check_finds_each_kind_of_leak(layout, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="test queries are trained on"):
        patch.setattr(KittiDataModule, "_apart_from_queries", lambda self, drive: drive)
        require_no_leak(KittiDataModule(layout("kitti"), protocol="clav", train=[1], test=[1], spacing=3))

    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="validation queries are trained on"):
        hold_out_end = splitting.hold_out_end
        patch.setattr(splitting, "hold_out_end", lambda drives, *rest: (drives, hold_out_end(drives, *rest)[1]))
        require_no_leak(KittiDataModule(layout("kitti"), validation=[]))

    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="validation uses test queries"):
        patch.setattr(NcltDataModule, "validation_protocols", NcltDataModule.test_protocols)
        require_no_leak(NcltDataModule(layout("nclt")))


def test_a_drive_without_revisits_does_not_leak_and_its_moved_queries_are_known_again(tmp_path):
    write_drive(tmp_path, [(0, 0), (900, 0)])
    data = DriveDataModule(tmp_path)
    _, test = require_no_leak(data)
    assert metres_apart(data.trained_drives, [test[0].queries]) >= 25
    refuse_seen_queries(test, TrainingHistory(data.trained_drives[0].frame_ids))
    with pytest.raises(DataError, match="trained or validated"):
        refuse_seen_queries([test[0].thinned(9)], TrainingHistory(data.drive.frame_ids))


@pytest.mark.parametrize(
    "option",
    [
        ("--monitor", "test/recall@1"),
        ("--trainer.callbacks", '[{"class_path": "EarlyStopping", "init_args": {"monitor": "test/auc"}}]'),
    ],
)
def test_a_test_figure_cannot_be_monitored(layout, refusal, option):
    message = refusal("fit", "-c", "overlap_transformer_demo", "-c", TINY, "--data.root", layout("demo"), *option)
    assert "test/" in message and "val/" in message
    assert not list(Path().glob("runs/*/checkpoints/*"))
