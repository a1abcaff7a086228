"""A core: L1, KMem, the MAC lanes and post-processing."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LINE_BITS
from ..config import Config
from ..counters import Counter, counts_layout, gather
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..fp16 import ONE, Float16, widen_byte
from ..logic import named, popcount, total
from ..registers import Format
from ..replicate import Replicated
from .commands import MAX_SLICES, CoreSetup, DrainCommand, Term, operand_layout
from .drain import Drain
from .extractor import KernelExtractor
from .kmem import KernelMemory
from .l1 import L1
from .lane import INTEGER_EXPONENT, SUM_FRACTION_BITS, MacLane, SliceWeight, Step

__all__ = ["SHORT_FRACTION_BITS", "Core", "CoreStatus"]

SHORT_FRACTION_BITS = 10  # of a sum of FP16 activations under BinaryPoint.INTEGER_KERNEL

_MACS = Counter("Macs", 8, "Useful multiply-accumulates", per_core=True)
_ZERO_MACS = Counter(
    "ZeroMacs", 34, "Useful multiply-accumulates with an operand of zero", per_core=True
)
_VANISHED = Counter(
    "Vanished", 10, "Products of non-zero operands that rounded to zero", per_core=True
)


class CoreStatus(data.Struct):
    """What a core did in one cycle, and what stops it."""

    stepped: 1
    starved: Doc(1, "of coefficients")
    short_kernel: 1
    bad_table: 1


class Core(wiring.Component):
    """Multiplies operand vectors by its own coefficients, one for all the lanes of a slice.

    Vectors come on `operand`, with the size of this core's block on `channels`. The accumulators
    form two banks: a pass sums into one while the other drains. `finished` is set while a bank
    waits for `drain` with a `drain_command`, which `done` and `results` answer. `window`, `fill`,
    `line` and `keep` belong to the core's KernelDMA fetcher. `peek` reads KMem at `peek_address`
    onto `word` in one cycle. `clear` holds the core in reset between tasks. No output depends on an
    input in the same cycle.

    Latency: five cycles from a pass's only operand to `finished`, and `Drain.LATENCY` from a
    command to its result. Throughput: one MAC for each lane a cycle, or two on integers.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        results = data.ArrayLayout(Float16, config.beat_elements)
        super().__init__(
            {
                "clear": In(1),
                "setup": In(CoreSetup),
                "operand": In(stream.Signature(operand_layout(config))),
                "channels": In(6),
                "finished": Out(1),
                "drain": In(1),
                "drain_command": In(DrainCommand),
                "done": Out(1),
                "results": Out(results),
                "window": In(KernelWindow),
                "fill": In(1),
                "line": In(LINE_BITS),
                "keep": Out(STREAM_LINE_BITS),
                "peek": In(1),
                "peek_address": In(21),
                "word": Out(32),
                "status": Out(CoreStatus),
                "counts": Out(counts_layout(in_core=True)),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        config, setup, status = self.config, self.setup, self.status
        m.submodules.l1 = l1 = L1(config)
        m.submodules.kmem = kmem = KernelMemory(config)
        m.submodules.extractor = extractor = KernelExtractor(config)
        m.submodules.drain = drain = Drain(config)
        m.submodules.lanes = lanes = Replicated(
            partial(MacLane, accumulators=config.accumulators, banks=2),
            config.lanes,
            name="lane",
            shared=("step", "mode", "bank", "read", "read_bank", "read_index"),
        )

        connect(m, flipped(self.operand), l1.i)
        connect(m, l1.o, extractor.i)
        connect(m, extractor.kmem, kmem.read)
        coefficients = extractor.o
        m.d.comb += [
            l1.setup.eq(setup),
            l1.channels.eq(self.channels),
            l1.fetch.eq((coefficients.present != 0) & coefficients.opens_term),
            l1.release.eq(extractor.term_done),
            kmem.window.eq(self.window),
            kmem.fill.eq(self.fill),
            kmem.line.eq(self.line),
            kmem.peek.eq(self.peek),
            kmem.peek_address.eq(self.peek_address),
            self.word.eq(kmem.word),
            extractor.setup.eq(setup),
            extractor.window.eq(self.window),
            self.keep.eq(extractor.keep),
            lanes.x.eq(l1.vector.elements),
            lanes.read.eq(drain.read),
            lanes.read_index.eq(drain.read_index),
            lanes.read_bank.eq(drain.read_bank),
            drain.setup.eq(setup.post),
            drain.extra.per_channel.eq(setup.has_scales),
            drain.extra.ten_fraction_bits.eq(setup.integer_point),
            drain.extra.overflow_is_infinite.eq(setup.integer_point),
            drain.both_banks.eq(setup.both_banks),
            drain.table.eq(extractor.table),
            drain.sums.eq(lanes.sum),
            drain.overflows.eq(lanes.overflow),
            drain.i.valid.eq(self.drain),
            drain.i.payload.eq(self.drain_command),
            self.done.eq(drain.o.valid),
            self.results.eq(drain.o.payload),
            status.starved.eq(extractor.starved),
            status.short_kernel.eq(extractor.short),
        ]
        m.d.sync += status.bad_table.eq(extractor.has_table & ~drain.table_ok)

        step = Signal(Step)
        m.d.comb += [lanes.step.eq(step), status.stepped.eq(step.enable)]
        weights = self._make_step(m, step, lanes, coefficients)
        self._track_banks(m, step, lanes.bank, extractor, drain)
        self._count(m, step, lanes, l1, coefficients, weights)
        return ResetInserter(self.clear)(gather(m, platform, self.counts))

    def _make_step(self, m: Module, step: Step, lanes: Any, coefficients: Any) -> list[Value]:
        """Turns coefficients into the lanes' weights, and returns one for each slice."""
        setup, term, present = self.setup, coefficients.term, coefficients.present
        is_tap, sliced = term == Term.TAP, setup.slices_log2 != 0
        integer_tap = named(m, "integer_tap", is_tap & (setup.kernel_format != Format.FP16))
        weights = []
        for index, word in enumerate(coefficients.words):
            number = Mux(
                integer_tap, widen_byte(word[:8], setup.kernel_format == Format.INT8), word
            )
            constant = Mux(term == Term.ACC_BIAS, setup.acc_bias, ONE)
            weight = Mux((term == Term.ACC_BIAS) | (term == Term.THROUGH), constant, number)
            weights.append(named(m, f"weight{index}", Mux(present[index], weight, 0)))

        # Gains undo the scale at which integers travel, and move the product to the sum's point.
        short_sum = setup.integer_point & ~setup.integer_input
        point = Mux(setup.integer_sum, 0, Mux(short_sum, SHORT_FRACTION_BITS, SUM_FRACTION_BITS))
        input_gain = Mux(
            setup.integer_input & (is_tap | (term == Term.THROUGH)), INTEGER_EXPONENT, 0
        )
        kernel_gain = Mux(integer_tap, INTEGER_EXPONENT - SUM_FRACTION_BITS + point, 0)

        sums = named(m, "sums", (present != 0) & (term != Term.SCALE))
        m.d.sync += [step.enable.eq(sums), step.pair.eq(sums & present[1] & ~sliced)]
        with m.If(sums):
            m.d.sync += [
                step.bypass.eq(setup.bypass),
                step.weight.eq(weights[0]),
                step.gain.eq(input_gain + kernel_gain),
                lanes.mode.sliced.eq(sliced),
                lanes.mode.maximum.eq(setup.maximum),
                lanes.mode.short_shifter.eq(short_sum),
            ]
            with m.If(present[1]):
                m.d.sync += step.pair_weight.eq(weights[1])

        # Each quarter of every segment belongs to one slice.
        quarters = [Signal(SliceWeight, name=f"quarter{index}") for index in range(MAX_SLICES)]
        with m.If(sums & sliced):
            for index, quarter in enumerate(quarters):
                in_halves = setup.slices_log2 == 1
                m.d.sync += [
                    quarter.weight.eq(Mux(in_halves, weights[index // 2], weights[index])),
                    quarter.idle.eq(~Mux(in_halves, present[index // 2], present[index])),
                ]
        segment = Cat(
            each.as_value().replicate(self.config.segment_lanes // 4) for each in quarters
        )
        m.d.comb += lanes.own.eq(segment.replicate(self.config.segments))
        return weights

    def _track_banks(
        self, m: Module, step: Step, bank: Signal, extractor: Any, drain: Drain
    ) -> None:
        """Follows each bank from free, through summing and finished, back to free."""
        per_bank, both, coefficients = self.config.accumulators, self.setup.both_banks, extractor.o
        taken, finished = Signal(range(3)), Signal(range(3))
        opening_bank, summing_bank, closing = Signal(), Signal(), Signal()
        drained = self.drain & self.drain_command.closes
        m.d.comb += [extractor.can_open.eq(taken + both < 2), self.finished.eq(finished != 0)]
        m.d.sync += [
            taken.eq(taken + extractor.opened - drained),
            opening_bank.eq(opening_bank ^ extractor.opened & ~both),
            summing_bank.eq(summing_bank ^ coefficients.closes_pass & ~both),
            closing.eq(coefficients.closes_pass),
            finished.eq(finished + closing - drained),
        ]

        index = Signal(range(2 * per_bank))
        m.d.comb += index.eq(summing_bank * per_bank | coefficients.accumulator)
        with m.If(coefficients.term == Term.SCALE):
            m.d.comb += [
                drain.scales.present.eq(coefficients.present),
                drain.scales.accumulator.eq(index),
                drain.scales.words.eq(coefficients.words),
            ]

        # Nothing is spent on clearing: the first term that touches an accumulator replaces it.
        touched = drain.touched
        sums = (coefficients.present != 0) & (coefficients.term != Term.SCALE)
        pair = coefficients.present[1] & (self.setup.slices_log2 == 0)
        touching = Mux(sums, Cat(1, pair) << index, 0)
        lower = (1 << per_bank) - 1
        opening = Mux(extractor.opened, Mux(both, -1, Mux(opening_bank, ~lower, lower)), 0)
        m.d.sync += touched.eq(touched & ~opening | touching)
        with m.If(sums):
            m.d.sync += [
                step.index.eq(index[:-1]),
                bank.eq(index[-1]),
                step.clear.eq(~touched.bit_select(index, 1)),
                step.pair_clear.eq(~touched.bit_select(index | 1, 1)),
            ]

    def _count(
        self, m: Module, step: Step, lanes: Any, l1: L1, coefficients: Any, weights: list[Value]
    ) -> None:
        with m.If((coefficients.present != 0) & (coefficients.term == Term.TAP)):
            pixels, zeros = coefficients.pixels, coefficients.zero_pixels
            columns = list(zip(coefficients.present, weights, strict=True))
            _MACS.add(m, total([Mux(present, pixels, 0) for present, _ in columns]))
            _ZERO_MACS.add(
                m, total([Mux(there, Mux(w[:15], zeros, pixels), 0) for there, w in columns])
            )

        occupied = Signal(self.config.lanes, reset_less=True)
        counting = Signal()
        vanished = named(m, "vanished", lanes.vanished.as_value() & occupied)
        count = popcount(m, vanished, name="vanished")
        m.d.sync += counting.eq(step.enable)
        _VANISHED.add(m, Mux(counting, count, 0))
        with m.If(step.enable):
            m.d.sync += occupied.eq(l1.vector.occupied)
