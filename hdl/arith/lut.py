"""The lookup table's interpolator. `docs/numerics.md` gives its rules and their evidence."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Array, Const, Module, Mux, Value, signed
from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..doc import Doc
from ..fp16 import BYTE_BITS, EXPONENT_BITS, FP16_BITS, INFINITY, ONE, Float16
from ..logic import wrap
from ..replicate import Replicated
from .floats import (
    PRECISION,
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

__all__ = ["TABLE_LAYOUT", "TABLE_OK", "TABLE_WORDS", "Lut", "Mode", "Symmetry"]

TABLE_WORDS = 43
TABLE_LAYOUT = Doc(data.ArrayLayout(FP16_BITS, TABLE_WORDS), "the table, as the stream holds it")
TABLE_OK = Doc(1, "the table's mode and symmetry are known")
_SEGMENTS = 32
_STAGES, _EXTRA_STAGES = 5, 10
_KNOT_BITS = (_SEGMENTS + 1).bit_length()
_BINADE_BITS = EXPONENT_BITS + 1  # of any FP16 number's power of two, with its sign
_BINADES = range(-(1 << _BINADE_BITS - 1), 1 << _BINADE_BITS - 1)


class Mode(enum.IntEnum, shape=4):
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


class Symmetry(enum.IntEnum, shape=3):
    PLAIN = 0
    ODD = 3
    POSITIVE = 6


class Piece(enum.Enum, shape=3):
    """The part of the function that an input falls on."""

    KNOTS = 0
    LOW_LINE = 1
    HIGH_LINE = 2
    LOW_LIMIT = 3
    HIGH_LIMIT = 4
    ZERO = 5
    IDENTITY = 6


class Line(data.Struct):
    """The function beyond its knots."""

    slope: Doc(FP16_BITS, "multiplies the input")
    intercept: Doc(FP16_BITS, "is added to that")


class Table(data.Struct):
    """The table's words, in the order of the coefficient stream."""

    low_input: Doc(FP16_BITS, "inputs up to this give `low_output`")
    high_input: Doc(FP16_BITS, "inputs from this on give `high_output`")
    low_output: Doc(FP16_BITS, "the function's limit on the left")
    high_output: Doc(FP16_BITS, "its limit on the right")
    knots: Doc(data.ArrayLayout(FP16_BITS, _SEGMENTS + 1), "its values at even steps")
    low_line: Line
    high_line: Line
    resolution: Doc(signed(FP16_BITS), "knots are 2^-resolution apart")
    mode: Doc(Mode, "how an input finds its knots")
    _reserved: 1
    symmetry: Doc(Symmetry, "what a negative input gives")
    _padding: BYTE_BITS


class _Decoded(data.Struct):
    """What the elements would otherwise each derive from the table."""

    low_rank: Doc(signed(FP16_BITS), "`low_input` as an integer that keeps its order")
    high_rank: Doc(signed(FP16_BITS), "the same for `high_input`")
    resolution: Doc(_BINADES, "the table's, within the range in which it matters")
    knot_of_one: Doc(_KNOT_BITS, "the knot for an input of 1")


def _rank(word: Value, negative: Value) -> Value:
    """An integer that orders FP16 words as their values are ordered."""
    return Mux(word[:-1] > INFINITY, INFINITY, Mux(negative, -word[:-1], word[:-1]))


def _scaling(s: SimpleNamespace) -> dict[str, Value]:
    """What rides along until the result is known."""
    return {"power": s.power, "flip": s.flip}


