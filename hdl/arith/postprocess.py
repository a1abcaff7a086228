"""What a core does to its sums: scale, round, activate and convert."""

import enum
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..core.lane import SUM_FRACTION_BITS
from ..doc import Doc
from ..fp16 import ONE, Float16
from ..registers import Format, NonlinearMode
from ..replicate import Replicated
from .floats import PRECISION, exact_product, from_float16, normalize, to_float16
from .lut import TABLE_WORDS, Lut
from .pipeline import EXPONENT, Number, Pipeline, valid_chain

__all__ = ["PostExtra", "PostProcessor", "PostSetup", "SumKind"]

_SCALE_STAGES = 2
_STAGES = _SCALE_STAGES + Lut.LATENCY + 1
_BEYOND_ANY_SCALE = 64  # an exponent that two scales and a shift cannot bring back to FP16's range


class SumKind(enum.Enum):
    """How to read an accumulator."""

    FIXED = 0  # Q16.16
    INTEGER = 1
    FLOAT = 2  # an FP16 word in the low half
    BYTE = 3  # a sign in bit 15 and a magnitude in the low byte


class _Factor(data.Struct):
    """All that multiplies a beat's sums, as one exact number."""

    significand: 2 * PRECISION
    exponent: EXPONENT
    sign: 1


class PostSetup(data.Struct):
    source: SumKind
    scale: Float16
    right_shift: 5
    nonlinear: Doc(2, "a NonlinearMode")
    out_format: Doc(2, "a Format")


class PostExtra(data.Struct):
    """What integer weights add to a `PostSetup`."""

    per_channel: Doc(1, "each beat's `channel_scale` multiplies too, ahead of the one rounding")
    ten_fraction_bits: Doc(1, "a FIXED sum has 10, in place of 16")
    overflow_is_infinite: Doc(1, "under any scale but zero")


class _PostElement(wiring.Component):
    """One element's path around the table, which takes `rounded` and answers on `looked_up`."""

    loads: In(_STAGES)
    setup: In(PostSetup)
    extra: In(PostExtra)
    factor: In(_Factor)
    sum: In(signed(32))
    overflow: In(1)
    rounded: Out(Float16)
    looked_up: In(Float16)
    result: Out(Float16)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads)
        setup = self.setup
        uses_table = setup.nonlinear == NonlinearMode.TABLE
        is_float = setup.out_format == Format.FP16

        factor = Number(self.factor.sign, self.factor.exponent, self.factor.significand)
        s = pipe.cut(product=exact_product(self._read_sum(pipe), factor))

        # An integer result is rounded only once. Truncating to FP16 keeps the bit that decides.
        normal = normalize(pipe, "normal", s.product, PRECISION + 1)
        s = pipe.cut(word=to_float16(pipe, "word", normal, rounds=is_float | uses_table))
        m.d.comb += self.rounded.eq(s.word)

        for _ in range(Lut.LATENCY):
            s = pipe.cut(word=s.word)

        rectified = Mux((setup.nonlinear == NonlinearMode.RELU) & s.word[-1], 0, s.word)
        activated = pipe.wire("activated", Mux(uses_table, self.looked_up, rectified))
        s = pipe.cut(result=Mux(is_float, activated, self._to_byte(pipe, activated)))
        m.d.comb += self.result.eq(s.result)
        return m

    def _read_sum(self, pipe: Pipeline) -> Number:
        m = pipe.m
        word = from_float16(pipe, "bypassed", self.sum[:16])
        sign = pipe.signal("sign", 1)
        exponent = pipe.signal("exponent", EXPONENT)
        magnitude = pipe.signal("magnitude", 32)
        with m.Switch(self.setup.source):
            with m.Case(SumKind.FLOAT):
                m.d.comb += [sign.eq(word.sign), exponent.eq(word.exponent)]
                m.d.comb += magnitude.eq(word.significand)
            with m.Case(SumKind.BYTE):
                m.d.comb += [sign.eq(self.sum[15]), magnitude.eq(self.sum[:8])]
            with m.Default():
                # An overflowed sum counts as 2^32 LSBs, which in Q16.16 is FP16's infinity.
                point = Mux(self.extra.ten_fraction_bits, 10, SUM_FRACTION_BITS)
                point = Mux(self.setup.source == SumKind.FIXED, point, 0)
                m.d.comb += [sign.eq(self.sum[-1]), exponent.eq(self.overflow - point)]
                m.d.comb += magnitude.eq(Mux(self.overflow, 1 << 31, abs(self.sum)))
                with m.If(self.extra.overflow_is_infinite & self.overflow):
                    m.d.comb += exponent.eq(_BEYOND_ANY_SCALE)
        return Number(sign, exponent, magnitude)

    def _to_byte(self, pipe: Pipeline, word: Value) -> Value:
        """Rounds with ties away from zero and clamps to the output format."""
        sign, field = word[15], word[10:15]
        in_halves = 24  # the exponent field at which the significand counts halves
        shift = Mux(field > in_halves, 0, in_halves - field)[:5]
        whole = pipe.wire("whole", ((Cat(word[:10], 1) >> shift) + 1)[1:])
        is_signed = self.setup.out_format == Format.INT8
        limit = pipe.wire("limit", Mux(is_signed, 127 + sign, Mux(sign, 0, 255)))
        size = pipe.wire("size", Mux(whole > limit, limit, whole), 8)
        return Mux(sign, -size, size)[:8]


