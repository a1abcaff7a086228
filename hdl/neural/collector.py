"""Drains the cores' finished passes, one core at a time."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from ..config import Config
from ..core.commands import DrainCommand
from ..core.drain import Drain
from ..fp16 import Float16
from ..l2.writer import Place, beat_layout
from ..logic import lowest_set, minimum, named
from ..streams import Rejoin, fires
from .work import Segment, pass_layout, segment_after

__all__ = ["Collector"]


class Collector(wiring.Component):
    """For each pass on `i`, walks cores, channels and beats, and gives the results on `o`.

    It waits for a core's bit of `finished`, then sends it `command` under its bit of `drain`.
    The cores answer on `done` and `results`. `busy` is set while it has sums to drain.

    Latency: one cycle more than `Drain.LATENCY`. Throughput: one beat a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._beat = data.ArrayLayout(Float16, config.beat_elements)
        super().__init__(
            {
                "pass_channels": In(4),
                "i": In(stream.Signature(pass_layout(config))),
                "o": Out(stream.Signature(beat_layout(config))),
                "finished": In(config.cores),
                "drain": Out(config.cores),
                "command": Out(DrainCommand),
                "done": In(config.cores),
                "results": In(data.ArrayLayout(self._beat, config.cores)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, one, unit = self.config, self.i.payload, self.i.payload.unit
        width = config.beat_elements
        m.submodules.beats = beats = Rejoin(Place, self._beat, latency=Drain.LATENCY)
        connect(m, beats.o, flipped(self.o))
        m.d.comb += beats.answer.valid.eq(self.done.any())
        m.d.comb += beats.answer.payload.eq(self.results[lowest_set(self.done)])

        cores_done, channel = Signal(4), Signal(3)
        index, column, cursor = Signal(4), Signal(4), Signal(Segment)
        segment = Signal(Segment)
        m.d.comb += segment.eq(Mux(index == 0, unit.start, cursor))
        pixels, following = segment_after(m, config, unit.strip, segment, name="segment")

        core = named(m, "core", (one.core + cores_done)[:4])
        blocks = one.blocks.as_value()
        channels = minimum(blocks.word_select(core, 6) - one.offset, self.pass_channels)
        closes_segment = named(m, "closes_segment", column + width >= pixels)
        closes_channel = named(m, "closes_channel", closes_segment & (index + 1 == unit.segments))
        closes_core = named(m, "closes_core", closes_channel & (channel + 1 == channels))
        closes_pass = closes_core & (blocks.word_select(core + 1, 6) == 0)

        place = beats.issue.payload
        m.d.comb += [
            self.busy.eq(self.i.valid & self.finished.bit_select(core, 1)),
            beats.issue.valid.eq(self.busy),
            self.i.ready.eq(fires(beats.issue) & closes_pass),
            self.drain.eq(fires(beats.issue) << core),
            self.command.channel.eq(channel),
            self.command.beat.eq((index * config.segment_lanes + column)[exact_log2(width) :]),
            self.command.count.eq(place.count),
            self.command.closes.eq(closes_core),
            place.strip.eq(unit.strip),
            place.channel.eq(one.channel + cores_done * unit.share + channel),
            place.y.eq(segment.y),
            place.x.eq(segment.x + column),
            place.count.eq(minimum(pixels - column, width)),
            place.commits.eq(closes_pass & one.closes_unit),
            place.complete_rows.eq(unit.complete_rows),
            place.last.eq(place.commits & unit.last),
        ]
        with m.If(fires(beats.issue)):
            m.d.sync += column.eq(Mux(closes_segment, 0, column + width))
            with m.If(closes_segment):
                m.d.sync += [index.eq(Mux(closes_channel, 0, index + 1)), cursor.eq(following)]
            with m.If(closes_channel):
                m.d.sync += channel.eq(Mux(closes_core, 0, channel + 1))
            with m.If(closes_core):
                m.d.sync += cores_done.eq(Mux(closes_pass, 0, cores_done + 1))
        return m
