"""The planar engine's arithmetic: 24 significant bits between steps, and exact reductions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .fp16 import INFINITY, Values, add_toward_zero, round_to_fp16, truncate_to_bits

__all__ = ["add", "multiply", "reduce_rows"]

_BITS = 24
_FRACTION_BITS, _WHOLE_BITS = 30, 32  # a reduction's terms


def multiply(a: ArrayLike, b: ArrayLike) -> Values:
    return truncate_to_bits(np.multiply(a, b, dtype=np.float64), _BITS)


def add(a: ArrayLike, b: ArrayLike) -> Values:
    return truncate_to_bits(add_toward_zero(a, b), _BITS)


def reduce_rows(
    values: ArrayLike,
    *,
    maximum: bool = False,
    final_scale: int,
    epsilon: float = 0.0,
    reciprocal: bool = False,
    root: bool = False,
) -> Values:
    """The sum or maximum of each row, times `final_scale` (FP32 bits), as an FP16 number.

    `epsilon` is added ahead of the `reciprocal`, which with `root` is that of the magnitude's root.
    """
    limit = 1 << (_WHOLE_BITS + _FRACTION_BITS)
    scaled = np.ldexp(np.asarray(values, np.float64), _FRACTION_BITS)
    terms = np.clip(np.clip(scaled, -limit, limit).astype(np.int64), 1 - limit, limit - 1)
    if maximum:
        totals = terms.max(axis=1).tolist()
    else:  # in two halves, neither of which can overflow
        high, low = ((half.sum(axis=1)).tolist() for half in np.divmod(terms, 1 << 31))
        totals = [(upper << 31) + lower for upper, lower in zip(high, low, strict=True)]

    result = multiply([_from_fixed_point(total) for total in totals], _fp32(final_scale))
    result = add(result, epsilon)
    if root:
        result = np.sqrt(np.abs(result))
    if reciprocal or root:
        # The quotient's own rounding is far too small to reach an FP16 tie.
        result = np.divide(1, result, out=np.full_like(result, INFINITY), where=result != 0)
    return round_to_fp16(result)


def _from_fixed_point(total: int) -> float:
    excess = max(abs(total).bit_length() - _BITS, 0)
    return math.copysign(math.ldexp(abs(total) >> excess, excess - _FRACTION_BITS), total)


def _fp32(bits: int) -> float:
    """Subnormals are zero, and the top exponent is just a large number."""
    sign, power, fraction = bits >> 31, bits >> 23 & 0xFF, bits & 0x7FFFFF
    return (-1) ** sign * math.ldexp(1 << 23 | fraction, power - 150) if power else 0.0
