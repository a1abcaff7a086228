"""The lookup table's interpolator. `docs/numerics.md` gives its rules and their evidence."""

import enum
from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Array, Const, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..fp16 import INFINITY, ONE, Float16
from ..replicate import Replicated
from .floats import (
    PRECISION,
    add,
    add_ordered,
    clamp,
    from_float16,
    multiply,
    normalize,
    order,
    round_off,
    select,
    split,
    to_float16,
)
from .pipeline import EXPONENT, Number, Pipeline, valid_chain

__all__ = ["TABLE_WORDS", "Lut", "Mode", "Symmetry"]

TABLE_WORDS = 43
_SEGMENTS = 32
_STAGES = 5


class Mode(enum.IntEnum):
    FROM_ZERO = 0
    CENTRED = 1
    UP_TO_ZERO = 2
    FRACTION = 3
    WHOLE = 4
    SQRT = 5
    RSQRT = 6
    RECIPROCAL = 7
    LOG2 = 9
    EXP2 = 10


class Symmetry(enum.IntEnum):
    PLAIN = 0
    ODD = 3
    POSITIVE = 6


class Piece(enum.Enum):
    """The part of the function that an input falls on."""

    KNOTS = 0
    LOW_LINE = 1
    HIGH_LINE = 2
    LOW_LIMIT = 3
    HIGH_LIMIT = 4
    ZERO = 5
    IDENTITY = 6


class Line(data.Struct):
    slope: 16
    intercept: 16


class Table(data.Struct):
    """The table's words, in the order of the coefficient stream."""

    low_input: 16
    high_input: 16
    low_output: 16
    high_output: 16
    knots: data.ArrayLayout(16, _SEGMENTS + 1)
    low_line: Line
    high_line: Line
    resolution: Doc(signed(16), "knots are 2^-resolution apart")
    mode: Mode
    _reserved: 1
    symmetry: Symmetry
    _padding: 8


class _Decoded(data.Struct):
    """What the elements would otherwise each derive from the table."""

    low_rank: signed(16)
    high_rank: signed(16)
    resolution: signed(6)
    knot_of_one: 6


def _rank(word: Value, negative: Value) -> Value:
    """An integer that orders FP16 words as their values are ordered."""
    return Mux(word[:15] > INFINITY, INFINITY, Mux(negative, -word[:15], word[:15]))


