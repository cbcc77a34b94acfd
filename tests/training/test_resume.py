import json
import os
import random
import shutil
import signal
import time
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.support.faults import fault
from tests.support.jobs import STEP, Job, assert_same_training, eventually, tiny_fit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]

NOTE = Path("runs/.last_fit.json")
WRITE = "pathlib.Path.write_bytes"
MOMENTS = {
    "in the cache": fault("kill", "numpy.save", 5),
    "before any checkpoint": fault("kill", "placerec.methods.base.Method.on_train_epoch_start"),
    "in the first best": fault("kill_halfway", WRITE, 1, "best.ckpt"),
    "between best and last": fault("kill", "pathlib.Path.replace", 1, "best.ckpt"),
    "in mid-epoch": fault("kill", "lightning.LightningModule.on_train_batch_end", 3),
    "in validation": fault("kill", "callbacks.retrieval.RetrievalEvaluation.gather", 2),
    "in the last": fault("kill_halfway", WRITE, 2, "last.ckpt"),
    "after the final last": fault("kill", "pathlib.Path.replace", 3, "last.ckpt"),
}


@pytest.fixture(scope="module")
def uninterrupted(small_towns, tmp_path_factory):
    @cache
    def uninterrupted(method, *more):
        with chdir(tmp_path_factory.mktemp(method)):
            return Path(Job(*tiny_fit(method, small_towns, *more)).output()).absolute()

    return uninterrupted


@pytest.fixture
def fit(small_towns):
    return tiny_fit("overlap_transformer", small_towns)


@pytest.fixture(scope="module")
def killed_run(small_towns, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("killed")):
        Job(*tiny_fit("overlap_transformer", small_towns), env=MOMENTS["in mid-epoch"]).wait()
        return next(Path.cwd().glob("runs/*"))


@pytest.fixture
def killed(killed_run):
    """A run in the working directory that was killed in its second epoch."""
    return Path(shutil.copytree(killed_run, Path("runs", killed_run.name)))


def contents(folder):
    """Every file but the note that a refused `fit` leaves beside the runs."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path != NOTE}


def kill_then_finish(arguments, moments):
    """Each attempt is the very same command, as a requeued job's is, and the first meets an empty cache."""
    own_cache = {"PLACEREC_CACHE": str(Path("cache").absolute())}
    for moment in moments:
        job = Job(*arguments, "--resume", env=own_cache | MOMENTS[moment]).wait()
        assert job.status == -signal.SIGKILL, (moment, job.err)
        for checkpoint in Path().glob("runs/*/checkpoints/[bl]*"):
            torch.load(checkpoint, weights_only=True)
    folder = Path(Job(*arguments, "--resume", env=own_cache).output())
    assert list(Path("runs").iterdir()) == [folder]
    assert [path.name for path in Path().rglob(".*")] == [".lock"]
    return folder


def test_a_run_killed_again_and_again_ends_as_one_that_never_was(fit, uninterrupted):
    moments = "in the cache", "in the first best", "between best and last", "in the last"
    folder = kill_then_finish(fit, moments)
    assert_same_training(folder, uninterrupted("overlap_transformer"))
    assert any("running_var" in key for key in torch.load(folder / "checkpoints/last.ckpt")["state_dict"])

    def logged(run):
        events = EventAccumulator(str(run)).Reload()
        return [(event.step, event.tensor_proto) for event in events.Tensors("val/auc")]

    assert logged(folder) == logged(uninterrupted("overlap_transformer")) and len(logged(folder)) == 3


@pytest.mark.parametrize("method", ["clav", "vggt_mpr"])
def test_the_other_methods_resume_exactly(method, small_towns, uninterrupted):
    assert_same_training(kill_then_finish(tiny_fit(method, small_towns), ["in mid-epoch"]), uninterrupted(method))


@pytest.mark.parametrize("moment", MOMENTS)
def test_each_moment(moment, fit, uninterrupted):
    assert_same_training(kill_then_finish(fit, [moment]), uninterrupted("overlap_transformer"))


