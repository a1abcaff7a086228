"""What a core does to its sums: scale, round, activate and convert."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Value, signed
from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..doc import Doc
from ..fp16 import BIAS, BYTE_BITS, FP16_BITS, FRACTION_BITS, ONE, Float16
from ..logic import wrap
from ..registers import Format, NonlinearMode, field
from ..replicate import Replicated
from .floats import PRECISION, exact_product, from_float16, normalize_in_two, to_float16
from .lut import TABLE_LAYOUT, TABLE_OK, Lut
from .pipeline import EXPONENT, Number, Pipeline, valid_chain

__all__ = ["INTEGER_KERNEL_SHIFT", "PostProcessor", "PostSetup", "SumKind"]

INTEGER_KERNEL_SHIFT = 6  # under BinaryPoint.INTEGER_KERNEL a sum has so many fewer fraction bits

_M1 = Config()
_SCALE_STAGES, _EXTRA_SCALE_STAGES = 2, 3
_BEYOND_ANY_SCALE = 64  # an exponent that two scales and a shift cannot bring back to FP16's range


class SumKind(enum.Enum, shape=2):
    """How to read an accumulator."""

    FIXED = 0  # with `Config.sum_fraction_bits`
    INTEGER = 1
    FLOAT = 2  # an FP16 word in the low half
    BYTE = 3  # a sign in bit 15 and a magnitude in the low byte


class _Factor(data.Struct):
    """All that multiplies a beat's sums, as one exact number."""

    significand: Doc(2 * PRECISION, "the product of the two scales'")
    exponent: Doc(EXPONENT, "of its last place")
    sign: Doc(1, "set for a negative factor")


class PostSetup(data.Struct):
    """What happens to every sum of a task."""

    source: SumKind
    integer_kernel: Doc(1, "a FIXED sum has fewer fraction bits, and any overflow is infinite")
    scale: Doc(Float16, "multiplies the sum")
    per_channel: Doc(1, "each beat's `channel_scale` multiplies too, ahead of the one rounding")
    right_shift: Doc(field("NE.PostScale.PostRightShift").width, "divides by this power of two")
    nonlinear: Doc(NonlinearMode, "the activation")
    out_format: Doc(Format, "of the results")


