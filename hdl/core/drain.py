"""Reads finished sums out of a core's lanes and post-processes them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.lut import TABLE_WORDS
from ..arith.postprocess import PostProcessor, PostSetup
from ..config import Config
from ..fp16 import Float16
from ..logic import low_bits, popcount
from .commands import DrainCommand

__all__ = ["Drain"]


class Drain(wiring.Component):
    """Obeys drain commands on `i`, one bank of accumulators after the other.

    `read` and `read_index` go to the lanes, which answer on `sums` and `overflows`. An accumulator
    whose bit of `touched` is clear had only skipped zeros, and reads as zero. `saturated` counts
    the overflow flags that it meets. `table_ok` is the post-processor's.

    Latency: `LATENCY` cycles from a command to `o`. Throughput: one beat a cycle.
    """

    LATENCY = PostProcessor.LATENCY + 2

    def __init__(self, config: Config) -> None:
        self.config = config
        results = data.ArrayLayout(Float16, config.beat_elements)
        super().__init__(
            {
                "setup": In(PostSetup),
                "table": In(data.ArrayLayout(16, TABLE_WORDS)),
                "table_ok": Out(1),
                "i": In(stream.Signature(DrainCommand, always_ready=True)),
                "o": Out(stream.Signature(results, always_ready=True)),
                "touched": In(config.accumulators),
                "read": Out(1),
                "read_index": Out(range(config.accumulators)),
                "sums": In(data.ArrayLayout(signed(32), config.lanes)),
                "overflows": In(config.lanes),
                "saturated": Out(5),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width, command = self.config.beat_elements, self.i.payload
        m.submodules.post = post = PostProcessor(width)

        bank = Signal()
        m.d.comb += [
            self.read.eq(self.i.valid & (command.beat == 0)),
            self.read_index.eq(bank * self.config.pass_channels + command.channel),
        ]
        selecting, touched = Signal(), Signal()
        beat, count = Signal.like(command.beat), Signal.like(command.count)
        m.d.sync += selecting.eq(self.i.valid)
        with m.If(self.i.valid):
            m.d.sync += [
                bank.eq(bank ^ command.closes),
                touched.eq(self.touched.bit_select(self.read_index, 1)),
                beat.eq(command.beat),
                count.eq(command.count),
            ]

        sums = Signal(32 * width, reset_less=True)
        m.d.sync += post.valid.eq(selecting)
        with m.If(selecting):
            overflows = self.overflows.word_select(beat, width) & low_bits(count, width)
            m.d.sync += [
                sums.eq(Mux(touched, self.sums.as_value().word_select(beat, len(sums)), 0)),
                post.overflows.eq(Mux(touched, overflows, 0)),
            ]
        saturated = popcount(m, post.overflows, name="saturated")
        m.d.sync += self.saturated.eq(Mux(post.valid, saturated, 0))
        m.d.comb += [
            post.setup.eq(self.setup),
            post.table.eq(self.table),
            post.sums.eq(sums),
            self.table_ok.eq(post.table_ok),
            self.o.valid.eq(post.done),
            self.o.payload.eq(post.results),
        ]
        return m
