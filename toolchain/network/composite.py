"""Layers that both front ends need, written once, in the forms that the compiler lowers best."""

import math
from collections.abc import Sequence

import numpy as np

from .builder import Builder, Operand, Pads, axis_of, sweeps
from .graph import Value
from .operators import require
from .precision import in_full_range
from .weights import Weights

__all__ = ["attention", "conv_transpose", "layer_norm", "linear", "mix", "resample", "rms_norm"]

_MAX_UPSAMPLING = 8


def linear(b: Builder, x: Value, weights: Operand, bias: Operand | None = None) -> Value:
    """`weights` are [output][input]."""
    product = b.matmul(x, b.transpose(weights, (1, 0)))
    return product if bias is None else b.add(product, bias)


def rms_norm(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    gain: Operand | None = None,
    bias: Operand | None = None,
) -> Value:
    """`gain` and `bias` broadcast against `x` as in NumPy."""
    power = b.reduce("mean", b.mul(x, x), axes)
    x = b.mul(x, b.unary("rsqrt", b.add(power, epsilon)))
    x = x if gain is None else b.mul(x, gain)
    return x if bias is None else b.add(x, bias)


def layer_norm(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    gain: Operand | None = None,
    bias: Operand | None = None,
) -> Value:
    """Over the spatial axes this is an instance norm, and after a reshape a group norm."""
    return rms_norm(b, b.sub(x, b.reduce("mean", x, axes)), axes, epsilon, gain, bias)


