"""After any change to a file or a setting, the cache gives what an empty one would."""

import json
import shutil
import zlib
from dataclasses import astuple, fields, replace
from itertools import count
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from datamodules.loading.frames import load_input
from placerec.cache import digest
from placerec.datasets import bev_images, boreas, ford, kitti, nclt, nuscenes
from placerec.datasets.adverse import in_simulated_weather, in_stored_weather, with_nearest_scans
from placerec.datasets.augmented import augmented_drive
from placerec.datasets.recording import odometry, read_recording
from placerec.geometry.bev import BevProjection
from placerec.geometry.range_image import RangeProjection
from placerec.methods.clav import BevPreprocessor
from placerec.methods.clav_latents import LatentSource
from placerec.methods.overlap_transformer import RangeImagePreprocessor
from placerec.methods.vggt_mpr import masks
from placerec.methods.vggt_mpr.engine import EngineSettings
from placerec.methods.vggt_mpr.light_engine import LightEngine
from placerec.methods.vggt_mpr.vggt.weights import RELEASES
from placerec.methods.vggt_mpr.vggt_engine import VggtEngine
from placerec.nn.clav import ClavNetwork, HeadSettings
from placerec.nn.denoising.latent import DenoiserSettings
from placerec.nn.dinov2 import EncoderSettings, FrozenDinov2
from placerec.nn.latent_stores import DiskStore
from placerec.retrieval.matching import MatchRule
from tests.datamodules.layouts import SCAN, write_layout, write_poses
from tests.methods.vggt_mpr.weights import TINY_SHAPE, write_checkpoint

RANGES = RangeImagePreprocessor(RangeProjection(8, 30, 10.0, -10.0, 12.0), 8, "metres")
BEV = BevPreprocessor(BevProjection(16, 20.0, -3.0, 5.0, 128))
IMAGES = np.random.default_rng(0).integers(256, size=(2, 1, 140, 140, 3), dtype=np.uint8)


@pytest.fixture
def require_fresh(tmp_path, monkeypatch):
    """Calls a function with the cache of all earlier calls and with an empty one. Its result must be a new one."""
    empty_caches, results = count(), []

    def require_fresh(compute):
        monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / f"empty{next(empty_caches)}"))
        expected = np.asarray(compute())
        monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "used"))
        np.testing.assert_array_equal(compute(), expected)
        assert any((tmp_path / "used").rglob("*.npy")), "nothing is cached"
        assert not any(np.array_equal(expected, earlier) for earlier in results), "the change had no effect"
        results.append(expected)

    return require_fresh


