"""What `fit` says of its device and its length. Time is a clock that only the model moves."""

import os

import pytest
import torch

from placerec.methods.overlap_transformer import OverlapTransformer
from placerec.nn.overlap_transformer import OverlapTransformerNetwork
from tests.support.jobs import assert_same_training, tiny_fit

pytestmark = pytest.mark.slow

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."


@pytest.fixture
def fit(small_towns):
    return tiny_fit("overlap_transformer", small_towns, "--trainer.precision", "32-true")


@pytest.fixture
def said(caplog):
    return lambda start: [message for message in caplog.messages if message.startswith(start)]


@pytest.fixture
def takes(monkeypatch):
    """Makes each frame that passes the network take some seconds, and returns the sizes of the passes."""

    def takes(seconds):
        passes, forward = [], OverlapTransformerNetwork.forward
        monkeypatch.setattr(
            OverlapTransformerNetwork, "forward", lambda *each: passes.append(len(each[1])) or forward(*each)
        )
        monkeypatch.setattr("placerec.training.forecast.perf_counter", lambda: seconds * sum(passes))
        return passes

    return takes


def test_fit_names_its_device_and_precision(fit, run, said):
    run(*fit)
    (message,) = said("Device")
    assert "the CPU" in message and message.endswith("in float32, for 6 steps.") and said("Time left")


def test_the_time_left_comes_after_a_few_steps_and_again_with_validation(fit, run, said, takes):
    takes(0.125)  # a step has 16 frames, and a validation 31
    run(*fit, "--data.sampling.batches_per_epoch", 8, "--trainer.max_epochs", 2)
    assert said("Time left") == [
        "Time left: about 20 s, not counting validation (2 s a step).",
        "Time left: about 20 s, with validation (2 s a step, 3.9 s a validation).",
    ]


def test_days_on_a_cpu_are_foretold_before_the_first_step_which_trains_as_ever(fit, run, said, takes, monkeypatch):
    plain, before_a_step = run(*fit).strip(), []
    monkeypatch.setattr(OverlapTransformer, "cpu_config", "variants/no_transformer")
    monkeypatch.setattr(
        OverlapTransformer, "on_train_batch_start", lambda *_: before_a_step.append(said("Time left: very"))
    )
    passes = takes(3600)
    assert_same_training(run(*fit).strip(), plain)
    (message,) = before_a_step[0]
    assert passes[:3] == [1, 1, 16]
    assert "8 days, with validation" in message and "--config variants/no_transformer" in message


def test_a_config_that_is_in_use_is_not_advised(fit, run, said, takes, monkeypatch):
    monkeypatch.setattr(OverlapTransformer, "cpu_config", "variants/no_transformer")
    takes(3600)
    run(*fit, "--config", "variants/no_transformer")
    assert said("Time left")[0].endswith("Use a GPU.")


@pytest.fixture
def listed_gpu(monkeypatch):
    """NVML lists a GPU whatever its driver's age, and Lightning has torch ask NVML alone."""

    def start_cuda():
        raise RuntimeError(TOO_OLD)

    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: "PYTORCH_NVML_BASED_CUDA_CHECK" in os.environ)
    for module in (torch.cuda, torch.cuda.random):
        monkeypatch.setattr(module, "_lazy_init", start_cuda)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 1)


def test_a_driver_that_is_too_old_gets_one_message_whose_advice_works(fit, listed_gpu, run, refusal):
    message = refusal(*fit, "--trainer.accelerator", "auto")
    assert "driver is too old" in message and "--trainer.accelerator cpu" in message
    assert run(*fit, "--trainer.accelerator", "cpu").startswith("runs/")


def test_a_gpu_that_is_too_old_gets_one_message(fit, listed_gpu, refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    assert "(sm_70) is too old" in refusal(*fit, "--trainer.accelerator", "gpu")