class _LutElement(wiring.Component):
    """Every piece of every mode is `(base + factor * (far - near)) * 2^power`."""

    def __init__(self, short_paths: bool) -> None:
        self.short_paths = short_paths
        super().__init__(
            {
                "loads": In(
                    Doc(Lut.latency(short_paths), "a bit for each stage that holds a beat")
                ),
                "table": In(Table),
                "decoded": In(_Decoded),
                "x": In(Doc(Float16, "the input")),
                "y": Out(Doc(Float16, "the function's value")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads, short_paths=self.short_paths)
        s = self._reduce_range(pipe)
        s = self._look_up(pipe, s)

        size = pipe.wire("offset_size", abs(s.offset), _BINADE_BITS - 1, meaning="its magnitude")
        s = pipe.extra_cut(
            near=from_float16(pipe, "near", s.near),
            far=from_float16(pipe, "far", s.far),
            base=from_float16(pipe, "base", s.base),
            offset=normalize(pipe, "offset", Number(s.offset[-1], Const(0), size), len(size)),
            factor=s.factor,
            **_scaling(s),
        )
        s = pipe.extra_cut(
            slope=order(pipe, "slope", s.far, s.near._replace(sign=~s.near.sign), PRECISION + 1),
            base=order(pipe, "sum", s.base, s.offset, PRECISION + 1),
            factor=normalize(pipe, "normal", s.factor, PRECISION),
            **_scaling(s),
        )
        s = pipe.extra_cut(
            slope=add_ordered(pipe, "slope", s.slope),
            base=add_ordered(pipe, "sum", s.base),
            factor=s.factor,
            **_scaling(s),
        )
        s = pipe.extra_cut(
            slope=normalize(pipe, "slope", s.slope, PRECISION + 1),
            base=normalize(pipe, "sum", s.base, PRECISION + 1),
            factor=s.factor,
            **_scaling(s),
        )
        s = pipe.cut(
            slope=round_off(pipe, "slope", s.slope),
            base=round_off(pipe, "sum", s.base),
            factor=s.factor,
            **_scaling(s),
        )

        rise = round_off(pipe, "rise", multiply(pipe, "rise", s.factor, s.slope, PRECISION + 1))
        s = pipe.extra_cut(rise=rise, base=s.base, **_scaling(s))
        s = pipe.cut(y=order(pipe, "y", s.base, s.rise, PRECISION + 1), **_scaling(s))

        y = add_ordered(pipe, "y", s.y)
        y = pipe.extra_cut(y=Number(y.sign ^ s.flip, y.exponent + s.power, y.significand)).y
        y = pipe.extra_cut(y=normalize(pipe, "y", y, PRECISION + 1)).y
        m.d.comb += self.y.eq(pipe.cut(y=to_float16(pipe, "word", y)).y)
        assert pipe.stage == len(self.loads)
        return m

    def _reduce_range(self, pipe: Pipeline) -> SimpleNamespace:
        """Applies symmetry and limits, and finds how far to walk from which knot."""
        m, table, decoded = pipe.m, self.table, self.decoded
        x = from_float16(pipe, "x", self.x.as_value())
        negative = pipe.wire("negative", x.sign & x.significand.any(), meaning="x is below zero")
        flip = pipe.wire(
            "flip", negative & (table.symmetry == Symmetry.ODD), meaning="the result is negated"
        )
        z = normalize(pipe, "z", x._replace(sign=negative & ~flip), PRECISION)
        rank = pipe.wire(
            "rank",
            _rank(self.x.as_value(), z.sign),
            signed(FP16_BITS),
            meaning="z as an integer in order",
        )
        s = pipe.extra_cut(z=z, rank=rank, negative=negative, flip=flip)

        # z = [0.5, 1) * 2^binade
        binade = pipe.wire("binade", s.z.exponent + PRECISION, _BINADES, meaning="z's power of two")
        whole, fraction = split(pipe, "z", s.z, _BINADE_BITS)
        s = pipe.extra_cut(**vars(s), binade=binade, whole=whole, fraction=fraction)

        z, rank, negative, flip = s.z, s.rank, s.negative, s.flip
        binade, whole, fraction = s.binade, s.whole, s.fraction

        piece = pipe.signal("class", Piece, meaning="the part of the function that z falls on")
        origin = pipe.signal("origin", range(_SEGMENTS + 1), meaning="the knot to walk from")
        power = pipe.signal(
            "power", signed(_BINADE_BITS + 1), meaning="of two that scales the result"
        )
        offset = pipe.signal("offset", _BINADES, meaning="added to the knot")
        operand = pipe.signal("operand", PRECISION, meaning="z, or a part of it")
        walk = Number(
            pipe.signal("walk_down", 1, meaning="toward lower knots"),
            pipe.signal("walk_exponent", EXPONENT, meaning="of the distance"),
            pipe.signal("walk_significand", PRECISION, meaning="of the distance"),
        )

        def walk_by(sign: Value | int, exponent: Value | int, significand: Value) -> None:
            m.d.comb += [
                wrap(a, b) for a, b in zip(walk, (sign, exponent, significand), strict=True)
            ]

        m.d.comb += operand.eq(z.significand)
        with m.Switch(table.mode):
            with m.Case(Mode.FROM_ZERO, Mode.CENTRED, Mode.UP_TO_ZERO):
                walk_by(*z)
                m.d.comb += wrap(origin, table.mode.shift_left(exact_log2(_SEGMENTS // 2)))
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
                m.d.comb += wrap(power, Mux(z.sign, -whole - walk.sign, whole))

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
        steps, fraction = split(pipe, "walk", s.walk, _KNOT_BITS)
        s = pipe.extra_cut(
            **vars(s) | {"walk": fraction}, steps=steps, walks=s.walk.significand.any()
        )

        down, steps, fraction = s.walk.sign, s.steps, s.walk
        room = Mux(down, s.origin, _SEGMENTS - s.origin)
        piece = pipe.wire("final_piece", s.piece, Piece, meaning="once the walk's length is known")
        with m.If((s.piece == Piece.KNOTS) & s.walks & (steps >= room)):
            m.d.comb += piece.eq(Mux(down, Piece.LOW_LINE, Piece.HIGH_LINE))
        between = pipe.wire("between", piece == Piece.KNOTS, meaning="two knots")

        # Of two neighbours one is even and one odd, so each needs only half of the table.
        left = pipe.wire(
            "left", s.origin + Mux(down, ~steps, steps), _KNOT_BITS, meaning="the lower of them"
        )
        knots = list(table.knots)
        even = pipe.wire(
            "even",
            Array(knots[0::2])[(left + 1)[1:_KNOT_BITS]],
            FP16_BITS,
            meaning="the even one's value",
        )
        odd = pipe.wire(
            "odd", Array(knots[1::2])[left[1:-1]], FP16_BITS, meaning="the odd one's value"
        )
        from_odd = left[0] ^ down

        near, far, base = (
            pipe.signal(name, FP16_BITS, meaning="a word to interpolate with")
            for name in ("near", "far", "base")
        )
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

    `table` holds the 43 words, and must be stable from a beat of `x` until its beat of `y`.

    Latency: `LATENCY` cycles, and more with `short_paths`. Throughput: one beat a cycle.
    """

    LATENCY = _STAGES

    @staticmethod
    def latency(short_paths: bool) -> int:
        return _STAGES + short_paths * _EXTRA_STAGES

    def __init__(self, width: int = 1, *, short_paths: bool = False) -> None:
        self.short_paths = short_paths
        self.width = width
        super().__init__(
            {
                "table": In(TABLE_LAYOUT),
                "table_ok": Out(TABLE_OK),
                "valid": In(Doc(1, "marks a beat of `x`")),
                "x": In(Doc(data.ArrayLayout(Float16, width), "the inputs")),
                "done": Out(Doc(1, "marks the matching beat of `y`")),
                "y": Out(Doc(data.ArrayLayout(Float16, width), "the values, held until the next")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.elements = elements = Replicated(
            partial(_LutElement, self.short_paths),
            self.width,
            name="element",
            shared={"loads", "table", "decoded"},
        )
        table, decoded = Table(self.table.as_value()), elements.decoded
        mode, symmetry = Value.cast(table.mode), Value.cast(table.symmetry)
        finest = exact_log2(_SEGMENTS)  # the resolution at which 1 is the last knot
        # The table is in place long before the first input, so registers here cost no cycle.
        m.d["sync" if self.short_paths else "comb"] += [
            decoded.low_rank.eq(_rank(table.low_input, table.low_input[-1])),
            decoded.high_rank.eq(_rank(table.high_input, table.high_input[-1])),
            wrap(decoded.resolution, clamp(table.resolution, _BINADES[0], _BINADES[-1])),
            wrap(
                decoded.knot_of_one, 1 << clamp(table.resolution, 0, finest)[: finest.bit_length()]
            ),
        ]
        m.d.comb += [
            self.table_ok.eq(mode.matches(*Mode) & symmetry.matches(*Symmetry)),
            elements.loads.eq(
                valid_chain(m, self.valid, self.done, len(elements.loads), name="loads")
            ),
            elements.table.eq(table),
            elements.x.eq(self.x),
            self.y.eq(elements.y),
        ]
        return m
