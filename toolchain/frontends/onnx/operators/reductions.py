"""Reductions, and the normalisations built on them."""

import math
from collections.abc import Sequence
from typing import Any

from ....network import FP16_LEAST, Value, composite
from ....network.builder import axis_of
from ....network.operators import require
from ... import composites
from ..call import Call, converts

__all__: list[str] = []

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


@converts(" ".join(f"Reduce{name}" for name in _REDUCTIONS.split()))
def _reduce(
    call: Call, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    b, kind = call.b, call.operator.removeprefix("Reduce")
    chosen = [axis_of(x, axis) for axis in call.numbers(axes)]
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    match kind:
        case "L1" | "L2":
            y = composites.lp_norm(b, x, chosen, int(kind[1]))
        case "LogSum":
            y = composites.log_sum(b, x, chosen)
        case "LogSumExp":
            y = composites.log_sum_exp(b, b.cast(x, "float32"), chosen)
        case "SumSquare":
            y = b.reduce("sum", b.mul(x, x), chosen)
        case _:
            y = b.reduce(kind.lower(), x, chosen)
    kept = [size for axis, size in enumerate(y.shape) if keepdims or axis not in chosen]
    return b.reshape(b.cast(y, x.dtype), kept)


@converts("GlobalAveragePool GlobalMaxPool")
def _global_pool(call: Call, x: Value) -> Value:
    return call.b.reduce("max" if "Max" in call.operator else "mean", x, range(2, x.rank))


@converts("GlobalLpPool")
def _global_lp_pool(call: Call, x: Value, p: float = 2) -> Value:
    return composites.lp_norm(call.b, x, range(2, x.rank), p)


@converts("ArgMax ArgMin")
def _arg_extreme(
    call: Call, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis, least = axis_of(x, axis), call.operator == "ArgMin"
    y = composites.arg_extreme(call.b, x, axis, least=least, last=bool(select_last_index))
    return y if keepdims else call.b.reshape(y, (*y.shape[:axis], *y.shape[axis + 1 :]))


@converts("CumSum")
def _cumulative_sum(
    call: Call, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0
) -> Value:
    options = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    return composites.cumulative_sum(call.b, x, call.number(axis), **options)


@converts("Softmax LogSoftmax Hardmax")
def _softmax(call: Call, x: Value, axis: int | None = None) -> Value:
    b, rows = call.b, x
    axis = axis_of(x, axis if axis is not None else -1 if call.opset >= 13 else 1)
    if call.opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:  # then over all axes from `axis` on
        rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    match call.operator:
        case "Softmax":
            y = b.softmax(rows, axis)
        case "LogSoftmax":
            y = composites.log_softmax(b, rows, axis)
        case _:
            places = composites.counting(rows.shape[axis], rows.rank - 1 - axis)
            y = b.cast(b.binary("equal", b.arg_max(rows, axis), places), x.dtype)
    return b.reshape(y, x.shape)


@converts("LayerNormalization")
def _layer_norm(
    call: Call,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> list[Value]:
    b, axes = call.b, range(axis_of(x, axis), x.rank)
    y = composite.layer_norm(b, x, axes, epsilon, scale, bias)
    if not any(call.wanted[1:]):
        return [y]
    centred = b.sub(x, mean := b.reduce("mean", x, axes))
    variance = b.reduce("mean", b.mul(centred, centred), axes)
    return [y, mean, b.unary("rsqrt", b.add(variance, epsilon))]


@converts("RMSNormalization SimplifiedLayerNormalization")
def _rms_norm(call: Call, x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return composite.rms_norm(call.b, x, range(axis_of(x, axis), x.rank), epsilon, scale)


@converts("MeanVarianceNormalization")
def _standardize(
    call: Call, x: Value, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    """onnx defines it by a difference of squares, which overflow and cancel."""
    b, axes = call.b, axes or range(x.rank)
    if epsilon < FP16_LEAST:  # so it may as well go under the root
        return composite.layer_norm(b, x, axes, epsilon**2)
    centred = b.sub(x, b.reduce("mean", x, axes))
    variance = b.reduce("mean", b.mul(centred, centred), axes)
    return b.div(centred, b.add(b.unary("reciprocal", b.unary("rsqrt", variance)), epsilon))


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    return composites.group_norm(call.b, x, x.shape[axis_of(x, 1)], epsilon, scale, bias)


@converts("GroupNormalization")
def _group_norm(
    call: Call, x: Value, scale: Value, bias: Value, num_groups: int, epsilon: float = 1e-5
) -> Value:
    b, share = call.b, x.shape[1] // num_groups
    if scale.size == num_groups:  # as in opset 18
        scale, bias = (b.expand(b.reshape(part, (-1, 1)), (1, share)) for part in (scale, bias))
    return composites.group_norm(b, x, num_groups, epsilon, scale, bias)


@converts("BatchNormalization")
def _batch_norm(
    call: Call,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value:
    require(not training_mode and not any(call.wanted[1:]), "training mode is not supported")
    gain, bias, mean, variance = map(call.settled, parameters)
    return composites.batch_norm(call.b, x, gain, bias, mean, variance, epsilon)


@converts("LpNormalization")
def _lp_normalize(call: Call, x: Value, axis: int = -1, p: int = 2) -> Value:
    return composites.lp_normalize(call.b, x, [axis], p)


@converts("LRN")
def _local_response_norm(
    call: Call, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return composites.local_response_norm(call.b, x, size, alpha, beta, bias)
