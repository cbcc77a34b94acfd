import os
import platform
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from placerec.datasets import kitti
from placerec.inference import runtime
from placerec.inference.cpu import has_avx2_alone, has_fast_int8
from placerec.inference.int8 import Int8Linear, OnnxInt8Linear, use_int8
from placerec.inference.onnx_runtime import session, traced
from placerec.inference.runtime import fast_runner, has_fast_bfloat16, run_in_torch
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.nn.overlap_transformer import NetworkSettings, OverlapTransformerNetwork

COLUMNS = 520


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def on_arm(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")


def network_with(**settings):
    shape = {"token_width": 128, "feature_width": 256, "clusters": 5, "descriptor_size": 24}
    return OverlapTransformerNetwork(NetworkSettings(**shape | settings), height=9).eval()


def images(columns=COLUMNS):
    """Four batches of one."""
    return (torch.rand(4, 1, 9, columns) ** torch.tensor([1, 2, 4, 8]).view(4, 1, 1, 1)).numpy()


def in_onnx_runtime(layer, tokens, exact_mean):
    program = traced(OnnxInt8Linear(layer, exact_mean).eval(), tokens.numpy())
    return session(program.model_proto.SerializeToString())(tokens.numpy())


@pytest.mark.slow
def test_the_largest_tokens_and_weights_saturate_no_sum():
    layer, tokens = nn.Linear(64, 16), torch.ones(1, 8, 64)
    nn.init.ones_(layer.weight)
    np.testing.assert_allclose(in_onnx_runtime(layer, tokens, False), layer(tokens).detach(), rtol=1e-4)


@pytest.mark.slow
def test_what_neighbouring_tokens_share_stays_exact():
    layer = nn.Linear(64, 16)
    tokens = 100 * torch.randn(1, 3, 64).repeat_interleave(64, dim=1) + torch.randn(1, 192, 64)
    assert 1e-3 < np.abs(in_onnx_runtime(layer, tokens, True) - layer(tokens).detach().numpy()).max() < 0.06


@pytest.mark.parametrize("seed", range(3))
def test_a_small_token_among_large_ones_keeps_its_precision(seed):
    torch.manual_seed(seed)
    layer, tokens = nn.Linear(64, 64, bias=False), 100 + torch.randn(1, 200, 64)
    tokens[0, 0] = torch.randn(64)
    assert (Int8Linear(layer, exact_mean=True)(tokens) - layer(tokens))[0, 0].abs().max() < 0.05


def test_an_image_with_an_empty_column_is_not_rounded_to_integers(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "placerec.methods.overlap_transformer.fast_runner",
        lambda network, example, integers: lambda images: [asked.append(integers)],
    )
    model = OverlapTransformer(ImageSettings(height=8, width=8), NetworkSettings(token_width=8, feature_width=8))
    model.build(kitti.SENSOR)
    azimuths = np.radians(np.arange(8) * 45 + 20)
    ring = np.column_stack([10 * np.cos(azimuths), 10 * np.sin(azimuths), np.full(8, -1)])
    model.describe(ring), model.describe(ring[1:]), model.describe(ring)
    assert asked == [True, False, True]


@pytest.mark.slow
def test_the_integer_network_is_close_from_any_thread(on_arm):
    network, inputs = network_with(), images()
    expected = np.concatenate([run_in_torch(network, each) for each in inputs])
    with torch.inference_mode(), torch.autocast("cpu"):
        runner = fast_runner(network, inputs[0])
    with ThreadPoolExecutor(4) as threads:
        found = np.concatenate(list(threads.map(runner, inputs)))
    assert 1e-5 < np.linalg.norm(found - expected, axis=1).max() < 0.012
    assert found.dtype == np.float32 and np.linalg.norm(np.diff(expected, axis=0), axis=1).min() > 0.024


@pytest.mark.parametrize(
    ("machine", "capabilities", "route"),
    [
        ("aarch64", [], "ONNX Runtime"),
        ("x86_64", ["avx2"], "ONNX Runtime"),
        ("x86_64", ["avx2", "avx_vnni"], "OpenVINO"),
        ("x86_64", [], "OpenVINO"),
    ],
)
def test_each_cpu_gets_its_route(machine, capabilities, route, monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    monkeypatch.setattr(runtime, "_onnx_int8_runner", lambda *_: "ONNX Runtime")
    monkeypatch.setattr(runtime, "_openvino", lambda: SimpleNamespace(process=os.getpid()))
    monkeypatch.setattr(runtime, "_openvino_runner", lambda *_: "OpenVINO")
    assert fast_runner(network_with(), images()[0]) == route


@pytest.mark.parametrize(
    ("settings", "columns"),
    [({"batch_norm": True}, COLUMNS), ({"token_width": 64}, COLUMNS), ({}, 50)],
    ids=["batch norm", "small layers", "few columns"],
)
def test_a_network_that_integers_do_not_suit_stays_in_float32(on_arm, settings, columns):
    network, image = network_with(**settings), images(columns)[0]
    np.testing.assert_allclose(fast_runner(network, image)(image), run_in_torch(network, image), atol=1e-6)


@pytest.mark.slow
def test_a_network_that_onnx_cannot_hold_stays_in_float32(on_arm):
    network, image = network_with(transformer_blocks=0), images()[0]
    network.embed.register_forward_hook(lambda layer, inputs, output: output if output.sum() > 0 else -output)
    np.testing.assert_allclose(fast_runner(network, image)(image), run_in_torch(network, image), atol=1e-6)


def test_a_layer_with_a_hook_is_not_rounded():
    network = network_with()
    network.mix.register_forward_hook(lambda layer, inputs, output: -output)
    assert use_int8(network, OnnxInt8Linear)
    assert (type(network.mix), type(network.transformer[0].linear1)) == (nn.Linear, OnnxInt8Linear)


def test_a_limit_on_onednn_chooses_the_route_too(monkeypatch):
    newest = dict.fromkeys(["avx2", "avx_vnni", "avx512_f", "avx512_vnni", "avx512_bf16"], True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: newest)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert (has_avx2_alone(), has_fast_int8(), has_fast_bfloat16("cpu")) == (False, True, True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert (has_avx2_alone(), has_fast_int8(), has_fast_bfloat16("cpu")) == (True, False, False)
