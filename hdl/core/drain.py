"""Reads finished sums out of a core's lanes and post-processes them."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.lut import TABLE_WORDS
from ..arith.postprocess import PostExtra, PostProcessor, PostSetup
from ..config import Config
from ..counters import Counter
from ..fp16 import Float16
from ..logic import low_bits, popcount
from .commands import MAX_SLICES, DrainCommand

__all__ = ["Drain"]

_SATURATED = Counter("Saturated", 9, "Accumulators that overflowed", per_core=True)


class _Scales(data.Struct):
    """The scales of one accumulator, for the slices that are `present`."""

    words: data.ArrayLayout(16, MAX_SLICES)
    present: MAX_SLICES
    accumulator: 5


class Drain(wiring.Component):
    """Obeys drain commands on `i`, one bank of accumulators after the other.

    `read`, `read_bank` and `read_index` go to the lanes, which answer on `sums` and `overflows`.
    An accumulator whose bit of `touched` is clear had only skipped zeros, and reads as zero.
    `scales` stores the scale of each sum.
    `setup`, `extra`, `table` and `table_ok` are the post-processor's.

    Latency: `LATENCY` cycles from a command to `o`. Throughput: one beat a cycle.
    """

    LATENCY = PostProcessor.LATENCY + 2

    def __init__(self, config: Config) -> None:
        self.config = config
        results = data.ArrayLayout(Float16, config.beat_elements)
        super().__init__(
            {
                "setup": In(PostSetup),
                "extra": In(PostExtra),
                "both_banks": In(1),
                "scales": In(_Scales),
                "table": In(data.ArrayLayout(16, TABLE_WORDS)),
                "table_ok": Out(1),
                "i": In(stream.Signature(DrainCommand, always_ready=True)),
                "o": Out(stream.Signature(results, always_ready=True)),
                "touched": In(2 * config.accumulators),
                "read": Out(1),
                "read_bank": Out(1),
                "read_index": Out(range(config.accumulators)),
                "sums": In(data.ArrayLayout(signed(32), config.lanes)),
                "overflows": In(config.lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width, command = self.config.beat_elements, self.i.payload
        m.submodules.post = post = PostProcessor(width)

        bank, index = Signal(), Signal(range(len(self.touched)))
        m.d.comb += [
            self.read.eq(self.i.valid & ((command.beat == 0) | command.switches)),
            index.eq(bank * self.config.accumulators | Cat(command.channel, command.octet)),
            Cat(self.read_index, self.read_bank).eq(index),
        ]
        selecting, touched = Signal(), Signal()
        beat, count = Signal.like(command.beat), Signal.like(command.count)
        quads, scale = Signal.like(command.skipped_quads), Signal(16, reset_less=True)
        self._keep_scales(m, index, scale)
        m.d.sync += selecting.eq(self.i.valid)
        with m.If(self.i.valid):
            m.d.sync += [
                bank.eq(bank ^ command.closes & ~self.both_banks),
                touched.eq(self.touched.bit_select(index, 1)),
                beat.eq(command.beat),
                count.eq(command.count),
                quads.eq(command.skipped_quads),
            ]

        sums = Signal(32 * width, reset_less=True)
        m.d.sync += post.valid.eq(selecting)
        with m.If(selecting):
            overflows = self.overflows.word_select(beat, width) >> Cat(Const(0, 2), quads)
            chosen = self.sums.as_value().word_select(beat, len(sums)) >> Cat(Const(0, 7), quads)
            m.d.sync += [
                sums.eq(Mux(touched, chosen, 0)),
                post.overflows.eq(Mux(touched, overflows & low_bits(count, width), 0)),
                post.channel_scale.eq(scale),
            ]
        _SATURATED.add(m, Mux(post.valid, popcount(m, post.overflows, name="saturated"), 0))
        m.d.comb += [
            post.setup.eq(self.setup),
            post.extra.eq(self.extra),
            post.table.eq(self.table),
            post.sums.eq(sums),
            self.table_ok.eq(post.table_ok),
            self.o.valid.eq(post.done),
            self.o.payload.eq(post.results),
        ]
        return m

    def _keep_scales(self, m: Module, index: Signal, scale: Signal) -> None:
        """`scale` gets that of the command's sum, one cycle later."""
        m.submodules.scales = scales = memory.Memory(
            shape=16 * MAX_SLICES, depth=len(self.touched), init=[]
        )
        write, read = scales.write_port(granularity=16), scales.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(self.scales.present),
            write.addr.eq(self.scales.accumulator),
            write.data.eq(self.scales.words),
            read.addr.eq(index),
        ]
        with m.If(self.i.valid & self.extra.per_channel):
            m.d.sync += scale.eq(read.data.word_select(self.i.payload.slice, 16))
