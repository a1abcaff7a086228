"""The 33-knot lookup table, in all ten modes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .fp16 import Values, add_toward_zero, decode, encode, round_to_bits, round_to_fp16

__all__ = ["is_known", "look_up"]

_KNOTS, _LOW_LINE, _HIGH_LINE, _SPACING, _MODE = slice(4, 37), slice(37, 39), slice(39, 41), 41, 42
_LAST_KNOT = 32
_PATTERNS = 1 << 16

_PLAIN, _ODD, _POSITIVE_ONLY = 0, 3, 6
_KNOT_AT_ZERO = {0: 0, 1: 16, 2: 32}
_FRACTION, _WHOLE, _SQRT, _RSQRT, _RECIPROCAL, _LOG2, _EXP2 = 3, 4, 5, 6, 7, 9, 10
_MODES = {*_KNOT_AT_ZERO, _FRACTION, _WHOLE, _SQRT, _RSQRT, _RECIPROCAL, _LOG2, _EXP2}


@dataclass(frozen=True)
class _Walk:
    """Where an input falls among the knots, and what to do to the value found there."""

    distance: Values
    start: NDArray[np.integer] | int = 0
    direction: NDArray[np.integer] | int = 1
    power: NDArray[np.integer] | int = 0  # multiply by 2^power
    offset: NDArray[np.integer] | int = 0  # add this
    undefined: NDArray[np.bool_] | bool = False  # outside the function's domain: the low line


def is_known(words: ArrayLike) -> bool:
    """Whether a table asks for a mode and a symmetry that exist."""
    mode, symmetry = _mode_and_symmetry(np.asarray(words))
    return mode in _MODES and symmetry in (_PLAIN, _ODD, _POSITIVE_ONLY)


def look_up(words: ArrayLike, values: ArrayLike) -> Values:
    """Apply a table, given as its 43 or more 16-bit words, to FP16 numbers."""
    words, x = np.asarray(words, np.uint16), np.asarray(values, np.float64)
    if x.size > _PATTERNS:  # cheaper to evaluate each possible input once
        return look_up(words, decode(np.arange(_PATTERNS)))[encode(x)]
    mode, symmetry = _mode_and_symmetry(words)
    z = np.abs(x) if symmetry == _ODD else x

    if mode == _FRACTION:
        result = z - np.trunc(z)
    elif mode == _WHOLE:
        result = np.trunc(z)
    else:
        result = _interpolate(words, mode, z)
    low, high, below, above = decode(words[:4])
    result = round_to_fp16(np.where(z <= low, below, np.where(z >= high, above, result)))

    if symmetry == _PLAIN:
        return result
    return np.where(x >= 0, result, -result if symmetry == _ODD else 0)


def _mode_and_symmetry(words: NDArray[np.uint16]) -> tuple[int, int]:
    return int(words[_MODE]) & 15, int(words[_MODE]) >> 5 & 7


def _reduce_range(mode: int, spacing: int, z: Values) -> _Walk:
    if mode in _KNOT_AT_ZERO:
        return _Walk(np.abs(z), start=_KNOT_AT_ZERO[mode], direction=np.where(z < 0, -1, 1))
    if mode == _EXP2:
        fraction, whole = np.modf(np.abs(z))
        backwards = (z < 0) & (fraction > 0)
        return _Walk(
            fraction,
            start=np.where(backwards, 1 << min(max(spacing, 0), 5), 0),
            direction=np.where(backwards, -1, 1),
            power=(np.sign(z) * np.minimum(whole, 63)).astype(int) - backwards,
        )
    significand, power = np.frexp(np.abs(z))
    if mode == _RECIPROCAL:
        return _Walk(significand - 0.5, power=-power, undefined=z <= 0)
    if mode == _LOG2:
        return _Walk(significand - 0.5, offset=power, undefined=z <= 0)
    half = power // 2
    return _Walk(
        np.ldexp(significand, power % 2), power=half if mode == _SQRT else -half, undefined=z <= 0
    )


def _interpolate(words: NDArray[np.uint16], mode: int, z: Values) -> Values:
    spacing = int(np.clip(words.view(np.int16)[_SPACING], -32, 31))
    walk = _reduce_range(mode, spacing, z)
    position = np.ldexp(walk.distance, spacing)
    fraction, whole = np.modf(position)

    knots = decode(words[_KNOTS])
    near = walk.start + walk.direction * whole.astype(np.int64)
    a, b = knots.take(near, mode="clip"), knots.take(near + walk.direction, mode="clip")
    rise = round_to_bits(fraction * round_to_bits(b - a))
    inside = np.ldexp(add_toward_zero(round_to_bits(a + walk.offset), rise), walk.power)

    upwards = np.asarray(walk.direction) > 0
    past_end = (position > 0) & (whole >= np.where(upwards, _LAST_KNOT - walk.start, walk.start))
    return np.select(
        [np.asarray(walk.undefined) | (past_end & ~upwards), past_end],
        [_line(words[_LOW_LINE], z), _line(words[_HIGH_LINE], z)],
        inside,
    )


def _line(words: NDArray[np.uint16], z: Values) -> Values:
    slope, intercept = decode(words)
    return add_toward_zero(round_to_bits(slope * z), intercept)