class _LutElement(wiring.Component):
    """Every piece of every mode is `(base + factor * (far - near)) * 2^power`."""

    loads: In(_STAGES)
    table: In(Table)
    decoded: In(_Decoded)
    x: In(Float16)
    y: Out(Float16)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads)
        s = self._reduce_range(pipe)
        s = self._look_up(pipe, s)

        near = from_float16(pipe, "near", s.near)
        far = from_float16(pipe, "far", s.far)
        slope = add(pipe, "slope", far, near._replace(sign=~near.sign), PRECISION + 1)
        offset = Number(s.offset[-1], Const(0), pipe.wire("offset_size", abs(s.offset), 5))
        offset = normalize(pipe, "offset", offset, offset.width)
        base = add(pipe, "sum", from_float16(pipe, "base", s.base), offset, PRECISION + 1)
        s = pipe.cut(
            slope=round_off(pipe, "slope", slope),
            base=round_off(pipe, "sum", base),
            factor=normalize(pipe, "normal", s.factor, PRECISION),
            power=s.power,
            flip=s.flip,
        )

        rise = round_off(pipe, "rise", multiply(pipe, "rise", s.factor, s.slope, PRECISION + 1))
        s = pipe.cut(y=order(pipe, "y", s.base, rise, PRECISION + 1), power=s.power, flip=s.flip)

        y = add_ordered(pipe, "y", s.y)
        y = Number(y.sign ^ s.flip, y.exponent + s.power, y.significand)
        y = normalize(pipe, "y", y, PRECISION + 1)
        m.d.comb += self.y.eq(pipe.cut(y=to_float16(pipe, "word", y)).y)
        return m

    def _reduce_range(self, pipe: Pipeline) -> SimpleNamespace:
        """Applies symmetry and limits, and finds how far to walk from which knot."""
        m, table, decoded = pipe.m, self.table, self.decoded
        x = from_float16(pipe, "x", self.x.as_value())
        negative = pipe.wire("negative", x.sign & x.significand.any())
        flip = pipe.wire("flip", negative & (table.symmetry == Symmetry.ODD))
        z = normalize(pipe, "z", x._replace(sign=negative & ~flip), PRECISION)
        binade = pipe.wire("binade", z.exponent + PRECISION, signed(6))  # z = [0.5, 1) * 2^binade
        whole, fraction = split(pipe, "z", z, 6)

        piece = pipe.signal("class", Piece)
        origin = pipe.signal("origin", range(_SEGMENTS + 1))
        power = pipe.signal("power", signed(7))
        offset = pipe.signal("offset", signed(6))
        operand = pipe.signal("operand", PRECISION)
        walk = Number(
            pipe.signal("walk_down", 1),
            pipe.signal("walk_exponent", EXPONENT),
            pipe.signal("walk_significand", PRECISION),
        )

        def walk_by(sign: Value | int, exponent: Value | int, significand: Value) -> None:
            m.d.comb += [a.eq(b) for a, b in zip(walk, (sign, exponent, significand), strict=True)]

        m.d.comb += operand.eq(z.significand)
        with m.Switch(table.mode):
            with m.Case(Mode.FROM_ZERO, Mode.CENTRED, Mode.UP_TO_ZERO):
                walk_by(*z)
                m.d.comb += origin.eq(table.mode[:2].shift_left(4))
            with m.Case(Mode.FRACTION):
                m.d.comb += [piece.eq(Piece.IDENTITY), operand.eq(fraction.significand)]
            with m.Case(Mode.WHOLE):
                m.d.comb += piece.eq(Piece.IDENTITY)
                m.d.comb += operand.eq(z.significand ^ fraction.significand)
            with m.Case(Mode.SQRT, Mode.RSQRT):
                walk_by(0, binade[0] - PRECISION, z.significand)
                half = binade.shift_right(1)
                m.d.comb += power.eq(Mux(table.mode == Mode.SQRT, half, -half))
            with m.Case(Mode.RECIPROCAL):
                walk_by(0, -PRECISION, z.significand[:-1])
                m.d.comb += power.eq(-binade)
            with m.Case(Mode.LOG2):
                walk_by(0, -PRECISION, z.significand[:-1])
                m.d.comb += offset.eq(binade)
            with m.Case(Mode.EXP2):
                # Walking down from 1 by the fraction of |z| is exact, unlike z - floor(z).
                walk_by(z.sign & fraction.significand.any(), z.exponent, fraction.significand)
                m.d.comb += origin.eq(Mux(walk.sign, decoded.knot_of_one, 0))
                m.d.comb += power.eq(Mux(z.sign, -whole - walk.sign, whole))

        rank = pipe.wire("rank", _rank(self.x.as_value(), z.sign), signed(16))
        by_binade = table.mode.matches(Mode.SQRT, Mode.RSQRT, Mode.RECIPROCAL, Mode.LOG2)
        with m.If(negative & (table.symmetry == Symmetry.POSITIVE)):
            m.d.comb += piece.eq(Piece.ZERO)
        with m.Elif(rank <= decoded.low_rank):
            m.d.comb += piece.eq(Piece.LOW_LIMIT)
        with m.Elif(rank >= decoded.high_rank):
            m.d.comb += piece.eq(Piece.HIGH_LIMIT)
        with m.Elif(by_binade & (rank <= 0)):
            m.d.comb += piece.eq(Piece.LOW_LINE)
        return pipe.cut(
            piece=piece,
            z=z._replace(significand=operand),
            walk=walk._replace(exponent=walk.exponent + decoded.resolution),
            origin=origin,
            power=power,
            offset=offset,
            flip=flip,
        )

    def _look_up(self, pipe: Pipeline, s: SimpleNamespace) -> SimpleNamespace:
        """Picks the words to interpolate between."""
        m, table = pipe.m, self.table
        down = s.walk.sign
        steps, fraction = split(pipe, "walk", s.walk, 6)
        room = Mux(down, s.origin, _SEGMENTS - s.origin)
        piece = pipe.wire("final_piece", s.piece, Piece)
        with m.If((s.piece == Piece.KNOTS) & s.walk.significand.any() & (steps >= room)):
            m.d.comb += piece.eq(Mux(down, Piece.LOW_LINE, Piece.HIGH_LINE))
        between = pipe.wire("between", piece == Piece.KNOTS)

        # Of two neighbours one is even and one odd, so each needs only half of the table.
        left = pipe.wire("left", s.origin + Mux(down, ~steps, steps), 6)
        knots = list(table.knots)
        even = pipe.wire("even", Array(knots[0::2])[(left + 1)[1:6]], 16)
        odd = pipe.wire("odd", Array(knots[1::2])[left[1:5]], 16)
        from_odd = left[0] ^ down

        near, far, base = (pipe.signal(name, 16) for name in ("near", "far", "base"))
        with m.Switch(piece):
            with m.Case(Piece.KNOTS):
                m.d.comb += near.eq(Mux(from_odd, odd, even))
                m.d.comb += [far.eq(Mux(from_odd, even, odd)), base.eq(near)]
            for case, line in (Piece.LOW_LINE, table.low_line), (Piece.HIGH_LINE, table.high_line):
                with m.Case(case):
                    m.d.comb += [far.eq(line.slope), base.eq(line.intercept)]
            with m.Case(Piece.LOW_LIMIT):
                m.d.comb += base.eq(table.low_output)
            with m.Case(Piece.HIGH_LIMIT):
                m.d.comb += base.eq(table.high_output)
            with m.Case(Piece.IDENTITY):
                m.d.comb += far.eq(ONE)
        return pipe.cut(
            near=near,
            far=far,
            base=base,
            factor=select(pipe, "factor", between, fraction._replace(sign=Const(0)), s.z),
            power=Mux(between, s.power, 0),
            offset=Mux(between, s.offset, 0),
            flip=s.flip,
        )


