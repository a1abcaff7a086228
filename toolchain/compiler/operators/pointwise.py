"""Operators that work element by element."""

import math
from functools import reduce
from typing import Any

import numpy as np

from ....hdl.registers import PlanarOpMode
from ...formats import tables
from ..activations import Activation
from ..graph import FP16_MAX, Node, Unsupported
from ..schedule import Schedule, Value
from .registry import operator

__all__ = ["factors"]

_MAX_EXPONENT = 8
_OPERATIONS = {
    "Add": PlanarOpMode.ADD,
    "Sub": PlanarOpMode.ADD,
    "Sum": PlanarOpMode.ADD,
    "Mul": PlanarOpMode.MULTIPLY,
    "Max": PlanarOpMode.MAX,
    "Min": PlanarOpMode.MIN,
    "And": PlanarOpMode.MULTIPLY,
    "Or": PlanarOpMode.MAX,
}


def factors(scale: float) -> dict[str, Any]:
    """A factor as the planar engine's two FP16 factors, which reach further than one."""
    if 2**-14 <= abs(scale) <= FP16_MAX or not math.isfinite(scale):
        return {"scale": scale}
    power = 2.0 ** min(max(math.frexp(scale)[1] // 2, -24), 15)
    return {"pre_scale": power, "scale": scale / power}


@operator("activation")
def _activation(schedule: Schedule, node: Node, x: Value) -> Value:
    return schedule.activate(x, node.attributes["activation"])


@operator("affine")
def _affine(schedule: Schedule, node: Node, x: Value) -> Value:
    scale, bias = node.attributes["scale"], node.attributes["bias"]
    relu = "activation" in node.attributes
    if bias.size == 1 and scale.size == 1:
        return schedule.planar(x, **factors(scale.item()), bias=bias.item(), relu=relu)
    if bias.size == 1:
        return _times(schedule, x, scale, bias=bias.item(), relu=relu)
    if scale.size > 1:
        return schedule.planar(_times(schedule, x, scale), bias, relu=relu)
    if "pre_scale" in (split := factors(scale.item())):
        return schedule.planar(schedule.planar(x, **split), bias, relu=relu)
    return schedule.planar(x, bias, pre_scale=scale.item(), relu=relu)


def _times(schedule: Schedule, x: Value, scale: np.ndarray, **settings: Any) -> Value:
    """Factors that are all small are raised, so that FP16 keeps their bits."""
    power = 2.0 ** min(max(math.frexp(abs(scale).max())[1], -24), 0)
    return schedule.multiply(x, scale / power, pre_scale=power, **settings)


@operator(*_OPERATIONS)
def _combine(schedule: Schedule, node: Node, total: Value, *others: Value) -> Value:
    for count, other in enumerate(others, 1):
        total = schedule.planar(
            total,
            other,
            operation=_OPERATIONS[node.operator],
            negate_second=node.operator == "Sub",
            relu="activation" in node.attributes and count == len(others),
        )
    return total


@operator("Where")
def _where(schedule: Schedule, _: Node, condition: Value, a: Value, b: Value) -> Value:
    """Exact even for an infinite mask, as 0 × ∞ is 0 on this chip."""
    if isinstance(condition, np.ndarray):
        opposite: Value = np.asarray(~condition)
    else:
        opposite = schedule.planar(condition, scale=-1.0, bias=1.0)
    return schedule.planar(schedule.multiply(a, condition), schedule.multiply(b, opposite))


@operator("Div")
def _divide(schedule: Schedule, _: Node, a: Value, b: Value) -> Value:
    return schedule.multiply(a, schedule.activate(b, Activation(tables.RECIPROCAL)))


@operator("Abs")
def _absolute(schedule: Schedule, _: Node, x: Value) -> Value:
    return schedule.planar(x, absolute=True)


@operator("Log")
def _log(schedule: Schedule, _: Node, x: Value) -> Value:
    return schedule.planar(schedule.activate(x, Activation(tables.LOG2)), scale=math.log(2))


@operator("Pow", constant=(1,))
def _power(schedule: Schedule, node: Node, x: Value, exponents: np.ndarray) -> Value:
    """Repeated products, times a square root for a half."""
    exponent = float(exponents.flat[0])
    if (exponents != exponent).any() or 2 * exponent % 1 or abs(exponent) > _MAX_EXPONENT:
        raise Unsupported(
            f"the exponent must be one multiple of 0.5 from -{_MAX_EXPONENT} to {_MAX_EXPONENT}"
        )
    shape = schedule.graph.shapes[node.outputs[0]]
    if exponent == 0:
        return np.ones(shape)
    whole, half = divmod(abs(exponent), 1)
    terms: list[Value] = []
    if whole:
        base = x if exponent > 0 else schedule.activate(x, Activation(tables.RECIPROCAL))
        terms += [base] * int(whole)
    if half:
        terms.append(
            schedule.activate(x, Activation(tables.SQRT if exponent > 0 else tables.RSQRT))
        )
    power = reduce(schedule.multiply, terms)
    return power if power.shape == shape else schedule.planar(power, shape=shape)
