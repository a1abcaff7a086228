"""What onnxruntime's optimisers and its weight quantiser make of several standard operators.

A converter names each input and attribute that it knows, so any other refuses the node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....network import Value, Weights, composite
from ....network.builder import axis_of
from ....network.operators import require
from ... import composites
from ..call import CONVERTERS, Call, converts
from .quantized import MICROSOFT, along, dequantized

__all__ = ["standard"]

_SKIP_EPSILON = 1e-12


def standard(call: Call, operator: str, *operands: Any, **attributes: Any) -> Any:
    """The result of the standard operator that is a part of this one."""
    require(("", operator) in CONVERTERS, f"its part {operator} is not supported")
    return CONVERTERS["", operator](replace(call, operator=operator), *operands, **attributes)


def _total(call: Call, first: Value, *others: Value | None) -> Value:
    for other in filter(None, others):
        first = call.b.add(first, other)
    return first


@converts("Gelu BiasGelu FastGelu", MICROSOFT)
def _gelu(call: Call, x: Value, bias: Value | None = None) -> Value:
    function = "gelu_tanh" if call.operator == "FastGelu" else "gelu"
    return call.b.unary(function, _total(call, x, bias))


@converts("QuickGelu", MICROSOFT)
def _quick_gelu(call: Call, x: Value, alpha: float = 1.702) -> Value:
    b = call.b
    return b.unary("silu", x) if alpha == 1 else b.mul(x, b.unary("sigmoid", b.mul(x, alpha)))


@converts("FusedConv", MICROSOFT)
def _conv(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = _total(call, standard(call, "Conv", x, weights, bias, **window), addend)
    return standard(call, activation, y, *activation_params) if activation else y


@converts("FusedGemm", MICROSOFT)
def _gemm(call: Call, *operands: Value, activation: str = "", **attributes: Any) -> Value:
    names = [name for name in attributes if name.startswith("activation_")]
    settings = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    y = standard(call, "Gemm", *operands, **attributes)
    return standard(call, activation, y, **settings) if activation else y


@converts("FusedMatMul TransposeMatMul", MICROSOFT)
def _matmul(
    call: Call,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    b = call.b

    def arranged(side: Value, batch_first: int, swap: int) -> Value:
        side = b.move_axis(side, 0, -2) if batch_first else side
        return b.move_axis(side, -1, -2) if swap and side.rank > 1 else side

    product = b.matmul(arranged(x, transBatchA, transA), arranged(y, transBatchB, transB))
    return product if alpha == 1 else b.mul(product, alpha)


@converts("SimplifiedLayerNormalization")  # onnxruntime's own, though it has no domain
def _rms_norm(call: Call, x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    require(not any(call.wanted[1:]), "its statistics serve only training")
    return composite.rms_norm(call.b, x, range(axis_of(x, axis), x.rank), epsilon, gain)


@converts("SkipLayerNormalization", MICROSOFT)
def _skip_layer_norm(
    call: Call,
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> list[Value | None]:
    require(not any(call.wanted[1:3]), "its statistics serve only training")
    norm = composite.rms_norm if "Simplified" in call.operator else composite.layer_norm
    total = _total(call, x, bias, skip)  # the bias first, as it belongs to the layer that gave x
    return [norm(call.b, total, [-1], epsilon, gain, shift), None, None, total]


@converts("SkipSimplifiedLayerNormalization", MICROSOFT)
def _skip_rms_norm(
    call: Call, x: Value, skip: Value, gain: Value, bias: Value | None = None, **settings: float
) -> list[Value | None]:
    return _skip_layer_norm(call, x, skip, gain, None, bias, **settings)


@converts("EmbedLayerNormalization", MICROSOFT)
def _embedding(
    call: Call,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    """The second output is the number of tokens that the mask keeps in each sequence."""
    b, (batch, length) = call.b, tokens.shape
    total = _total(
        call,
        b.gather(token_table, tokens, 0),
        b.gather(position_table, positions or composites.counting(length), 0),
        segments and segment_table and b.gather(segment_table, segments, 0),
    )
    kept = b.cast(b.binary("equal", mask or np.zeros((batch, 1), np.int32), 1), "int32")
    lengths = b.cast(b.reduce("sum", kept, [1], keep=False), "int32")
    return [composite.layer_norm(b, total, [-1], epsilon, gain, shift), lengths, total]


def _decoded(call: Call, codes: Value, scale: Value, zero_point: Value | None, axis: int) -> Value:
    scale, zero_point = (along(call, codes, part, axis) for part in (scale, zero_point))
    return dequantized(call, codes, scale, zero_point)


@converts("MatMulIntegerToFloat", MICROSOFT)
def _integer_matmul(
    call: Call,
    x: Value,
    weights: Value,
    x_scale: Value,
    scale: Value,
    x_zero_point: Value | None = None,
    zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    require(x_scale.size == 1 and weights.rank == 2, "only its weights may have several scales")
    real = _decoded(call, x, x_scale, x_zero_point, -2)
    return _total(call, call.b.matmul(real, _decoded(call, weights, scale, zero_point, -1)), bias)


@converts("DynamicQuantizeMatMul", MICROSOFT)
def _dynamic_matmul(call: Call, x: Value, weights: Value, scale: Value, *rest: Value) -> Value:
    quantised: list[Value] = []
    with call.b.source(f"{x.name}/quantised", call.operator):  # placed apart from the product
        quantised = standard(call, "DynamicQuantizeLinear", x)
    codes, x_scale, x_zero_point = quantised
    return _integer_matmul(call, codes, weights, x_scale, scale, x_zero_point, *rest)


def _unpacked(packed: np.ndarray, rows: int, bits: int) -> np.ndarray:
    """Each row's numbers, least significant first, made signed by taking off half the range."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = (packed.reshape(rows, -1, 1) >> shifts) & np.uint8((1 << bits) - 1)
    return (codes.reshape(rows, -1) - np.uint8(1 << bits - 1)).view(np.int8)


@converts("MatMulNBits", MICROSOFT)
def _matmul_in_bits(
    call: Call,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """Each of N outputs has K weights, in blocks that have a scale and a zero point each."""
    require(bits in (2, 4, 8), f"weights of {bits} bits are not supported")
    require(not (groups or weight_prepacked), "its weights are not in their plain order")
    b, blocks = call.b, -(-K // block_size)
    codes = _unpacked(call.array(packed), N, bits).reshape(N, blocks * block_size)
    weights = Weights.quantized(codes, call.array(scales).reshape(N, blocks), bits=bits)
    if zero_points:
        zeros = call.array(zero_points)
        if zeros.dtype == np.uint8:
            zeros = _unpacked(zeros, N, bits)[:, :blocks].astype(np.int32)
        else:
            zeros = zeros.astype(np.float32) - (1 << bits - 1)
        weights = replace(weights, zero_point=zeros.reshape(N, blocks) if zeros.any() else None)
    return composite.linear(b, x, b.slice(b.constant(weights), 1, 0, K), bias)
