"""The functions that a core applies after its sum: a ReLU, or a table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..formats import tables
from ..formats.tables import Mode, Symmetry, Table, fit_table, line_table, sampled_table
from ..network import FP16_MAX
from ..network.functions import UNARY

__all__ = ["ACTIVATIONS", "EXP", "RELU", "Activation", "step", "wave"]


class Activation(NamedTuple):
    """`table(scale * x)`. Without a table it is a ReLU."""

    table: Table | None
    scale: float = 1.0


RELU = Activation(None)
EXP = Activation(tables.EXP2, math.log2(math.e))


def step(last: float, low: float, high: float, *, odd: bool = False) -> Activation:
    """`low` up to `last`, and `high` beyond. An `odd` step takes |x|, and restores the sign."""
    return Activation(tables.step_table(last, low, high, Symmetry.ODD if odd else Symmetry.PLAIN))


def wave(function: str) -> list[Activation]:
    """A sine or a cosine, in tables that follow each other.

    One table cannot follow a whole period closely. So the first takes the fraction of a turn, the
    second folds it onto the rising quarter, and the third is the sine of that.
    """

    def fold(turns: np.ndarray) -> np.ndarray:
        return np.arcsin(UNARY[function](2 * np.pi * turns)) * 2 / np.pi

    quarter = sampled_table(lambda x: np.sin(np.pi / 2 * x), Mode.FROM_ZERO, 5, Symmetry.ODD)
    return [
        Activation(tables.FRACTION, 1 / (2 * math.pi)),
        Activation(sampled_table(fold, Mode.CENTRED, 4, Symmetry.PLAIN)),
        Activation(replace(quarter, limits=(0, 1), at_limits=(0, 1))),
    ]


def _hard_sigmoid(alpha: float, beta: float) -> Activation:
    if alpha == 0:
        level = min(max(beta, 0), 1)
        return step(0, level, level)
    low, high = sorted((-beta / alpha, (1 - beta) / alpha))
    return Activation(line_table((alpha, beta), (alpha, beta), (low, high)))


def _clip(low: float, high: float) -> Activation:
    if low == 0 and high > FP16_MAX:
        return RELU
    return Activation(line_table((1, 0), (1, 0), (min(low, high), high)))


def _fitted(function: str) -> Callable[..., Activation]:
    """Fitting is slow enough to be worth remembering."""
    return cache(lambda *given: Activation(fit_table(lambda x: UNARY[function](x, *given))))


def _softplus_excess() -> Activation:
    table = sampled_table(lambda x: np.log1p(np.exp(-x)), Mode.FROM_ZERO, 2, Symmetry.PLAIN)
    return Activation(replace(table, limits=(-1, 8), at_limits=(0, 0)))


# Each takes the parameters of its `Unary`.
ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "clip": _clip,
    "elu": _fitted("elu"),
    "erf": _fitted("erf"),
    "exp": lambda: EXP,
    "gelu": lambda: Activation(tables.GELU),
    "gelu_tanh": lambda: Activation(tables.GELU),  # the two differ far less than the table does
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": _fitted("hard_swish"),
    "leaky_relu": lambda alpha: Activation(line_table((alpha, 0), (1, 0))),
    "reciprocal": lambda: Activation(tables.RECIPROCAL),
    "relu": lambda: RELU,
    "rsqrt": lambda: Activation(tables.RSQRT),
    "sigmoid": lambda: Activation(tables.SIGMOID),
    "sign": lambda: step(0, 0, 1, odd=True),
    "silu": lambda: Activation(tables.SILU),
    "softplus_excess": _softplus_excess,  # softplus(x) - x, for x from 0 up
    "sqrt": lambda: Activation(tables.SQRT),
    "tanh": lambda: Activation(tables.TANH),
    "trunc": lambda: Activation(tables.INTEGER_PART),
}
