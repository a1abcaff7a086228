"""The functions that the chip reads from a table: how far off they are, and what is closer."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...toolchain.compiler import compile_network
from ...toolchain.network import Builder, Node, Value, evaluate
from ...toolchain.network import operators as op
from ...toolchain.network.functions import PREDICATES
from ..model import Model

__all__ = ["FORMULAS", "Curve", "Formula", "find_curves", "table_error"]

_EXACT = {*PREDICATES, "abs", "ceil", "clip", "floor", "neg", "relu", "round", "sign", "trunc"}
_EXACT |= {"reciprocal", "rsqrt", "sqrt"}  # their tables err about as much as rounding does
_SPELT_OUT = ("gelu", "gelu_tanh", "silu", "mish", "hard_swish")  # by exporters, as several nodes
_SAMPLES = np.linspace(-5, 5, 41, dtype=np.float32)


class Curve(NamedTuple):
    """`result` is `function` of `operand`, though the model may take several nodes to say so."""

    function: op.Unary
    operand: Value
    result: Value


class Formula(NamedTuple):
    text: str
    build: Callable[..., Value]  # from a builder, x and the function's parameters


def _gelu(b: Builder, x: Value) -> Value:
    half = b.mul(x, 0.5)
    slope = b.add(b.mul(b.mul(x, 0.03568), x), 0.7979)
    return b.add(half, b.mul(half, b.unary("tanh", b.mul(x, slope))))


def _sigmoid(b: Builder, x: Value) -> Value:
    return b.unary("reciprocal", b.add(b.unary("exp", b.mul(x, -1.0)), 1.0))


def _hard_swish(b: Builder, x: Value) -> Value:
    half = b.mul(x, 0.5)
    return b.add(half, b.mul(half, b.unary("clip", b.mul(x, 1 / 3), -1, 1)))


def _elu(b: Builder, x: Value, alpha: float) -> Value:
    below = b.sub(b.unary("exp", b.unary("clip", x, -math.inf, 0)), 1.0)
    return b.add(b.unary("relu", x), b.mul(below, alpha))


def _softplus(b: Builder, x: Value) -> Value:
    rest = b.unary("log", b.add(b.unary("exp", b.mul(b.unary("abs", x), -1.0)), 1.0))
    return b.add(b.unary("relu", x), rest)


# Each uses finer tables, and is written so that no compiler takes it for the function again.
_GELU = Formula("h + h·Tanh(x·(0.7979 + 0.03568·x·x)), with h = x/2", _gelu)
FORMULAS = {
    "gelu": _GELU,
    "gelu_tanh": _GELU,
    "sigmoid": Formula("1/(1 + Exp(−x))", _sigmoid),
    "silu": Formula("x·(1/(1 + Exp(−x)))", lambda b, x: b.mul(x, _sigmoid(b, x))),
    "hard_swish": Formula("h + h·Clip(x/3, −1, 1), with h = x/2", _hard_swish),
    "elu": Formula("Relu(x) + alpha·(Exp(Min(x, 0)) − 1)", _elu),
    "softplus": Formula("Relu(x) + Log(1 + Exp(−|x|))", _softplus),
    "mish": Formula(
        "x·Tanh(Relu(x) + Log(1 + Exp(−|x|)))",
        lambda b, x: b.mul(x, b.unary("tanh", _softplus(b, x))),
    ),
}


def find_curves(nodes: Sequence[Node]) -> list[Curve]:
    """The curves among the nodes of one layer."""
    tabled = [
        Curve(node.operator, node.inputs[0], node.output)
        for node in nodes
        if isinstance(node.operator, op.Unary) and node.operator.function not in _EXACT
    ]
    operands = dict.fromkeys(v for node in nodes for v in node.inputs if not v.is_constant)
    spelt_out = (curve for operand in operands for curve in _spelt_out(nodes, operand))
    return [first] if len(nodes) > 1 and (first := next(spelt_out, None)) else tabled


def _spelt_out(nodes: Sequence[Node], operand: Value) -> Iterator[Curve]:
    """Recognises a function by its values, so in whatever order an exporter wrote it."""
    known = {operand: _SAMPLES}
    for node in nodes:
        pointwise = (
            isinstance(node.operator, op.Unary | op.Binary) and node.output.dtype.kind == "f"
        )
        if pointwise and all(v in known or (v.is_constant and v.size == 1) for v in node.inputs):
            known[node.output] = evaluate([node], known)[node.output].ravel()
            for function in map(op.Unary, _SPELT_OUT):
                if np.allclose(known[node.output], function.evaluate(_SAMPLES), 0, 1e-4):
                    yield Curve(function, operand, node.output)


def table_error(function: op.Unary, x: np.ndarray) -> np.ndarray:
    """How far the chip's `function` is from the true one, at the FP16 numbers nearest to `x`."""
    with np.errstate(over="ignore"):
        return _errors(function)[x.astype(np.float16).view(np.uint16)]


@cache
def _errors(function: op.Unary) -> np.ndarray:
    """By the bits of the operand. Each FP16 number goes through the function, compiled alone."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    numbers = np.where(np.isfinite(halves), halves, 0).astype(np.float32).reshape(256, 256)
    b = Builder()
    b.output("y", b.apply(function, b.input("x", numbers.shape)))
    (got,) = Model(compile_network(b.finish()), "reference").predict([numbers])
    with np.errstate(all="ignore"):
        exact = function.evaluate(numbers)
        errors = got - exact.astype(np.float16).astype(np.float32)  # rounding is no table's fault
    return np.where(np.isfinite(errors), errors, 0).ravel()
