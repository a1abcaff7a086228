"""Lookup tables: the 128-byte block that gives a core its activation function.

The clamps and tails of TANH and SIGMOID are Apple's, from Eileen Yoon's article
(https://eiln.github.io/posts/ane.html) and tinygrad's `sigmoid.hwx`. So are all numbers of GELU and
SILU, from programs published in eiln/ane and joshuaswarren/mil-hwx-compiler. The rest is computed.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np

from ...hdl.arith.lut import Mode, Symmetry

__all__ = [
    "EXP2",
    "FRACTION",
    "GELU",
    "INTEGER_PART",
    "LOG2",
    "RECIPROCAL",
    "RSQRT",
    "SIGMOID",
    "SILU",
    "SQRT",
    "TANH",
    "Mode",
    "Symmetry",
    "Table",
    "balanced",
    "fit_table",
    "line_table",
    "sampled_table",
    "step_table",
]

Function = Callable[[np.ndarray], np.ndarray]
Line = tuple[float, float]  # slope and intercept

_SEGMENTS = 32
_POINT = 64  # a resolution that shrinks the knots to a point
_INFINITY = 65536.0  # what the table makes of an infinite input


@dataclass(frozen=True, kw_only=True)
class Table:
    """33 knots that lie 2^-`resolution` apart, a line on each side, and a clamp on each side."""

    mode: Mode
    symmetry: Symmetry = Symmetry.PLAIN
    resolution: int = 0
    knots: tuple[float, ...] = (0.0,) * (_SEGMENTS + 1)
    limits: tuple[float, float] = (-inf, inf)
    at_limits: tuple[float, float] = (-inf, inf)  # the outputs at and beyond `limits`
    low_line: Line = (0.0, 0.0)
    high_line: Line = (0.0, 0.0)

    @property
    def is_straight(self) -> bool:
        """Whether it is made of its two lines alone, as a clip is."""
        return self.resolution == _POINT

    @property
    def positions(self) -> np.ndarray:
        return _positions(self.mode, self.resolution)

    @classmethod
    def decode(cls, block: bytes) -> Self:
        *numbers, resolution, settings = struct.unpack_from("<41ehH", block)
        return cls(
            mode=Mode(settings & 15),
            symmetry=Symmetry(settings >> 5 & 7),
            resolution=resolution,
            knots=tuple(numbers[4:37]),
            limits=(numbers[0], numbers[1]),
            at_limits=(numbers[2], numbers[3]),
            low_line=(numbers[37], numbers[38]),
            high_line=(numbers[39], numbers[40]),
        )

    def encode(self) -> bytes:
        numbers = (*self.limits, *self.at_limits, *self.knots, *self.low_line, *self.high_line)
        settings = struct.pack("<hH", self.resolution, self.mode | self.symmetry << 5)
        return (_fp16(np.array(numbers)).astype("<f2").tobytes() + settings).ljust(128, b"\0")


def _fp16(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(np.float16).astype(float) + 0.0


def _positions(mode: Mode, resolution: int) -> np.ndarray:
    """The input that each knot stands for."""
    steps = np.arange(_SEGMENTS + 1.0)
    if mode in (Mode.CENTRED, Mode.UP_TO_ZERO):
        steps -= _SEGMENTS // 2 * mode
    return steps * 2.0**-resolution + (0.5 if mode in (Mode.RECIPROCAL, Mode.LOG2) else 0)


def sampled_table(function: Function, mode: Mode, resolution: int, symmetry: Symmetry) -> Table:
    knots = tuple(_fp16(function(_positions(mode, resolution))).tolist())
    return Table(mode=mode, symmetry=symmetry, resolution=resolution, knots=knots)


def line_table(low: Line, high: Line, limits: tuple[float, float] = (-inf, inf)) -> Table:
    """Two lines that meet at zero and level off at `limits`: a clip, or a leaky ReLU."""
    ends = np.clip(limits, -_INFINITY, _INFINITY)
    outputs = np.where(ends < 0, low[0] * ends + low[1], high[0] * ends + high[1])
    return Table(
        mode=Mode.CENTRED,
        resolution=_POINT,
        knots=(high[1],) * (_SEGMENTS + 1),
        limits=limits,
        at_limits=(outputs[0], outputs[1]),
        low_line=low,
        high_line=high,
    )


def step_table(last: float, low: float, high: float, symmetry: Symmetry = Symmetry.PLAIN) -> Table:
    """`low` up to the input `last`, and `high` from the next FP16 number on."""
    with np.errstate(over="ignore"):
        following = float(np.nextafter(np.float16(last), np.float16(inf)))
    limits = (last, following)
    return Table(mode=Mode.CENTRED, symmetry=symmetry, limits=limits, at_limits=(low, high))


def fit_table(function: Function) -> Table:
    """The table that follows `function` most closely over all finite FP16 inputs.

    `function` maps float64 arrays to float64 arrays. Errors count absolutely up to a result of
    1 and relatively above. Beyond its knots a table is straight, so `function` should be too.
    """
    positive = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    inputs = np.concatenate([-positive[::-1], positive])
    with np.errstate(all="ignore"):
        exact = function(inputs)
        layouts = [
            (mode, Symmetry.PLAIN) for mode in (Mode.CENTRED, Mode.FROM_ZERO, Mode.UP_TO_ZERO)
        ]
        if np.allclose(exact, -exact[::-1], rtol=1e-9, atol=1e-12):
            layouts = [(Mode.FROM_ZERO, Symmetry.ODD)]
        candidates = [
            _with_tails(function, sampled_table(function, mode, resolution, symmetry))
            for mode, symmetry in layouts
            for resolution in range(-1, 7)
        ]

        def error(table: Table) -> float:
            miss = abs(_interpolate(table, inputs) - exact) / np.maximum(abs(exact), 1)
            return np.nan_to_num(miss, nan=inf).max(where=abs(exact) < _INFINITY, initial=0)

        return min(candidates, key=error)


def balanced(table: Table, function: Function) -> Table:
    """`table` with its knots moved so that its chords miss a curve by as much on either side.

    A knot at zero, or beside a straight stretch, stays exact.
    """
    positions = _positions(table.mode, table.resolution)
    exact = function(positions)
    sags = (exact[1:] + exact[:-1]) / 2 - function((positions[1:] + positions[:-1]) / 2)
    bent = (abs(sags[1:]) > 1e-9) & (abs(sags[:-1]) > 1e-9) & (positions[1:-1] != 0)
    beside_zero = (positions[:-2] == 0) | (positions[2:] == 0)  # they take its share too
    shares = np.pad(bent * (sags[1:] + sags[:-1]) * np.where(beside_zero, 1 / 3, 1 / 4), 1)
    return replace(table, knots=tuple(_fp16(exact - shares).tolist()))


def _with_tails(function: Function, table: Table) -> Table:
    """Adds the function's asymptotes, and its values at infinity."""
    ends = _positions(table.mode, table.resolution)[[0, -1]]
    near, far = 2 * ends, np.array([-_INFINITY, _INFINITY])
    slopes = _fp16((function(far) - function(near)) / (far - near))
    intercepts = _fp16(function(near) - slopes * near)
    outputs = function(far)
    return replace(
        table,
        at_limits=(outputs[0], outputs[1]),
        low_line=(slopes[0], intercepts[0]),
        high_line=(slopes[1], intercepts[1]),
    )


