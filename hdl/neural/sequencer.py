"""The outer loops of a convolution."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import MAX_CORES, Config
from ..core.commands import Seek
from ..cuts import Cuts, stage_for
from ..doc import Doc
from ..geometry import CHANNEL_BITS, EXTENT_BITS, StripWalker, Sweep
from ..logic import low_bits, minimum, named, wrap
from ..streams import fires
from ..widths import BLOCK_CHANNEL, CORE, LANE_COUNT, MAX_BLOCK_CHANNELS
from .work import Convolution, Segment, in_slices, pass_layout, segment_after, unit_layout

__all__ = ["Sequencer"]

_ROUND_BITS = (MAX_CORES * MAX_BLOCK_CHANNELS).bit_length()  # of the channels of one round


class Sequencer(wiring.Component):
    """Lists a task's passes on `o`. It starts when it leaves reset.

    Latency: three cycles and one for each segment of the first unit. Throughput: one segment and
    one pass a cycle, or in two with `config.short_paths`.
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
        m.submodules.strips = strips = StripWalker(self.config)
        m.submodules.units = units = stage_for(self.config, unit_layout(self.config))
        m.submodules.passes = passes = stage_for(self.config, pass_layout(self.config))
        m.d.comb += strips.sweep.eq(self.sweep)
        self._walk_units(m, strips.o, units.i)
        self._split_passes(m, units.o, passes.i)
        connect(m, passes.o, flipped(self.o))
        return m

    def _walk_units(self, m: Module, strips: Any, units: Any) -> None:
        config, conv, strip, unit = self.config, self.convolution, strips.payload, units.payload
        height = self.sweep.y.output
        tile = Signal(Doc(EXTENT_BITS, "its first row"))
        channel = Signal(Doc(CHANNEL_BITS, "the round's first"))
        resumes = Signal(Doc(1, "the cursor is past the first segment of the round"))
        cursor = Signal(Doc(Segment, "the next segment"))
        start = Signal(Doc(Segment, "the unit's first segment"))
        segments = Signal(Doc(range(config.segments), "in the unit so far"))
        pixels = Signal(Doc(LANE_COUNT, "in those"))
        occupied = Signal(Doc(config.lanes, "their lanes"))
        later_unit = Signal(Doc(1, "not the round's first"))

        segment = Signal(Doc(Segment, "the one that is added"))
        m.d.comb += [
            segment.y.eq(Mux(resumes, cursor.y, tile)),
            segment.x.eq(Mux(resumes, cursor.x, strip.start)),
        ]
        cuts = Cuts(m, "segment", enabled=config.short_paths)
        early = cuts.rank()
        count, following = segment_after(
            m, config.segment_lanes, strip, segment, name="segment", keep=early
        )
        tile_end = early(
            m, "tile_end", minimum(tile + self.sweep.tile_rows, height), "the row after the tile"
        )
        left = early(
            m, "channels_left", (conv.out_channels - channel)[:CHANNEL_BITS], "in the group"
        )
        full_round = early(
            m, "full_round", 1 << conv.block_log2 << conv.cores_log2, "its channels"
        )[:_ROUND_BITS]
        last_round = named(m, "last_round", left <= full_round + conv.first_core, "of the tile")
        dealt = named(m, "dealt", minimum(left, full_round)[:_ROUND_BITS], "channels of this round")
        closes_round = named(
            m, "closes_round", following.y == tile_end, "the segment ends the tile"
        )
        closes_unit = named(
            m, "closes_unit", closes_round | (segments == config.segments - 1), "or the unit"
        )
        last_tile = named(m, "last_tile", tile_end == height, "of the strip")
        closes_strip = closes_round & last_round & last_tile
        lanes = self._in_every_slice(m, count) << (segments * config.segment_lanes)

        moves = Signal(Doc(1, "the segment is added"))
        valid = strips.valid & cuts.settled(strips.valid & ~moves)
        m.d.comb += moves.eq(valid & (~closes_unit | units.ready))
        with m.If(later_unit):
            m.d.comb += unit.seek.eq(Seek.SAME_BLOCK)
        with m.Elif(channel != 0):
            m.d.comb += unit.seek.eq(Seek.NEXT_BLOCK)
        with m.Elif((tile != 0) | (strip.start != 0)):
            m.d.comb += unit.seek.eq(Seek.SAME_GROUP)
        with m.Else():
            m.d.comb += unit.seek.eq(Seek.NEXT_GROUP)
        m.d.comb += [
            units.valid.eq(valid & closes_unit),
            strips.ready.eq(moves & closes_strip),
            unit.occupied.eq(occupied | lanes),
            wrap(unit.pixels, pixels + count),
            unit.strip.eq(strip),
            unit.start.eq(Mux(segments == 0, segment, start)),
            unit.segments.eq(segments + 1),
            unit.channel.eq(channel),
            wrap(unit.share, dealt >> conv.cores_log2),
            unit.extra.eq(dealt & low_bits(conv.cores_log2, len(unit.extra))),
            unit.closes_round.eq(closes_round),
            unit.revisits_group.eq(~(last_tile & strip.closes_plane)),
            unit.oldest_row.eq(Mux(last_round, unit.start.y, tile)),
            unit.complete_rows.eq(Mux(last_round, following.y, tile)),
            unit.last.eq(closes_strip & strip.last),
        ]

        with m.If(valid & ~closes_unit):
            m.d.sync += [
                resumes.eq(1),
                cursor.eq(following),
                start.eq(unit.start),
                wrap(segments, unit.segments),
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
                m.d.sync += [channel.eq(0), wrap(tile, Mux(last_tile, 0, tile_end))]
            with m.Elif(closes_round):
                m.d.sync += channel.eq(channel + full_round)

    def _in_every_slice(self, m: Module, pixels: Value) -> Value:
        """The lanes of a segment that hold one of its `pixels`."""
        size = self.config.segment_lanes
        first = low_bits(pixels, size)
        return named(
            m, "held", in_slices(first, self.convolution.core.slices_log2), "lanes of the segment"
        )

    def _split_passes(self, m: Module, units: Any, passes: Any) -> None:
        """Under unicast every channel has its own inputs, so a pass is one channel of one core."""
        conv, unit, one = self.convolution, units.payload, passes.payload
        offset = Signal(Doc(BLOCK_CHANNEL, "of the pass in each block"))
        core = Signal(Doc(CORE, "the one in turn, under unicast"))

        def channels_of(index: Value | int) -> Value:
            if isinstance(index, int) and index == MAX_CORES - 1:  # the last takes no extra one
                return unit.share
            return (unit.share + (unit.extra > (conv.first_core | index)))[: len(unit.share)]

        for index, block in enumerate(one.blocks):
            channels = named(m, f"core{index}_channels", channels_of(index), "in its block")
            chosen = Mux(conv.unicast, core == index, index >> conv.cores_log2 == 0)
            m.d.comb += block.eq(Mux(chosen & (channels > offset), channels, 0))

        stands_for = conv.first_core | core
        cuts = Cuts(m, "pass", enabled=self.config.short_paths)
        early = cuts.rank()
        position = early(
            m,
            "position",
            stands_for * unit.share + minimum(stands_for, unit.extra) + offset,
            "of the pass in the round",
        )
        more_cores = (
            conv.unicast & ((core + 1) >> conv.cores_log2 == 0) & (core != self.config.cores - 1)
        )
        more_cores = early(
            m, "more_cores", more_cores & (channels_of(core + 1) > offset), "take a turn"
        )
        following = early(
            m, "following_offset", offset + conv.core.pass_channels, "of the next pass"
        )
        m.d.comb += [
            passes.valid.eq(units.valid & cuts.settled(units.valid & ~fires(passes))),
            units.ready.eq(fires(passes) & one.closes_unit),
            one.unit.eq(unit),
            one.core.eq(core),
            wrap(one.channel, unit.channel + position),
            one.offset.eq(offset),
            one.closes_unit.eq(~more_cores & (following >= channels_of(0))),
        ]
        with m.If(offset != 0):
            m.d.comb += one.unit.seek.eq(Seek.SAME_BLOCK)
        with m.If(fires(passes)):
            m.d.sync += core.eq(Mux(more_cores, core + 1, 0))
            with m.If(~more_cores):
                m.d.sync += wrap(offset, Mux(one.closes_unit, 0, following))
