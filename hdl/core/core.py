"""A core: L1, KMem, the MAC lanes and post-processing."""

from functools import partial
from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LINE_BITS
from ..config import Config
from ..dma.kernel_lane import KernelWindow
from ..fp16 import ONE, Float16, widen_byte
from ..logic import named, popcount
from ..registers import Format
from ..replicate import Replicated
from .commands import CoreSetup, DrainCommand, Term, operand_layout
from .drain import Drain
from .extractor import KernelExtractor
from .kmem import KernelMemory
from .l1 import L1
from .lane import INTEGER_EXPONENT, SUM_FRACTION_BITS, MacLane, Step

__all__ = ["Core", "CoreStatus"]


class CoreStatus(data.Struct):
    """What a core did in one cycle, and what stops it."""

    stepped: 1
    macs: 10
    vanished: 9
    saturated: 5
    starved: 1  # of coefficients
    short_kernel: 1
    bad_table: 1


class Core(wiring.Component):
    """Multiplies operand vectors by its own coefficients, one coefficient for all lanes.

    Vectors come on `operand`, with the size of this core's block on `channels`. The accumulators
    form two banks: a pass sums into one while the other drains. `finished` is set while a bank
    waits for `drain` with a `drain_command`, which `done` and `results` answer. `window`, `fill`,
    `line` and `keep` belong to the core's KernelDMA lane. `peek` reads KMem at `peek_address` onto
    `word` in one cycle. `clear` holds the core in reset between tasks. No output depends on an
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
                "keep": Out(26),
                "peek": In(1),
                "peek_address": In(21),
                "word": Out(32),
                "status": Out(CoreStatus),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        config, status = self.config, self.status
        m.submodules.l1 = l1 = L1(config)
        m.submodules.kmem = kmem = KernelMemory(config)
        m.submodules.extractor = extractor = KernelExtractor(config)
        m.submodules.drain = drain = Drain(config)
        m.submodules.lanes = lanes = Replicated(
            partial(MacLane, accumulators=config.accumulators),
            config.lanes,
            name="lane",
            shared=("step", "mode", "bank", "read", "read_bank", "read_index"),
        )

        connect(m, flipped(self.operand), l1.i)
        connect(m, l1.o, extractor.i)
        m.d.comb += [
            l1.channels.eq(self.channels),
            l1.fetch.eq(extractor.o.valid),
            kmem.window.eq(self.window),
            kmem.fill.eq(self.fill),
            kmem.line.eq(self.line),
            kmem.read.eq(extractor.read),
            kmem.position.eq(extractor.position),
            kmem.peek.eq(self.peek),
            kmem.peek_address.eq(self.peek_address),
            self.word.eq(kmem.word),
            extractor.setup.eq(self.setup),
            extractor.window.eq(self.window),
            extractor.blocked.eq(self.peek),
            extractor.word.eq(kmem.word),
            self.keep.eq(extractor.keep),
            lanes.x.eq(l1.vector.elements),
            lanes.read.eq(drain.read),
            lanes.read_index.eq(drain.read_index),
            drain.setup.eq(self.setup.post),
            drain.table.eq(extractor.table),
            drain.sums.eq(lanes.sum),
            drain.overflows.eq(lanes.overflow),
            drain.i.valid.eq(self.drain),
            drain.i.payload.eq(self.drain_command),
            self.done.eq(drain.o.valid),
            self.results.eq(drain.o.payload),
            status.saturated.eq(drain.saturated),
            status.starved.eq(extractor.starved),
            status.short_kernel.eq(extractor.short),
        ]
        m.d.sync += status.bad_table.eq(extractor.has_table & ~drain.table_ok)

        step = Signal(Step)
        m.d.comb += [lanes.step.eq(step), status.stepped.eq(step.enable)]
        self._make_step(m, step, extractor.o, kmem.word)
        self._track_banks(m, step, extractor, drain)

        occupied = Signal(config.lanes, reset_less=True)
        counting = Signal()
        vanished = named(m, "vanished", lanes.vanished.as_value() & occupied)
        count = popcount(m, vanished, name="vanished")
        m.d.sync += [counting.eq(step.enable), status.vanished.eq(Mux(counting, count, 0))]
        with m.If(step.enable):
            m.d.sync += occupied.eq(l1.vector.occupied)
        return ResetInserter(self.clear)(m)

    def _make_step(self, m: Module, step: Step, coefficient: Any, word: Signal) -> None:
        """Turns KMem's word into the lanes' weight."""
        setup, is_tap = self.setup, coefficient.term == Term.TAP
        is_signed = setup.kernel_format == Format.INT8
        integer_kernel = setup.kernel_format != Format.FP16
        input_gain = Mux(setup.integer_input, INTEGER_EXPONENT, 0)
        kernel_gain = Mux(setup.integer_sum, INTEGER_EXPONENT - SUM_FRACTION_BITS, INTEGER_EXPONENT)

        m.d.sync += [
            step.enable.eq(coefficient.valid),
            step.pair.eq(coefficient.pair),
            self.status.macs.eq(
                Mux(coefficient.valid & is_tap, coefficient.pixels, 0) << coefficient.pair
            ),
        ]
        with m.If(coefficient.valid):
            m.d.sync += [step.bypass.eq(setup.bypass), step.gain.eq(0)]
            with m.Switch(coefficient.term):
                with m.Case(Term.ACC_BIAS):
                    m.d.sync += step.weight.eq(setup.acc_bias)
                with m.Case(Term.BIAS):
                    m.d.sync += step.weight.eq(word)
                with m.Case(Term.THROUGH):
                    m.d.sync += [step.weight.eq(ONE), step.gain.eq(input_gain)]
                with m.Default():
                    m.d.sync += [
                        step.weight.eq(Mux(integer_kernel, widen_byte(word[:8], is_signed), word)),
                        step.gain.eq(input_gain + Mux(integer_kernel, kernel_gain, 0)),
                    ]
        with m.If(coefficient.pair):
            m.d.sync += step.pair_weight.eq(widen_byte(word[8:16], is_signed))

    def _track_banks(self, m: Module, step: Step, extractor: Any, drain: Drain) -> None:
        """Follows each bank from free, through summing and finished, back to free."""
        per_bank, coefficient = self.config.pass_channels, extractor.o
        free, finished = Signal(range(3), init=2), Signal(range(3))
        opening_bank, summing_bank, closing = Signal(), Signal(), Signal()
        drained = self.drain & self.drain_command.closes
        m.d.comb += [extractor.can_open.eq(free != 0), self.finished.eq(finished != 0)]
        m.d.sync += [
            free.eq(free - extractor.opened + drained),
            opening_bank.eq(opening_bank ^ extractor.opened),
            summing_bank.eq(summing_bank ^ coefficient.closes),
            closing.eq(coefficient.closes),
            finished.eq(finished + closing - drained),
        ]

        # Nothing is spent on clearing: the first term that touches an accumulator replaces it.
        touched = drain.touched
        index = named(m, "index", (summing_bank * per_bank + coefficient.channel)[:4])
        touching = Mux(coefficient.valid, Mux(coefficient.pair, 0b11, 0b01) << index, 0)
        opening = Mux(extractor.opened, Mux(opening_bank, -1 << per_bank, (1 << per_bank) - 1), 0)
        m.d.sync += touched.eq(touched & ~opening | touching)
        with m.If(coefficient.valid):
            m.d.sync += [
                step.index.eq(index),
                step.clear.eq(~touched.bit_select(index, 1)),
                step.pair_clear.eq(~touched.bit_select(index | 1, 1)),
            ]
