"""Operators that take and give codes. Each is a plain one between a dequantiser and a quantiser.

onnxruntime's quantiser writes them in its format "QOperator", some in a domain of its own.
"""

from typing import Any

import numpy as np

from ....network import Value
from ....network.operators import require
from ..call import CONVERTERS, Call, converts
from .quantized import MICROSOFT, along, dequantized, quantized

__all__: list[str] = []


def _decoded(call: Call, operands: tuple[Any, ...], axis: int = 1) -> Value:
    """`operands` begin with codes, their scale and any zero point."""
    scale, zero_point = (along(call, operands[0], part, axis) for part in (*operands, None)[1:3])
    return dequantized(call, operands[0], scale, zero_point)


def _encoded(call: Call, y: Value, operands: tuple[Any, ...], at: int) -> Value:
    """The scale of the result is operand number `at`, and any zero point follows it."""
    scale, zero_point = (*operands[at:], None)[:2]
    dtype = np.dtype(call.dtypes[at + 1 if zero_point else 0])
    return quantized(call, y, along(call, y, scale, 1), along(call, y, zero_point, 1), dtype)


def _plain(call: Call, operator: str, *operands: Value | None, **attributes: Any) -> Any:
    plain = Call(call.context, operator, call.opset, [], None, call.wanted)
    return CONVERTERS["", operator](plain, *operands, **attributes)


def _bias(call: Call, codes: Value | None, operands: tuple[Any, ...]) -> Value | None:
    b = call.b
    return codes and b.mul(b.cast(codes, "float32"), b.mul(*map(call.settled, operands[1:5:3])))


@converts("QLinearMatMul")
def _matmul(call: Call, *operands: Value) -> Value:
    y = call.b.matmul(_decoded(call, operands, -2), _decoded(call, operands[3:], -1))
    return _encoded(call, y, operands, 6)


@converts("QLinearConv")
def _conv(call: Call, *operands: Value, **window: Any) -> Value:
    x, weights = (
        _decoded(call, operands),
        _decoded(call, (call.settled(operands[3]), *operands[4:]), 0),
    )
    bias = _bias(call, (*operands, None)[8], operands)
    return _encoded(call, _plain(call, "Conv", x, weights, bias, **window), operands, 6)


@converts("QGemm", MICROSOFT)
def _gemm(call: Call, *operands: Value, alpha: float = 1.0, transB: int = 0, **rest: Any) -> Value:
    x, weights = _decoded(call, operands), _decoded(call, operands[3:], 0 if transB else 1)
    bias, scale = (*operands, None, None)[6:8]
    settings = {"alpha": alpha, "beta": alpha, "transB": transB, **rest}
    y = _plain(call, "Gemm", x, weights, _bias(call, bias, operands), **settings)
    return _encoded(call, y, operands, 7) if scale else y


@converts("QLinearAdd QLinearMul", MICROSOFT)
def _binary(call: Call, *operands: Value) -> Value:
    x, y = _decoded(call, operands), _decoded(call, operands[3:])
    return _encoded(call, _plain(call, call.operator.removeprefix("QLinear"), x, y), operands, 6)


@converts("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid", MICROSOFT)
def _unary(call: Call, *operands: Value, channels_last: int = 0, **attributes: Any) -> Value:
    require(not channels_last, "channels must come first")
    y = _plain(call, call.operator.removeprefix("QLinear"), _decoded(call, operands), **attributes)
    return _encoded(call, y, operands, 3)


@converts("QLinearSoftmax", MICROSOFT)
def _softmax(call: Call, *operands: Value, opset: int, axis: int = -1) -> Value:
    call.opset = opset
    return _encoded(call, _plain(call, "Softmax", _decoded(call, operands), axis=axis), operands, 3)


@converts("QLinearConcat", MICROSOFT)
def _concat(call: Call, *operands: Value, axis: int) -> Value:
    parts = [_decoded(call, operands[at:]) for at in range(2, len(operands), 3)]
    return _encoded(call, call.b.concat(parts, axis), operands, 0)
