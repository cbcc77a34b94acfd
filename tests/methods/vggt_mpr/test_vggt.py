import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from placerec.errors import CheckpointError
from placerec.methods.vggt_mpr.vggt.model import Shape
from placerec.methods.vggt_mpr.vggt.tracker import sample_at
from placerec.methods.vggt_mpr.vggt.weights import fingerprint, load_vggt
from tests.methods.vggt_mpr.weights import TINY_SHAPE, empty_model, recipe_weights, write_checkpoint


def size(state, prefix=""):
    tensors = [value for key, value in state.items() if key.startswith(prefix)]
    return len(tensors), sum(tensor.numel() for tensor in tensors)


@torch.inference_mode()
@pytest.mark.slow
def test_vggts_outputs_equal_those_of_the_official_code():
    shape = Shape(width=384, heads=6, image_blocks=12, read_rounds=(0, 1, 2, 3), tracker_iterations=2)
    model = empty_model(shape).eval()
    model.load_state_dict(recipe_weights(shape), assign=True)
    assert size(model.state_dict()) == (778, 127_647_734)
    images = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 140, 182)).float()

    layers = model.aggregate(model.encode(images).split(1))
    depth, confidence = model.depth(layers)
    features = model.track_head["feature_extractor"]([layer[:, 1] for layer in layers])
    tracks = model.track(layers, torch.tensor([[[20, 30], [101.5, 77.25], [170, 120]]]))

    pixels = [0, 70, 139], [0, 50, 181]
    for found, expected in [
        (layers[3][0, 1].flatten(0, 1)[40 - 5, [0, 1, 384, 385]], [-0.0873, 0.9377, -2.2549, 1.0998]),
        (depth[0, 1][pixels], [0.9933, 0.9402, 0.9710]),
        (confidence[0, 1][pixels], [2.0082, 1.9985, 2.0205]),
        (features[0, :3, 20, 30], [-0.5863, 0.1315, 0.4696]),
        (tracks.pixels[0, 1], [[20.1226, 30.2378], [101.6880, 77.4992], [170.2754, 120.4265]]),
        (tracks.visibility[0, 1], [0.5428, 0.4716, 0.2810]),
        (tracks.confidence[0, 1], [0.7800, 0.6005, 0.4557]),
    ]:
        np.testing.assert_allclose(found, expected, atol=2e-4, rtol=0)


def test_the_full_size_model_has_the_official_counts():
    state = empty_model(Shape()).state_dict()
    expected = {
        "": (1666, 1_007_708_278),
        "aggregator.patch_embed.": (344, 304_372_736),
        "aggregator.frame_blocks.": (432, 302_364_672),
        "aggregator.global_blocks.": (432, 302_364_672),
        ("aggregator.camera_token", "aggregator.register_token"): (2, 10_240),
        "depth_head.": (62, 32_654_562),
        "track_head.feature_extractor.": (58, 22_834_048),
        "track_head.tracker.": (336, 43_107_348),
    }
    assert {prefix: size(state, prefix) for prefix in expected} == expected


def test_the_full_size_model_has_the_official_keys():
    def layers(prefix, *names):
        return {f"{prefix}{name}.{part}" for name in names for part in ("weight", "bias")}

    def bare(prefix, *names):
        return {prefix + name for name in names}

    image, tracker = "aggregator.patch_embed.", "track_head.tracker."
    former, common = f"{tracker}updateformer.", ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
    keys = bare("aggregator.", "camera_token", "register_token") | layers(image, "patch_embed.proj", "norm")
    keys |= bare(image, "cls_token", "pos_embed", "register_tokens", "mask_token")
    for stack in (f"{image}blocks", "aggregator.frame_blocks", "aggregator.global_blocks"):
        for block in (f"{stack}.{n}." for n in range(24)):
            keys |= layers(block, *common, "attn.qkv", "attn.proj") | bare(block, "ls1.gamma", "ls2.gamma")
            keys |= set() if block.startswith(image) else layers(block, "attn.q_norm", "attn.k_norm")
    for head in ("depth_head.", "track_head.feature_extractor."):
        keys |= layers(head, "norm", "scratch.output_conv1", *(f"resize_layers.{n}" for n in (0, 1, 3)))
        for n in range(1, 5):
            units = [f"resConfUnit{unit}.conv{conv}" for unit in (1, 2) for conv in (1, 2) if (n, unit) != (4, 1)]
            keys |= layers(head, f"projects.{n - 1}") | bare(head, f"scratch.layer{n}_rn.weight")
            keys |= layers(f"{head}scratch.refinenet{n}.", "out_conv", *units)
    keys |= layers("depth_head.scratch.output_conv2.", "0", "2") | {f"{tracker}query_ref_token"}
    keys |= layers(tracker, "corr_mlp.fc1", "corr_mlp.fc2", "fmap_norm", "ffeat_norm", "ffeat_updater.0")
    keys |= layers(tracker, "vis_predictor.0", "conf_predictor.0") | {f"{former}virual_tracks"}
    keys |= layers(former, "input_norm", "input_transform", "output_norm", "flow_head")
    for stack in ("time", "space_virtual", "space_point2virtual", "space_virtual2point"):
        attention, norms = ("cross_attn", ["norm_context"]) if "2" in stack else ("attn", [])
        for block in (f"{former}{stack}_blocks.{n}." for n in range(6)):
            keys |= layers(block, *common, *norms, f"{attention}.out_proj")
            keys |= bare(f"{block}{attention}.", "in_proj_weight", "in_proj_bias")
    assert set(empty_model(Shape()).state_dict()) == keys


def test_an_axis_of_one_cell_reads_that_cell_at_every_offset():
    maps = torch.tensor([[[[3.0, 5.0]]]])
    assert sample_at(maps, torch.tensor([[[0, -4], [0.5, 4], [3, 0]]]), "zeros").flatten().tolist() == [3, 4, 0]


@pytest.fixture
def official(tmp_path):
    return write_checkpoint(tmp_path / "model.safetensors", TINY_SHAPE)


def test_both_file_formats_load_alike(official, tmp_path):
    torch.save(weights := load_file(official), tmp_path / "model.pt")
    models = [load_vggt(path, TINY_SHAPE) for path in (official, tmp_path / "model.pt")]
    for model in models:
        assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
        assert not any(parameter.requires_grad for parameter in model.parameters())
    assert fingerprint(models[0]) == fingerprint(models[1])


@pytest.mark.parametrize(
    ("key", "value"), [("depth_head.norm.bias", None), ("depth_head.norm.bias", 3), ("other_head.weight", 3)]
)
def test_missing_extra_or_misshapen_vggt_weights_are_refused(official, tmp_path, key, value):
    weights = {name: tensor for name, tensor in load_file(official).items() if name != key}
    save_file(weights | ({key: torch.zeros(value)} if value else {}), tmp_path / "other.safetensors")
    with pytest.raises(CheckpointError, match=f"1 tensors .* such as {key}"):
        load_vggt(tmp_path / "other.safetensors", TINY_SHAPE)


def test_absent_truncated_and_pickled_files_are_named(official, tmp_path):
    os.truncate(official, official.stat().st_size // 2)
    torch.save({"weight": tmp_path}, tmp_path / "object.pt")
    for name, cause in [("gone.pt", "no such file"), (official.name, "truncated"), ("object.pt", "tensors alone")]:
        with pytest.raises(CheckpointError, match=f"{name}: .*{cause}"):
            load_vggt(tmp_path / name, TINY_SHAPE)