class Lut(wiring.Component):
    """Evaluates a piecewise-linear table, in any of its ten modes, for `width` FP16 inputs.

    Ports: `table` holds the 43 words and must be stable while inputs are in flight; `table_ok`
    tells, combinationally, that its mode and symmetry are known. `valid` marks a beat of `x`, and
    `done` the matching beat of `y`, which stays until the next.

    Latency: `LATENCY` cycles. Throughput: one beat a cycle.
    """

    LATENCY = _STAGES

    def __init__(self, width: int = 1) -> None:
        self.width = width
        super().__init__(
            {
                "table": In(data.ArrayLayout(16, TABLE_WORDS)),
                "table_ok": Out(1),
                "valid": In(1),
                "x": In(data.ArrayLayout(Float16, width)),
                "done": Out(1),
                "y": Out(data.ArrayLayout(Float16, width)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.elements = elements = Replicated(
            _LutElement, self.width, name="element", shared={"loads", "table", "decoded"}
        )
        table, decoded = Table(self.table.as_value()), elements.decoded
        mode, symmetry = Value.cast(table.mode), Value.cast(table.symmetry)
        m.d.comb += [
            self.table_ok.eq(mode.matches(*Mode) & symmetry.matches(*Symmetry)),
            decoded.low_rank.eq(_rank(table.low_input, table.low_input[-1])),
            decoded.high_rank.eq(_rank(table.high_input, table.high_input[-1])),
            decoded.resolution.eq(clamp(table.resolution, -32, 31)),
            decoded.knot_of_one.eq(1 << clamp(table.resolution, 0, 5)[:3]),
            elements.loads.eq(valid_chain(m, self.valid, self.done, self.LATENCY, name="loads")),
            elements.table.eq(table),
            elements.x.eq(self.x),
            self.y.eq(elements.y),
        ]
        return m
