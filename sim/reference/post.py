"""What a core does to a finished sum: scale, round, activate."""

import numpy as np
from numpy.typing import ArrayLike

from .fp16 import Values, round_to_fp16, round_to_integer
from .table import look_up

__all__ = ["post_process"]


def post_process(
    values: ArrayLike,
    *,
    scale: float = 1.0,
    shift: int = 0,
    relu: bool = False,
    table: ArrayLike | None = None,
    limits: tuple[int, int] | None = None,
) -> Values:
    """The results for sums, or for elements that bypass the accumulator.

    They are FP16 numbers or, given the `limits` of an integer format, integers.
    """
    result = np.ldexp(np.asarray(values, np.float64) * scale, -shift)  # exact: 32 + 11 bits
    if table is not None:
        result = look_up(table, round_to_fp16(result))
    if relu:
        result = np.maximum(result, 0)
    return round_to_fp16(result) if limits is None else np.clip(round_to_integer(result), *limits)
