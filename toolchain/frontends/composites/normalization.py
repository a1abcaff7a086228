"""The normalisations other than the layer and RMS norms of `network.composite`."""

import math
from collections.abc import Sequence

import numpy as np

from ...network import FP16_MAX, Builder, Operand, Value
from ...network.composite import layer_norm
from ...network.operators import require
from ...network.precision import rounded
from .reduction import NEARLY_ZERO, lp_norm

__all__ = ["batch_norm", "group_norm", "local_response_norm", "lp_normalize"]

_FAR = 16  # a mean from which a difference can overflow


def batch_norm(
    b: Builder,
    x: Value,
    gain: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    epsilon: float,
) -> Value:
    """Each parameter is a list with an entry for each channel.

    The mean goes first, as far as FP16 holds it, so that no rounding is magnified by the scale.
    """
    gain, bias, mean, variance = (b.per_channel(part, x) for part in (gain, bias, mean, variance))
    scale = b.mul(gain, b.unary("rsqrt", b.add(variance, epsilon)))
    if mean.is_constant and abs(mean.data).max(initial=0) <= FP16_MAX:
        held = b.constant(rounded(mean.data).astype(np.float32))
        mean, bias = held, b.sub(bias, b.mul(b.sub(mean, held), scale))
        if abs(held.data).max(initial=0) >= _FAR:
            x, mean, scale = b.mul(x, 0.5), b.mul(mean, 0.5), b.mul(scale, 2.0)
    return b.add(b.mul(b.sub(x, mean), scale), bias)


def group_norm(
    b: Builder,
    x: Value,
    groups: int,
    epsilon: float,
    gain: Operand | None = None,
    bias: Operand | None = None,
) -> Value:
    """With a group for each channel this is an instance norm. `gain` and `bias` go by channel."""
    require(x.rank > 1 and groups > 0 == x.shape[1] % groups, f"it has no {groups} equal groups")
    if groups == x.shape[1]:
        y = layer_norm(b, x, range(2, x.rank), epsilon)
    else:
        grouped = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
        y = b.reshape(layer_norm(b, grouped, range(2, grouped.rank), epsilon), x.shape)
    y = y if gain is None else b.mul(y, b.per_channel(gain, x))
    return y if bias is None else b.add(y, b.per_channel(bias, x))


def lp_normalize(
    b: Builder, x: Value, axes: Sequence[int], p: float = 2, epsilon: float = NEARLY_ZERO
) -> Value:
    """`x` over its norm. For the Euclidean norm, `epsilon` is added to the sum of squares."""
    if p == 2:
        return b.mul(x, b.unary("rsqrt", b.add(b.reduce("sum", b.mul(x, x), axes), epsilon)))
    if p == 1:  # the reciprocal root of the sum fits FP16 where the sum may not
        root = b.unary("rsqrt", b.add(lp_norm(b, x, axes, p), epsilon))
        return b.mul(b.mul(x, root), root)
    return b.div(x, b.add(lp_norm(b, x, axes, p), epsilon))


def local_response_norm(
    b: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * mean(x²)) ** beta`, where the mean is over `size` channels."""
    require(x.rank > 1 and size > 0 <= alpha, "its size must be positive, and alpha not negative")
    batch, channels = x.shape[:2]
    before, after = (min(reach, channels - 1) for reach in ((size - 1) // 2, size // 2))
    if bias > 0 < alpha and not x.is_summed:  # slower, but the squares are never stored
        padded = b.pad(x, [(0, 0), (before, after), *[(0, 0)] * (x.rank - 2)])
        taps = (b.slice(padded, 1, at, at + channels) for at in range(before + 1 + after))
        near = b.concat([b.reshape(tap, (*x.shape, 1)) for tap in taps], -1)
        power = b.mul(b.reduce("sum", b.mul(near, near), [-1]), alpha / size / bias)
        root = b.reshape(b.binary("pow", b.unary("rsqrt", b.add(power, 1.0)), beta), x.shape)
        return b.mul(b.mul(b.mul(x, root), root), bias**-beta)
    scaled = b.mul(x, math.sqrt(alpha / size))  # first, as x² alone overflows from 256 up
    squares = b.reshape(b.mul(scaled, scaled), (batch, 1, channels, -1))
    window = np.broadcast_to(np.float32(1), (1, 1, before + 1 + after, 1))
    sums = b.reshape(b.conv(squares, window, [bias], pads=[(before, after), (0, 0)]), x.shape)
    return b.mul(x, b.unary("exp", b.mul(b.unary("log", sums), -beta)))
