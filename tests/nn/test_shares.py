import copy
import multiprocessing
import os

import pytest
import torch
from torch import distributed, nn

from placerec.nn.noise import FrameNoise
from placerec.nn.shares import Share, in_shares
from tests.support.jobs import TIMEOUT

RANKS = 3


class Network(nn.Module):
    """It counts the frames that it computes, and has a weight that every rank applies to the whole batch."""

    def __init__(self, noise):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3))
        self.scale, self.noise, self.computed = nn.Parameter(torch.ones(3)), noise, []

    def describe(self, inputs, seeds):
        self.computed.append(len(inputs))
        if self.noise == "seeded":
            with FrameNoise(seeds):
                return nn.functional.dropout(self.layers(inputs), 0.3)
        return nn.functional.dropout(self.layers(inputs), 0.3, training=self.noise == "plain")

    def forward(self, inputs, split):
        frames = inputs, torch.arange(len(inputs))
        described = in_shares(self, *frames, through=self.describe) if split else self.describe(*frames)
        return (described * self.scale @ described.T).sin().sum()


def compare_on_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    for frames, noise, computed in [
        (7, None, [(2, 2, 3)[rank]] * 2),
        (2, None, [1, 1]),
        (7, "seeded", [(2, 2, 3)[rank]] * 2),
        (6, "plain", [2, 6, 6]),
    ]:
        torch.manual_seed(0)
        alone, inputs = Network(noise).double(), torch.randn(frames, 2, 5).double()
        together = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
        for network in (alone, together):
            torch.manual_seed(1)
            for _ in range(2):
                network(inputs, split=network is together).backward()
        torch.testing.assert_close(*([each.grad for each in network.parameters()] for network in (together, alone)))
        torch.testing.assert_close(together.module.state_dict(), alone.state_dict())
        assert together.module.computed == computed
    distributed.destroy_process_group()


@pytest.mark.slow
def test_a_batch_split_across_ranks_gives_the_gradients_and_batch_norm_statistics_of_one_rank(tmp_path):
    forks = multiprocessing.get_context("forkserver")
    ranks = [forks.Process(target=compare_on_rank, args=(rank, tmp_path / "store")) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(TIMEOUT)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * RANKS


@pytest.mark.parametrize(("frames", "ranks"), [(8, 4), (7, 3), (2, 5)])
def test_shares_hold_each_frame_once_and_are_as_even_as_can_be(frames, ranks):
    shares = [range(frames)[Share(rank, ranks).of(frames)] for rank in range(ranks)]
    assert [frame for share in shares for frame in share] == list(range(frames))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda like: torch.rand(*like.shape), 0.5, 12**-0.5),
        (lambda like: torch.randn(like.shape), 0, 1),
        (torch.rand_like, 0.5, 12**-0.5),
        (torch.randn_like, 0, 1),
        (lambda like: torch.randint(2, like.shape), 0.5, 0.5),
        (lambda like: torch.randint(3, 5, like.shape), 3.5, 0.5),
        (nn.Dropout(0.2), 1, 0.5),
    ],
    ids=["rand", "randn", "rand_like", "randn_like", "randint", "randint_from", "dropout"],
)
def test_a_frames_noise_depends_on_its_own_seed_alone(draw, mean, deviation):
    def drawn(seeds):
        with FrameNoise(torch.tensor(seeds)):
            return torch.stack([draw(torch.ones(len(seeds), 5000)) for _ in range(2)], dim=1).float()

    whole = drawn([1, 2, 3])
    assert torch.equal(drawn([2, 3]), whole[1:])
    assert len(whole.flatten(0, 1).unique(dim=0)) == 6
    assert (whole.mean(), whole.std()) == pytest.approx((mean, deviation), abs=0.05)
