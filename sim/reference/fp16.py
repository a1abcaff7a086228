"""FP16 numbers and their roundings.

The reference model holds every number as a float64, which is wide enough to be exact. As on the
engine, infinity is the ordinary number 65536 and NaN is another spelling of +infinity.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "INFINITY",
    "LOWEST_NORMAL",
    "Values",
    "add_toward_zero",
    "count_infinite",
    "decode",
    "encode",
    "exponent",
    "round_to_bits",
    "round_to_fp16",
    "round_to_integer",
    "to_bits",
    "truncate_to_bits",
]

Values = NDArray[np.float64]

INFINITY = 65536.0
_SUBNORMAL_EXPONENT = -14
LOWEST_NORMAL = 2.0**_SUBNORMAL_EXPONENT
_SMALLEST = 2.0**-24
_FLOAT64_BITS = 53

_VALUE_OF_BITS = np.nan_to_num(
    np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32),
    nan=INFINITY,
    posinf=INFINITY,
    neginf=-INFINITY,
).astype(np.float64)


def decode(bits: ArrayLike) -> Values:
    """The numbers that FP16 bit patterns stand for."""
    return _VALUE_OF_BITS[np.asarray(bits)]


def encode(values: ArrayLike) -> NDArray[np.uint16]:
    """The bit patterns of numbers rounded to FP16. Zero is always +0."""
    return to_bits(round_to_fp16(values))


def to_bits(values: ArrayLike) -> NDArray[np.uint16]:
    """The same for numbers that are FP16 already."""
    # Scaled like this, a float32 has FP16's exponent and fraction in a row, subnormals included.
    scaled = np.asarray(np.multiply(values, 2.0 ** (15 - 127)), np.float32)
    magnitude = np.asarray(scaled.view(np.uint32) >> 13).astype(np.uint16)
    return magnitude | (scaled < 0) * np.uint16(0x8000)


def count_infinite(bits: NDArray[np.uint16]) -> int:
    return int(np.count_nonzero(bits & 0x7FFF == 0x7C00))


def exponent(values: ArrayLike) -> NDArray[np.int32]:
    """The FP16 exponent of each non-zero number. Subnormals are not normalised."""
    return np.maximum(np.frexp(np.asarray(values))[1] - 1, _SUBNORMAL_EXPONENT)


def round_to_integer(values: ArrayLike) -> Values:
    """Round to the nearest integer, ties away from zero."""
    fraction, whole = np.modf(np.asarray(values, np.float64))
    return whole + np.trunc(2 * fraction)


def round_to_fp16(values: ArrayLike) -> Values:
    """Round to FP16, ties away from zero. 65520 and up is infinity."""
    values = np.clip(np.asarray(values, np.float64), -INFINITY, INFINITY)
    rounded = np.asarray(round_to_bits(values))
    subnormal = np.abs(values) < LOWEST_NORMAL
    rounded[subnormal] = round_to_integer(values[subnormal] / _SMALLEST) * _SMALLEST
    return rounded


def round_to_bits(values: ArrayLike, bits: int = 11) -> Values:
    """Round to `bits` significant bits, ties away from zero, with no limit on the exponent."""
    half_place = 1 << (_FLOAT64_BITS - bits - 1)  # a carry out of the fraction raises the exponent
    raised = np.asarray(values, np.float64).view(np.int64) + half_place
    return truncate_to_bits(raised.view(np.float64), bits)


def truncate_to_bits(values: ArrayLike, bits: int) -> Values:
    """Keep `bits` significant bits, with no limit on the exponent."""
    kept = -1 << (_FLOAT64_BITS - bits)
    return (np.asarray(values, np.float64).view(np.int64) & kept).view(np.float64)


def add_toward_zero(a: ArrayLike, b: ArrayLike) -> Values:
    """The exact sum, truncated to a float64.

    Truncating that further, or rounding it with ties away from zero, gives what the exact sum
    would. A plain addition may round up onto a tie, or onto the next multiple.
    """
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)  # Knuth's two-sum
    return (total.view(np.int64) - (error * total < 0)).view(np.float64)  # one step toward zero
