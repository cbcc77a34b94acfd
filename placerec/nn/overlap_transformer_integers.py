"""A trained OverlapTransformer network, step for step, in the products of `inference.avx2` or `inference.portable`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from torch import nn

from placerec.inference.layers import added_and_normed, as_array, lengths, linear
from placerec.inference.runtime import Runner
from placerec.nn.netvlad import GatedNetVLAD
from placerec.nn.transformer import TransformerBlock

Step = Callable[[np.ndarray], np.ndarray]


def integer_network(network: Any, products: ModuleType, in_bytes: bool) -> Runner:
    """`OverlapTransformerNetwork.forward` without batch norm. With `in_bytes`, the largest layers take 8 bits."""
    rows, encoder = network.rows, [_convolution(products, layer[0]) for layer in network.encoder]
    embed, mix = linear(products, network.embed, relu=True), linear(products, network.mix, relu=True, in_bytes=in_bytes)
    blocks = [_transformer_block(products, block, in_bytes) for block in network.transformer]
    netvlad = _netvlad(products, network.netvlad)

    def describe(range_image: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(range_image[:rows].T, np.float32)[:, :, None]
        for convolution in encoder:
            columns = convolution(columns)
        tokens = transformed = embed(columns[:, 0])
        for block in blocks:
            transformed = block(transformed)
        return netvlad(mix(np.hstack([tokens, transformed])))

    return lambda range_images: np.stack([describe(each) for each in range_images])


def _convolution(products: ModuleType, layer: nn.Conv2d) -> Step:
    """A convolution along the height, with its ReLU, on W×H×C, where each window is contiguous."""
    product, kernel, stride = linear(products, layer, relu=True), layer.kernel_size[0], layer.stride[0]

    def convolve(columns: np.ndarray) -> np.ndarray:
        width, height, channels = columns.shape
        tops = np.arange(0, height - kernel + 1, stride) * channels
        starts = np.arange(width)[:, None] * (height * channels) + tops
        return product(columns, starts.reshape(-1)).reshape(width, len(tops), -1)

    return convolve


def _transformer_block(products: ModuleType, block: TransformerBlock, in_bytes: bool) -> Step:
    qkv, out, linear2 = (linear(products, layer, in_bytes=in_bytes) for layer in (block.qkv, block.out, block.linear2))
    linear1 = linear(products, block.linear1, relu=True, in_bytes=in_bytes)
    norm1, norm2, heads = added_and_normed(block.norm1), added_and_normed(block.norm2), block.heads

    def transform(tokens: np.ndarray) -> np.ndarray:
        tokens = norm1(tokens, out(products.self_attention(qkv(tokens), heads)))
        return norm2(tokens, linear2(linear1(tokens)))

    return transform


def _netvlad(products: ModuleType, netvlad: GatedNetVLAD) -> Step:
    """NetVLAD of the normalised tokens. Their lengths divide the small logits and assignments, not the tokens."""
    assign, assign_bias = products.Linear(as_array(netvlad.assign.weight).T), as_array(netvlad.assign.bias)[:, None]
    project, gate = linear(products, netvlad.project), linear(products, netvlad.gate)
    centres = as_array(netvlad.centres).T.copy()

    def pool(tokens: np.ndarray) -> np.ndarray:
        norms = lengths(tokens).T
        assignment = softmax(np.divide(assign(tokens).T, norms, order="C") + assign_bias, axis=0)  # clusters×N
        residuals = products.Linear(tokens)(assignment / norms) - centres * assignment.sum(axis=1, keepdims=True)
        vlad = (residuals / lengths(residuals)).T.reshape(1, -1)
        descriptor = project(vlad / lengths(vlad))
        gated = descriptor * expit(gate(descriptor))
        return (gated / lengths(gated))[0]

    return pool
