"""Dynamic int8 quantisation of linear layers, written so that OpenVINO compiles them to VNNI instructions."""

import torch
from torch import Tensor, nn

_MIN_WEIGHTS = 2**17  # in a smaller layer, scaling and rounding cost more than the integers save


class Int8Linear(nn.Module):
    """A trained linear layer on B×N×C tokens. Its scales come from each input, so it needs no calibration.

    Rounding the tokens gives errors that pooling averages out. Rounding the weights gives much the same error in
    every token, which it does not. With `exact_mean`, the tokens' mean goes through the unrounded weights.
    """

    weight_step: Tensor
    weight_zero: Tensor

    def __init__(self, linear: nn.Linear, exact_mean: bool) -> None:
        super().__init__()
        self.linear, self.exact_mean = linear, exact_mean
        self.register_buffer("weight_step", linear.weight.detach().abs().amax(dim=1).clamp(min=1e-12) / 127)
        self.register_buffer("weight_zero", torch.zeros(linear.out_features, dtype=torch.int32))

    def forward(self, tokens: Tensor) -> Tensor:
        offset = self.linear.bias
        if self.exact_mean:
            mean = tokens.mean(dim=1, keepdim=True)
            tokens, offset = tokens - mean, self.linear(mean)
        peak = tokens.abs().amax(dim=2, keepdim=True).clamp(min=1e-12)
        rounded = torch.fake_quantize_per_tensor_affine(tokens * peak.reciprocal(), 1 / 127, 128, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(
            self.linear.weight, self.weight_step, self.weight_zero, 0, -128, 127
        )
        products = nn.functional.linear(rounded, weight) * peak
        return products if offset is None else products + offset


def use_int8(network: nn.Module) -> None:
    """Quantise large linear layers in place. The network's `int8_safe` maps their submodules to `exact_mean`."""
    for part, exact_mean in getattr(network, "int8_safe", {}).items():
        for name, layer in list(network.get_submodule(part).named_modules(prefix=part)):
            if isinstance(layer, nn.Linear) and layer.weight.numel() >= _MIN_WEIGHTS:
                network.set_submodule(name, Int8Linear(layer, exact_mean))
