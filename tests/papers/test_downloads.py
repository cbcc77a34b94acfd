import shutil

import pytest

from placerec.papers.reproduction.downloads import Download, find_downloads, stamp_of


def roots(data):
    found = find_downloads(data, data / "runs")
    return {name: each.root for name, each in found.items() if isinstance(each, Download)}


@pytest.mark.slow
def test_datasets_are_recognised_by_content(simulated, tmp_path):
    names = {"kitti": "KITTI odometry", "ford": "dearborn", "haomo": "Beijing", "nclt": "umich", "nuscenes": "v1"}
    for dataset, name in names.items():
        (tmp_path / name).symlink_to(simulated(dataset) / dataset)
    (tmp_path / "notes").mkdir()
    assert roots(tmp_path) == {dataset: tmp_path / name for dataset, name in names.items()}


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["kitti", "ford", "haomo", "nclt", "nuscenes"])
def test_the_data_folder_may_itself_be_one_dataset(dataset, simulated):
    root = simulated(dataset) / dataset
    assert roots(root) == {dataset: root}


@pytest.mark.slow
def test_among_copies_of_a_dataset_only_the_named_or_the_only_real_one_is_used(simulated, tmp_path):
    def add_real(name):
        shutil.copytree(tmp_path / "demo", tmp_path / name, ignore=shutil.ignore_patterns("SYNTHETIC", "image_*"))

    (tmp_path / "demo").symlink_to(simulated("kitti") / "kitti")
    add_real("mine")
    assert roots(tmp_path) == {"kitti": tmp_path / "mine"}
    add_real("ford")  # a conversion to KITTI's layout
    add_real("theirs")
    assert roots(tmp_path) == {"ford": tmp_path / "ford"}
    assert "each hold kitti" in find_downloads(tmp_path, tmp_path / "runs")["kitti"]
    (tmp_path / "kitti").symlink_to("theirs")
    assert roots(tmp_path)["kitti"] == tmp_path / "kitti"


def test_a_stamp_follows_links_and_survives_their_loops(tmp_path):
    (root := tmp_path / "root").mkdir()
    (scans := tmp_path / "scans").mkdir()
    (root / "scans").symlink_to(scans)
    (scans / "up").symlink_to(root)
    (root / "dangling").symlink_to("absent")
    empty = stamp_of(root)
    (scans / "0.bin").touch()
    assert stamp_of(root) != empty == stamp_of(root, [scans])
