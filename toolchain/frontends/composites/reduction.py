"""Sums and extremes along axes."""

import math
from collections.abc import Sequence

import numpy as np

from ...network import FP16_MAX, Builder, Value
from ...network.builder import axis_of
from ...network.precision import in_full_range

__all__ = [
    "NEARLY_ZERO",
    "arg_extreme",
    "cumulative_sum",
    "log_softmax",
    "log_sum",
    "log_sum_exp",
    "lp_norm",
]

NEARLY_ZERO = 1e-30  # keeps a vector of zeros from 0 / 0 in FP32; on the chip 0 × ∞ is 0
_BLOCK = 512  # the longest running sum that is one product with a triangle


def lp_norm(b: Builder, x: Value, axes: Sequence[int], p: float) -> Value:
    """The axes stay, with a size of 1."""
    if p == 1:
        return b.reduce("sum", b.unary("abs", x), axes)
    x = b.cast(x, "float32")
    if p == 2:  # the task that sums the squares takes their reciprocal root, so they never overflow
        return b.unary("reciprocal", b.unary("rsqrt", b.reduce("sum", b.mul(x, x), axes)))
    sizes = b.unary("abs", x)
    peak = b.add(b.reduce("max", sizes, axes), NEARLY_ZERO)  # taken out, so no power overflows
    powers = b.binary("pow", b.div(sizes, peak), float(p))
    return b.mul(b.binary("pow", b.reduce("sum", powers, axes), 1 / p), peak)


def log_sum(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The axes stay. The sum is stored as its reciprocal root, which fits FP16 where it may not."""
    total = b.reduce("sum", b.cast(x, "float32"), axes)
    return b.mul(b.unary("log", b.unary("rsqrt", total)), -2.0)


def _log_of_powers(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """For elements up to 0. Where their powers could add up to more than FP16 holds, all sink."""
    count = math.prod(x.shape[axis_of(x, axis)] for axis in set(axes))
    if count <= FP16_MAX:
        return b.unary("log", b.reduce("sum", b.unary("exp", x), axes))
    shift = math.ceil(math.log(count / FP16_MAX))
    return b.add(b.unary("log", b.reduce("sum", b.unary("exp", b.sub(x, shift)), axes)), shift)


def log_sum_exp(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The axes stay, with a size of 1. The peak is taken out first, so no power overflows."""
    peak = b.reduce("max", x, axes)
    return b.add(_log_of_powers(b, b.sub(x, peak), axes), peak)


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    lowered = b.sub(x, b.reduce("max", x, [axis]))
    return b.sub(lowered, _log_of_powers(b, lowered, [axis]))


def arg_extreme(
    b: Builder, x: Value, axis: int, *, least: bool = False, last: bool = False
) -> Value:
    """The first or `last` index of the greatest or `least` element. The axis stays."""
    if least:  # no integer overflows in `-1 - x`
        x = b.unary("neg", x) if x.dtype.kind == "f" else b.sub(np.array(-1).astype(x.dtype), x)
    if not last:
        return b.arg_max(x, axis)
    return b.sub(x.shape[axis_of(x, axis)] - 1, b.arg_max(b.slice(x, axis, None, None, -1), axis))


def cumulative_sum(
    b: Builder, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Products with a triangle of ones. A long axis is summed in blocks, and then their totals."""
    rows = b.move_axis(x, axis, -1)
    *batch, size = rows.shape
    width = min(size, _BLOCK)
    ones = np.tri(width, k=-int(exclusive), dtype=x.dtype)
    ones = ones if reverse else ones.T

    def running(terms: Value) -> Value:
        if x.dtype.kind != "f" or x.is_constant:
            return b.matmul(terms, ones)
        # The partial sums are results themselves, so they reach no further than FP16 does.
        return in_full_range(b, terms, lambda gain: b.matmul(terms, gain * ones), reach=2)

    if size == width:
        return b.move_axis(running(rows), -1, axis)
    padded = b.pad(rows, [*[(0, 0)] * len(batch), (0, -size % width)])
    blocks = b.reshape(padded, (*batch, -1, width))
    totals = b.reduce("sum", blocks, [-1])
    carried = cumulative_sum(b, totals, -2, exclusive=True, reverse=reverse)
    sums = b.reshape(b.add(running(blocks), carried), padded.shape)
    return b.move_axis(b.slice(sums, -1, 0, size), -1, axis)
