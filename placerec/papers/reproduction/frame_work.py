"""The arithmetic that one frame costs each paper's method, counted from its settings. No weights are loaded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from placerec.cache.budget import limit as cache_budget
from placerec.datasets.sensor import Sensor
from placerec.methods.base import Method
from placerec.methods.clav import Clav
from placerec.methods.overlap_transformer import OverlapTransformer
from placerec.methods.vggt_mpr import VggtMpr
from placerec.methods.vggt_mpr.vggt.model import Shape, Vggt
from placerec.methods.vggt_mpr.vggt_engine import VggtEngine
from placerec.nn.dinov2 import PATCH, EncoderSettings

# Work is a pair: the FLOPs in bfloat16 and those in strict float32. These are one FLOP of each.
BFLOAT16, FLOAT32 = np.eye(2)

_WITH_BACKWARD = 3  # The backward pass costs twice the forward one.
_IN_CHUNKS = _WITH_BACKWARD + 1  # A chunk's forward pass runs again in the backward one.
_GPU_STORE = 80e9 / 3  # bytes; C-LaV keeps latents in a third of the memory of the GPU that is assumed
_none = partial(np.zeros, 2)


@dataclass(frozen=True)
class FrameWork:
    """The work of one frame. That of a frozen encoder is apart, since its outputs may be stored."""

    training: np.ndarray
    describing: np.ndarray
    frozen_in_fit: np.ndarray = field(default_factory=_none)
    frozen_in_test: np.ndarray = field(default_factory=_none)
    storable_frames: float = 0.0  # how many frames' frozen outputs there is room for
    reranking: np.ndarray = field(default_factory=_none)  # of one query
    images: int = 1  # that the host loads


def frame_work(
    method: Method, sensor: Sensor, in_training: np.ndarray, trained: Method | None = None
) -> FrameWork | None:
    """`in_training` is the trainer's precision. None for a method that is not one of the papers'.

    With `trained`, the method takes that one's network and preprocessing, as it would from its checkpoint.
    """
    counters: dict[type, Callable[..., FrameWork]] = {OverlapTransformer: _overlap, Clav: _clav, VggtMpr: _vggt_mpr}
    if type(method) not in counters:
        return None
    with torch.device("meta"), torch.no_grad():  # Its tensors have shapes and no values.
        (trained or method).build(sensor)
        if trained:
            method.rebuild(trained.stored_settings())
        return counters[type(method)](method.eval(), in_training)


def _overlap(method: OverlapTransformer, in_training: np.ndarray) -> FrameWork:
    settings: Any = method.image_settings
    forward = _counted(method.network, torch.empty(1, settings.height, settings.width))
    return FrameWork(_WITH_BACKWARD * forward * in_training, forward * FLOAT32)


def _clav(method: Clav, in_training: np.ndarray) -> FrameWork:
    network, encoder, denoiser = method.network, method.encoder_settings, method.denoiser_settings
    views, tokens = network.views, network.patches or network.side**2
    head = _counted(network.head, torch.empty(1, views * tokens, encoder.width))
    once = solving = 0.0  # the denoiser on one view, and all that denoising a frame takes
    if network.restorer:
        once = _counted(network.restorer, torch.empty(1, 3, method.bev.size, method.bev.size))
        solving = views * once
    elif network.denoiser:
        once = _blocks(tokens, denoiser.width, denoiser.blocks) + 3 * 2 * tokens * encoder.width * denoiser.width
        evaluations = 2 if denoiser.solver == "heun" and denoiser.kind != "ddpm" else 1
        solving = views * network.denoiser.steps * evaluations * once
    solving_learns = method.objective.through_denoiser and network.denoiser is not None
    training = _IN_CHUNKS * (head + once) + (_IN_CHUNKS if solving_learns else 1) * solving
    # A single view's clear target is the clear frame's own latent. Turned views need one more.
    stored_views, view = views + (views > 1 and network.denoiser is not None), _dinov2(encoder, tokens)
    room = cache_budget() if method.cache_latents else _GPU_STORE
    is_stored = method.cache_latents is not False and not network.restorer
    return FrameWork(
        training * in_training,
        (solving + head) * FLOAT32,
        stored_views * view * (BFLOAT16 if encoder.bfloat16 else in_training),
        views * view * (BFLOAT16 if encoder.bfloat16 else FLOAT32),
        is_stored * room / (2 * stored_views * tokens * encoder.width),
    )


def _vggt_mpr(method: VggtMpr, in_training: np.ndarray) -> FrameWork:
    engine, settings, cameras = method.network.engine, method.network_settings, len(method.cameras)
    height, width = engine.image_size
    shapes = {"camera": (*engine.grid, engine.channels), "lidar": (height, width)}
    fusion = _counted(method.network.fusion, {name: torch.empty(1, cameras, *each) for name, each in shapes.items()})
    work = FrameWork(_WITH_BACKWARD * fusion * in_training, fusion * FLOAT32, images=cameras)
    if not settings.uses("camera"):
        return work
    precision, patches = BFLOAT16 if engine.settings.bfloat16 else FLOAT32, height * width // PATCH**2
    image, pair = _dinov2(engine.settings.dinov2, patches) * precision, _none()
    if isinstance(engine, VggtEngine):
        shape, tokens = engine.shape, patches + 5  # with the camera's token and the registers
        rounds, (depth, features) = shape.read_rounds[-1] + 1, _vggt_heads(shape, height // PATCH, width // PATCH)
        within = _blocks(tokens, shape.width, shape.image_blocks + rounds)
        image = (within + _blocks(tokens, shape.width, rounds)) * precision + depth * FLOAT32
        pair = (2 * within + _blocks(2 * tokens, shape.width, rounds)) * precision + 2 * features * FLOAT32
    storable = cache_budget() / method.cached_bytes
    frozen, reranking = cameras * image, method.reranking.candidates * pair
    return replace(work, frozen_in_fit=frozen, frozen_in_test=frozen, storable_frames=storable, reranking=reranking)


@cache
def _vggt_heads(shape: Shape, rows: int, columns: int) -> tuple[float, float]:
    """The FLOPs of an image's depth, and of its features for tracking."""
    model = Vggt(replace(shape, image_blocks=0, read_rounds=(0, 0, 0, 0), tracker_rounds=0))
    layers = len(shape.read_rounds) * [torch.empty(1, rows, columns, 2 * shape.width)]
    return _counted(model.depth_head, layers), _counted(model.track_head["feature_extractor"], layers)


def _dinov2(settings: EncoderSettings, patches: int) -> float:
    return _blocks(patches + 1, settings.width, settings.blocks) + 2 * patches * 3 * PATCH**2 * settings.width


def _blocks(tokens: int, width: int, blocks: int) -> float:
    """The FLOPs of plain transformer blocks. Counting them operator by operator would take seconds."""
    return blocks * (24 * tokens * width**2 + 4 * tokens**2 * width)


def _counted(module: torch.nn.Module, inputs: object) -> float:
    with FlopCounterMode(display=False) as counter:
        module(inputs)
    return counter.get_total_flops()