@pytest.mark.parametrize(
    "more",
    [
        "--trainer.max_steps=5",
        "--trainer.check_val_every_n_epoch=2",
        "--trainer.val_check_interval=0.5",
        "--trainer.accumulate_grad_batches=2",
        "--data.num_workers=2",
        "--model.optimization.schedule=step --trainer.max_epochs=7",
    ],
)
def test_other_schedules_and_loaders_with_a_method_that_draws_noise(more, small_towns, uninterrupted):
    folder = kill_then_finish(tiny_fit("clav", small_towns, *more.split()), ["in mid-epoch"])
    assert_same_training(folder, uninterrupted("clav", *more.split()))


def test_kills_from_outside_at_random_times(fit, uninterrupted):
    longer, rng = ("--trainer.max_epochs", "30"), random.Random(0)
    for _ in range(5):
        logs = len(list(Path().glob("runs/*/events.*")))
        job = Job(*fit, *longer, "--resume", env=fault("pause", "lightning.LightningModule.on_fit_end"))
        eventually(lambda: len(list(Path().glob("runs/*/events.*"))) > logs or not job.process.is_alive())  # noqa: B023
        time.sleep(rng.uniform(0, 0.8))
        job.kill()
        assert job.wait().status == -signal.SIGKILL
    assert_same_training(Job(*fit, *longer, "--resume").output(), uninterrupted("overlap_transformer", *longer))


def test_a_kill_while_the_demo_data_is_made():
    fit = tiny_fit("overlap_transformer", "data/demo", "--trainer.max_epochs", 1, "--data.spacing", 10)
    assert (
        Job(*fit, env=fault("kill", "placerec.datasets.synthetic.demo.write_sequence")).wait().status == -signal.SIGKILL
    )
    assert [path.name[0] for path in Path("data").iterdir()] == ["."]
    folder = Path(Job("fit", "--resume").output())
    assert list(Path("runs").iterdir()) == [folder] and (folder / "checkpoints/best.ckpt").exists()
    assert list(Path("data").iterdir()) == [Path("data/demo")]


def test_the_flag_alone_takes_the_newest_unfinished_run(killed, fit, uninterrupted, run):
    finished = uninterrupted("overlap_transformer")
    newer = shutil.copytree(finished, "runs/29990101-000000-0000-another", copy_function=shutil.copy)
    before = contents(newer)
    assert Job("fit", "--resume").output() == str(killed)
    assert_same_training(killed, finished)
    assert contents(newer) == before

    run("test")
    before = contents("runs")
    for again in [("fit",), (*fit, "--data.num_workers", 1, "--evaluation.report", "true")]:
        assert run(*again, "--resume").strip() == str(killed)
    assert contents("runs") == before and killed / "metrics.json" in before


@pytest.mark.parametrize("change", ["--seed_everything=1", "--trainer.max_epochs=1", "--model.image.height=24"])
def test_another_experiment_starts_its_own_run(change, killed, fit, run):
    before = contents(killed)
    assert run(*fit, change, "--resume").strip() != str(killed)
    assert contents(killed) == before


def test_two_fresh_runs_with_one_seed_give_the_same_metrics_and_another_seed_does_not(fit):
    def metrics(*more):
        Job(*fit, *more, program=()).output()
        return json.loads(Job("test").output()) | {"checkpoint": None, "seed": None}

    assert metrics() == metrics() != metrics("--seed_everything", 1)


def test_the_last_checkpoint_resumes_too(killed, uninterrupted):
    assert Job("fit", "--ckpt_path", killed / "checkpoints/last.ckpt").output() == str(killed)
    assert_same_training(killed, uninterrupted("overlap_transformer"))


@pytest.fixture
def finished(uninterrupted):
    original = uninterrupted("overlap_transformer")
    return Path(shutil.copytree(original, Path("runs", original.name)))


@pytest.mark.parametrize("by_checkpoint", [False, True])
def test_training_a_finished_run_for_longer_leaves_it_as_it_was(by_checkpoint, finished, run):
    run("test")
    start = ("--ckpt_path", finished / "checkpoints/last.ckpt") if by_checkpoint else ("--resume",)
    before, longer = contents(finished), ("fit", *start, "--trainer.max_epochs", 4)
    folder = Path(run(*longer).strip())
    assert contents(finished) == before and finished / "metrics.json" in before
    assert torch.load(folder / "checkpoints/last.ckpt")["global_step"] == 8
    assert run(*longer).strip() == str(folder)
    run("test")
    assert (folder / "metrics.json").exists() and len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize("moment", ["between best and last", "in mid-epoch"])
