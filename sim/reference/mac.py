"""The multiply-accumulate lane, as a matrix product.

Every product is rounded on its own, so no BLAS routine can form the sums. There are two routes,
both over blocks that fit the processor's cache. `_sum_products` forms all the products of a block
and follows the rule step by step. `_sum_terms` is faster where both sides of the matrix are long,
and serves where no sum can overflow.

Both raise the weights by one part in 2^23 or 2^52. That moves each exact tie just past the half
and changes no other rounding, as a product has only 22 significant bits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...hdl.config import Config
from .fp16 import LOWEST_NORMAL, Values

__all__ = ["INTEGER_KERNEL_SHIFT", "Sums", "dot"]

_Numbers = NDArray[np.float32]

INTEGER_KERNEL_SHIFT = 6  # so many of a sum's fraction bits become integer bits

_M1 = Config()
_SHIFTER_REACH = 4  # integer bits of the usual format that an input may not use under that shift
_FLOAT32_REACH = 2.0**21  # sums and products below this can be rounded in single precision
_FLOAT32_EXPONENT = 0x7F80_0000
_SPARE_BITS = 0x1FFF  # of a float32 that holds an FP16 number; a sort key has its column there

_BLOCK_ELEMENTS = 1 << 16
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 2048
_RUN_TERMS = 128  # summed between two looks at the size of the totals
_FEW_ROWS, _FEW_SUMS = 8, 4096  # below these, sorting each term costs more than it saves


class _Format(NamedTuple):
    """An accumulator's, in LSBs."""

    unit: int  # 1.0
    limit: float  # it holds -limit up to just below limit, and counts as twice that on overflow
    drops: bool  # products whose exponents add up to less than the LSB's
    shifter_end: float = math.inf  # an input that overflows against any weight


def _format(config: Config, integer: bool, integer_weights: bool) -> _Format:
    unit, limit = 1 << config.sum_fraction_bits, 2.0 ** (config.sum_bits - 1)
    if integer:
        return _Format(1, limit, drops=False)
    if integer_weights:
        end = 2.0 ** (config.sum_integer_bits - _SHIFTER_REACH)
        return _Format(unit >> INTEGER_KERNEL_SHIFT, limit, drops=False, shifter_end=end)
    return _Format(unit, limit, drops=True)


@dataclass(frozen=True)
class Sums:
    values: Values  # exact; an overflowed accumulator counts as its whole range, with a sign
    saturated: int  # accumulators that overflowed
    vanished: int  # products of non-zero operands that rounded to zero
    overflowed: NDArray[np.bool_] | bool = False  # which of the accumulators they are


def dot(
    weights: ArrayLike,
    inputs: ArrayLike,
    *,
    integer: bool = False,
    integer_weights: bool = False,
    config: Config = _M1,
) -> Sums:
    """`weights[outputs, terms] @ inputs[terms, pixels]` as the lanes sum it, term 0 first.

    The operands are FP16 numbers, and may share a leading axis of separate products. On the M1
    the accumulator is Q16.16; or a 32-bit integer, if `integer`; or Q22.10, if `integer_weights`.
    In that last case an input of 4096 or more overflows against every weight but −0, which stands
    for a zero that a mask leaves out. The bits that `config` adds go to either end of each.
    """
    weights, inputs = np.asarray(weights, np.float32), np.asarray(inputs, np.float32)
    form = _format(config, integer, integer_weights)
    shape = (*weights.shape[:-1], inputs.shape[-1])
    weights, inputs = (side.reshape(-1, *side.shape[-2:]) for side in (weights, inputs))

    if min(shape[-2:]) < _FEW_ROWS or shape[-2] * shape[-1] < _FEW_SUMS:
        totals, vanished = _by_products(weights, inputs, form)
    else:
        parts = [_by_terms(*pair, form) for pair in zip(weights, inputs, strict=True)]
        totals, vanished = np.stack([part[0] for part in parts]), sum(part[1] for part in parts)
    totals = totals.reshape(shape)
    overflowed = np.abs(totals) == 2 * form.limit
    return Sums(totals / form.unit, int(np.count_nonzero(overflowed)), vanished, overflowed)


