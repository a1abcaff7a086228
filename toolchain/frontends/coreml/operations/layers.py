"""Convolutions, pooling, matrix products and attention."""

import math
from collections.abc import Sequence
from functools import partial

from ....network import Builder, Value
from ....network.builder import sweeps
from ....network.composite import attention, conv_transpose, linear
from ....network.operators import require
from ....network.windows import Sweep
from ... import composites
from .registry import operation

__all__: list[str] = []


def _pads(pad_type: str, pad: Sequence[int], same: Sequence[int]) -> list[tuple[int, int]]:
    """`same` is the padding of each axis, on both sides together, under that type."""
    match pad_type := pad_type.lower():
        case "valid":
            return [(0, 0)] * len(same)
        case "same":
            return [(total // 2, total - total // 2) for total in same]
        case "same_lower":
            return [(total - total // 2, total // 2) for total in same]
    require(pad_type == "custom", f"there is no padding of the type {pad_type!r}")
    return list(zip(pad[::2], pad[1::2], strict=True)) or [(0, 0)] * len(same)


def _same(
    x: Value, taps: Sequence[int], strides: Sequence[int], dilations: Sequence[int] = ()
) -> list[int]:
    axes = zip(sweeps(taps, strides, dilations, ()), x.shape[2:], strict=True)
    return [max(sweep.reach - 1 - (size - 1) % sweep.stride, 0) for sweep, size in axes]


@operation("conv")
def _conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Value:
    pads = _pads(pad_type, pad, _same(x, weight.shape[2:], strides, dilations))
    return b.conv(x, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=groups)


@operation("conv_transpose")
def _conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
    output_shape: Sequence[int] = (),
) -> Value:
    """The padding cuts the result, and what `output_shape` asks beyond that is added behind."""
    axes = list(zip(sweeps(weight.shape[2:], strides, dilations, ()), x.shape[2:], strict=True))
    whole = [(size - 1) * sweep.stride + sweep.reach for sweep, size in axes]
    wanted = output_shape[2:] or [size * sweep.stride for sweep, size in axes]
    pads = _pads(pad_type, pad, [max(n - m, 0) for n, m in zip(whole, wanted, strict=True)])
    if output_shape or pad_type.lower().startswith("same"):
        pads = [(cut, n - m - cut) for (cut, _), n, m in zip(pads, whole, wanted, strict=True)]
    return conv_transpose(
        b, x, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=groups
    )


def _after(sweep: Sweep, size: int, padding_counts: bool) -> int:
    """The padding behind an axis in ceil mode. Unlike PyTorch's, an average may count all of it."""
    last = (sweep._replace(overhang=sweep.stride - 1).outputs(size) - 1) * sweep.stride
    if last >= size + sweep.before and (sweep.before or sweep.after):
        last -= sweep.stride
    require(padding_counts or last < size + sweep.before, "its last window misses the input")
    return max(last + sweep.reach - size - sweep.before, sweep.after)


def _pool(
    function: str,
    b: Builder,
    x: Value,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Value:
    pads = _pads(pad_type, pad, _same(x, kernel_sizes, strides))
    padding_counts = function == "l2" or (function == "mean" and not exclude_padding_from_average)
    if ceil_mode:
        axes = zip(sweeps(kernel_sizes, strides, (), pads), x.shape[2:], strict=True)
        widened = [(sweep.before, _after(sweep, size, padding_counts)) for sweep, size in axes]
        pads, ceil_mode = (widened, False) if padding_counts else (pads, True)
    pool = partial(b.pool, taps=kernel_sizes, strides=strides, pads=pads, ceil=ceil_mode)
    if function == "l2":
        b.on_host("the chip would store its squares, which overflow from 256 up")
        means = pool("mean", b.mul(x, x), padding_counts=True)
        return b.unary("sqrt", b.mul(means, float(math.prod(kernel_sizes))))
    return pool(function, x, padding_counts=padding_counts)


for _name, _function in {"avg_pool": "mean", "l2_pool": "l2", "max_pool": "max"}.items():
    operation(_name)(partial(_pool, _function))


@operation("linear")
def _linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    absent = bias is None or (bias.is_constant and not bias.data.any())  # converters write zeros
    return linear(b, x, weight, None if absent else bias)


@operation("matmul")
def _matmul(
    b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    x = b.move_axis(x, -1, -2) if transpose_x and x.rank > 1 else x
    return b.matmul(x, b.move_axis(y, -1, -2) if transpose_y and y.rank > 1 else y)


@operation("einsum")
def _einsum(b: Builder, values: list[Value], *, equation: str) -> Value:
    return composites.einsum(b, equation, values)


@operation("scaled_dot_product_attention")
def _attention(
    b: Builder, query: Value, key: Value, value: Value, attn_mask: Value | None = None
) -> Value:
    return attention(b, query, key, value, attn_mask)