def test_training_for_longer_resumes_exactly_too(moment, finished):
    longer = "fit", "--resume", "--trainer.max_epochs", 5
    shutil.copytree("runs", "aside")
    expected = Job(*longer, "--trainer.default_root_dir", "aside").output()
    assert Job(*longer, env=MOMENTS[moment]).wait().status == -signal.SIGKILL
    assert_same_training(Job(*longer).output(), expected)
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    "at", ["placerec.commands.experiment.resolve", "placerec.methods.base.Method.on_train_epoch_start"]
)
def test_a_bare_test_after_a_killed_fit_is_refused(at, finished, fit, refusal):
    assert Job(*fit, "--seed_everything", 1, env=fault("kill", at)).wait().status == -signal.SIGKILL
    message = refusal("test")
    assert "--seed_everything 1`, was stopped" in message and f"--ckpt_path {finished}/checkpoints/best.ckpt" in message


def test_a_bare_test_takes_the_weights_of_a_killed_fit_only_when_told_to(killed, run, refusal):
    message, best = refusal("test"), killed / "checkpoints/best.ckpt"
    assert "fit --resume" in message and f"test --ckpt_path {best}" in message
    assert json.loads(run("test", "--ckpt_path", best))["queries"]


@pytest.mark.parametrize("first_format", [False, True])
def test_a_run_resumes_with_smaller_chunks(first_format, small_towns, run):
    fit = tiny_fit("clav", small_towns, "--trainer.max_epochs", 2)
    Job(*fit, env=MOMENTS["in mid-epoch"]).wait()
    (folder,) = Path("runs").iterdir()
    if first_format:  # which listed the chunks and devices, and lacks whatever setting has been added since
        settings = json.loads((folder / "training.json").read_text())["settings"]
        settings["model"]["objective"]["chunk_size"], settings["trainer"]["devices"] = 6, "auto"
        del settings["model"]["objective"]["temperature"], settings["data"]["allow_seen_queries"]
        (folder / "training.json").write_text(json.dumps({"settings": settings, "finished": False}))
        assert run(*fit, "--model.objective.temperature", 0.1, "--resume").strip() != str(folder)
    assert run(*fit, "--model.objective.chunk_size", 2, "--resume").strip() == str(folder)


def test_fine_tuning_that_is_killed_at_once_starts_from_the_same_weights(fit, uninterrupted):
    start = "--ckpt_path", str(uninterrupted("overlap_transformer") / "checkpoints/best.ckpt")
    Job(*fit, *start, env=MOMENTS["before any checkpoint"]).wait()
    assert_same_training(folder := Job("fit", "--resume").output(), uninterrupted("overlap_transformer", *start))
    assert Job(*fit, *start, "--resume").output() == folder


def test_one_run_is_trained_by_one_process(killed, fit, refusal, uninterrupted):
    first = Job(*fit, "--resume", env=fault("pause", STEP))
    try:
        assert eventually(Path("paused").exists)
        assert "another process is training this run" in refusal("fit", "--resume")
    finally:
        Path("paused").unlink(missing_ok=True)
    assert_same_training(first.output(), uninterrupted("overlap_transformer"))


def test_a_test_during_training_leaves_no_results_beside_later_weights(killed):
    training = Job("fit", "--resume", env=fault("pause", STEP))
    try:
        assert eventually(Path("paused").exists)
        testing = Job("test", "--evaluation.report", "false")
        assert json.loads(testing.output())["queries"] and "has not finished training" in testing.err
    finally:
        Path("paused").unlink(missing_ok=True)
    assert training.output() == str(killed)
    (metrics,) = Path().glob("runs/*/metrics.json")
    assert metrics.parent != killed


