"""The functions that a core applies after its sum: a ReLU, or a table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..formats import tables
from ..formats.tables import Mode, Symmetry, Table, balanced, fit_table, line_table, sampled_table
from ..network import FP16_MAX
from ..network.functions import UNARY

__all__ = ["ACTIVATIONS", "EXP", "RELU", "Activation", "step"]


class Activation(NamedTuple):
    """`table(scale * x)`. Without a table it is a ReLU."""

    table: Table | None
    scale: float = 1.0


RELU = Activation(None)
EXP = Activation(tables.EXP2, math.log2(math.e))


def step(last: float, low: float, high: float, *, odd: bool = False) -> Activation:
    """`low` up to `last`, and `high` beyond. An `odd` step takes |x|, and restores the sign."""
    return Activation(tables.step_table(last, low, high, Symmetry.ODD if odd else Symmetry.PLAIN))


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

    @cache
    def fitted(*parameters: float) -> Activation:
        def curve(x: np.ndarray) -> np.ndarray:
            return UNARY[function](x, *parameters)

        return Activation(balanced(fit_table(curve), curve))

    return fitted


@cache
def _swish() -> Activation:
    """Apple's SiLU table misses by 0.015. This one misses by no more than x times their sigmoid.

    Its knots are a third apart, by two factors that undo each other to one part in 2^20.
    """
    shrink, stretch = 775 / 1024, 1353 / 1024

    def curve(z: np.ndarray) -> np.ndarray:
        return UNARY["swish"](z / shrink)

    table = replace(
        sampled_table(curve, Mode.CENTRED, 2, Symmetry.PLAIN),
        limits=(-6.125, math.inf),
        at_limits=(0, math.inf),
        low_line=(-0.0106, -0.0655),
        high_line=(stretch, -0.013),
    )
    return Activation(balanced(table, curve), shrink)


def _fade_out(edge: float) -> Activation:
    table = _fading("fade_out", edge)
    return Activation(replace(table, limits=(0, 2 * edge), at_limits=(0, 0)))


def _fade_in(edge: float) -> Activation:
    return Activation(replace(_fading("fade_in", edge), high_line=(1, 0)))


def _fading(function: str, edge: float) -> Table:
    """Exact, as `edge` is a power of two."""
    resolution = 4 - round(math.log2(edge))
    return sampled_table(
        lambda x: UNARY[function](x, edge), Mode.FROM_ZERO, resolution, Symmetry.ODD
    )


def _softplus_excess() -> Activation:
    table = sampled_table(lambda x: np.log1p(np.exp(-x)), Mode.FROM_ZERO, 2, Symmetry.PLAIN)
    return Activation(replace(table, limits=(-1, 8), at_limits=(0, 0)))


# Each takes the parameters of its `Unary`.
ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "clip": _clip,
    "elu": _fitted("elu"),
    "erf": _fitted("erf"),
    "exp": lambda: EXP,
    "fade_in": _fade_in,
    "fade_out": _fade_out,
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
    "swish": _swish,
    "tanh": lambda: Activation(tables.TANH),
    "trunc": lambda: Activation(tables.INTEGER_PART),
}
