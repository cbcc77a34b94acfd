"""The transformer block of VGGT's aggregator, with 2D rotary positions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

_ROTARY_BASE = 100.0


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(gelu(self.fc1(tokens)))


def rotary_turns(positions: Tensor, head_width: int) -> Tensor:
    """The cosines and sines, 2×N×2×(head_width/4), for N×2 positions (row, column)."""
    pairs = head_width // 4
    angles = positions[..., None] * _ROTARY_BASE ** (-torch.arange(pairs, device=positions.device) / pairs)
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """Half of a head's channels turn with the row, half with the column."""
    cos, sin = turns
    a, b = heads.unflatten(-1, (2, 2, -1)).unbind(-2)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-2).flatten(-3)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, rotary: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        if rotary:
            self.q_norm, self.k_norm = nn.LayerNorm(width // heads), nn.LayerNorm(width // heads)

    def forward(self, tokens: Tensor, turns: Tensor | None) -> Tensor:
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if turns is not None:
            q, k = _rotate(self.q_norm(q), turns).to(v.dtype), _rotate(self.k_norm(k), turns).to(v.dtype)
        return self.proj(scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class _LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full([width], 0.01))


class Block(nn.Module):
    """Pre-norm, on B×N×`width` tokens. A `rotary` block takes `turns` and normalises its queries and keys."""

    def __init__(self, width: int, heads: int, rotary: bool, eps: float = 1e-5) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn, self.mlp = _Attention(width, heads, rotary), Mlp(width, 4 * width, width)
        self.ls1, self.ls2 = _LayerScale(width), _LayerScale(width)

    def forward(self, tokens: Tensor, turns: Tensor | None = None) -> Tensor:
        tokens = tokens + self.ls1.gamma * self.attn(self.norm1(tokens), turns)
        return tokens + self.ls2.gamma * self.mlp(self.norm2(tokens))