def _cuts(length: int, most: int) -> list[slice]:
    """As few parts as possible, and even ones."""
    size = -(-length // -(-length // max(most, 1)))
    return [slice(first, first + size) for first in range(0, length, size)]


def _drop_below(numbers: _Numbers, form: _Format) -> _Numbers:
    """For each number, the smallest magnitude of a partner that passes the test on exponents."""
    if not form.drops:
        return np.zeros_like(numbers)
    power = np.maximum(np.abs(numbers), np.float32(LOWEST_NORMAL)).view(np.int32)
    magnitude = 1 / form.unit / (power & _FLOAT32_EXPONENT).view(np.float32)
    return magnitude * (magnitude > LOWEST_NORMAL)


def _raised(numbers: _Numbers, unit: int, reach: float) -> NDArray[np.floating]:
    """`numbers` in LSBs and a little more, in a type that can round values up to `reach`."""
    kind = np.float32 if reach < _FLOAT32_REACH else np.float64
    return numbers.astype(kind, copy=False) * (unit * (1 + np.finfo(kind).eps))


def _by_products(weights: _Numbers, inputs: _Numbers, form: _Format) -> tuple[Values, int]:
    """Sums in LSBs for [product, output, term] and [product, term, pixel], and those vanished."""
    (count, outputs, terms), pixels = weights.shape, inputs.shape[2]
    weights = np.ascontiguousarray(weights)
    if terms > pixels:  # NumPy is fastest along the longer side
        inputs = np.ascontiguousarray(inputs.swapaxes(1, 2)).swapaxes(1, 2)
    totals, vanished = np.empty((count, outputs, pixels)), 0
    for part, rows, columns in _boxes(totals.shape, _BLOCK_ELEMENTS // terms):
        sides = weights[part, rows, :, None], inputs[part, None, :, columns]
        totals[part, rows, columns], lost = _sum_products(*sides, form)
        vanished += lost
    return totals, vanished


def _boxes(shape: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Parts of at most `most` elements, whole along the last axes as far as that allows."""
    cuts = []
    for length in reversed(shape):
        cuts.append(_cuts(length, most))
        most //= length
    return product(*reversed(cuts))


def _sum_products(weights: _Numbers, inputs: _Numbers, form: _Format) -> tuple[Values, int]:
    """Sums along axis 2 of operands that broadcast against each other."""
    few, many = sorted((weights, inputs), key=np.size)  # the rule is symmetric
    sizes = np.abs(many)
    largest = float(np.abs(few).max()) * float(sizes.max()) * form.unit
    products = _raised(few, form.unit, largest) * many
    nonzero = np.count_nonzero(products != 0)
    if form.drops:
        products *= sizes >= _drop_below(few, form)
    np.rint(products, out=products)
    vanished = int(nonzero - np.count_nonzero(products != 0))

    reach = (largest + 1) * products.shape[2]
    if _reaches_end(inputs, form):
        signs = np.where(weights == 0, ~np.signbit(weights), np.sign(weights)) * np.sign(inputs)
        products, reach = (
            np.where(np.abs(inputs) >= form.shifter_end, signs * 2 * form.limit, products),
            np.inf,
        )
    totals = products.sum(axis=2, dtype=np.float64)
    if (
        reach > form.limit - 1
        and np.abs(products).sum(axis=2, dtype=np.float64).max() > form.limit - 1
    ):
        overflows = _outside(products, form) | _outside(
            products.cumsum(axis=2, dtype=np.float64), form
        )
        first = np.take_along_axis(products, overflows.argmax(axis=2, keepdims=True), axis=2)
        totals = np.where(overflows.any(axis=2), np.sign(first[:, :, 0]) * 2 * form.limit, totals)
    return totals, vanished


def _outside(lsbs: NDArray[np.floating], form: _Format) -> NDArray[np.bool_]:
    return (lsbs < -form.limit) | (lsbs >= form.limit)


def _reaches_end(inputs: _Numbers, form: _Format) -> bool:
    return form.shifter_end < math.inf and bool(np.abs(inputs).max() >= form.shifter_end)


def _by_terms(weights: _Numbers, inputs: _Numbers, form: _Format) -> tuple[Values, int]:
    """Sums in LSBs for [output, term] and [term, pixel], and the products that vanished."""
    if _reaches_end(inputs, form):
        totals, vanished = _by_products(weights[None], inputs[None], form)
        return totals[0], vanished
    swapped = weights.shape[0] > inputs.shape[1]  # NumPy is fastest along the longer side
    few, many = (inputs.T, weights.T) if swapped else (weights, inputs)
    totals, vanished = np.empty((len(few), many.shape[1])), 0
    for rows, columns in product(
        _cuts(len(few), _BLOCK_ROWS), _cuts(many.shape[1], _BLOCK_COLUMNS)
    ):
        sides = few[rows], many[:, columns]
        block = _sum_terms(*sides, form) or _by_products(sides[0][None], sides[1][None], form)
        totals[rows, columns], vanished = block[0], vanished + block[1]
    return totals.T if swapped else totals, vanished


def _sum_terms(few: _Numbers, many: _Numbers, form: _Format) -> tuple[Values, int] | None:
    """One block of sums in LSBs and the products that vanished, unless a sum might overflow."""
    totals, vanished = np.zeros((len(few), many.shape[1])), 0
    for run in _cuts(len(many), _RUN_TERMS):
        left, right = np.ascontiguousarray(few[:, run]), np.ascontiguousarray(many[run])
        reach = _reach(left, right, form.unit)
        if max(totals.max(), -totals.min()) + reach > form.limit - 1:
            return None
        if form.unit == 1 and (left == np.rint(left)).all() and (right == np.rint(right)).all():
            totals += left.astype(np.float64) @ right  # nothing to round
        else:
            totals += _sum_rounded(_raised(left, form.unit, reach), right)
            vanished += _take_back_dropped(totals, left, right, form)
    return totals, vanished


def _reach(few: _Numbers, many: _Numbers, unit: int) -> float:
    """A bound in LSBs on every partial sum, with a margin for its own rounding and the terms'."""
    squares = np.einsum("rt,rt->r", few, few).max(), np.einsum("tc,tc->c", many, many).max()
    bound = math.sqrt(math.prod(map(float, squares)))  # Cauchy-Schwarz
    if bound * unit >= _FLOAT32_REACH:  # the terms of one sign give a closer bound, at a price
        bound = float((np.abs(few) @ np.abs(many) + np.abs(few @ many)).max()) / 2
    return bound * unit * (1 + _RUN_TERMS * 2.0**-21) + _RUN_TERMS


def _sum_rounded(few: NDArray[np.floating], many: _Numbers) -> NDArray[np.floating]:
    """Behind a large first term, each addition rounds its product to a whole number.

    Unlike BLAS, `einsum` adds the terms of contiguous operands to the result one by one.
    """
    offset = 1.5 * 2.0 ** np.finfo(few.dtype).nmant
    left = np.hstack([np.full((len(few), 1), offset, few.dtype), few])
    right = np.vstack([np.ones((1, many.shape[1]), few.dtype), many])
    return np.einsum("rt,tc->rc", left, right) - offset


def _take_back_dropped(totals: Values, few: _Numbers, many: _Numbers, form: _Format) -> int:
    """Subtract the products that rounding keeps and the lane drops. Count all that vanished.

    With each term's many in order of magnitude, either kind is a range of them.
    """
    columns = many.shape[1]
    sizes = np.abs(np.ascontiguousarray(few.T))
    # The quotient's rounding cannot reach across a number of 11 bits.
    rounds_from = np.divide(0.5 / form.unit, sizes, out=np.zeros_like(sizes), where=sizes != 0)
    kept_from = np.maximum(rounds_from, _drop_below(sizes, form) * (sizes != 0))
    limits = np.hstack([rounds_from, kept_from]).view(np.int32) + _SPARE_BITS & ~_SPARE_BITS

    keys = np.abs(many).view(np.int32) | np.arange(columns, dtype=np.int32)
    keys.sort(axis=1)
    ranks = [row.searchsorted(wanted) for row, wanted in zip(keys, limits, strict=True)]
    first, stop = (half.ravel() for half in np.hsplit(np.array(ranks), 2))
    zeros = (many == 0).sum(axis=1, dtype=np.int32) @ (sizes != 0).sum(axis=1)

    (pairs,) = np.nonzero(stop > first)
    counts = (stop - first)[pairs]
    term, row = np.divmod(pairs, len(few))
    starts = term * columns + first[pairs] - (counts.cumsum() - counts)
    column = keys.take(starts.repeat(counts) + np.arange(counts.sum())) & _SPARE_BITS
    factors = _raised(few[row, term], form.unit, 0).repeat(counts)
    lsbs = np.rint(factors * many.take((term * columns).repeat(counts) + column))
    np.subtract.at(totals.reshape(-1), (row * columns).repeat(counts) + column, lsbs.astype(float))
    return int(stop.sum() - zeros)
