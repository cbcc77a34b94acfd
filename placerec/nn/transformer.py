"""The transformer encoder block (Vaswani et al., 2017)."""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class TransformerBlock(nn.Module):
    """Post-norm, with ReLU and without dropout or positions, on B×N×`width` tokens.

    Torch's own layer computes the same, but switches to a fused operator that cannot be traced for export.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.norm1 = nn.LayerNorm(width)
        self.linear1 = nn.Linear(width, 4 * width)
        self.linear2 = nn.Linear(4 * width, width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(tokens).chunk(3, dim=2))
        attended = scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        tokens = self.norm1(tokens + self.out(attended))
        return self.norm2(tokens + self.linear2(self.linear1(tokens).relu()))