class PostProcessor(wiring.Component):
    """Turns `width` accumulators a cycle into output elements.

    Ports: `valid` marks a beat of `sums`, their `overflows` flags and their `channel_scale`, and
    `done` the matching beat of `results`, which stays until the next. An integer result is in the
    low byte. `setup`, `extra` and `table` must be stable from a beat's `valid` until its `done`.
    `table_ok` tells, combinationally, that the table's mode and symmetry are known.

    Latency: `LATENCY` cycles, with or without the table. Throughput: one beat a cycle.
    """

    LATENCY = _STAGES

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(
            {
                "setup": In(PostSetup),
                "table": In(data.ArrayLayout(16, TABLE_WORDS)),
                "table_ok": Out(1),
                "extra": In(PostExtra),
                "valid": In(1),
                "channel_scale": In(Float16),
                "sums": In(data.ArrayLayout(signed(32), width)),
                "overflows": In(width),
                "done": Out(1),
                "results": Out(data.ArrayLayout(Float16, width)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shared = {"loads", "setup", "extra", "factor"}
        m.submodules.elements = elements = Replicated(
            _PostElement, self.width, name="element", shared=shared
        )
        m.submodules.lut = lut = Lut(self.width)
        loads = valid_chain(m, self.valid, self.done, self.LATENCY, name="loads")

        pipe = Pipeline(m, loads)
        channel_scale = pipe.wire(
            "channel_word", Mux(self.extra.per_channel, self.channel_scale, ONE)
        )
        factor = exact_product(
            from_float16(pipe, "scale", self.setup.scale.as_value()),
            from_float16(pipe, "channel_scale", channel_scale),
        )
        m.d.comb += [
            elements.loads.eq(loads),
            elements.extra.eq(self.extra),
            elements.factor.sign.eq(factor.sign),
            elements.factor.exponent.eq(factor.exponent - self.setup.right_shift),
            elements.factor.significand.eq(factor.significand),
            elements.setup.eq(self.setup),
            elements.sum.eq(self.sums),
            elements.overflow.eq(self.overflows),
            lut.table.eq(self.table),
            lut.valid.eq(loads[_SCALE_STAGES] & (self.setup.nonlinear == NonlinearMode.TABLE)),
            lut.x.eq(elements.rounded),
            elements.looked_up.eq(lut.y),
            self.table_ok.eq(lut.table_ok),
            self.results.eq(elements.result),
        ]
        return m
