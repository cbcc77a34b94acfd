"""Dynamic int8 quantisation of linear layers, written so that OpenVINO or ONNX Runtime multiplies in integers."""

import torch
from torch import Tensor, nn

_MIN_RUN = 64  # tokens that share a mean


class Int8Linear(nn.Module):
    """A trained linear layer on B×N×C tokens. Its scales come from each input, so it needs no calibration.

    Rounding the tokens gives errors that pooling averages out. Rounding the weights gives much the same error in
    every token, which it does not. With `exact_mean`, each token's part along the tokens' mean goes through the
    unrounded weights. OpenVINO compiles this layer to VNNI instructions.
    """

    min_weights = 2**17  # in a smaller layer, scaling and rounding cost more than the integers save
    max_weight = 127
    weight_step: Tensor
    weight_zero: Tensor

    def __init__(self, linear: nn.Linear, exact_mean: bool) -> None:
        super().__init__()
        self.linear, self.exact_mean = linear, exact_mean
        self.register_buffer("weight_step", linear.weight.detach().abs().amax(dim=1).clamp(min=1e-12) / self.max_weight)
        self.register_buffer("weight_zero", torch.zeros(linear.out_features, dtype=torch.int32))

    def forward(self, tokens: Tensor) -> Tensor:
        offset: Tensor | None = self.linear.bias
        if self.exact_mean:
            mean = tokens.mean(dim=1, keepdim=True)
            # Taking the whole mean from a small token, such as an empty column's, would drown it in rounding.
            shares = tokens @ mean.transpose(1, 2) / (mean * mean).sum(dim=2, keepdim=True).clamp(min=1e-24)
            tokens, exact = tokens - shares * mean, shares * nn.functional.linear(mean, self.linear.weight)
            offset = exact if offset is None else exact + offset
        peak = tokens.abs().amax(dim=2, keepdim=True).clamp(min=1e-12)
        products = self._multiply(tokens * peak.reciprocal()) * peak
        return products if offset is None else products + offset

    def _multiply(self, tokens: Tensor) -> Tensor:
        rounded = torch.fake_quantize_per_tensor_affine(tokens, 1 / 127, 128, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(
            self.linear.weight, self.weight_step, self.weight_zero, 0, -128, 127
        )
        return nn.functional.linear(rounded, weight)


class OnnxInt8Linear(Int8Linear):
    """The same in ONNX Runtime's product, for one input at a time. It can be exported, but not run in torch."""

    min_weights = 2**16
    max_weight = 63  # 7 bits, on which no CPU's instructions saturate
    rounded_weight: Tensor

    def __init__(self, linear: nn.Linear, exact_mean: bool) -> None:
        super().__init__(linear, exact_mean)
        rounded = (linear.weight.detach().T / self.weight_step).round()
        self.register_buffer("rounded_weight", rounded.to(torch.int8).contiguous())

    def forward(self, tokens: Tensor) -> Tensor:
        # Neighbouring tokens are alike, so a mean for each run of them makes up for the weights' lost bit.
        batch, count, width = tokens.shape
        run = next((run for run in range(_MIN_RUN, count) if count % run == 0), count)
        return super().forward(tokens.reshape(-1, run, width)).reshape(batch, count, -1)

    def _multiply(self, tokens: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            (tokens, self.rounded_weight, self.weight_step),
            dtype=torch.float32,
            shape=(*tokens.shape[:-1], self.linear.out_features),
            version=1,
        )


def use_int8(network: nn.Module, kind: type[Int8Linear] = Int8Linear) -> bool:
    """Quantise large linear layers in place, and return whether there were any.

    The network's `int8_safe` maps their submodules to `exact_mean`. Subclasses and layers with hooks stay.
    """
    found = False
    for part, exact_mean in getattr(network, "int8_safe", {}).items():
        for name, layer in list(network.get_submodule(part).named_modules(prefix=part)):
            hooked = layer._forward_hooks or layer._forward_pre_hooks
            if type(layer) is nn.Linear and not hooked and layer.weight.numel() >= kind.min_weights:
                network.set_submodule(name, kind(layer, exact_mean))
                found = True
    return found
