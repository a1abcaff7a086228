"""The outer loops of a convolution."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..core.commands import Seek
from ..doc import Doc
from ..geometry import CHANNEL_BITS, EXTENT_BITS, StripWalker, Sweep
from ..logic import low_bits, minimum, named
from ..streams import Stage, fires
from .work import Convolution, Segment, in_slices, pass_layout, segment_after, unit_layout

__all__ = ["Sequencer"]


class Sequencer(wiring.Component):
    """Lists a task's passes on `o`. It starts when it leaves reset.

    Latency: three cycles and one for each segment of the first unit. Throughput: one segment and
    one pass a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "convolution": In(Convolution),
                "o": Out(stream.Signature(pass_layout(config))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.strips = strips = StripWalker()
        m.submodules.units = units = Stage(unit_layout(self.config))
        m.submodules.passes = passes = Stage(pass_layout(self.config))
        m.d.comb += strips.sweep.eq(self.sweep)
        self._walk_units(m, strips.o, units.i)
        self._split_passes(m, units.o, passes.i)
        connect(m, passes.o, flipped(self.o))
        return m

    def _walk_units(self, m: Module, strips: Any, units: Any) -> None:
        config, conv, strip, unit = self.config, self.convolution, strips.payload, units.payload
        height = self.sweep.y.output
        tile, channel = Signal(EXTENT_BITS), Signal(CHANNEL_BITS)
        resumes = Signal(Doc(1, "the cursor is past the first segment of the round"))
        cursor, start = Signal(Segment), Signal(Segment)
        segments, pixels = Signal(range(config.segments)), Signal(9)
        occupied, later_unit = Signal(config.lanes), Signal()

        segment = Signal(Segment)
        m.d.comb += [
            segment.y.eq(Mux(resumes, cursor.y, tile)),
            segment.x.eq(Mux(resumes, cursor.x, strip.start)),
        ]
        count, following = segment_after(m, config, strip, segment, name="segment")

        tile_end = named(m, "tile_end", minimum(tile + self.sweep.tile_rows, height))
        left = named(m, "channels_left", (conv.out_channels - channel)[:CHANNEL_BITS])
        full_round = named(m, "full_round", 1 << conv.block_log2 << conv.cores_log2)[:10]
        last_round = named(m, "last_round", left <= full_round + conv.first_core)
        dealt = named(m, "dealt", minimum(left, full_round)[:10])
        closes_round = named(m, "closes_round", following.y == tile_end)
        closes_unit = named(m, "closes_unit", closes_round | (segments == config.segments - 1))
        last_tile = named(m, "last_tile", tile_end == height)
        closes_strip = closes_round & last_round & last_tile
        lanes = self._in_every_slice(m, count) << (segments * config.segment_lanes)

        with m.If(later_unit):
            m.d.comb += unit.seek.eq(Seek.SAME_BLOCK)
        with m.Elif(channel != 0):
            m.d.comb += unit.seek.eq(Seek.NEXT_BLOCK)
        with m.Elif((tile != 0) | (strip.start != 0)):
            m.d.comb += unit.seek.eq(Seek.SAME_GROUP)
        with m.Else():
            m.d.comb += unit.seek.eq(Seek.NEXT_GROUP)
        m.d.comb += [
            units.valid.eq(strips.valid & closes_unit),
            strips.ready.eq(units.ready & closes_strip),
            unit.occupied.eq(occupied | lanes),
            unit.pixels.eq(pixels + count),
            unit.strip.eq(strip),
            unit.start.eq(Mux(segments == 0, segment, start)),
            unit.segments.eq(segments + 1),
            unit.channel.eq(channel),
            unit.share.eq(dealt >> conv.cores_log2),
            unit.extra.eq(dealt & low_bits(conv.cores_log2, 4)),
            unit.closes_round.eq(closes_round),
            unit.revisits_group.eq(~(last_tile & strip.closes_plane)),
            unit.oldest_row.eq(Mux(last_round, unit.start.y, tile)),
            unit.complete_rows.eq(Mux(last_round, following.y, tile)),
            unit.last.eq(closes_strip & strip.last),
        ]

        with m.If(strips.valid & ~closes_unit):
            m.d.sync += [
                resumes.eq(1),
                cursor.eq(following),
                start.eq(unit.start),
                segments.eq(unit.segments),
                pixels.eq(unit.pixels),
                occupied.eq(unit.occupied),
            ]
        with m.If(fires(units)):
            m.d.sync += [
                resumes.eq(~closes_round),
                later_unit.eq(~closes_round),
                cursor.eq(following),
                segments.eq(0),
                pixels.eq(0),
                occupied.eq(0),
            ]
            with m.If(closes_round & last_round):
                m.d.sync += [channel.eq(0), tile.eq(Mux(last_tile, 0, tile_end))]
            with m.Elif(closes_round):
                m.d.sync += channel.eq(channel + full_round)

    def _in_every_slice(self, m: Module, pixels: Value) -> Value:
        """The lanes of a segment that hold one of its `pixels`."""
        size = self.config.segment_lanes
        first = low_bits(pixels, size)
        return named(m, "held", in_slices(first, self.convolution.core.slices_log2))

    def _split_passes(self, m: Module, units: Any, passes: Any) -> None:
        """Under unicast every channel has its own inputs, so a pass is one channel of one core."""
        conv, unit, one = self.convolution, units.payload, passes.payload
        offset, core = Signal(5), Signal(4)

        def channels_of(index: Value | int) -> Value:
            return (unit.share + (unit.extra > (conv.first_core | index)))[:6]

        for index, block in enumerate(one.blocks):
            channels = named(m, f"core{index}_channels", channels_of(index))
            chosen = Mux(conv.unicast, core == index, index >> conv.cores_log2 == 0)
            m.d.comb += block.eq(Mux(chosen & (channels > offset), channels, 0))

        stands_for = conv.first_core | core
        position = named(
            m, "position", stands_for * unit.share + minimum(stands_for, unit.extra) + offset
        )
        more_cores = (
            conv.unicast & ((core + 1) >> conv.cores_log2 == 0) & (core != self.config.cores - 1)
        )
        more_cores = named(m, "more_cores", more_cores & (channels_of(core + 1) > offset))
        following = named(m, "following_offset", offset + conv.core.pass_channels)
        m.d.comb += [
            passes.valid.eq(units.valid),
            units.ready.eq(passes.ready & one.closes_unit),
            one.unit.eq(unit),
            one.core.eq(core),
            one.channel.eq(unit.channel + position),
            one.offset.eq(offset),
            one.closes_unit.eq(~more_cores & (following >= channels_of(0))),
        ]
        with m.If(offset != 0):
            m.d.comb += one.unit.seek.eq(Seek.SAME_BLOCK)
        with m.If(fires(passes)):
            m.d.sync += core.eq(Mux(more_cores, core + 1, 0))
            with m.If(~more_cores):
                m.d.sync += offset.eq(Mux(one.closes_unit, 0, following))