def each_changed(settings):
    """Copies of a dataclass with one number or flag changed, for every such field."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    changed = {
        name: not value if isinstance(value, bool) else type(value)(value / 2)
        for name, value in values.items()
        if isinstance(value, int | float)
    }
    return [replace(settings, **{name: value}) for name, value in changed.items()]


def rewrite_keeping_size_and_time(path, content):
    """As `cp -p` or `rsync -t` would."""
    (copy := path.with_name("copy")).write_bytes(content)
    shutil.copystat(path, copy)
    shutil.copy2(copy, path)
    copy.unlink()


@pytest.fixture
def sequence(tmp_path):
    (folder := tmp_path / "kitti/sequences/00/velodyne").mkdir(parents=True)
    (folder.parent / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0")
    write_poses(folder.parent / "poses.txt", [(0, 0), (1, 0), (2, 0)])
    for number in range(3):
        scan = np.random.default_rng(number).uniform([-20, -20, -2, 0], [20, 20, 2, 1], (9000, 4))
        scan.astype(np.float32).tofile(folder / f"{number:06d}.bin")
    return folder.parent


def read(sequence):
    return kitti.read_drive(sequence, "00")


def test_arrays_with_the_same_bytes_are_different_keys():
    zeros = np.zeros(8, np.uint8)
    keys = [zeros], [zeros.reshape(2, 4)], [zeros.view(np.int64)], [zeros[:4], zeros[4:]], ["a", "b"], ["ab"]
    assert len(set(map(digest, keys))) == len(keys)


def test_inputs_follow_every_setting(sequence, require_fresh):
    for preprocess in [
        *(RANGES, replace(RANGES, rows=4), replace(RANGES, values="log"), BEV),
        *(replace(own, projection=other) for own in (RANGES, BEV) for other in each_changed(own.projection)),
    ]:
        require_fresh(lambda preprocess=preprocess: load_input(read(sequence), 0, preprocess))


def test_inputs_follow_the_scan_its_weather_and_its_view(sequence, tmp_path, require_fresh):
    (stored := tmp_path / "weather/Rain/test/heavy/00/rain_velodyne").mkdir(parents=True)
    views = [
        lambda drive: drive,
        lambda drive: in_simulated_weather(drive, "fog", "light"),
        lambda drive: in_simulated_weather(drive, "fog", "heavy"),
        lambda drive: in_simulated_weather(drive, "snow", "heavy"),
        lambda drive: in_stored_weather(drive, tmp_path / "weather", "rain", "heavy"),
        augmented_drive,
    ]
    for number in (1, 2):
        content = (sequence / f"velodyne/00000{number}.bin").read_bytes()
        rewrite_keeping_size_and_time(sequence / "velodyne/000000.bin", content)
        (stored / "000000.bin").write_bytes(content[:16_000])
        for view in views:
            require_fresh(lambda view=view: load_input(view(read(sequence)), 0, BEV))
    for x in (3, 4):
        write_poses(sequence / "poses.txt", [(0, 0), (x, 0), (9, 0)])
        require_fresh(lambda: load_input(with_nearest_scans(read(sequence), read(sequence).select(np.s_[1:])), 0, BEV))


def test_overlaps_follow_scans_poses_calibration_and_rule(sequence, require_fresh):
    def overlaps(rule=MatchRule(min_overlap=0.1), pairs=((0, 1), (1, 2)), projection=RANGES.projection):
        drive = replace(read(sequence), sensor=replace(kitti.SENSOR, projection=projection))
        require_fresh(lambda: rule._cached_overlaps(drive, drive, np.array(pairs)))

    fine = RangeProjection(32, 200, 10.0, -10.0, 25.0)
    overlaps()
    overlaps(pairs=((0, 2), (1, 2)))
    overlaps(MatchRule(tolerance=2.0))
    overlaps(projection=fine)
    overlaps(MatchRule(denominator="smaller"), projection=fine)
    write_poses(sequence / "poses.txt", [(0, 0), (1, 3), (2, 0)])
    overlaps()
    (sequence / "calib.txt").write_text("Tr: 0 -1 0 0 1 0 0 0 0 0 1 0")
    overlaps()
    rewrite_keeping_size_and_time(sequence / "velodyne/000001.bin", (sequence / "velodyne/000000.bin").read_bytes())
    overlaps()


def test_a_passing_fault_of_the_disk_is_not_cached_in_the_labels(sequence, monkeypatch):
    rule, drive = MatchRule(min_overlap=0.0), read(sequence)
    with monkeypatch.context() as patch:
        patch.setattr(np, "fromfile", Mock(side_effect=OSError(5, "Input/output error")))
        assert [verdict.nnz for verdict in rule.verdicts(drive, drive)] == [0, 9]
    assert [verdict.nnz for verdict in rule.verdicts(drive, drive)] == [9, 0]


def test_a_deskewed_scan_follows_its_poses_times_and_mount(tmp_path, require_fresh):
    (root := tmp_path / "drive").mkdir()
    for number in range(3):
        np.save(root / f"{number}.npy", np.rec.fromarrays([*SCAN.T[:3], np.linspace(0, 0.1, 40)], names="x,y,z,time"))

    def check(step, period, **options):
        write_poses(root / "poses.txt", np.arange(3)[:, None] * [step, 0])
        np.savetxt(root / "times.txt", np.arange(3) * period)
        require_fresh(lambda: load_input(read_recording(root, **options), 1, RANGES))

    check(1, 0.1)
    check(2, 0.1)
    check(1, 0.3)
    check(1, 0.1, deskew=False)
    check(1, 0.1, extrinsic="0 0 0 0 0 1 0")


def test_a_ready_made_image_follows_its_file_scale_and_turn(tmp_path, require_fresh):
    (folder := tmp_path / "bev/00/imgs").mkdir(parents=True)
    write_poses(folder.parent / "pose.txt", [(0, 0)])
    for image in IMAGES[:, 0]:
        Image.fromarray(image).save(folder / "0.png")
        for options in ((0.4, False), (0.8, False), (0.4, True)):
            drive = augmented_drive(bev_images.read_drive(tmp_path / "bev", "00", *options))
            require_fresh(lambda drive=drive: load_input(drive, 0, BEV))


@pytest.mark.slow
def test_odometry_follows_the_scans_and_their_reach(sequence, require_fresh):
    def check(reach=50.0):
        scans = read_recording(sequence).source.scans
        require_fresh(lambda: odometry.estimate_poses(scans, None, reach))

    check()
    check(reach=20.0)
    rewrite_keeping_size_and_time(sequence / "velodyne/000001.bin", (sequence / "velodyne/000000.bin").read_bytes())
    check()


def test_nclts_index_follows_its_poses_and_its_scans(tmp_path, require_fresh):
    write_layout("nclt", root := tmp_path / "nclt")
    poses = next(root.rglob("groundtruth_2012-01-08.csv"))
    for change in (
        lambda: None,
        lambda: np.savetxt(poses, np.loadtxt(poses, delimiter=",") + np.eye(7)[1]),
        lambda: sorted(root.glob("2012-01-08/velodyne_sync/*"))[5].unlink(),
    ):
        change()
        require_fresh(lambda: nclt.read_drive(root, "2012-01-08").positions)


def test_fords_index_follows_its_files(tmp_path, require_fresh):
    write_layout("ford", root := tmp_path / "ford")
    first, *others = sorted(root.glob("*-2/SCANS/*"))
    for path in others[5:]:
        path.unlink()
    for path in others[:2]:
        shutil.copy(path, first)
        require_fresh(lambda: ford.read_drive(root, "2").positions)


def test_nuscenes_index_follows_poses_and_calibration(tmp_path, require_fresh):
    write_layout("nuscenes", root := tmp_path / "nuscenes")
    for table in ("ego_pose", "ego_pose", "calibrated_sensor"):
        rows = json.loads((path := root / f"v1.0-trainval/{table}.json").read_text())
        path.write_text(json.dumps([row | {"translation": np.add(row["translation"], 1).tolist()} for row in rows]))
        require_fresh(lambda: nuscenes.read_drive(root, "boston-seaport").positions)


def test_a_boreas_scan_follows_its_velocity_and_calibration(tmp_path, require_fresh):
    write_layout("boreas", root := tmp_path / "boreas")
    folder = root / "boreas-2021-04-08-12-44"
    for scan in folder.glob("lidar/*"):
        np.column_stack([SCAN, np.zeros(40), np.linspace(-0.05, 0.05, 40)]).astype(np.float32).tofile(scan)
    poses = folder / "applanix/lidar_poses.csv"
    for change in (
        lambda: None,
        lambda: np.savetxt(poses, np.loadtxt(poses, delimiter=",", skiprows=1) + 5 * np.eye(13)[4]),
        lambda: np.savetxt(folder / "calib/T_applanix_lidar.txt", np.eye(4)),
    ):
        change()
        require_fresh(lambda: load_input(boreas.read_drive(root, folder.name), 0, RANGES))


def test_latents_follow_the_image_and_the_encoder(require_fresh):
    settings = EngineSettings("light", pooling=1, bfloat16=False, dinov2_blocks=1, dinov2_pretrained=False)
    engine, image = LightEngine(settings, (28, 56)), IMAGES[0, :, :28, :56]
    for each, images in [
        (engine, image),
        (engine, IMAGES[1, :, :28, :56]),
        (LightEngine(settings, (56, 28)), image.reshape(1, 56, 28, 3)),
        (LightEngine(replace(settings, dinov2_blocks=2), (28, 56)), image),
    ]:
        require_fresh(lambda each=each, images=images: each.perceive(images)[0].flatten())


def test_clavs_latents_follow_the_bev_and_the_views(require_fresh):
    encoder = EncoderSettings("small", 1, pretrained=False, bfloat16=False)
    frozen = FrozenDinov2(encoder, (28, 28))
    for image, views, max_tokens in ((0, 2, None), (1, 2, None), (1, 4, None), (1, 2, 4), (1, 2, 2)):
        head = HeadSettings(clusters=1, views=views, max_tokens=max_tokens)
        network = ClavNetwork(28, encoder, DenoiserSettings("none"), head)
        network.encoder, bevs = frozen, torch.from_numpy(IMAGES[image, :, :28, :28].copy())
        source = LatentSource(network, DiskStore(bevs.device))
        require_fresh(lambda source=source, bevs=bevs: source.encode(bevs).tokens)


@pytest.mark.slow
def test_vggts_output_follows_the_image_the_pooling_and_the_weights(tmp_path, monkeypatch, require_fresh):
    monkeypatch.setitem(RELEASES, "VGGT-1B", replace(RELEASES["VGGT-1B"], shape=TINY_SHAPE))
    path = write_checkpoint(tmp_path / "model.safetensors", TINY_SHAPE)

    def check(image, pooling):
        engine = VggtEngine(EngineSettings(pooling=pooling, bfloat16=False), (140, 140), path)
        engine.tracking_follows = True
        require_fresh(lambda: engine.perceive(IMAGES[image])[0])

    check(0, 2)
    check(1, 2)
    check(1, 1)
    save_file({name: 1.1 * value for name, value in load_file(path).items()}, path := tmp_path / "other.safetensors")
    check(1, 1)
    weights = load_file(path)
    weights["aggregator.patch_embed.patch_embed.proj.weight"].view(-1)[256:] *= -1  # beyond the fingerprint's reach
    save_file(weights, path)
    check(1, 1)


def test_masks_follow_the_image_the_settings_and_the_weights(monkeypatch, require_fresh):
    def check(image, settings, origin="released"):
        sam = object.__new__(masks.MobileSam)
        sam.settings, sam.device, sam.origin = settings, torch.device("cpu"), origin
        require_fresh(lambda: sam(image))

    def stand_in(image, prompter, settings):
        """Masks that depend on all that the real ones do."""
        seed = zlib.crc32(f"{prompter.__self__.origin}{astuple(settings)}".encode() + image.tobytes())
        return np.random.default_rng(seed).random((1, *image.shape[:2])) > 0.5

    monkeypatch.setattr(masks, "generate_masks", stand_in)
    for settings in (masks.MaskSettings(), *each_changed(masks.MaskSettings())):
        check(IMAGES[0, 0], settings)
    check(IMAGES[1, 0], masks.MaskSettings())
    check(IMAGES[1, 0], masks.MaskSettings(), "another file")
