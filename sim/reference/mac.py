"""The multiply-accumulate lane, as a matrix product.

Every product is rounded on its own, so no BLAS routine can form the sums. They are built one term
at a time over blocks that fit the processor's cache, in three passes a term:

1. Pick, for each weight, a copy of the inputs in which those that it drops are already zero.
2. Multiply. The weights are raised by one part in 2^23 or 2^52, which moves each exact tie just
   past the half and changes no other rounding, as a product has only 22 significant bits.
3. Add to totals that carry a large offset, so that the addition itself rounds to a whole LSB.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .fp16 import LOWEST_NORMAL, Values, exponent

__all__ = ["Sums", "dot"]

_LSBS_PER_ONE = 65536  # Q16.16
_LOWEST, _HIGHEST = -(2.0**31), 2.0**31 - 1
_FLAGGED = 2.0**32  # what an overflowed accumulator counts as, in LSBs
_LOWEST_EXPONENT_SUM = -16
_FLOAT32_REACH = 2.0**21  # sums and products below this can be rounded in single precision
_BLOCK_ELEMENTS = 1 << 16
_BLOCK_COLUMNS = 1 << 10
_UFUNC_BUFFER = 64  # NumPy copies rows that are shorter than its buffer before it multiplies them


@dataclass(frozen=True)
class Sums:
    values: Values  # exact; an overflowed accumulator counts as 2^32 LSBs with the flag's sign
    saturated: int  # accumulators that overflowed
    vanished: int  # products of non-zero operands that rounded to zero


def dot(weights: ArrayLike, inputs: ArrayLike, *, integer: bool = False) -> Sums:
    """`weights[outputs, terms] @ inputs[terms, pixels]` as the lanes sum it, term 0 first.

    The operands are FP16 numbers. The accumulator is Q16.16 or, if `integer`, a 32-bit integer.
    """
    weights, inputs = np.asarray(weights, np.float32), np.asarray(inputs, np.float32)
    unit = 1 if integer else _LSBS_PER_ONE
    # The rule is symmetric, and NumPy is fastest along the longer side.
    swapped = weights.shape[0] > inputs.shape[1]
    few, many = (inputs.T, weights.T) if swapped else (weights, inputs)
    many = np.ascontiguousarray(many)

    totals = np.empty((few.shape[0], many.shape[1]))
    with np.errstate():  # which restores the buffer size
        np.setbufsize(_UFUNC_BUFFER)
        for rows, columns in _blocks(*totals.shape):
            totals[rows, columns] = _accumulate(few[rows], many[:, columns], unit)
    return Sums(
        values=(totals.T if swapped else totals) / unit,
        saturated=int(np.count_nonzero(np.abs(totals) == _FLAGGED)),
        vanished=_count_vanished(few, many, unit),
    )


def _blocks(rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    height = min(rows, _BLOCK_ELEMENTS // min(columns, _BLOCK_COLUMNS))
    width = _BLOCK_ELEMENTS // height
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            yield slice(top, top + height), slice(left, left + width)


def _drop_below(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each weight, the smallest input magnitude that passes the test on exponents."""
    magnitude = np.ldexp(np.float32(1), _LOWEST_EXPONENT_SUM - exponent(weights))
    return np.where(magnitude > LOWEST_NORMAL, magnitude, np.float32(0))


def _accumulate(weights: NDArray[np.float32], inputs: NDArray[np.float32], unit: int) -> Values:
    """One block of sums, in LSBs."""
    # No partial sum goes further from zero than all the terms of one sign do. The margin covers
    # the rounding of each term and of this estimate.
    terms = weights.shape[1]
    one_sign = (np.abs(weights) @ np.abs(inputs) + np.abs(weights @ inputs)) / 2
    reach = float(one_sign.max()) * unit * (1 + terms * 2.0**-21) + terms

    number = np.float32 if reach < _FLOAT32_REACH else np.float64
    precision = np.finfo(number)
    offset = 1.5 * 2.0**precision.nmant
    factors = weights.T.astype(number)[:, :, None] * (unit * (1 + precision.eps))
    cutoffs, cutoff_index = np.unique(_drop_below(weights).T, return_inverse=True)

    totals = np.full((weights.shape[0], inputs.shape[1]), offset, number)
    products = np.empty_like(totals)
    flags = np.zeros_like(totals)
    for row, factor, index in zip(inputs, factors, cutoff_index.reshape(terms, -1), strict=True):
        survivors = (np.abs(row) >= cutoffs[:, None]) * row.astype(number)
        survivors.take(index, axis=0, out=products, mode="clip")
        products *= factor
        totals += products
        if reach > _HIGHEST:
            overflow = _outside(np.rint(products)) | _outside(totals - offset)
            np.copyto(flags, np.sign(products), where=overflow & (flags == 0))
    return np.where(flags != 0, flags * _FLAGGED, totals - offset)


def _outside(lsbs: NDArray[np.floating]) -> NDArray[np.bool_]:
    return (lsbs < _LOWEST) | (lsbs > _HIGHEST)


def _count_vanished(weights: NDArray[np.float32], inputs: NDArray[np.float32], unit: int) -> int:
    """A weight wipes out every input below some magnitude, so sorted inputs can be counted."""
    sizes = np.abs(weights.T).astype(np.float64)
    half_lsb = np.divide(0.5 / unit, sizes, out=np.zeros_like(sizes), where=sizes != 0)
    survives_from = np.maximum(half_lsb, _drop_below(weights.T) * (sizes != 0))
    magnitudes = np.sort(np.where(inputs == 0, np.inf, np.abs(inputs)), axis=1)
    return sum(
        int(np.searchsorted(*term).sum()) for term in zip(magnitudes, survives_from, strict=True)
    )
