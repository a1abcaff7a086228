"""What FP16 and the accumulator can hold, and ways to keep clear of their ends."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .builder import Builder
from .graph import MASK, Value

__all__ = ["WHOLE_NUMBERS", "in_full_range", "loses_whole_numbers", "rounded", "two_factors"]

WHOLE_NUMBERS = 2048  # up to which FP16 holds every one

_SIGNIFICANDS = np.arange(1024, 2048) / 1024
_SUM_END = 2.0**15  # of the accumulator
_COPY_GAIN = 2.0**8  # lifts the least FP16 number to the accumulator's last bit
_FEW_TERMS = 25


def rounded(values: ArrayLike) -> np.ndarray:
    """The nearest FP16 numbers, as FP64."""
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float16).astype(float)


def loses_whole_numbers(values: np.ndarray) -> bool:
    """Whether FP16 changes any of the large `values`, masks apart."""
    large = values[(abs(values) > WHOLE_NUMBERS) & (values > MASK)]
    return bool((rounded(large) != large).any())


@lru_cache(maxsize=4096)
def two_factors(factor: float) -> tuple[float, float]:
    """Two numbers of 11 bits, the first from 1 up to 2, whose product is nearest to `factor`.

    It is off by less than one part in 2^18.
    """
    significand, exponent = math.frexp(factor)
    partners = rounded(significand / _SIGNIFICANDS)
    best = abs(partners * _SIGNIFICANDS - significand).argmin()
    return float(_SIGNIFICANDS[best]), math.ldexp(partners[best], exponent)


def in_full_range(
    b: Builder, x: Value, sums: Callable[[float], Value], reach: float, factor: float = 1.0
) -> Value:
    """`factor * sums(1)`, for sums of `x` that stand for an operator such as an average.

    `sums(gain)` builds them with the weights times `gain`, and `reach` is the most that the
    magnitudes of one sum's weights add up to. The accumulator spans 32 bits and FP16 spans 40, so
    no one gain serves both 60000 and 0.0001. Large results come from sums with a small gain, and
    fade into small ones from sums with a large gain. The first suffice if `x` has been summed
    before, because its own last bits are then no better.
    """
    gain = two_factors(factor)[0]
    gain /= 2.0 ** math.ceil(math.log2(2 * reach * gain))
    coarse = b.mul(sums(gain), factor / gain)
    if x.is_summed and reach <= _FEW_TERMS:
        return coarse
    lift = _COPY_GAIN if reach < 2 else 1.0
    fine = b.mul(sums(lift), factor / lift)
    edge = 2.0 ** math.floor(math.log2(factor * min(reach / gain / 16, _SUM_END / lift / 4)))
    return b.add(b.unary("fade_in", coarse, edge), b.unary("fade_out", fine, edge))
