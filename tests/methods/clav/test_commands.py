import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import placerec
from datamodules.boreas import BoreasDataModule
from placerec.cli import main
from placerec.datasets import bev_images, boreas, kitti, nclt
from placerec.datasets.adverse import in_simulated_weather, in_stored_weather
from placerec.datasets.synthetic.layouts.kitti import write_sequence
from placerec.datasets.synthetic.options import Options
from placerec.geometry.bev import BevProjection
from placerec.geometry.transforms import transform_points
from placerec.methods.clav import Clav
from tests.support.builders import TINY as TINY_OVERLAP_TRANSFORMER
from tests.support.builders import drive_through

TINY = Path(__file__).parents[2] / "configs/tiny_clav.yaml"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")

    def simulated(layout):
        if not (folder / layout).exists():
            main(["simulate", str(folder / layout), "--layout", layout, "--columns=60", "--spacing=4", "--no-cameras"])
        return folder / layout

    return simulated


def tiny(dataset, root, *more):
    return "--config", f"clav_{dataset}", "--config", TINY, "--data.root", root, *more


@pytest.mark.parametrize(
    "layout",
    [
        "kitti",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("ford", "haomo", "nclt", "boreas", "nuscenes")),
    ],
)
def test_each_datasets_config_runs(layout, simulated, run):
    run("fit", *tiny(layout, simulated(layout)))
    results = json.loads(run("test"))
    assert results["queries"] > 0 and results["synthetic"]
    if layout != "boreas":  # whose weather is real
        by_weather = [results[f"{kind}/recall@1"] for kind in ("rain", "fog", "snow")]
        assert results["adverse/recall@1"] == pytest.approx(np.mean(by_weather))
        # Under the authors' protocols a clear query is its own database scan, so the headline leaves it out.
        clear = [] if layout in ("kitti", "nclt") else [results["clear/recall@1"]]
        assert results["recall@1"] == pytest.approx(np.mean([*by_weather, *clear]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overlay", "setting"),
    [
        ("no_denoiser", "kind: none"),
        ("ddpm", "kind: ddpm"),
        ("bev_unet", "kind: unet"),
        ("netvlad", "kind: netvlad"),
        ("bridge", "kind: bridge"),
        ("paper_cost", "views: 1"),
    ],
)
def test_each_ablation_trains_and_opens_again(overlay, setting, simulated, run):
    options = (
        "--config",
        f"variants/clav_{overlay}",
        "--model.denoiser.steps",
        2,
        "--data.weather",
        "{rain: null, snow: null}",
    )
    folder = run("fit", *tiny("kitti", simulated("kitti"), *options)).strip()
    assert setting in Path(folder, "config.yaml").read_text()
    scan = kitti.read_drive(simulated("kitti"), "00")[3].points
    descriptor = placerec.load(Path(folder, "checkpoints/best.ckpt")).describe(scan, exact=True)
    assert np.linalg.norm(descriptor) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_the_overlay_that_fit_advises_for_a_cpu_trains_and_tests(simulated, run):
    short = "--model.encoder.pretrained", "false", "--data.sampling.batches_per_epoch", 2
    run("fit", "--config", "clav_kitti", "--config", Clav.cpu_config, "--data.root", simulated("kitti"), *short)
    results = json.loads(run("test", "--evaluation.report", "false"))
    assert results["protocol"] == "clav" and results["adverse/recall@1"] > results["recall@1_random"]


@pytest.mark.slow
def test_a_root_with_one_other_sequence_is_told_options_that_work(run, refusal):
    options = Options(blocks=3, columns=60)
    write_sequence(Path("only_00"), "00", options.town(), options.beams(kitti.SENSOR), spacing=8)
    fit = "fit", *tiny("kitti", "only_00")
    message = refusal(*fit)
    run(*fit, *shlex.split(message[message.index("--data.train") :]))
    results = json.loads(run("test"))
    assert results["partial"] and results["queries"] and not results["trained_on_test_places"]


def test_the_small_encoder_overlay_selects_the_small_dinov2(run, capsys):
    with pytest.raises(SystemExit):
        run("fit", "--config", "clav_kitti", "--config", "variants/clav_dinov2_small", "--print_config")
    assert "size: small" in capsys.readouterr().out


@pytest.mark.slow
def test_two_ddp_processes_train_and_give_the_metrics_of_one(simulated, run):
    def in_a_new_process(*arguments):
        program = [sys.executable, Path(__file__).parents[3] / "main.py", *map(str, arguments)]
        return subprocess.run(program, check=True, stdout=subprocess.PIPE, timeout=300).stdout

    in_a_new_process("fit", *tiny("kitti", simulated("kitti")), "--trainer.devices", 2, "--trainer.strategy", "ddp")
    of_two = json.loads(in_a_new_process("test", "--model.cache_latents", "false"))
    assert of_two == json.loads(run("test", "--trainer.devices", 1, "--trainer.strategy", "auto"))


@pytest.mark.slow
def test_any_method_can_be_tested_in_weather(simulated, run):
    options = "--config", "overlap_transformer_kitti", "--config", TINY_OVERLAP_TRANSFORMER, "--untrained"
    options += "--data.root", simulated("kitti"), "--config", "variants/clav_protocol"
    options += "--data.first_query", 0, "--data.exclude_frames", 30
    clear, foggy = (json.loads(run("test", *options, *more)) for more in ([], ["--data.weather.fog", "extreme"]))
    assert foggy["00/clear/auc"] == clear["auc"]
    assert foggy["fog/recall@1"] < clear["recall@1"]
    assert foggy["00/fog/queries"] == clear["queries"]


def test_simulated_weather_is_fixed_for_each_scan():
    drive = drive_through(np.zeros((4, 2)))
    snowy = in_simulated_weather(drive, "snow", "extreme")
    np.testing.assert_array_equal(
        in_simulated_weather(drive.select(slice(2, 4)), "snow", "extreme")[0].points, snowy[2].points
    )
    assert not np.array_equal(snowy[2].points, drive[2].points)


@pytest.mark.parametrize(("level", "mirrored"), [("train", True), ("test/mod", False)])
def test_weather_nclt_scans_come_back_in_our_frame(simulated, tmp_path, level, mirrored):
    drive = nclt.read_drive(simulated("nclt"), "2012-01-08").select(slice(4))
    (folder := tmp_path / f"Snow/{level}/2012-01-08_vel/snow_velodyne").mkdir(parents=True)
    for frame in list(drive)[:3]:
        x, y, z, intensity = frame.points.T
        y_right, z_down = -y - 0.004, -z - 0.957  # the body frame
        stored = np.column_stack([x + 0.002, y_right if mirrored else -y_right, -z_down, intensity])
        stored.astype(np.float32).tofile(folder / f"{frame.name}.bin")
    snowy = in_stored_weather(drive, tmp_path, "snow", "moderate")
    np.testing.assert_allclose(snowy[1].points, drive[1].points, atol=1e-4)
    assert len(snowy[3].points) == 0
    assert in_stored_weather(drive, tmp_path, "rain", "moderate") is None


@pytest.mark.slow
def test_weather_kitti_folders_replace_the_simulation(simulated, run, refusal):
    (folder := Path("WeatherKITTI/Fog/test/heavy/02/fog_velodyne")).mkdir(parents=True)
    for frame in kitti.read_drive(simulated("kitti"), "02"):
        frame.points.tofile(folder / f"{frame.name}.bin")
    options = *tiny("kitti", simulated("kitti")), "--untrained", "--data.weather.fog", "heavy", "--data.test", "[2]"
    results = json.loads(run("test", *options, "--data.weather.folder", "WeatherKITTI"))
    assert results["fog/auc"] == results["clear/auc"]
    assert results["partial"] and "rain/recall@1" not in results
    assert "not a WeatherKITTI" in refusal("test", *options, "--data.weather.folder", "elsewhere")


@pytest.mark.slow
def test_boreas_pairs_line_up_across_drives(simulated):
    data = BoreasDataModule(simulated("boreas"), adverse=["boreas-2021-04-29-15-55"], test=["boreas-2021-01-26-11-22"])
    conditions = data.conditions(data.training_drives()[-1])
    rainy, clear = conditions.seen[0][9], boreas.read_drive(simulated("boreas"), "boreas-2021-04-08-12-44")
    nearest = clear[np.linalg.norm(clear.positions - rainy.T_world_lidar[:3, 3], axis=1).argmin()]
    T_nearest_rainy = np.linalg.inv(nearest.T_world_lidar) @ rainy.T_world_lidar
    assert 0.05 < np.linalg.norm(T_nearest_rainy[:2, 3]) <= 2
    np.testing.assert_allclose(transform_points(T_nearest_rainy, conditions.clear[9].points), nearest.points, atol=1e-3)
    assert "04-08-12-44" in conditions.clear.fingerprint(9)


@pytest.fixture(scope="module")
def images(simulated, tmp_path_factory):
    """Two simulated sequences as ready-made BEVs, numbered so that the revisits fall among BEVPlace's queries."""
    root, drive = tmp_path_factory.mktemp("images"), kitti.read_drive(simulated("kitti"), "02")
    first_lap = np.arange(len(drive)) < 0.7 * len(drive)
    for name, start, reach in [("05", 1200, 30), ("06", 800, 28)]:  # the same images would count as a leak
        (root / name / "imgs").mkdir(parents=True)
        numbers, poses = np.arange(len(drive)) + np.where(first_lap, 0, start), np.tile(np.eye(4), (1500, 1, 1))
        poses[numbers] = drive.T_world_lidar
        np.savetxt(root / name / "pose.txt", poses[:, :3].reshape(-1, 12))
        for number, frame in zip(numbers, drive, strict=True):
            heights = BevProjection(50, reach)(frame.points)[:, :, 0]
            Image.fromarray(heights).save(root / name / f"imgs/{number:06d}.png")
    return root


@pytest.mark.slow
def test_ready_made_images_train_and_test(images, run, refusal):
    split = "--data.train", "[5]", "--data.test", "[6]", "--data.augmentation.shift", 1, "--data.sampling.variants", 2
    run("fit", *tiny("kitti_bev", images, *split))
    level, turned = (json.loads(run("test", "--data.random_yaw", flag)) for flag in ("false", "true"))
    assert level["queries"] == turned["queries"] > 10 and level["auc"] != turned["auc"]
    assert "only images" in refusal("test", "--data.weather.fog", "light")
    assert "both" in refusal("fit", *tiny("kitti_bev", images), "--data.train", "[5]")
    needs_points = "--model", "placerec.methods.overlap_transformer.OverlapTransformer", "--untrained"
    assert "needs points" in refusal("test", "--config", "clav_kitti_bev", "--data.root", images, *needs_points)


def test_the_real_images_give_bevplaces_queries(shared):
    from datamodules.kitti_bev import KittiBevDataModule

    data = KittiBevDataModule(shared / "kitti_bev")
    protocols = [*data.validation_protocols(), *data.test_protocols()]
    assert [protocol.has_match.sum() for protocol in protocols] == [682, 446, 270]
    assert bev_images.read_drive(shared / "kitti_bev", "05")[0].bev.shape == (151, 151, 3)
