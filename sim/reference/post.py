"""What a core does to a finished sum: scale, round, activate."""

import numpy as np
from numpy.typing import ArrayLike

from .fp16 import Values, add_toward_zero, round_to_fp16, round_to_integer, truncate_to_bits
from .table import look_up

__all__ = ["post_process"]

_HALF_BITS = 24  # of the widest sum


def post_process(
    values: ArrayLike,
    *,
    scale: ArrayLike = 1.0,
    shift: int = 0,
    relu: bool = False,
    table: ArrayLike | None = None,
    limits: tuple[int, int] | None = None,
) -> Values:
    """The results for sums, or for elements that bypass the accumulator.

    They are FP16 numbers or, given the `limits` of an integer format, integers.
    """
    result = np.ldexp(_scaled(np.asarray(values, np.float64), scale), -shift)
    if table is not None:
        result = look_up(table, round_to_fp16(result))
    if relu:
        result = np.maximum(result, 0)
    return round_to_fp16(result) if limits is None else np.clip(round_to_integer(result), *limits)


def _scaled(values: Values, scale: ArrayLike) -> Values:
    """The product, truncated, so that rounding it gives what rounding the exact one would.

    A sum has up to 48 bits and two scales 22, so each half of the sum is multiplied on its own.
    """
    if np.ndim(scale) == 0 and abs(np.frexp(scale)[0]) == 0.5:
        return np.multiply(values, scale)
    high = truncate_to_bits(values, _HALF_BITS)
    return add_toward_zero(np.multiply(high, scale), np.multiply(values - high, scale))
