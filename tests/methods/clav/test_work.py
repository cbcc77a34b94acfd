"""What C-LaV leaves out, and what it computes only once."""

from types import SimpleNamespace

import pytest
import torch

from placerec.errors import ConfigError
from placerec.methods import clav
from placerec.methods.clav_latents import LatentSource
from placerec.nn import dinov2
from placerec.nn.clav import HeadSettings
from placerec.nn.latent_stores import DeviceStore, DiskStore
from placerec.nn.memory import saved_bytes
from placerec.nn.patches import fullest_patches
from tests.methods.clav.test_method import bevs, gradients, small

pytestmark = pytest.mark.filterwarnings("ignore:.*self.log")
CPU = torch.device("cpu")


def rows_seen(module):
    """A list that grows by the size of each batch that the module is called on."""
    sizes = []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def test_a_view_keeps_the_fullest_patches_of_its_sector_and_then_the_nearest():
    grid = torch.zeros(6, 6)
    grid[0, 1], grid[1, 0], grid[0, 5], grid[5, 5] = 0.1, 0.2, 0.9, 1.0
    image = grid.repeat_interleave(14, 0).repeat_interleave(14, 1).expand(1, 3, -1, -1)
    assert fullest_patches(image, views=4, count=4).tolist() == [[6, 1, 14, 8]]
    assert fullest_patches(image, views=2, count=4).tolist() == [[5, 6, 1, 14]]


