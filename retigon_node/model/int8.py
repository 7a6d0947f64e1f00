"""Linear layers in int8. The scales are fixed beforehand, so a result never depends on other photographs."""

from typing import Any, cast

import numpy as np

from retigon_node.images import Floats
from retigon_node.model.quiet_openvino import openvino

LEVELS = 255
LARGEST_PAIR = 127
"""Without VNNI, a processor adds the products of two neighbouring channels in 16 bits, and would overflow."""
BALANCES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

ops = openvino.opset13


def unit_of(weights: Floats) -> Floats:
    """For each output, the value of one level of its weights."""
    first, second = weights[:, ::2], weights[:, 1::2]
    largest = np.maximum(np.abs(first + second).max(axis=1), np.abs(weights).max(axis=1))
    return cast(Floats, np.maximum(largest, 1e-12) / LARGEST_PAIR)


def scales_for(weights: Floats, seen: Floats, headroom: float) -> Floats:
    """Three rows, with a column for each input channel: the value of level 0, the step, and the mean.

    A transformer's few huge channels would leave the others no levels if all had one step. Steps of their
    own move that spread into the weights, so the two share it (SmoothQuant, arXiv:2211.10438), in the
    balance that adds the least noise.

    `seen` has four rows: each channel's lowest value, its highest, its mean and its variance.
    """
    lowest, highest, mean, variance = seen
    # A channel that was quiet in the photographs seen may not be in the next.
    span = headroom * np.maximum(highest - lowest, np.median(highest - lowest))
    strength = np.maximum(np.sqrt(np.square(weights).mean(axis=0)), 1e-8)

    def step_at(balance: float) -> Floats:
        relative = span**balance / strength ** (1 - balance)
        return cast(Floats, relative * (span / relative).max() / LEVELS)

    def noise(step: Floats) -> float:
        from_inputs = np.square(weights * step).sum()
        from_weights = np.square(unit_of(weights * step)).sum() * (variance / np.square(step)).sum()
        return float(from_inputs + from_weights)

    step = min(map(step_at, BALANCES), key=noise)
    return np.stack([(lowest + highest - LEVELS * step) / 2, step, mean]).astype(np.float32)


def linear(tokens: Any, weights: Floats, scales: Floats) -> Any:
    """A graph's node for `tokens @ weights.T`, where `tokens` is an output of shape 1 × tokens × channels."""
    low, step, mean = scales
    levels = weights * step
    unit = unit_of(levels)
    levels /= unit[:, None]
    np.rint(levels, out=levels)
    # Exact for the mean input, so that rounding the weights adds no bias.
    bias = np.einsum("oi,i->o", weights, mean) - unit * np.einsum("oi,i->o", levels, (mean - low) / step)

    # Scaled first: OpenVINO can round along the last axis only in some of its code paths.
    scaled = ops.add(ops.multiply(tokens, (1 / step)[None, None]), (-low / step)[None, None])
    bounds = (np.float32(0), np.float32(LEVELS))
    rounded = ops.fake_quantize(scaled, *bounds, *bounds, LEVELS + 1)

    # As a 1 × 1 convolution: on AVX2, OpenVINO's int8 matrix product is no faster than its float32 one.
    count = tokens.shape[1]
    planes = ops.transpose(ops.reshape(rounded, [1, 1, count, -1], False), [0, 3, 1, 2])
    kernel = ops.convert(ops.constant(levels.astype(np.int8)[..., None, None]), "f32")
    kernel = ops.multiply(kernel, unit[:, None, None, None])
    product = ops.convolution(planes, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    product = ops.add(product, bias[None, :, None, None])
    return ops.reshape(ops.transpose(product, [0, 2, 3, 1]), [1, count, -1], False)
