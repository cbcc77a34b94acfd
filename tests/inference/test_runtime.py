import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from placerec.errors import ConfigError
from placerec.inference.int8 import Int8Linear
from placerec.inference.runtime import fast_runner, run_in_torch
from placerec.nn.overlap_transformer import NetworkSettings, OverlapTransformerNetwork

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 uses OpenVINO")


@pytest.mark.slow
def test_a_signal_is_survived_after_models_are_discarded_in_the_order_they_were_made():
    code = """
import signal, torch
from placerec.inference.runtime import fast_runner

first, second = (fast_runner(torch.nn.Linear(8, 8), torch.ones(1, 8).numpy()) for _ in range(2))
del first
del second
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout.strip() == b"handled"


@pytest.mark.slow
@on_x86
def test_openvino_is_told_not_to_report_usage_before_it_is_imported(monkeypatch):
    code = """
import os, sys, torch
from placerec.inference.runtime import fast_runner

def watch(event, arguments):
    if event == "import" and arguments[0] == "openvino":
        print(os.environ.get("OPENVINO_TELEMETRY_OPTOUT"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
fast_runner(torch.nn.Linear(8, 8), torch.ones(1, 8).numpy())
"""
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout.strip() == b"1"


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return OverlapTransformerNetwork(NetworkSettings(clusters=4), height=16).eval()


@pytest.fixture(scope="module")
def images():
    noise = np.random.default_rng(0).random((1, 16, 200), np.float32)
    return [noise**power for power in (1, 2, 4, 8)]


@pytest.mark.parametrize(
    ("machine", "capabilities", "tolerance"),
    [("x86_64", {}, 1e-5), ("x86_64", None, 0.012), ("aarch64", None, 1e-6)],
    ids=["old x86", "this CPU", "Arm"],
)
def test_every_path_gives_the_float32_descriptor_from_any_thread(
    network, images, machine, capabilities, tolerance, monkeypatch
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    if capabilities is not None:
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    expected = np.array([run_in_torch(network, image) for image in images])
    with ThreadPoolExecutor(4) as threads:
        found = np.array(list(threads.map(fast_runner(network, images[0]), images)))
    assert np.linalg.norm(found - expected, axis=2).max() < tolerance
    assert np.linalg.norm(np.diff(expected, axis=0), axis=2).min() > 0.03  # so a mix-up would show


def test_a_network_with_batch_norm_is_not_rounded(images):
    torch.manual_seed(0)
    settings = NetworkSettings(token_width=64, feature_width=128, clusters=4, batch_norm=True)
    network = OverlapTransformerNetwork(settings, height=16).eval()
    assert np.linalg.norm(fast_runner(network, images[0])(images[0]) - run_in_torch(network, images[0])) < 1e-5


@on_x86
def test_an_operation_that_openvino_lacks_gets_a_message():
    class Exotic(torch.nn.Linear):
        def forward(self, inputs):
            return torch.special.bessel_j0(super().forward(inputs))

    with pytest.raises(ConfigError, match="exact=True"):
        fast_runner(Exotic(8, 8), np.ones((1, 8), np.float32))


def test_int8_keeps_the_tokens_mean_exact():
    torch.manual_seed(0)
    linear, tokens = torch.nn.Linear(64, 64), 10 * torch.randn(1, 1, 64) + torch.randn(1, 500, 64)
    error = (Int8Linear(linear, exact_mean=True)(tokens) - linear(tokens)).detach()
    assert 1e-3 < error.abs().max() < 0.03 and error.mean(dim=1).abs().max() < 1e-3
