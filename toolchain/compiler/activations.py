"""The pointwise ONNX operators that a core applies after its sum: a ReLU, or a table."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..formats import tables
from ..formats.tables import Table, fit_table, line_table
from .graph import Graph, Node, Unsupported

__all__ = ["ACTIVATIONS", "EXP", "RELU", "Activation", "activation_of"]


class Activation(NamedTuple):
    """`table(scale * x)`. Without a table it is a ReLU."""

    table: Table | None
    scale: float = 1.0


RELU = Activation(None)
EXP = Activation(tables.EXP2, math.log2(math.e))

_erf = np.vectorize(math.erf, otypes=[float])


def _hard_sigmoid(alpha: float = 0.2, beta: float = 0.5) -> Activation:
    if alpha == 0:
        raise Unsupported("alpha must not be 0")
    low, high = sorted((-beta / alpha, (1 - beta) / alpha))
    return Activation(line_table((alpha, beta), (alpha, beta), (low, high)))


def _clip(low: float = -math.inf, high: float = math.inf) -> Activation:
    if low == 0 and high > 65504:
        return RELU
    return Activation(line_table((1, 0), (1, 0), (min(low, high), high)))


def _gelu(approximate: bytes = b"none") -> Activation:
    if approximate == b"tanh":
        slope = math.sqrt(2 / math.pi)
        return _fitted(lambda x: x / 2 * (1 + np.tanh(slope * (x + 0.044715 * x**3))))
    return _fitted(lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))))


def _fitted(function: Callable[[np.ndarray], np.ndarray]) -> Activation:
    return Activation(fit_table(function))


# Each takes the node's attributes. Fitting is slow enough to be worth remembering.
ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "Clip": _clip,
    "Elu": cache(lambda alpha=1.0: _fitted(lambda x: np.where(x < 0, alpha * np.expm1(x), x))),
    "Erf": cache(lambda: _fitted(_erf)),
    "Exp": lambda: EXP,
    "Gelu": cache(_gelu),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": cache(lambda: _fitted(lambda x: x * np.clip(x / 6 + 0.5, 0, 1))),
    "LeakyRelu": lambda alpha=0.01: Activation(line_table((alpha, 0), (1, 0))),
    "Reciprocal": lambda: Activation(tables.RECIPROCAL),
    "Relu": lambda: RELU,
    "Sigmoid": lambda: Activation(tables.SIGMOID),
    "Sqrt": lambda: Activation(tables.SQRT),
    "Tanh": lambda: Activation(tables.TANH),
}


def activation_of(node: Node, graph: Graph) -> Activation:
    settings = dict(node.attributes)
    for name, operand in zip(("low", "high"), node.inputs[1:], strict=False):
        if operand:
            if graph.constants[operand].size != 1:
                raise Unsupported("its bounds must be scalars")
            settings[name] = float(graph.constants[operand].item())
    return ACTIVATIONS[node.operator](**settings)