def _interpolate(table: Table, inputs: np.ndarray) -> np.ndarray:
    """A table of modes 0 to 2 without the hardware's roundings: enough to rank candidates."""
    signs = np.where(inputs < 0, -1, 1) if table.symmetry == Symmetry.ODD else 1
    z, positions = inputs * signs, _positions(table.mode, table.resolution)
    return signs * np.select(
        [(z <= positions[0]) & (z != 0), (z >= positions[-1]) & (z != 0)],
        [np.polyval(table.low_line, z), np.polyval(table.high_line, z)],
        np.interp(z, positions, table.knots),
    )


def _from_half(function: Function) -> Function:
    """The root modes read no knot below 0.5, and Apple leaves those at zero."""
    return lambda x: np.where(x < 0.5, 0, function(np.maximum(x, 0.5)))


TANH = replace(
    sampled_table(np.tanh, Mode.FROM_ZERO, 3, Symmetry.ODD),
    limits=(0, 4),
    at_limits=(0, 1),
    high_line=(0, 1),
)
SIGMOID = replace(
    sampled_table(lambda x: 1 / (1 + np.exp(-x)), Mode.CENTRED, 1, Symmetry.PLAIN),
    limits=(-9.9375, 8.3203125),
    at_limits=(0, 1),
    low_line=(0.0001731, 0.00172),
    high_line=(0.001524, 0.9873),
)
# fmt: off
GELU = Table(
    mode=Mode.CENTRED, resolution=2, limits=(-4.3984, inf), at_limits=(0, inf), high_line=(1, 0),
    knots=(
        0, -0.00039911, -0.00075531, -0.001792, -0.0038757, -0.0079422, -0.015129, -0.027039,
        -0.044891, -0.069641, -0.10004, -0.13245, -0.15991, -0.17236, -0.15674, -0.10638,
        -0.00075388, 0.14355, 0.34326, 0.57764, 0.83984, 1.1172, 1.4004, 1.6807,
        1.9551, 2.2227, 2.4844, 2.7422, 2.9961, 3.248, 3.5, 3.75, 4,
    ),
)
SILU = Table(
    mode=Mode.CENTRED, resolution=1, limits=(-10.203, inf), at_limits=(0, inf),
    low_line=(-0.0010653, -0.010872), high_line=(1, -0.0039062),
    knots=(
        -0.0023441, -0.0042648, -0.0062447, -0.0096359, -0.01461, -0.02211, -0.033051, -0.048981,
        -0.071167, -0.10187, -0.1416, -0.18945, -0.23938, -0.27734, -0.27344, -0.20361,
        -0.0017042, 0.29639, 0.72656, 1.2227, 1.7607, 2.3105, 2.8574, 3.3984,
        3.9297, 4.4492, 4.9688, 5.4766, 5.9844, 6.4922, 6.9922, 7.4961, 7.9961,
    ),
)
# fmt: on
FRACTION = Table(mode=Mode.FRACTION, symmetry=Symmetry.ODD, at_limits=(0, 0))
INTEGER_PART = Table(mode=Mode.WHOLE, symmetry=Symmetry.ODD, resolution=5)
SQRT = replace(
    sampled_table(_from_half(np.sqrt), Mode.SQRT, 4, Symmetry.POSITIVE),
    limits=(0, inf),
    at_limits=(0, inf),
)
RSQRT = replace(
    sampled_table(_from_half(lambda x: x**-0.5), Mode.RSQRT, 4, Symmetry.POSITIVE),
    limits=(0, inf),
    at_limits=(inf, 0),
)
RECIPROCAL = replace(
    sampled_table(np.reciprocal, Mode.RECIPROCAL, 6, Symmetry.ODD),
    limits=(0, inf),
    at_limits=(inf, 0),
)
LOG2 = replace(sampled_table(np.log2, Mode.LOG2, 6, Symmetry.POSITIVE), limits=(0, inf))
EXP2 = replace(
    sampled_table(np.exp2, Mode.EXP2, 5, Symmetry.PLAIN), limits=(-25, 16), at_limits=(0, inf)
)
