"""Operators that work element by element."""

from functools import partial, reduce
from typing import Any

import numpy as np

from ....network import Unsupported, Value
from ....network.operators import require
from ... import composites
from ..call import Call, converts
from ..tensors import carrier, is_float, is_plain

__all__: list[str] = []

_PLAIN = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Mish Neg Not Reciprocal "
    "Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
)
_UNARY = {name: name.lower() for name in _PLAIN.split()}
_UNARY |= {"HardSwish": "hard_swish", "IsNaN": "is_nan"}
_PAIRED = "Add And Div Equal Greater Less Mul Or Sub Xor"
_BINARY = {name: name.lower() for name in _PAIRED.split()}
_BINARY |= {"GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal"}


@converts(" ".join(_UNARY))
def _unary(call: Call, x: Value) -> Value:
    return call.b.unary(_UNARY[call.operator], x)


@converts("LeakyRelu")
def _leaky_relu(call: Call, x: Value, alpha: float = 0.01) -> Value:
    return call.b.unary("leaky_relu", x, alpha)


@converts("Celu")
def _celu(call: Call, x: Value, alpha: float = 1.0) -> Value:
    """Not by way of Elu, as `alpha` would magnify the error of that table."""
    b = call.b
    require(alpha != 0, "its alpha is 0")
    power = b.unary("exp", b.div(b.unary("clip", x, -np.inf, 0), alpha))
    return b.add(b.unary("relu", x), b.mul(b.sub(power, 1.0), alpha))


@converts("Elu")
def _elu(call: Call, x: Value, alpha: float = 1.0) -> Value:
    return call.b.unary("elu", x, alpha)


@converts("HardSigmoid")
def _hard_sigmoid(call: Call, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return call.b.unary("hard_sigmoid", x, alpha, beta)


@converts("Gelu")
def _gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return call.b.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@converts("IsInf")
def _is_infinite(call: Call, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    b, infinite = call.b, call.b.unary("is_inf", x)
    for detected, other_side in ((detect_negative, "greater"), (detect_positive, "less")):
        if not detected:
            infinite = b.binary("and", infinite, b.binary(other_side, x, 0.0))
    return infinite


@converts("Clip")
def _clip(call: Call, x: Value, min: Any = None, max: Any = None) -> Value:
    bounds = [None if end is None else call.settled(call.b.constant(end)) for end in (min, max)]
    require(all(bound.size == 1 for bound in bounds if bound), "its bounds must be scalars")
    return composites.clip(call.b, x, *(bound and call.b.reshape(bound, ()) for bound in bounds))


@converts("PRelu")
def _prelu(call: Call, x: Value, slope: Value) -> Value:
    if call.opset < 7 and slope.rank == 1 < slope.size:
        slope = call.b.per_channel(slope, x)
    return composites.prelu(call.b, x, slope)


def _aligned(call: Call, x: Value, y: Value, axis: int | None) -> Value:
    """Until opset 7, an attribute said where the second operand's axes begin."""
    if axis is None or y.size == 1:
        return y
    return call.b.reshape(y, (*y.shape, *[1] * (x.rank - axis % x.rank - y.rank)))


@converts(" ".join(_BINARY))
def _binary(call: Call, x: Value, y: Value, broadcast: int = 0, axis: int | None = None) -> Value:
    for sums, factor in ((x, y), (y, x)) if call.operator == "Mul" else ():
        if sums in call.context.sums and (scaled := call.context.sums[sums](factor)):
            return scaled
    if call.result_dtype is not None and call.result_dtype.kind in "iu":  # codes become integers
        x, y = (call.b.cast(operand, call.result_dtype) for operand in (x, y))
    return call.b.binary(_BINARY[call.operator], x, _aligned(call, x, y, axis))


@converts("Mod")
def _modulo(call: Call, x: Value, y: Value, fmod: int = 0) -> Value:
    return call.b.binary("fmod" if fmod else "mod", x, y)


@converts("Pow")
def _power(call: Call, x: Value, y: Value, broadcast: int = 0, axis: int | None = None) -> Value:
    exponent = _aligned(call, x, call.settled(y), axis)
    if is_float(x.dtype):
        exponent = call.b.cast(exponent, x.dtype)
    return call.b.cast(call.b.binary("pow", x, exponent), x.dtype)


@converts("Max Min")
def _extreme(call: Call, *operands: Value) -> Value:
    return reduce(partial(call.b.binary, call.operator.lower()), operands)


@converts("Sum Mean")
def _total(call: Call, *operands: Value) -> Value:
    return composites.total(call.b, operands, 1 / len(operands) if call.operator == "Mean" else 1)


@converts("Where")
def _where(call: Call, condition: Value, x: Value, y: Value) -> Value:
    return call.b.select(condition, x, y)


@converts("Cast CastLike")
def _cast(call: Call, x: Value, like: Value | None = None, to: int = 0) -> Value:
    if (dtype := call.result_dtype) is None:
        raise Unsupported("it names no type")
    require(is_plain(dtype), f"it computes in {dtype}")
    return call.b.cast(x, carrier(dtype))


@converts("Dropout")
def _dropout(call: Call, x: Value, ratio: Any = 0.5, training_mode: Any = None) -> list[Any]:
    training = any(call.numbers(training_mode)) and (ratio is None or call.number(ratio))
    require(not training, "training mode is not supported")
    return [x, np.broadcast_to(True if call.opset >= 10 else np.float32(1), x.shape)]
