"""A trained OverlapTransformer network, step for step, in the integer products of `placerec.inference.avx2`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from torch import nn

from placerec.inference.avx2.attention import self_attention
from placerec.inference.avx2.layers import added_and_normed, as_array, lengths, linear
from placerec.inference.avx2.products import Linear
from placerec.inference.runtime import Runner
from placerec.nn.netvlad import GatedNetVLAD
from placerec.nn.transformer import TransformerBlock

Step = Callable[[np.ndarray], np.ndarray]


def integer_network(network: Any, in_bytes: bool) -> Runner:
    """`OverlapTransformerNetwork.forward` without batch norm. With `in_bytes`, the largest layers take 8 bits."""
    rows, encoder = network.rows, [_convolution(layer[0]) for layer in network.encoder]
    embed, mix = linear(network.embed, relu=True), linear(network.mix, relu=True, in_bytes=in_bytes)
    blocks, netvlad = [_transformer_block(block, in_bytes) for block in network.transformer], _netvlad(network.netvlad)

    def describe(range_image: np.ndarray) -> np.ndarray:
        columns = range_image[:rows].T[:, :, None]
        for convolution in encoder:
            columns = convolution(columns)
        tokens = transformed = embed(columns[:, 0])
        for block in blocks:
            transformed = block(transformed)
        return netvlad(mix(np.hstack([tokens, transformed])))

    return lambda range_images: np.stack([describe(each) for each in range_images])


def _convolution(layer: nn.Conv2d) -> Step:
    """A convolution along the height, with its ReLU, on W×H×C, where each window is contiguous."""
    product, kernel, stride = linear(layer, relu=True), layer.kernel_size[0], layer.stride[0]

    def convolve(columns: np.ndarray) -> np.ndarray:
        width, height, channels = columns.shape
        tops = np.arange(0, height - kernel + 1, stride) * channels
        starts = np.arange(width)[:, None] * (height * channels) + tops
        return product(columns, starts.reshape(-1)).reshape(width, len(tops), -1)

    return convolve


def _transformer_block(block: TransformerBlock, in_bytes: bool) -> Step:
    qkv, out, linear2 = (linear(layer, in_bytes=in_bytes) for layer in (block.qkv, block.out, block.linear2))
    linear1 = linear(block.linear1, relu=True, in_bytes=in_bytes)
    norm1, norm2, heads = added_and_normed(block.norm1), added_and_normed(block.norm2), block.heads

    def transform(tokens: np.ndarray) -> np.ndarray:
        tokens = norm1(tokens, out(self_attention(qkv(tokens), heads)))
        return norm2(tokens, linear2(linear1(tokens)))

    return transform


def _netvlad(netvlad: GatedNetVLAD) -> Step:
    """NetVLAD of the normalised tokens. Their lengths divide the small logits and assignments, not the tokens."""
    assign, assign_bias = Linear(as_array(netvlad.assign.weight).T), as_array(netvlad.assign.bias)[:, None]
    project, gate = linear(netvlad.project), linear(netvlad.gate)
    centres = as_array(netvlad.centres).T.copy()

    def pool(tokens: np.ndarray) -> np.ndarray:
        norms = lengths(tokens).T
        assignment = softmax(np.divide(assign(tokens).T, norms, order="C") + assign_bias, axis=0)  # clusters×N
        residuals = Linear(tokens)(assignment / norms) - centres * assignment.sum(axis=1, keepdims=True)
        vlad = (residuals / lengths(residuals)).T.reshape(1, -1)
        descriptor = project(vlad / lengths(vlad))
        gated = descriptor * expit(gate(descriptor))
        return (gated / lengths(gated))[0]

    return pool
