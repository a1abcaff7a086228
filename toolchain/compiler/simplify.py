"""Spells out what no task computes, in terms of what one does. A boolean becomes 0 or 1."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from ..formats import tables
from ..network import (
    FP16_LEAST,
    FP16_LEAST_NORMAL,
    FP16_MAX,
    Builder,
    Network,
    Node,
    Unsupported,
    Value,
    rewrite,
)
from ..network import operators as op
from ..network.folding import distinct, number
from ..network.functions import COMPARISONS
from ..network.rewrite import in_turn
from .activations import ACTIVATIONS, Activation, step
from .comparisons import compare
from .fused import Activate, Magnitude
from .rounding import nearest, to_codes
from .unroll import unroll

__all__ = ["simplify"]

_MAX_EXPONENT = 64
_POSITIVE = step(0, 0, 1)


def simplify(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    return in_turn(network, [unroll, partial(rewrite, rule=_rule)])


def _rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    operator = node.operator
    if (
        all(v.is_constant for v in operands)
        and (folded := b.apply(operator, *operands)).is_constant
    ):
        return folded
    if isinstance(operator, op.Gather):
        return b.apply(operator, _as_float(b, operands[0]), operands[1])
    operands = [_as_float(b, value) for value in operands]
    x = operands[0]
    if operator == op.Unary("log") and 0 < (guard := _guard(node.inputs[0])) <= FP16_LEAST / 2:
        b.note(f"the constant {guard:g} is 0 in FP16, and no longer keeps its operand from 0")
    match operator:
        case op.Unary(function, parameters):
            return _unary(b, function, x, *parameters)
        case op.Binary(function) if function in COMPARISONS:
            return b.expand(compare(b, function, *operands), node.output.shape)
        case op.Binary(function) if function in _BINARY:
            return b.expand(_BINARY[function](b, *operands), node.output.shape)
        case op.Binary(function) if function not in ("add", "sub", "mul", "max", "min"):
            raise Unsupported(f"{function} of floating-point numbers is not supported")
        case op.Select():
            return b.expand(_select(b, *operands), node.output.shape)
        case op.Cast("bool"):
            return compare(b, "not_equal", x, b.constant(0.0))
        case op.Cast():
            return x
        case op.Quantize():
            return nearest(b, operator, x)
        case op.Reduce("prod"):
            raise Unsupported("the planar engine folds only sums and maxima", m1_lacks=True)
    return b.apply(operator, *operands)


def _guard(x: Value) -> float:
    """The number that was last added to `x` or made its lower bound, or else 0."""
    match x.node:
        case Node(op.Unary("clip", (low, _))):
            return low
        case Node(op.Binary("add" | "max"), operands):
            return max(number(value) or 0 for value in operands)
    return 0


def _as_float(b: Builder, value: Value) -> Value:
    return b.cast(value, op.FLOAT) if value.is_constant else value


def _through(b: Builder, x: Value, *activations: Activation) -> Value:
    return reduce(lambda x, activation: b.apply(Activate(activation), x), activations, x)


def _magnitude(b: Builder, x: Value) -> Value:
    return b.apply(Magnitude(), x)


def _unary(b: Builder, function: str, x: Value, *parameters: float) -> Value:
    match function:
        case "sign" | "trunc":
            return b.apply(Activate(ACTIVATIONS[function](), jumps=True), x)
        case _ if function in ACTIVATIONS:
            return _through(b, x, ACTIVATIONS[function](*parameters))
        case "abs":
            return _magnitude(b, x)
        case "neg":
            return b.mul(x, -1.0)
        case "not":
            return b.sub(1.0, x)
        case "log":
            return b.mul(_through(b, x, Activation(tables.LOG2)), math.log(2))
        case "softplus":
            return b.add(_unary(b, "relu", x), _unary(b, "softplus_excess", _magnitude(b, x)))
        case "mish":
            return b.mul(x, _unary(b, "tanh", _unary(b, "softplus", x)))
        case "encode":
            return to_codes(b, x, *parameters)
        case "decode":
            return b.mul(b.sub(x, parameters[1]), parameters[0])
        case "floor" | "ceil" | "round":
            return b.add(_unary(b, "trunc", x), _rounding(b, function, x))
        case "is_inf":
            return _through(b, _magnitude(b, x), step(FP16_MAX, 0, 1))
    raise Unsupported(f"the function {function} is not supported")


def _rounding(b: Builder, function: str, x: Value) -> Value:
    """What is to be added to the integer part of `x`."""
    fraction = _through(b, x, Activation(tables.FRACTION))
    if function != "round":
        return _through(b, fraction, _POSITIVE if function == "ceil" else step(-FP16_LEAST, -1, 0))
    # An odd integer part moves the fraction up by its last bit, so that ties go to even.
    odd = _through(b, _unary(b, "trunc", x), Activation(tables.FRACTION, 0.5))
    return _through(b, b.add(fraction, b.mul(odd, 2**-10)), step(0.5, 0, 1, odd=True))


def _divide(b: Builder, x: Value, divisor: Value) -> Value:
    if divisor.is_constant:
        return b.mul(x, b.div(1.0, divisor))
    if number(x) == 1:
        return b.mul(x, _unary(b, "reciprocal", divisor))
    # The reciprocal of a subnormal overflows, so such a divisor is raised first.
    gain = _through(b, divisor, step(FP16_LEAST_NORMAL, 1024, 1, odd=True))
    return b.mul(b.mul(x, _unary(b, "reciprocal", b.mul(divisor, gain))), gain)


def _power(b: Builder, x: Value, exponents: Value) -> Value:
    if x.is_constant and (distinct(x.data) > 0).all():
        return _unary(b, "exp", b.mul(exponents, b.unary("log", x)))
    held = distinct(exponents.data) if exponents.is_constant else np.array([np.nan])
    exponent = float(held.flat[0])
    if (held != exponent).any() or abs(exponent) > _MAX_EXPONENT:
        raise Unsupported(
            f"it needs one constant exponent up to {_MAX_EXPONENT}, or a positive constant base"
        )
    whole, part = divmod(abs(exponent), 1)
    factors = [_unary(b, "sqrt" if exponent > 0 else "rsqrt", x)] if part >= 0.5 else []
    if rest := math.copysign(part % 0.5, exponent):  # the less, the less a rounded logarithm shows
        factors.append(_through(b, x, Activation(tables.LOG2), Activation(tables.EXP2, rest)))
    square = x if exponent > 0 else _unary(b, "reciprocal", x)
    for bit in reversed(f"{int(whole):b}"):
        factors += [square] * int(bit)
        square = b.mul(square, square)
    return reduce(b.mul, factors) if factors else b.expand(1.0, x.shape)


def _select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Exact even for an infinite mask, as 0 × ∞ is 0 on this chip."""
    if (always := number(condition)) is not None:
        return x if always else y
    terms = [
        b.select(weight, value, 0.0)
        if weight.is_constant and value.is_constant
        else b.mul(value, weight)
        for value, weight in ((x, condition), (y, b.sub(1.0, condition)))
        if number(value) != 0
    ]
    return reduce(b.add, terms) if terms else b.constant(0.0)


_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "and": lambda b, x, y: b.mul(x, y),
    "div": _divide,
    "or": lambda b, x, y: b.binary("max", x, y),
    "pow": _power,
    "xor": lambda b, x, y: _magnitude(b, b.sub(x, y)),
}
