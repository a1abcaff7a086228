"""Quantised operators. The chip works on the real numbers that the codes stand for.

A quantiser builds both its codes and those numbers, and notes the pair in `Context.coded`. What
dequantises the codes takes the numbers instead, and the codes are then dropped as unused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from ml_dtypes import iinfo

from ....network import Node, Value, Weights
from ....network.builder import axis_of
from ....network.operators import Binary, Reshape, require
from ... import composites
from ...composites import Grid
from ..call import Call, Coded, converts
from ..tensors import carrier, is_float
from .windows import convolve

__all__ = ["MICROSOFT", "along", "dequantized", "quantized"]

MICROSOFT = "com.microsoft"  # the domain of onnxruntime's own operators
_UINT8 = np.dtype(np.uint8)


def along(call: Call, x: Value, part: Value | None, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    b, part = call.b, call.settled(part) if part else call.b.constant(0)
    if part.size == 1:
        return b.reshape(part, ())
    axis = axis_of(x, axis)
    if block:
        return b.gather(part, composites.counting(x.shape[axis]) // block, axis)
    return b.reshape(part, (x.shape[axis], *[1] * (x.rank - 1 - axis))) if part.rank == 1 else part


def _same(a: Value, b: Value) -> bool:
    return a is b or (a.is_constant and b.is_constant and np.array_equal(a.data, b.data))


def quantized(call: Call, x: Value, scale: Value, zero_point: Value, dtype: np.dtype) -> Value:
    require(not is_float(dtype), f"it rounds to {dtype}")
    b, context, limits = call.b, call.context, iinfo(dtype)
    steps, zeros = (call.array(part).astype(np.float32) for part in (scale, zero_point))
    require((np.isfinite(steps) & np.isfinite(1 / steps)).all(), "a scale is zero or infinite")
    grid, x = Grid(steps, zeros, int(limits.min), int(limits.max)), b.cast(x, "float32")
    call.result_dtype = dtype
    real, codes = grid.quantize(b, x)
    if codes.is_constant:
        return b.cast(codes, carrier(dtype))
    context.coded[codes] = Coded(real, scale, zero_point)
    return codes


def dequantized(call: Call, codes: Value, scale: Value, zero_point: Value, bits: int = 8) -> Value:
    b, known = call.b, call.context.coded.get(codes)
    if known and _same(known.scale, scale) and _same(known.zero_point, zero_point):
        return known.real
    constant = codes.is_constant and scale.is_constant and zero_point.is_constant
    if constant and codes.rank > 1 and codes.size and codes.dtype.itemsize == 1:
        packed = Weights.quantized(codes.data, scale.data, zero_point.data, bits=bits)
        return b.constant(packed, codes.name)
    if constant and codes.rank > 1 and not is_float(codes.dtype):
        b.note(f"{codes.dtype} weights are expanded to FP16")
    if scale.is_constant and zero_point.is_constant and bits <= 8 and not codes.is_constant:
        steps, zeros = (part.data.astype(np.float32) for part in (scale, zero_point))
        return composites.decode(b, codes, steps, zeros)
    if not zero_point.is_constant or zero_point.data.any():
        exact = "float32" if is_float(codes.dtype) or codes.dtype.itemsize == 1 else "int64"
        codes = b.sub(b.cast(codes, exact), b.cast(zero_point, exact))
    return b.mul(b.cast(codes, "float32"), scale)


@converts("QuantizeLinear")
@converts("QuantizeLinear", MICROSOFT)
def _quantize(
    call: Call,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = call.dtypes[2] if zero_point else call.result_dtype
    scale, zero_point = (along(call, x, part, axis, block_size) for part in (scale, zero_point))
    return quantized(call, x, scale, zero_point, _UINT8 if dtype is None else dtype)


@converts("DequantizeLinear")
@converts("DequantizeLinear", MICROSOFT)
def _dequantize(
    call: Call,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = np.dtype(call.dtypes[0])
    if is_float(dtype) and x.is_constant and x.rank > 1:
        call.b.note(f"{dtype} weights are expanded to FP16")
    scale, zero_point = (along(call, x, part, axis, block_size) for part in (scale, zero_point))
    return dequantized(call, x, scale, zero_point, 8 if is_float(dtype) else iinfo(dtype).bits)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call, x: Value) -> list[Value]:
    """The grid spans all of `x`."""
    b, axes = call.b, range(x.rank)
    b.on_host("its grid is known only at run time, and FP16 cannot hold its scale well enough")
    zero, one, steps = np.array([0, 1, 255], np.float32)  # in FP64, other numbers would be ties
    high = b.binary("max", b.reduce("max", x, axes, keep=False), zero)
    low = b.binary("min", b.reduce("min", x, axes, keep=False), zero)
    span = b.sub(high, low)
    scale = b.select(b.binary("equal", span, zero), one, b.div(span, steps))
    zero_point = b.unary("round", b.div(b.unary("neg", low), scale))
    codes = b.unary("clip", b.add(b.unary("round", b.div(x, scale)), zero_point), 0, 255)
    call.context.coded[codes] = Coded(b.mul(b.sub(codes, zero_point), scale), scale, zero_point)
    return [codes, scale, zero_point]


def _cofactor(call: Call, product: Value, scale: Value) -> Value | None:
    """`product / scale`, where that needs no division at run time."""
    if product is scale:
        return call.b.constant(1.0)
    if product.is_constant and scale.is_constant:
        return call.b.div(product, scale)
    match product.node:
        case Node(Reshape(shape), [flat]):
            inner = _cofactor(call, flat, scale)
            return inner and call.b.reshape(inner, shape)
        case Node(Binary("mul"), factors) if scale in factors:
            return factors[1 - factors.index(scale)]
    return None


def _integer_product(
    call: Call,
    multiply: Callable[[Value, Value], Value],
    operands: tuple[Value, Value],
    zero_points: tuple[Value, Value],
    axes: tuple[int, int],
) -> Value:
    """The sums, which FP16 cannot hold. The Mul that scales them gets a product of real numbers.

    `axes` are those of the output channels in the weights and, from the end, in the result.
    """
    b, one, (x, weights) = call.b, call.b.constant(1.0), operands
    sums = multiply(
        *(dequantized(call, a, one, z) for a, z in zip(operands, zero_points, strict=True))
    )
    if sums.is_constant:
        return b.cast(sums, "int32")
    known = call.context.coded.get(x)
    if not known or known.scale.size > 1:
        known = Coded(dequantized(call, x, one, zero_points[0]), one, zero_points[0])
    real, scale = dequantized(call, x, known.scale, zero_points[0]), known.scale

    def scaled(factor: Value) -> Value | None:
        rest = _cofactor(call, factor, scale)
        if not rest or rest.rank > sums.rank:
            return None
        channels = rest.shape[axes[1]] if rest.rank >= -axes[1] else 1
        if rest.size != channels or channels not in (1, weights.shape[axes[0]]):
            return None
        rest = along(call, weights, b.reshape(rest, (channels,)), axes[0])
        product = multiply(real, dequantized(call, weights, rest, zero_points[1]))
        if product.node and sums.node:  # it does the work of both layers
            product.node.origins += sums.node.origins
        return product

    sums = b.cast(sums, "int32")
    call.context.sums[b.cast(sums, "float32")] = scaled
    b.on_host("FP16 cannot hold its int32 sums, and no Mul by the scales follows at once")
    return sums


@converts("MatMulInteger")
def _integer_matmul(
    call: Call, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    zero_points = along(call, x, x_zero, -2), along(call, w, w_zero, -1)
    return _integer_product(call, call.b.matmul, (x, w), zero_points, (-1, -1))


@converts("ConvInteger")
def _integer_conv(
    call: Call,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **window: Any,
) -> Value:
    def multiply(image: Value, weights: Value) -> Value:
        return convolve(call, image, weights, **window)

    zero_points = along(call, x, x_zero, 1), along(call, w, w_zero, 0)
    return _integer_product(call, multiply, (x, w), zero_points, (0, 1 - x.rank))
