"""A core: L1, KMem, the MAC lanes and post-processing."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.pipeline import Pipeline
from ..arith.postprocess import INTEGER_KERNEL_SHIFT
from ..config import Config
from ..counters import Counter, counts_layout, gather
from ..cuts import delayed
from ..doc import Doc
from ..fp16 import BYTE_BITS, INTEGER_EXPONENT, ONE, Float16, unpack, widen_byte
from ..logic import named, popcount, registered, total, wrap
from ..registers import Format
from ..replicate import Replicated
from ..widths import BLOCK_CHANNELS
from .commands import MAX_SLICES, SUM_BANKS, CoreSetup, Term, drain_port, operand_layout
from .drain import Drain
from .extractor import KernelExtractor
from .kmem import KernelMemory, KmemPeekPort, kmem_fill_port
from .l1 import L1
from .lane import MacLane, SliceWeight, Step

__all__ = ["Core", "CoreStatus"]

_MACS = Counter("Macs", 8, "Useful multiply-accumulates", per_core=True)
_ZERO_MACS = Counter(
    "ZeroMacs", 34, "Useful multiply-accumulates with an operand of zero", per_core=True
)
_VANISHED = Counter(
    "Vanished", 10, "Products of non-zero operands that rounded to zero", per_core=True
)


class CoreStatus(data.Struct):
    """What a core did in one cycle, and what stops it."""

    stepped: Doc(1, "the lanes took a step")
    starved: Doc(1, "they wait for coefficients")
    short_kernel: Doc(1, "the stream ends before its last coefficient")
    bad_table: Doc(1, "the stream's table has an unknown mode")


class Core(wiring.Component):
    """Multiplies operand vectors by its own coefficients, one for all the lanes of a slice.

        operand -> L1 ------------------> lanes -> drain
        kernel  -> KMem -> extractor ---^

    Vectors come on `operand`, and coefficients from the core's KernelDMA fetcher on `kernel`. The
    accumulators form two banks: a pass sums into one while the collector empties the other through
    `drain`. `peek` reads KMem for the host. No output depends on an input in the same cycle.

    Latency: two cycles, the extractor's and the lanes' from a pass's only operand to
    `drain.finished`, and the drain's from a command to its result. Throughput: one MAC for each
    lane a cycle, or two on integers.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "clear": In(Doc(1, "holds the core in reset between tasks")),
                "setup": In(CoreSetup),
                "operand": In(stream.Signature(operand_layout(config))),
                "channels": In(Doc(BLOCK_CHANNELS, "of this core's block, with each operand")),
                "kernel": In(kmem_fill_port(config)),
                "drain": In(drain_port(config)),
                "peek": In(KmemPeekPort),
                "status": Out(CoreStatus),
                "counts": Out(Doc(counts_layout(in_core=True), "what it counted a cycle ago")),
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
            partial(MacLane, config),
            config.lanes,
            name="lane",
            shared=("step", "read", "read_bank", "read_index"),
        )

        connect(m, flipped(self.operand), l1.i)
        connect(m, l1.o, extractor.i)
        connect(m, flipped(self.kernel), kmem.fill)
        connect(m, flipped(self.peek), kmem.peek)
        connect(m, extractor.kmem, kmem.read)
        connect(m, flipped(self.drain), drain.collector)
        coefficients = extractor.o.coefficients
        m.d.comb += [
            l1.setup.eq(setup),
            l1.channels.eq(self.channels),
            l1.fetch.eq((coefficients.present != 0) & coefficients.opens_term),
            l1.release.eq(extractor.o.term_done),
            extractor.setup.eq(setup),
            lanes.x.eq(l1.vector.elements),
            lanes.occupied.eq(l1.vector.occupied),
            lanes.read.eq(drain.read),
            lanes.read_index.eq(drain.read_index),
            lanes.read_bank.eq(drain.read_bank),
            drain.setup.eq(setup),
            drain.table.eq(extractor.table),
            drain.sums.eq(lanes.sum),
            drain.overflows.eq(lanes.overflow),
            status.starved.eq(extractor.starved),
            status.short_kernel.eq(extractor.short),
        ]
        m.d.sync += status.bad_table.eq(extractor.has_table & ~drain.table_ok)

        step = Signal(Doc(Step, "the lanes' command"))
        m.d.comb += [lanes.step.eq(step), status.stepped.eq(step.enable)]
        sums = (coefficients.present != 0) & (coefficients.term != Term.SCALE)
        sums = named(m, "sums", sums, "the coefficients make a step")
        weights = self._make_step(m, step, lanes, coefficients, sums)
        self._track_banks(m, step, extractor.o, drain, sums)
        self._count_macs(m, coefficients, weights)
        self._count_vanished(m, step, lanes, l1)
        return ResetInserter(self.clear)(gather(m, platform, self.counts))

    def _make_step(
        self, m: Module, step: Step, lanes: Any, coefficients: Any, sums: Value
    ) -> list[Value]:
        """Turns coefficients into the lanes' weights, and returns one for each slice."""
        setup, term, present = self.setup, coefficients.term, coefficients.present
        is_tap, sliced = term == Term.TAP, setup.slices_log2 != 0
        integer_tap = is_tap & (setup.kernel_format != Format.FP16)
        integer_tap = named(m, "integer_tap", integer_tap, "the coefficients are integers")
        weights = []
        for index, word in enumerate(coefficients.words):
            number = Mux(
                integer_tap, widen_byte(word[:BYTE_BITS], setup.kernel_format == Format.INT8), word
            )
            constant = Mux(term == Term.ACC_BIAS, setup.acc_bias, ONE)
            weight = Mux((term == Term.ACC_BIAS) | (term == Term.THROUGH), constant, number)
            weight = Mux(present[index], weight, 0)
            weights.append(named(m, f"weight{index}", weight, "of this slice, in the next step"))

        # Gains undo the scale at which integers travel, and move the product to the sum's point.
        short_sum = setup.post.integer_kernel & ~setup.integer_input
        fewer_places = Mux(
            setup.integer_sum,
            self.config.sum_fraction_bits,
            Mux(short_sum, INTEGER_KERNEL_SHIFT, 0),
        )
        kernel_gain = Mux(integer_tap, INTEGER_EXPONENT - fewer_places, 0)
        input_gain = Mux(
            is_tap | (term == Term.THROUGH),
            Mux(setup.integer_input, INTEGER_EXPONENT, 0),
            Mux(setup.integer_sum, setup.bias_shift, 0),
        )

        m.d.sync += [step.enable.eq(sums), step.pair.eq(sums & present[1] & ~sliced)]
        with m.If(sums):
            m.d.sync += [
                step.bypass.eq(setup.bypass),
                step.maximum.eq(setup.maximum),
                step.weight.eq(weights[0]),
                step.sliced.eq(sliced),
                step.gain.eq(input_gain + kernel_gain),
                step.short_shifter.eq(short_sum),
            ]
            with m.If(present[1]):
                m.d.sync += step.pair_weight.eq(weights[1])

        # Each quarter of every segment belongs to one slice.
        shape = Doc(SliceWeight, "for a quarter of each segment")
        quarters = [Signal(shape, name=f"quarter{index}") for index in range(MAX_SLICES)]
        with m.If(sums & sliced):
            for index, quarter in enumerate(quarters):
                in_halves = setup.slices_log2 == 1
                weight = Float16(Mux(in_halves, weights[index // 2], weights[index]))
                sign, exponent, significand = unpack(m, weight, name=f"quarter{index}")
                idle = ~Mux(in_halves, present[index // 2], present[index])
                m.d.sync += quarter.eq(Cat(significand, exponent, sign, idle))
        quarter_lanes = self.config.segment_lanes // MAX_SLICES
        segment = Cat(each.as_value().replicate(quarter_lanes) for each in quarters)
        m.d.comb += lanes.own.eq(segment.replicate(self.config.segments))
        return weights

    def _track_banks(self, m: Module, step: Step, issuer: Any, drain: Drain, sums: Value) -> None:
        """Follows each bank from free, through summing and finished, back to free."""
        per_bank, both, coefficients = (
            self.config.accumulators,
            self.setup.both_banks,
            issuer.coefficients,
        )
        taken = Signal(Doc(range(SUM_BANKS + 1), "passes that hold accumulators"))
        opening_bank = Signal(Doc(1, "the next pass's"))
        summing_bank = Signal(Doc(1, "that of the pass whose coefficients arrive"))
        m.d.comb += issuer.can_open.eq(taken + both < SUM_BANKS)
        m.d.sync += [
            taken.eq(taken + issuer.opened - drain.frees),
            opening_bank.eq(opening_bank ^ issuer.opened & ~both),
            summing_bank.eq(summing_bank ^ coefficients.closes_pass & ~both),
        ]
        closing = coefficients.closes_pass
        for stage in range(self.config.lane_stages):
            closing = registered(m, f"s{stage}_closing", closing, "holds the end of a pass")
        m.d.comb += drain.finishes.eq(closing)

        index = Signal(Doc(range(SUM_BANKS * per_bank), "the accumulator of the next step"))
        m.d.comb += wrap(index, summing_bank * per_bank | coefficients.accumulator)
        with m.If(coefficients.term == Term.SCALE):
            m.d.comb += [
                drain.scales.present.eq(coefficients.present),
                drain.scales.accumulator.eq(index),
                drain.scales.words.eq(coefficients.words),
            ]

        # Nothing is spent on clearing: the first term that touches an accumulator replaces it.
        touched = drain.touched
        pair = coefficients.present[1] & (self.setup.slices_log2 == 0)
        touching = Mux(sums, Cat(1, pair) << index, 0)
        lower = (1 << per_bank) - 1
        opening = Mux(issuer.opened, Mux(both, -1, Mux(opening_bank, ~lower, lower)), 0)
        m.d.sync += wrap(touched, touched & ~opening | touching)
        with m.If(sums):
            m.d.sync += [
                step.index.eq(index[:-1]),
                step.bank.eq(index[-1]),
                step.clear.eq(~touched.bit_select(index, 1)),
                step.pair_clear.eq(~touched.bit_select(index | 1, 1)),
            ]

    def _count_macs(self, m: Module, coefficients: Any, weights: list[Value]) -> None:
        taps = Mux(coefficients.term == Term.TAP, coefficients.present, 0)
        early = partial(delayed, config=self.config)
        taps = early(m, "counted_slices", taps, "a bit for each that multiplies by a coefficient")
        nonzero = Cat(weight[:-1].any() for weight in weights)
        nonzero = early(m, "counted_weights", nonzero, "a bit for each that is not zero")
        pixels = early(m, "counted_pixels", coefficients.pixels, "in each slice")
        zeros = early(m, "counted_zeros", coefficients.zero_pixels, "those whose operand is zero")
        with m.If(taps != 0):
            _MACS.add(m, total([Mux(tap, pixels, 0) for tap in taps]))
            slices = zip(taps, nonzero, strict=True)
            _ZERO_MACS.add(m, total([Mux(tap, Mux(w, zeros, pixels), 0) for tap, w in slices]))

    def _count_vanished(self, m: Module, step: Step, lanes: Any, l1: L1) -> None:
        """Only the lanes that hold an output count: another's flag means nothing."""
        steps, occupied = [step.enable], l1.vector.occupied
        for stage in range(1, self.config.lane_stages + 1):
            steps.append(registered(m, f"s{stage}_step", steps[-1], "holds a step"))
        pipe = Pipeline(m, Cat(steps))
        for _ in range(self.config.lane_stages):
            occupied = pipe.cut(occupied=occupied).occupied
        vanished = named(m, "vanished", lanes.vanished.as_value() & occupied, "a bit for each lane")
        _VANISHED.add(m, Mux(steps[-1], popcount(m, vanished, name="vanished"), 0))