class _PostElement(wiring.Component):
    """One element's path around the table."""

    def __init__(self, config: Config) -> None:
        self.config = config
        stages = PostProcessor.latency(config.short_paths)
        super().__init__(
            {
                "loads": In(Doc(stages, "a bit for each stage that holds a beat")),
                "setup": In(PostSetup),
                "factor": In(_Factor),
                "sum": In(Doc(signed(config.sum_bits), "from an accumulator")),
                "overflow": In(Doc(1, "its flag")),
                "rounded": Out(Doc(Float16, "the scaled sum, which the table takes")),
                "looked_up": In(Doc(Float16, "the table's answer")),
                "result": Out(Doc(Float16, "activated, and in the output's format")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads, short_paths=self.config.short_paths)
        setup = self.setup
        uses_table = setup.nonlinear == NonlinearMode.TABLE
        is_float = setup.out_format == Format.FP16

        factor = Number(self.factor.sign, self.factor.exponent, self.factor.significand)
        s = pipe.extra_cut(sum=self._read_sum(pipe), factor=factor)
        s = pipe.cut(product=exact_product(s.sum, s.factor))

        # An integer result is rounded only once. Truncating to FP16 keeps the bit that decides.
        s = pipe.extra_cut(normal=normalize_in_two(pipe, "normal", s.product, PRECISION + 1))
        s = pipe.cut(word=to_float16(pipe, "word", s.normal, rounds=is_float | uses_table))
        m.d.comb += self.rounded.eq(s.word)

        for _ in range(Lut.latency(pipe.short_paths)):
            s = pipe.cut(word=s.word)

        rectified = Mux((setup.nonlinear == NonlinearMode.RELU) & s.word[-1], 0, s.word)
        activated = pipe.wire(
            "activated", Mux(uses_table, self.looked_up, rectified), meaning="in FP16"
        )
        s = pipe.extra_cut(word=activated)
        s = pipe.extra_cut(word=s.word, whole=self._whole(pipe, s.word))
        s = pipe.cut(result=Mux(is_float, s.word, self._to_byte(pipe, s.word[-1], s.whole)))
        assert pipe.stage == len(self.loads)
        m.d.comb += self.result.eq(s.result)
        return m

    def _read_sum(self, pipe: Pipeline) -> Number:
        m = pipe.m
        word = from_float16(pipe, "bypassed", self.sum[:FP16_BITS])
        sign = pipe.signal("sign", 1, meaning="of the sum")
        exponent = pipe.signal("exponent", EXPONENT, meaning="of its last bit")
        magnitude = pipe.signal("magnitude", len(self.sum), meaning="of the sum")
        with m.Switch(self.setup.source):
            with m.Case(SumKind.FLOAT):
                m.d.comb += [sign.eq(word.sign), exponent.eq(word.exponent)]
                m.d.comb += magnitude.eq(word.significand)
            with m.Case(SumKind.BYTE):
                m.d.comb += [sign.eq(self.sum[FP16_BITS - 1]), magnitude.eq(self.sum[:BYTE_BITS])]
            with m.Default():
                # An overflowed sum counts as twice the range: in Q16.16, FP16's infinity.
                places = self.config.sum_fraction_bits
                point = Mux(self.setup.integer_kernel, places - INTEGER_KERNEL_SHIFT, places)
                point = Mux(self.setup.source == SumKind.FIXED, point, 0)
                m.d.comb += [sign.eq(self.sum[-1]), exponent.eq(self.overflow - point)]
                m.d.comb += magnitude.eq(Mux(self.overflow, 1 << len(self.sum) - 1, abs(self.sum)))
                with m.If(self.setup.integer_kernel & self.overflow):
                    m.d.comb += exponent.eq(_BEYOND_ANY_SCALE)
        return Number(sign, exponent, magnitude)

    def _whole(self, pipe: Pipeline, word: Value) -> Value:
        """A word's magnitude as an integer, with ties away from zero."""
        exponent = word[FRACTION_BITS:-1]
        in_halves = BIAS + FRACTION_BITS - 1  # the exponent at which the significand counts halves
        shift = Mux(exponent > in_halves, 0, in_halves - exponent)[: len(exponent)]
        return pipe.wire(
            "rounded_whole",
            ((Cat(word[:FRACTION_BITS], 1) >> shift) + 1)[1:],
            meaning="rounded to an integer",
        )

    def _to_byte(self, pipe: Pipeline, sign: Value, whole: Value) -> Value:
        """Clamps to the output format."""
        is_signed = self.setup.out_format == Format.INT8
        limit = pipe.wire(
            "limit", Mux(is_signed, 127 + sign, Mux(sign, 0, 255)), meaning="of the output's format"
        )
        size = pipe.wire(
            "size", Mux(whole > limit, limit, whole), BYTE_BITS, meaning="within that limit"
        )
        return Mux(sign, -size, size)[:BYTE_BITS]


class PostProcessor(wiring.Component):
    """Turns `width` accumulators a cycle into output elements.

    `setup` and `table` must be stable from a beat of `sums` until its beat of `results`, which
    stays until the next.

    Latency: `latency` cycles, with or without the table. Throughput: one beat a cycle.
    """

    @staticmethod
    def scale_latency(short_paths: bool) -> int:
        """Up to the table."""
        return _SCALE_STAGES + short_paths * _EXTRA_SCALE_STAGES

    @staticmethod
    def latency(short_paths: bool) -> int:
        to_table = PostProcessor.scale_latency(short_paths)
        return to_table + Lut.latency(short_paths) + 1 + 2 * short_paths

    def __init__(self, width: int, config: Config = _M1) -> None:
        self.width, self.config = width, config
        super().__init__(
            {
                "setup": In(PostSetup),
                "table": In(TABLE_LAYOUT),
                "table_ok": Out(TABLE_OK),
                "valid": In(Doc(1, "marks a beat of `sums`")),
                "channel_scale": In(Doc(Float16, "of that beat")),
                "sums": In(Doc(data.ArrayLayout(signed(config.sum_bits), width), "accumulators")),
                "overflows": In(Doc(width, "their flags")),
                "done": Out(Doc(1, "marks the matching beat of `results`")),
                "results": Out(Doc(data.ArrayLayout(Float16, width), "an integer is the low byte")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        short_paths = self.config.short_paths
        shared = {"loads", "setup", "factor"}
        m.submodules.elements = elements = Replicated(
            partial(_PostElement, self.config), self.width, name="element", shared=shared
        )
        m.submodules.lut = lut = Lut(self.width, short_paths=short_paths)
        loads = valid_chain(m, self.valid, self.done, len(elements.loads), name="loads")

        pipe = Pipeline(m, loads)
        channel_scale = pipe.wire(
            "channel_word",
            Mux(self.setup.per_channel, self.channel_scale, ONE),
            meaning="the channel's scale, or one",
        )
        factor = exact_product(
            from_float16(pipe, "scale", self.setup.scale.as_value()),
            from_float16(pipe, "channel_scale", channel_scale),
        )
        m.d.comb += [
            elements.loads.eq(loads),
            elements.factor.sign.eq(factor.sign),
            wrap(elements.factor.exponent, factor.exponent - self.setup.right_shift),
            elements.factor.significand.eq(factor.significand),
            elements.setup.eq(self.setup),
            elements.sum.eq(self.sums),
            elements.overflow.eq(self.overflows),
            lut.table.eq(self.table),
            lut.valid.eq(
                loads[self.scale_latency(short_paths)]
                & (self.setup.nonlinear == NonlinearMode.TABLE)
            ),
            lut.x.eq(elements.rounded),
            elements.looked_up.eq(lut.y),
            self.table_ok.eq(lut.table_ok),
            self.results.eq(elements.result),
        ]
        return m
