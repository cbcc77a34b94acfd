import math

import pytest
import torch
from torch.nn.functional import normalize

from placerec.nn.denoising.flow import integrate, straight_path
from placerec.nn.denoising.latent import LATENT_DENOISERS, DenoiserSettings
from placerec.nn.salad import Salad, SoftmaxSalad, sinkhorn
from placerec.nn.smooth_ap import smooth_ap_loss


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def denoiser(kind, **settings):
    return LATENT_DENOISERS[kind](DenoiserSettings(kind, width=32, blocks=1, heads=2, **settings), tokens=9, channels=8)


def test_the_path_has_the_papers_ends_and_velocity():
    z0, z1 = torch.randn(2, 5).double()
    torch.testing.assert_close(straight_path(z0, z1, torch.tensor(0.0), 0.1)[0], z0)
    torch.testing.assert_close(straight_path(z0, z1, torch.tensor(1.0), 0.1)[0], z1 + 0.1 * z0)
    (early, velocity), (late, _) = (straight_path(z0, z1, torch.tensor(t), 0.1) for t in (0.25, 0.75))
    torch.testing.assert_close((late - early) / 0.5, velocity)


@pytest.mark.parametrize("steps", [1, 2, 50])
def test_euler_and_heun_match_closed_form_solutions(steps):
    one, h = torch.ones(1), 1 / steps
    assert integrate(lambda t, z: z, one, steps, "euler") == pytest.approx((1 + h) ** steps, rel=1e-5)
    assert integrate(lambda t, z: z, one, steps, "heun") == pytest.approx((1 + h + h * h / 2) ** steps, rel=1e-5)
    assert integrate(lambda t, z: 2 * t * one, 0 * one, steps, "euler") == pytest.approx(1 - h, abs=1e-5)
    assert integrate(lambda t, z: 2 * t * one, 0 * one, steps, "heun") == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("sigma_min", [0, 0.2])
@torch.no_grad()
def test_an_untrained_flow_is_the_exact_flow_to_a_gaussian(sigma_min):
    noisy = torch.randn(2, 9, 8)
    many = denoiser("flow", steps=200, solver="heun", residual_scale=0.5, sigma_min=sigma_min)
    torch.testing.assert_close(many(noisy), noisy + math.hypot(0.5, sigma_min) * many.start, atol=2e-3, rtol=0)
    one = denoiser("flow", steps=1, sigma_min=sigma_min)
    torch.testing.assert_close(one(noisy), noisy + sigma_min * one.start)


@torch.no_grad()
def test_an_untrained_ddpm_samples_its_gaussian_repeatably():
    ddpm = LATENT_DENOISERS["ddpm"](
        DenoiserSettings("ddpm", 200, width=8, blocks=1, heads=1, residual_scale=0.5), 64, 64
    )
    noisy = torch.randn(2, 64, 64)
    residual = ddpm(noisy) - noisy
    assert (residual.mean(), residual.std()) == pytest.approx((0, 0.5), abs=0.03)
    torch.testing.assert_close(residual[0], residual[1], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [("flow", 1), ("flow", 8), ("bridge", 1), ("bridge", 2), ("ddpm", 8)])
def test_a_denoiser_learns_a_corruption_that_depends_on_the_spot(kind, steps):
    model, pattern = denoiser(kind, steps=steps), torch.randn(9, 8)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def pairs():
        noisy = torch.randn(32, 9, 8)
        return noisy, 0.5 * noisy + pattern

    for _ in range(250):
        optimizer.zero_grad()
        model.loss(*pairs(), torch.ones(32, 9)).mean().backward()
        optimizer.step()
    noisy, clear = pairs()
    assert (model(noisy) - clear).square().mean() < 0.25 * (noisy - clear).square().mean()


def test_background_tokens_weigh_less():
    noisy, weights = torch.zeros(1, 9, 8), torch.tensor([[1.0] * 3 + [0.1] * 6])
    assert denoiser("bridge").loss(noisy, noisy + 2, weights).item() == pytest.approx(4 * 3.6 / 9)


def test_sinkhorn_meets_its_marginals():
    scores = 2 * torch.randn(2, 100, 8)
    torch.testing.assert_close(sinkhorn(scores).sum(dim=2), torch.ones(2, 100))
    converged = sinkhorn(scores, iterations=100)
    torch.testing.assert_close(converged.sum(dim=1), torch.tensor([[1.0] * 8 + [92]] * 2), atol=1e-3, rtol=0)
    # An entropic plan is exp(scores) with its rows and columns scaled, and nothing else.
    scaling = converged[..., :8].log() - scores
    torch.testing.assert_close(scaling.diff(dim=1).diff(dim=2), torch.zeros(2, 99, 7), atol=1e-3, rtol=0)


@pytest.mark.parametrize("make", [lambda: Salad(16, 64, 128, 256, 32), lambda: SoftmaxSalad(16, 64, 128, 256)])
def test_salad_gives_8448_values_whatever_the_order_of_tokens(make):
    head, tokens = make(), torch.randn(2, 80, 16)
    descriptors = head(tokens)
    assert descriptors.shape == (2, 8448)
    torch.testing.assert_close(descriptors.norm(dim=1), torch.ones(2))
    torch.testing.assert_close(head(tokens[:, torch.randperm(80)]), descriptors)


@pytest.mark.parametrize("top", [2, 30])
def test_smooth_ap_becomes_exact_ap_as_the_temperature_falls(top):
    descriptors = normalize(torch.randn(30, 6, dtype=torch.float64))
    label = torch.randint(5, (30, 30)).fill_diagonal_(4)  # 0 is a positive, 4 is ignored
    label[3] = 1  # a query without a positive
    positive, negative = label == 0, (label > 0) & (label < 4)
    exact = []
    for query in positive.any(dim=1).nonzero().flatten():
        order = (descriptors @ descriptors[query]).argsort(descending=True)
        ranks = positive[query, order][(positive | negative)[query, order]].nonzero().flatten()[:top] + 1
        exact.append((torch.arange(1, len(ranks) + 1) / ranks).mean())
    errors = [
        abs(1 - smooth_ap_loss(descriptors, positive, negative, temperature, top) - torch.stack(exact).mean())
        for temperature in (0.3, 0.01, 1e-7)
    ]
    assert errors[0] > errors[1] > errors[2] and errors[2] < 1e-6