@pytest.mark.parametrize("views", [2, 4])
@pytest.mark.parametrize("side", [5, 6])
def test_the_sectors_cover_the_image(side, views):
    count = HeadSettings(views=views, max_tokens=views * side**2 - 1).patches_a_view(side)
    kept = torch.zeros(side**2).index_fill(0, fullest_patches(torch.zeros(1, 3, *[14 * side] * 2), views, count)[0], 1)
    covered = sum(kept.view(side, side).rot90(4 // views * turn) for turn in range(views))
    assert covered.min() == 1 and (side % 2 or covered.max() == 1)


def test_only_several_views_with_too_many_patches_leave_any_out():
    assert HeadSettings().patches_a_view(11) is HeadSettings(views=1).patches_a_view(32) is None
    assert HeadSettings(views=2).patches_a_view(32) == 256
    with pytest.raises(ConfigError, match="at least the 4 views"):
        HeadSettings(max_tokens=3)


def test_a_checkpoint_from_before_max_tokens_encodes_all_patches():
    model = small(max_tokens=None)
    settings = model.stored_settings()
    settings["bev"]["size"] = 448
    del settings["head"]["max_tokens"]
    model.rebuild(settings)
    assert model.network.patches is None and model.stored_settings()["head"]["max_tokens"] is None


@pytest.mark.parametrize("kind", ["flow", "bridge", "ddpm"])
@torch.no_grad()
def test_all_patches_in_any_order_give_the_whole_images_tokens(kind):
    network, images = small(kind).network, torch.rand(2, 3, 56, 56)
    order = torch.stack([torch.randperm(16), torch.randperm(16)])
    whole, shuffled = network.denoise(network.encoder(images)), network.denoise(network.encoder(images, order), order)
    torch.testing.assert_close(shuffled, whole[torch.arange(2)[:, None], order], atol=1e-3, rtol=0)


@pytest.mark.parametrize("make_store", [lambda: DiskStore(CPU), lambda: DeviceStore(2**20)], ids=["disk", "device"])
def test_a_store_encodes_each_image_once_and_changes_nothing(make_store, tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path))
    model = small()
    clear = bevs(model, 10, 20, 30)
    noisy = torch.cat([clear[:1], clear[1:] // 2])
    latents, targets = LatentSource(model.network).encode_pairs(noisy, clear)
    torch.testing.assert_close(targets.clear[0], latents.tokens[0, 0], atol=0.02, rtol=0)
    source, seen = LatentSource(model.network, make_store()), rows_seen(model.network.encoder)
    for rows in ([1, 0], [2, 1, 0], [0, 1, 2]):
        found, found_targets = source.encode_pairs(noisy[rows], clear[rows])
        expected = [each[rows] for each in (*latents, *targets[:2])]
        torch.testing.assert_close([*found, *found_targets[:2]], expected, atol=0.02, rtol=0)
    assert sum(seen) == 3 * 4 + 2  # The frame in clear weather is its own target.


def test_a_full_device_store_keeps_what_it_has():
    store, computed = DeviceStore(room=8), []

    def fetch(*keys):
        def compute(rows):
            computed.extend(keys[row] for row in rows)
            return torch.tensor([keys[row] for row in rows], dtype=torch.float32)

        return store.fetch([(key,) for key in keys], compute).tolist()

    assert [fetch(1, 2, 1), fetch(3, 2), fetch(1, 3)] == [[1, 2, 1], [3, 2], [1, 3]]
    assert computed == [1, 2, 3, 3]


def test_the_device_store_tells_apart_images_that_differ_by_one_step_or_by_order():
    images = torch.full((4, 448, 448, 3), 255, dtype=torch.uint8)
    images[1, 0, 0, 0] = images[2, 9, 9, 2] = 254
    names = DeviceStore(0).names(images)
    assert len(set(names)) == 3 and names[3] == names[0] == DeviceStore(0).names(images[:1])[0]


@pytest.mark.parametrize(("latent_weight", "chunk_size", "again"), [(0, 2, 4), (1, 6, 0)])
def test_no_ode_is_solved_twice(latent_weight, chunk_size, again):
    model = small(steps=3, through_denoiser=False, latent_weight=latent_weight, chunk_size=chunk_size)
    solved, evaluated = rows_seen(model.network.denoiser), rows_seen(model.network.denoiser.dit)
    gradients(model)
    assert sum(solved) == 6 * 4
    assert sum(evaluated) == 6 * 4 * 3 + 6 + again  # Only the flow-matching loss of the earlier chunks runs again.


@torch.no_grad()
def test_ddpm_draws_its_noise_once_and_again_for_other_steps(monkeypatch):
    denoiser, noisy = small("ddpm").network.denoiser, torch.randn(1, 16, 384)
    generator = torch.Generator().manual_seed(0)  # as stored checkpoints expect it
    torch.testing.assert_close(denoiser.noises(CPU), [torch.randn(16, 384, generator=generator) for _ in range(2)])
    denoiser.steps = 3
    first = denoiser(noisy)
    monkeypatch.delattr(torch, "randn")
    torch.testing.assert_close(denoiser(noisy), first)


def test_saved_bytes_counts_each_storage_once():
    values = torch.ones(100, requires_grad=True)
    assert saved_bytes(lambda: (values * values).exp()[:10].sin()) == 2 * 400


def test_a_step_in_mixed_precision_trains_the_denoiser_and_the_head():
    model = small(steps=1, through_denoiser=False, chunk_size=4)
    model.training_step = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(model.training_step)
    found = gradients(model)
    assert found["network.denoiser.dit.out.weight"].any() and found["network.head.features.0.weight"].any()


def test_chunks_follow_the_memory(monkeypatch):
    expected = gradients(model := small())
    frame = model._saved_bytes
    monkeypatch.setattr(clav, "memory_budget", lambda device: 4 * frame + 1)
    pooled = rows_seen((model := small()).network.head)
    torch.testing.assert_close(gradients(model), expected, atol=1e-4, rtol=1e-2)
    assert pooled == [1, 2, 2, 4, 2]  # two to measure, two chunks, and the first of those again


@pytest.mark.parametrize(
    ("command", "status", "precision", "dtype"),
    [
        ("fit", "running", "bf16-mixed", torch.bfloat16),
        ("fit", "running", "32-true", torch.float32),
        ("fit", "finished", "bf16-mixed", torch.float32),
        ("test", "running", "bf16-mixed", torch.float32),
    ],
)
def test_only_a_fit_in_bfloat16_encodes_in_it(command, status, precision, dtype, monkeypatch):
    monkeypatch.setattr(dinov2, "has_fast_bfloat16", lambda device: True)
    model, found = small("none"), set()
    model(images := bevs(model, 10))  # The cache must not answer with these float32 latents.
    model.cache_latents = dtype == torch.bfloat16
    model._trainer = SimpleNamespace(state=SimpleNamespace(fn=command, status=status), precision=precision)
    model.network.encoder.module().vit.blocks[0].mlp.register_forward_hook(lambda *call: found.add(call[-1].dtype))
    model.validation_step({"inputs": images})
    assert found == {dtype}
