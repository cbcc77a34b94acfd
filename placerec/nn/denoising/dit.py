"""A diffusion transformer (Peebles and Xie, 2023) whose condition is a grid of tokens like its input."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from placerec.nn.patches import rows_at
from placerec.nn.transformer import self_attention

_TIME_CODE = 256


def _sinusoids(values: Tensor, width: int) -> Tensor:
    frequencies = 10_000 ** -torch.linspace(0, 1, width // 2 + 1, device=values.device)[:-1]
    phases = values[..., None] * frequencies
    return torch.cat([phases.sin(), phases.cos()], dim=-1)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _modulate(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, layer_norm(tokens, tokens.shape[-1:], eps=1e-6), 1 + scale)


class _Block(nn.Module):
    """adaLN-Zero: the time shifts, scales and gates each branch, and every gate starts shut."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = _zeroed(nn.Linear(width, 6 * width))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, time: Tensor) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(time).chunk(6, dim=2)
        attended = self_attention(self.qkv(_modulate(tokens, shift1, scale1)), self.heads)
        tokens = torch.addcmul(tokens, gate1, self.out(attended))
        return torch.addcmul(tokens, gate2, self.mlp(_modulate(tokens, shift2, scale2)))


class ConditionalDiT(nn.Module):
    """A B×N×C state, B times in 0-1 and a B×N×C condition, on a square grid of N tokens, to B×N×C.

    Each state token is joined to the condition's token at the same spot, so the layout is kept. With B×K
    `patches`, there are only the K tokens at those spots.
    """

    def __init__(self, tokens: int, channels: int, width: int, blocks: int, heads: int) -> None:
        super().__init__()
        self.side, self.width = math.isqrt(tokens), width
        self.embed_state = nn.Linear(channels, width, bias=False)
        nn.init.zeros_(self.embed_state.weight)  # the state starts as noise, which would drown the condition
        self.embed_condition = nn.Linear(channels, width)
        self.embed_time = nn.Sequential(nn.Linear(_TIME_CODE, width), nn.SiLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(blocks))
        self.modulation = _zeroed(nn.Linear(width, 2 * width))
        self.out = _zeroed(nn.Linear(width, channels))

    def forward(self, state: Tensor, t: Tensor, condition: Tensor, patches: Tensor | None = None) -> Tensor:
        axis = torch.arange(self.side, device=state.device).float()
        tokens = self.embed_state(state) + self.embed_condition(condition)
        positions = _sinusoids(torch.cartesian_prod(axis, axis), self.width // 2).flatten(1)
        tokens = tokens + rows_at(positions.to(tokens.dtype), patches)
        time = silu(self.embed_time(_sinusoids(1000 * t, _TIME_CODE)))[:, None]
        for block in self.blocks:
            tokens = block(tokens, time)
        return self.out(_modulate(tokens, *self.modulation(time).chunk(2, dim=2)))
