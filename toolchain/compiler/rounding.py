"""Rounds to a grid of up to 8 bits, in FP16 tasks that give the model's own step for each input.

FP16 holds only whole numbers from 1024 to 2048. So a planar task that adds 1536 rounds to one, with
ties going up. Its factor is a little off, which could take an input across a boundary between two
steps. Both sides rise with the input, so they agree everywhere if they do around each boundary.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..formats.tables import line_table
from ..network import Builder, Unsupported, Value
from ..network.operators import Quantize
from ..network.precision import rounded
from .activations import Activation
from .fused import Activate, Affine
from .scaling import Line

__all__ = ["nearest", "to_codes"]

_LIFT = 1536.0
_SLOPES = [1 + k * 2.0**-22 for k in (0, 1, -1, 2, -2, 4, -4)]
_NUDGES = [0.0, *(sign * 2.0**-k for k in range(18, 10, -1) for sign in (1, -1))]


class _Rounder(NamedTuple):
    """The steps are `round(slope * x + intercept)`, less the lift or else the same of `-x`.

    The `mirrored` form counts the boundaries above odd steps and those above even ones apart, which
    sends ties to even.
    """

    slope: float
    intercept: float = _LIFT
    mirrored: bool = False


def nearest(b: Builder, grid: Quantize, x: Value) -> Value:
    if not (_proved(grid) or x.is_summed):  # the last bit of a sum is a matter of chance anyway
        raise Unsupported("the chip would round some numbers to the wrong step of its grid")
    slope, intercept, mirrored = _proved(grid) or _Rounder(1 / grid.scale)
    lifted, lift = b.apply(Affine(), x, slope, intercept), _LIFT
    if mirrored:
        lifted, lift = b.sub(lifted, b.apply(Affine(), x, -slope, intercept)), 0.0
    ends = (lift + grid.low - grid.zero_point, lift + grid.high - grid.zero_point)
    return b.mul(_lowered(b, lifted, lift, ends), grid.scale)


def to_codes(b: Builder, x: Value, scale: float, zero_point: float) -> Value:
    """The codes of numbers that lie on their grid, but for the rounding to FP16."""
    lifted = b.apply(Affine(), x, 1 / scale, _LIFT)
    return _lowered(b, lifted, _LIFT - zero_point, (_LIFT - 512, _LIFT + 512))


def _lowered(b: Builder, x: Value, lift: float, ends: tuple[float, float]) -> Value:
    table = line_table((1, -lift), (1, -lift), ends)
    return b.apply(Activate(Activation(table)), x)


def _edges(grid: Quantize) -> np.ndarray:
    """The FP16 numbers around each boundary."""
    steps = np.arange(grid.low, grid.high) - grid.zero_point + 0.5
    with np.errstate(over="ignore"):
        middle = (steps * grid.scale).astype(np.float16)
        sides = [np.nextafter(middle, np.float16(end)) for end in (-np.inf, np.inf)]
    numbers = np.concatenate([middle, *sides]).astype(float)
    return numbers[np.isfinite(numbers)]


def _candidates(grid: Quantize) -> Iterator[_Rounder]:
    for nudge, share in product(_NUDGES, _SLOPES):
        yield _Rounder(share / grid.scale, _LIFT + nudge)
    for nudge, share in product(_NUDGES, _SLOPES):
        yield _Rounder(share / grid.scale / 2, _LIFT - 0.25 + nudge, mirrored=True)


@lru_cache(maxsize=4096)
def _proved(grid: Quantize) -> _Rounder | None:
    x = _edges(grid)
    wanted, ends = grid.steps(x), (grid.low - grid.zero_point, grid.high - grid.zero_point)

    def whole(slope: float, intercept: float) -> np.ndarray:
        return np.floor(Line(*rounded(Line.of(slope, intercept))).evaluate(x) + 0.5)

    for rounder in _candidates(grid):
        base = whole(-rounder.slope, rounder.intercept) if rounder.mirrored else _LIFT
        if (np.clip(whole(rounder.slope, rounder.intercept) - base, *ends) == wanted).all():
            return rounder
    return None
