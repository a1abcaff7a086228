"""Drains the cores' finished passes, one core at a time."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from ..config import MAX_CORES, Config
from ..core.commands import COLUMN, MAX_SLICES, drain_port
from ..core.drain import drain_latency
from ..cuts import Cuts
from ..doc import Doc
from ..fp16 import Float16
from ..l2.beats import Position, beat_layout
from ..logic import low_bits, lowest_set, minimum, named, nest, wrap
from ..streams import Rejoin, fires
from ..widths import CORE, MAX_BLOCK_CHANNELS
from .work import Convolution, Segment, pass_layout, segment_after
from .zipper import Zipper

__all__ = ["Collector"]


class Collector(wiring.Component):
    """For each pass on `i`, walks cores, columns and beats, and gives the results on `o`.

    It waits until the next of the `cores` has finished, and then sends it commands. A beat that is
    wider than a segment takes neighbouring segments of one row, and ends at a multiple of its
    width from the start of the strip.

    Latency: one cycle more than the drain's. Throughput: one beat a cycle. With
    `config.short_paths` a cycle is lost at each move to another segment, core or pass.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._beat = data.ArrayLayout(Float16, config.bus_elements)
        super().__init__(
            {
                "convolution": In(Convolution),
                "i": In(stream.Signature(pass_layout(config))),
                "o": Out(stream.Signature(beat_layout(config.bus_elements))),
                "cores": Out(drain_port(config, cores=config.cores)),
                "busy": Out(Doc(1, "it has sums to drain")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, conv, one, unit = self.config, self.convolution, self.i.payload, self.i.payload.unit
        width, setup = config.bus_elements, conv.core
        m.submodules.beats = beats = Rejoin(Position, self._beat, latency=drain_latency(config))
        m.submodules.zipper = zipper = Zipper(config)
        connect(m, beats.o, zipper.i)
        connect(m, zipper.o, flipped(self.o))
        done = self.cores.done.as_value()
        m.d.comb += [
            zipper.enable.eq(conv.two_columns),
            beats.answer.valid.eq(done.any()),
            beats.answer.payload.eq(self.cores.results[lowest_set(done)]),
        ]

        # From the outside in: core, column of the block, segment, beat, and the pair to be zipped.
        cores_done = Signal(Doc(CORE, "that this pass has drained"))
        dealt = Signal(Doc(range(MAX_CORES * MAX_BLOCK_CHANNELS), "the channels of their blocks"))
        column = Signal(Doc(COLUMN, "within the pass"))
        index = Signal(Doc(range(config.segments), "the segment of lanes"))
        pixel = Signal(Doc(range(config.segment_lanes), "the beat's first, within the segment"))
        second = Signal(Doc(1, "the odd column of a pair to be zipped"))
        cursor = Signal(Doc(Segment, "the next segment"))
        segment = Signal(Doc(Segment, "the one that is drained"))
        m.d.comb += segment.eq(Mux(index == 0, unit.start, cursor))
        lanes = self._reach(m, segment, index)
        cuts = Cuts(m, "segment", enabled=config.short_paths)
        early = cuts.rank()
        pixels, following = segment_after(m, lanes, unit.strip, segment, name="segment", keep=early)
        spans = width > config.segment_lanes
        segments = (
            (pixels + config.segment_lanes - 1)[exact_log2(config.segment_lanes) :] if spans else 1
        )

        core = named(m, "core", (one.core + cores_done)[: len(cores_done)], "that is drained")
        blocks, block_bits = one.blocks.as_value(), len(one.blocks[0])
        block = named(m, "block", blocks.word_select(core, block_bits), "its channels")
        columns = minimum(block - one.offset, setup.pass_channels)[:block_bits] << setup.phases_log2
        columns = early(m, "columns", columns, "that the pass has in this core")
        last_core = blocks.word_select(core + 1, block_bits) == 0
        last_core = early(m, "last_core", last_core, "of those in the pass")
        step = 1 + conv.two_columns
        loops = [
            (second, 1, second == conv.two_columns),
            (pixel, width, pixel + width >= pixels),
            (index, segments, index + segments == unit.segments),
            (column, step, column + step == columns),
            (cores_done, 1, last_core),
        ]
        _, closes_segment, _, closes_core, closes_pass = nest(m, loops, advance=fires(beats.issue))
        with m.If(fires(beats.issue) & closes_segment):
            m.d.sync += cursor.eq(following)
        with m.If(fires(beats.issue) & closes_core):
            m.d.sync += dealt.eq(Mux(closes_pass, 0, dealt + block))
        moves = fires(beats.issue) & (closes_segment if config.segments > 1 else closes_core)

        summed = named(m, "summed_column", column | second, "the one that is read")
        piece = named(
            m,
            "slice",
            summed & low_bits(setup.slices_log2, exact_log2(MAX_SLICES)),
            "that sums the column",
        )
        slice_start = piece * config.segment_lanes >> setup.slices_log2
        lane = named(
            m, "lane", index * config.segment_lanes + slice_start + pixel, "the beat's first"
        )
        lower_row = conv.two_rows & (column >> conv.two_columns)[0]
        at, command = beats.issue.payload, self.cores.command
        m.d.comb += [
            self.busy.eq(self.i.valid & self.cores.finished.as_value().bit_select(core, 1)),
            beats.issue.valid.eq(self.busy & cuts.settled(self.i.valid & ~moves)),
            self.i.ready.eq(fires(beats.issue) & closes_pass),
            wrap(self.cores.valid, Mux(fires(beats.issue), 1 << core, 0)),
            wrap(command.accumulator, summed >> setup.slices_log2),
            command.slice.eq(piece[: len(command.slice)]),
            command.switches.eq(conv.two_columns | (index == 0) & (pixel == 0)),
            wrap(command.lane, lane),
            command.count.eq(at.count),
            command.closes.eq(closes_core),
            at.strip.eq(unit.strip),
            wrap(at.channel, one.channel + dealt + (column >> setup.phases_log2)),
            at.y.eq(segment.y << conv.two_rows | lower_row),
            at.x.eq(segment.x + pixel),
            wrap(at.count, minimum(pixels - pixel, width)),
            at.commits.eq(closes_pass & one.closes_unit),
            at.complete_rows.eq(unit.complete_rows),
            at.last.eq(at.commits & unit.last),
        ]
        return m

    def _reach(self, m: Module, segment: Segment, index: Value) -> Value | int:
        """The lanes that the beats from `segment` on may cover before the next is looked at."""
        width, size, unit = self.config.bus_elements, self.config.segment_lanes, self.i.payload.unit
        if width <= size:
            return size
        to_boundary = width - (segment.x - unit.strip.start)[: exact_log2(width)]
        lanes = minimum(to_boundary, (unit.segments - index) * size)[: width.bit_length()]
        # The zipper doubles a beat, so it gets them one segment at a time.
        return named(m, "reach", Mux(self.convolution.two_columns, size, lanes), "in lanes")
