import platform

import numpy as np
import pytest
import torch
from torch import nn

from placerec.inference import avx2, portable
from placerec.inference.cpu import cpu_has, has_avx2_alone, has_fast_int8
from placerec.inference.runtime import fast_runner, has_fast_bfloat16, run_in_torch
from placerec.nn.overlap_transformer import NetworkSettings, OverlapTransformerNetwork
from placerec.nn.transformer import self_attention

needs_avx2 = pytest.mark.skipif(not cpu_has("avx2"), reason="needs AVX2")

WIDE_ENOUGH = {"token_width": 128, "feature_width": 72, "clusters": 5, "descriptor_size": 24}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[pytest.param(avx2, marks=needs_avx2), portable], ids=["AVX2", "Arm"])
def products(request, monkeypatch):
    """Each set of products, on a machine that chooses it."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    monkeypatch.setattr(platform, "machine", lambda: "x86_64" if request.param is avx2 else "aarch64")
    return request.param


def noise(*shape):
    return torch.randn(shape).numpy()


def relative_error(found, expected):
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize(("in_bytes", "tolerance"), [(False, 1e-3), (True, 0.05)])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 9), (7, 5, 16), (80, 129, 33), (161, 1001, 40), (1, 2**16, 64)]
)
def test_a_product_of_any_shape_is_close(products, rows, inputs, outputs, in_bytes, tolerance):
    values, matrix, bias = noise(rows, inputs), noise(inputs, outputs), noise(outputs)
    assert relative_error(products.Linear(matrix, bias, in_bytes=in_bytes)(values), values @ matrix + bias) < tolerance


@pytest.mark.parametrize("in_bytes", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 128, 512])
def test_rows_that_equal_the_weights_overflow_no_sum(products, length, in_bytes):
    column = (np.arange(512) < length).astype(np.float32)
    found = products.Linear(np.column_stack([column, -column]), in_bytes=in_bytes)(np.stack([column, -column] * 4))
    np.testing.assert_allclose(found, length * np.array([[1, -1], [-1, 1]] * 4), rtol=0.03)


def test_bytes_keep_what_the_rows_share_exact(products):
    shared, matrix = 100 * noise(1, 128), noise(128, 32)
    values = shared + noise(200, 128)
    assert relative_error(products.Linear(matrix, in_bytes=True)(values), values @ matrix) < 1e-3


@pytest.mark.parametrize("in_bytes", [False, True])
def test_zeros_stay_zero_and_a_nan_stays_a_nan(products, in_bytes):
    product, values = products.Linear(noise(20, 16), relu=True, in_bytes=in_bytes), np.zeros((9, 20), np.float32)
    assert not product(values).any()
    values[4, 3] = np.nan
    assert np.isnan(product(values)[4]).all()


@pytest.mark.parametrize("starts", [None, np.array([0, 13]), np.array([-1])])
def test_rows_outside_the_values_are_refused(starts):
    with pytest.raises(ValueError, match="do not hold"):
        avx2.Linear(noise(8, 16))(noise(2, 10), starts)


@pytest.mark.parametrize("sharpness", [0, 1, 20, 100], ids=["even", "soft", "some queries sparse", "sparse"])
@pytest.mark.parametrize(("tokens", "width"), [(1, 16), (37, 5), (512, 32)])
def test_attention_is_close(products, tokens, width, sharpness):
    qkv = noise(tokens, 3, 2 * width)
    qkv[:, 0] *= sharpness * torch.rand(tokens, 1).numpy()
    qkv[:, 1] += 100  # which no softmax sees
    qkv[:, 2] += 5  # so that even weights give the largest sums
    expected = self_attention(torch.from_numpy(qkv).double().flatten(1)[None], heads=2)[0].numpy()
    assert relative_error(products.self_attention(qkv.reshape(tokens, -1), heads=2), expected) < 5e-3


@pytest.mark.parametrize(
    ("settings", "columns", "tolerance"),
    [
        ({}, 530, 0.012),
        ({"transformer_blocks": 2}, 50, 2e-3),
        ({"transformer_blocks": 0}, 50, 2e-3),
    ],
)
def test_the_integer_network_is_close_with_any_threads(products, settings, columns, tolerance, monkeypatch):
    network = OverlapTransformerNetwork(NetworkSettings(**WIDE_ENOUGH, **settings), height=9)
    images = (torch.rand(4, 9, columns) ** torch.tensor([1, 2, 4, 8]).view(4, 1, 1)).numpy()
    for part in network.modules():
        if isinstance(part, nn.LayerNorm):
            nn.init.uniform_(part.weight, 0.5, 1.5)
            nn.init.normal_(part.bias, std=0.2)
    expected, runner = run_in_torch(network.eval(), images), fast_runner(network, images[:1])
    found = runner(images)  # OpenVINO would refuse a shape other than the example's.
    assert np.linalg.norm(found - expected, axis=1).max() < tolerance
    assert found.dtype == np.float32 and np.linalg.norm(np.diff(expected, axis=0), axis=1).min() > 2 * tolerance
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    np.testing.assert_array_equal(runner(images), found)


def test_a_network_with_other_layers_is_left_to_the_general_route():
    class Subclass(OverlapTransformerNetwork): ...

    settings, example = NetworkSettings(**WIDE_ENOUGH), noise(1, 9, 8)
    hooked, replaced = (OverlapTransformerNetwork(settings, 9).eval() for _ in range(2))
    assert hooked.integer_runner(example, portable)
    hooked.mix.register_forward_hook(lambda layer, inputs, output: -output)
    replaced.encoder[0][2] = nn.GELU()
    normed = OverlapTransformerNetwork(NetworkSettings(**WIDE_ENOUGH, batch_norm=True), 9)
    assert not any(each.integer_runner(example, portable) for each in (hooked, replaced, normed, Subclass(settings, 9)))


@needs_avx2
def test_a_limit_on_onednn_chooses_the_route_too(monkeypatch):
    newest = dict.fromkeys(["avx2", "avx_vnni", "avx512_f", "avx512_vnni", "avx512_bf16"], True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: newest)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert (has_avx2_alone(), has_fast_int8(), has_fast_bfloat16("cpu")) == (False, True, True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert (has_avx2_alone(), has_fast_int8(), has_fast_bfloat16("cpu")) == (True, False, False)
