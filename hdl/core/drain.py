"""Reads finished sums out of a core's lanes and post-processes them."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.lut import TABLE_LAYOUT, TABLE_OK
from ..arith.postprocess import PostProcessor
from ..config import Config
from ..counters import Counter
from ..doc import Doc
from ..fp16 import FP16_BITS
from ..logic import low_bits, popcount, wrap
from .commands import ACCUMULATOR, MAX_SLICES, SUM_BANKS, CoreSetup, drain_port

__all__ = ["Drain", "drain_latency"]

_SATURATED = Counter("Saturated", 9, "Accumulators that overflowed", per_core=True)


class _Scales(data.Struct):
    """The scales of one accumulator."""

    words: Doc(data.ArrayLayout(FP16_BITS, MAX_SLICES), "each slice's scale")
    present: Doc(MAX_SLICES, "a bit for each slice whose scale is to be stored")
    accumulator: Doc(ACCUMULATOR, "whose scales they are")


def drain_latency(config: Config) -> int:
    """A cycle to read the lanes and one to select a beat, then post-processing."""
    return 2 + PostProcessor.latency(config.short_paths)


class Drain(wiring.Component):
    """Obeys the `collector`, for one bank of accumulators after the other.

    `read`, `read_bank` and `read_index` go to the lanes, which answer on `sums` and `overflows`.
    `table` and `table_ok` are the post-processor's.

    Latency: `drain_latency` from a command to its results. Throughput: one beat a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "scales": In(_Scales),
                "table": In(TABLE_LAYOUT),
                "table_ok": Out(TABLE_OK),
                "collector": In(drain_port(config)),
                "finishes": In(Doc(1, "the last step of a pass reaches its accumulator")),
                "frees": Out(Doc(1, "the last beat of a pass is read")),
                "touched": In(
                    Doc(SUM_BANKS * config.accumulators, "clear for a sum of skipped zeros")
                ),
                "read": Out(Doc(1, "the lanes are to show an accumulator")),
                "read_bank": Out(Doc(1, "its bank")),
                "read_index": Out(Doc(range(config.accumulators), "its place there")),
                "sums": In(Doc(data.ArrayLayout(signed(config.sum_bits), config.lanes), "as read")),
                "overflows": In(Doc(config.lanes, "their flags")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, port = self.config, self.collector
        width, command = int(config.bus_elements), port.command
        m.submodules.post = post = PostProcessor(width, config)

        finished = Signal(Doc(range(SUM_BANKS + 1), "passes that wait to be drained"))
        bank = Signal(Doc(1, "the oldest one's"))
        index = Signal(Doc(range(len(self.touched)), "the command's accumulator"))
        m.d.comb += [
            port.finished.eq(finished != 0),
            self.frees.eq(port.valid & command.closes),
            self.read.eq(port.valid & command.switches),
            wrap(index, bank * config.accumulators | command.accumulator),
            Cat(self.read_index, self.read_bank).eq(index),
        ]
        selecting = Signal(Doc(1, "the lanes answer a command"))
        touched = Signal(Doc(1, "its accumulator has taken a term"), name="is_touched")
        lane = Signal(Doc(range(config.lanes), "its first lane"))
        count = Signal(Doc(command.count.shape(), "its elements"))
        m.d.sync += [selecting.eq(port.valid), finished.eq(finished + self.finishes - self.frees)]
        with m.If(port.valid):
            m.d.sync += [
                bank.eq(bank ^ command.closes & ~self.setup.both_banks),
                touched.eq(self.touched.bit_select(index, 1)),
                wrap(lane, command.lane),
                count.eq(command.count),
            ]

        sums = Signal(Doc(len(post.sums.as_value()), "one beat"), name="beat", reset_less=True)
        scale = self._keep_scales(m, index)
        m.d.sync += post.valid.eq(selecting)
        with m.If(selecting):
            overflows = self._beat(self.overflows, lane) & low_bits(count, width)
            m.d.sync += [
                sums.eq(Mux(touched, self._beat(self.sums.as_value(), lane), 0)),
                post.overflows.eq(Mux(touched, overflows, 0)),
                post.channel_scale.eq(scale),
            ]
        _SATURATED.add(m, Mux(post.valid, popcount(m, post.overflows, name="saturated"), 0))
        m.d.comb += [
            post.setup.eq(self.setup.post),
            post.table.eq(self.table),
            post.sums.eq(sums),
            self.table_ok.eq(post.table_ok),
            port.done.eq(post.done),
            port.results.eq(post.results),
        ]
        return m

    def _beat(self, lanes: Value, first: Value) -> Value:
        """One beat of what all the `lanes` give.

        It starts with a beat or a segment, or inside one with a slice.
        """
        config = self.config
        bits, width = len(lanes) // config.lanes, config.bus_elements
        stride = min(width, config.segment_lanes)
        coarse = first[exact_log2(stride) :]
        if width == stride:
            beat = lanes.word_select(coarse, bits * width)
        else:
            beat = lanes.bit_select(coarse * (bits * stride), bits * width)
        quarter = config.segment_lanes // MAX_SLICES
        skipped = first[: exact_log2(stride)][exact_log2(quarter) :]
        for level, moves in enumerate(skipped):
            beat = Mux(moves, beat[bits * quarter << level :], beat)
        return beat

    def _keep_scales(self, m: Module, index: Signal) -> Value:
        """The scale of the command's sum, one cycle later."""
        m.submodules.scales = scales = memory.Memory(
            shape=FP16_BITS * MAX_SLICES, depth=len(self.touched), init=[]
        )
        write, read = scales.write_port(granularity=FP16_BITS), scales.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(self.scales.present),
            wrap(write.addr, self.scales.accumulator),
            write.data.eq(self.scales.words),
            read.addr.eq(index),
        ]
        scale = Signal(Doc(FP16_BITS, "of the sum that the lanes answer with"), reset_less=True)
        with m.If(self.collector.valid & self.setup.post.per_channel):
            m.d.sync += scale.eq(read.data.word_select(self.collector.command.slice, FP16_BITS))
        return scale
