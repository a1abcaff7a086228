"""Drains the cores' finished passes, one core at a time."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from ..config import Config
from ..core.commands import DrainCommand
from ..core.drain import Drain
from ..fp16 import Float16
from ..l2.beats import Position, beat_layout
from ..logic import low_bits, lowest_set, minimum, named, nest
from ..streams import Rejoin, fires
from .work import Convolution, Segment, pass_layout, segment_after
from .zipper import Zipper

__all__ = ["Collector"]


class Collector(wiring.Component):
    """For each pass on `i`, walks cores, columns and beats, and gives the results on `o`.

    It waits for a core's bit of `finished`, then sends it `command` under its bit of `drain`.
    The cores answer on `done` and `results`. `busy` is set while it has sums to drain.

    Latency: one cycle more than `Drain.LATENCY`. Throughput: one beat a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._beat = data.ArrayLayout(Float16, config.beat_elements)
        super().__init__(
            {
                "convolution": In(Convolution),
                "i": In(stream.Signature(pass_layout(config))),
                "o": Out(stream.Signature(beat_layout(config.bus_elements))),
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
        config, conv, one, unit = self.config, self.convolution, self.i.payload, self.i.payload.unit
        width, setup = config.beat_elements, conv.core
        m.submodules.beats = beats = Rejoin(Position, self._beat, latency=Drain.LATENCY)
        m.submodules.zipper = zipper = Zipper(config)
        connect(m, beats.o, zipper.i)
        connect(m, zipper.o, flipped(self.o))
        m.d.comb += [
            zipper.enable.eq(conv.two_columns),
            beats.answer.valid.eq(self.done.any()),
            beats.answer.payload.eq(self.results[lowest_set(self.done)]),
        ]

        # From the outside in: core, column of the block, segment, beat, and the pair to be zipped.
        cores_done, dealt, column = Signal(4), Signal(9), Signal(7)
        index, pixel, cursor, second = Signal(4), Signal(4), Signal(Segment), Signal()
        segment = Signal(Segment)
        m.d.comb += segment.eq(Mux(index == 0, unit.start, cursor))
        pixels, following = segment_after(m, config, unit.strip, segment, name="segment")

        core = named(m, "core", (one.core + cores_done)[:4])
        blocks = one.blocks.as_value()
        block = named(m, "block", blocks.word_select(core, 6))
        columns = minimum(block - one.offset, setup.pass_channels)[:6] << setup.phases_log2
        step = 1 + conv.two_columns
        loops = [
            (second, 1, second == conv.two_columns),
            (pixel, width, pixel + width >= pixels),
            (index, 1, index + 1 == unit.segments),
            (column, step, column + step == columns),
            (cores_done, 1, blocks.word_select(core + 1, 6) == 0),
        ]
        _, closes_segment, _, closes_core, closes_pass = nest(m, loops, advance=fires(beats.issue))
        with m.If(fires(beats.issue) & closes_segment):
            m.d.sync += cursor.eq(following)
        with m.If(fires(beats.issue) & closes_core):
            m.d.sync += dealt.eq(Mux(closes_pass, 0, dealt + block))

        summed = named(m, "summed_column", column | second)
        piece = named(m, "slice", summed[:2] & low_bits(setup.slices_log2, 2))
        slice_start = piece * config.segment_lanes >> setup.slices_log2
        lane = named(m, "lane", index * config.segment_lanes + slice_start + pixel)
        lower_row = conv.two_rows & (column >> conv.two_columns)[0]
        at, command = beats.issue.payload, self.command
        m.d.comb += [
            self.busy.eq(self.i.valid & self.finished.bit_select(core, 1)),
            beats.issue.valid.eq(self.busy),
            self.i.ready.eq(fires(beats.issue) & closes_pass),
            self.drain.eq(fires(beats.issue) << core),
            Cat(command.channel, command.octet).eq(summed >> setup.slices_log2),
            command.slice.eq(piece),
            command.switches.eq(conv.two_columns | (index == 0) & (pixel == 0)),
            command.beat.eq(lane[exact_log2(width) :]),
            command.skipped_quads.eq(lane[: exact_log2(width)][2:]),
            command.count.eq(at.count),
            command.closes.eq(closes_core),
            at.strip.eq(unit.strip),
            at.channel.eq(one.channel + dealt + (column >> setup.phases_log2)),
            at.y.eq(segment.y << conv.two_rows | lower_row),
            at.x.eq(segment.x + pixel),
            at.count.eq(minimum(pixels - pixel, width)),
            at.commits.eq(closes_pass & one.closes_unit),
            at.complete_rows.eq(unit.complete_rows),
            at.last.eq(at.commits & unit.last),
        ]
        return m