@pytest.mark.parametrize("sequence", ["03", "02"])
def test_a_run_does_not_resume_on_other_frames(sequence, small_towns, run, refusal):
    root = shutil.copytree(small_towns, Path("towns"))
    folder = Path(run(*tiny_fit("overlap_transformer", root, "--trainer.max_epochs", 1)).strip())
    before, longer = contents(folder), ("fit", "--resume", "--trainer.max_epochs", 2)
    scan = max(root.glob(f"sequences/{sequence}/velodyne/*"))
    scan.rename("aside")
    assert f"have changed since {folder} began" in refusal(*longer)
    assert contents(folder) == before
    Path("aside").rename(scan)
    assert torch.load(Path(run(*longer).strip(), "checkpoints/last.ckpt"))["global_step"] == 4


def test_sigterm_is_no_success(killed):
    assert Job("fit", "--resume", env=fault("terminate", STEP)).wait().status == -signal.SIGTERM


def test_ctrl_c_is_no_success_and_the_run_goes_on_exactly(killed, uninterrupted):
    stopped = Job("fit", "--resume", env=fault("interrupt", STEP, 3)).wait()
    assert stopped.status == 130 and "Traceback" not in stopped.err
    assert_same_training(Job("fit", "--resume").output(), uninterrupted("overlap_transformer"))


@pytest.mark.parametrize(
    ("action", "file"), [("fill_disk", ".ckpt: not written"), ("fill_disk_for_events", "events.out.tfevents")]
)
def test_a_full_disk_gives_one_message_and_keeps_the_checkpoints(action, file, killed, uninterrupted):
    before = contents(killed / "checkpoints")
    at = "callbacks.retrieval.RetrievalEvaluation.on_validation_epoch_end"
    message = Job("fit", "--resume", env=fault(action, at)).message()
    assert file in message and "File too large" in message and "fit --resume" in message
    assert contents(killed / "checkpoints") == before
    if action == "fill_disk":
        assert_same_training(Job("fit", "--resume").output(), uninterrupted("overlap_transformer"))


@pytest.mark.parametrize(
    ("method", "step"),
    [
        ("overlap_transformer", STEP),
        ("clav", "placerec.methods.clav.Clav.training_step"),
        ("vggt_mpr", "placerec.methods.vggt_mpr.VggtMpr.training_step"),
    ],
)
def test_an_infinite_loss_stops_the_run_at_that_step(method, step, small_towns):
    message = Job(*tiny_fit(method, small_towns), env=fault("make_infinite", step, 3)).message()
    assert "diverged by step 3: the loss" in message
    assert [torch.load(path)["global_step"] for path in Path().glob("runs/*/checkpoints/*")] == [2, 2]


class Foreign:
    def __reduce__(self):
        return os.mkdir, ("foreign-code-ran",)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, state: os.truncate(path, 5000), "truncated"),
        (lambda path, state: torch.save(state | {"loops": Foreign()}, path), "foreign code"),
        (lambda path, state: torch.save(state | {"placerec": {"format_version": 2}}, path), "Upgrade placerec"),
    ],
)
def test_a_bad_last_checkpoint_is_refused_and_the_run_is_left_alone(spoil, cause, killed, refusal):
    spoil(last := killed / "checkpoints/last.ckpt", torch.load(last))
    before = contents(".")
    message = refusal("fit", "--resume")
    assert str(last) in message and cause in message
    assert contents(".") == before and not Path("foreign-code-ran").exists()


def test_slips(refusal, killed):
    assert "is for `fit` alone" in refusal("test", "--resume")
    assert "no run to resume" in refusal("fit", "--resume", "--trainer.default_root_dir", "elsewhere")
    assert "other model or data settings" in refusal("fit", "--resume", "--model.margin", 0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--seed_everything=1", "began with --seed_everything 0"),
        ("--monitor=val/auc", "began with --monitor val/recall@1"),
        ("--trainer.max_epochs=2", "3 epochs already"),
        ("--trainer.max_steps=5", "6 steps already"),
    ],
)
def test_settings_that_did_not_make_the_weights_never_enter_a_run(change, cause, finished, refusal):
    (finished / "metrics.json").write_text("{}")
    before = contents("runs")
    assert cause in refusal("fit", "--resume", change)
    assert contents("runs") == before