def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Operand | None = None,
    scale: float | None = None,
) -> Value:
    """The operands are [...][head][token][feature], and several query heads may share a key.

    A boolean `mask` is true where a query may look, and any other is added to the scores.
    """
    if min(query.rank, key.rank) > 2 and 1 < key.shape[-3] != query.shape[-3]:
        key, value = (_repeat_heads(b, x, query.shape[-3]) for x in (key, value))
    scores = b.matmul(query, b.move_axis(key, -1, -2))
    scores = b.mul(scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        mask = b.constant(mask)
        scores = b.add(scores, b.select(mask, 0.0, -np.inf) if mask.dtype.kind == "b" else mask)
    return b.matmul(b.softmax(scores, -1), value)


def _repeat_heads(b: Builder, x: Value, heads: int) -> Value:
    *batch, shared, tokens, features = x.shape
    require(heads % shared == 0, f"{heads} heads cannot share {shared} keys")
    x = b.reshape(x, (*batch, shared, 1, tokens, features))
    x = b.expand(x, (*batch, shared, heads // shared, tokens, features))
    return b.reshape(x, (*batch, heads, tokens, features))


def conv_transpose(
    b: Builder,
    x: Value,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Pads = (),
    groups: int = 1,
) -> Value:
    """`weights` are [input][output in its group][taps...], and `pads` cut the result.

    A negative pad, such as an output padding, adds to it. Each phase of the stride becomes a
    channel of a plain convolution, and the phases are then shuffled into place.
    """
    weights = b.constant(weights)
    axes = sweeps(weights.shape[2:], strides, dilations, pads)
    inputs = weights.shape[0]
    require(
        x.rank == weights.rank and x.shape[1] == inputs and groups > 0 == inputs % groups,
        f"weights of {list(weights.shape)} do not fit {list(x.shape)} in {groups} groups",
    )
    require(all(min(s.stride, s.dilation) > 0 for s in axes), "its strides must be positive")
    if isinstance(weights.stored, Weights):
        b.note(f"{weights.stored.form} weights of a transposed convolution are expanded to FP16")
        weights = b.constant(weights.data)
    kernel = b.reshape(weights, (groups, inputs // groups, *weights.shape[1:]))
    kernel, sizes, widths = b.move_axis(kernel, 1, 2), [], []
    for index, (sweep, size) in enumerate(zip(axes, x.shape[2:], strict=True)):
        sizes.append((size - 1) * sweep.stride + sweep.reach - sweep.before - sweep.after)
        require(sizes[-1] > 0 and sweep.reach * sweep.stride < 1 << 16, "its sizes are impossible")
        # Output `stride * step + phase` takes input `step + offset` through this tap.
        first = (sweep.before - sweep.reach + sweep.stride) // sweep.stride
        offsets = np.arange(first, (sweep.before + sweep.stride - 1) // sweep.stride + 1)
        reach = np.arange(sweep.stride)[:, None] + sweep.before - sweep.stride * offsets
        hit = (reach >= 0) & (reach < sweep.reach) & (reach % sweep.dilation == 0)
        axis = kernel.rank - len(axes) + index
        kernel = b.pad(kernel, [(0, int(a == axis)) for a in range(kernel.rank)])
        kernel = b.gather(kernel, np.where(hit, reach // sweep.dilation, sweep.taps), axis)
        kernel = b.move_axis(kernel, axis, 2 + index)
        widths.append((-first, -(-sizes[-1] // sweep.stride) + int(offsets[-1]) - size))
    factors = [sweep.stride for sweep in axes]
    kernel = b.reshape(kernel, (-1, *kernel.shape[-1 - len(axes) :]))
    y = b.conv(b.pad(x, [(0, 0), (0, 0), *widths]), kernel, groups=groups)
    y = b.depth_to_space(y, factors)
    y = y if bias is None else b.add(y, b.per_channel(bias, y))
    for axis, size in enumerate(sizes, 2):
        y = b.slice(y, axis, 0, size)
    return y


def resample(b: Builder, x: Value, matrices: dict[int, np.ndarray]) -> Value:
    """Along each axis that has a matrix, output i is the sum of `matrix[i, j]` times input j.

    An image that grows by whole factors, with the same weights at every pixel, takes a depthwise
    convolution, as on the M1. Any other resampling is a matrix product.
    """
    left = {
        axis_of(x, axis): matrix
        for axis, matrix in matrices.items()
        if len(matrix) != matrix.shape[1] or (matrix != np.eye(len(matrix))).any()
    }
    stencils = {axis: _stencil(left[axis]) for axis in left if axis > 1 and x.rank < 5}
    stencils = {axis: stencil for axis, stencil in stencils.items() if stencil is not None}
    if stencils:
        x = _upsample(b, x, [stencils.get(axis) for axis in range(2, x.rank)])
    for axis in sorted(left.keys() - stencils.keys()):
        x = b.move_axis(mix(b, b.move_axis(x, axis, -1), left[axis]), -1, axis)
    return x


def mix(b: Builder, x: Value, matrix: np.ndarray) -> Value:
    """Output i is the sum of `matrix[i, j]` times input j along the last axis, in FP16's range."""
    reach = max(float(abs(matrix).sum(axis=1).max()), 1.0)
    return in_full_range(b, x, lambda gain: b.matmul(x, gain * matrix.T), round(reach, 3))


def _stencil(matrix: np.ndarray) -> np.ndarray | None:
    """Weights of [phase][tap] that make up `matrix`, if the input's edges repeat."""
    size = matrix.shape[1]
    factor, left = divmod(len(matrix), size)
    if left or not 1 < factor <= _MAX_UPSAMPLING or size < 3:
        return None
    stencil, rebuilt = matrix[factor : 2 * factor, :3], np.zeros((size, factor, size))
    steps = np.arange(size)
    for tap in range(3):
        rebuilt[steps, :, np.clip(steps + tap - 1, 0, size - 1)] += stencil[:, tap]
    if not np.allclose(rebuilt.reshape(matrix.shape), matrix, rtol=0, atol=1e-6):
        return None
    return stencil if stencil[:, ::2].any() else stencil[:, 1:2]


def _upsample(b: Builder, x: Value, stencils: Sequence[np.ndarray | None]) -> Value:
    parts = [np.ones((1, 1)) if stencil is None else stencil for stencil in stencils]
    factors, taps = zip(*(part.shape for part in parts), strict=True)
    kernel = np.kron(*parts) if len(parts) == 2 else parts[0]
    kernel = np.tile(kernel, (x.shape[1], 1)).reshape(x.shape[1] * math.prod(factors), 1, *taps)
    x = b.pad(x, [(0, 0), (0, 0), *((count // 2,) * 2 for count in taps)], "edge")

    def sums(gain: float) -> Value:
        return b.depth_to_space(b.conv(x, gain * kernel, groups=x.shape[1]), factors)

    return in_full_range(b, x, sums, round(math.prod(abs(p).sum(axis=1).max() for p in parts), 3))
