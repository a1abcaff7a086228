"""The planar engine's loops."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.planar_alu import Operation, PlanarSetup
from ..config import MAX_CORES, Config
from ..doc import Doc
from ..geometry import (
    CHANNEL_BITS,
    EXTENT_BITS,
    Source,
    StripWalker,
    Sweep,
    TurnChannels,
    in_turn,
    window_start,
)
from ..l2.beats import Position
from ..l2.reader import row_request_layout
from ..logic import minimum, named, nest
from ..streams import Stage, fires

__all__ = ["Chunk", "PlanarTask", "PlanarWalker"]


class PlanarTask(data.Struct):
    alu: PlanarSetup
    final_scale: 32
    channels: Doc(CHANNEL_BITS, "in each plane of the sweep")
    has_source2: 1
    pools: 1
    reduces: 1
    maximum: 1
    reciprocal: 1
    square_root: 1
    epsilon: 16
    negates_bias: 1
    one_by_one: Doc(1, "a transposed source has no two of a row's elements side by side")
    follows_turns: Doc(
        1, "its source is chained from the cores, so it takes `turn`'s channels alone"
    )
    turn: TurnChannels
    repeats: Doc(1, "it makes the results of an earlier turn again, so they are not counted")


class Chunk(data.Struct):
    """Up to two beats of one row. `at` describes the whole chunk, but for its count."""

    at: Position
    count: 6
    closes_window: 1
    closes_plane: 1


class PlanarWalker(wiring.Component):
    """Asks on `first` and `second` for the chunks of the two sources.

    Within a strip the order is row, channel, chunk, then the taps of a pooling window. A chunk is
    two beats, so that two sources share L2's one read port at full speed; pooling reads one. For
    a per-channel scale, `second` asks for the bias, tagged 1, and then for the scale.

    Latency: two cycles from leaving reset. Throughput: one step a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "task": In(PlanarTask),
                "sources": In(Source).array(2),
                "first": Out(stream.Signature(row_request_layout(Chunk))),
                "second": Out(stream.Signature(row_request_layout(1))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sweep, task, width = self.sweep, self.task, self.config.beat_elements
        m.submodules.strips = strips = StripWalker()
        m.submodules.first = first = Stage(row_request_layout(Chunk))
        m.submodules.second = second = Stage(row_request_layout(1))
        connect(m, first.o, flipped(self.first))
        connect(m, second.o, flipped(self.second))
        strip = strips.o.payload

        y, channel, column = Signal(EXTENT_BITS), Signal(CHANNEL_BITS), Signal(EXTENT_BITS)
        ky, kx, has_bias = Signal(5), Signal(5), Signal()
        x = named(m, "x", (strip.start + column)[:EXTENT_BITS])
        left = named(m, "columns_left", (strip.stop - x)[:EXTENT_BITS])
        step = named(m, "step", Mux(task.one_by_one, 1, Mux(task.pools, width, 2 * width)))
        per_channel = named(m, "per_channel", task.alu.operation == Operation.SCALE_BIAS)
        at_bias = named(m, "at_bias", per_channel & ~has_bias)
        steps = named(m, "steps", strips.o.valid & first.i.ready & second.i.ready)
        m.d.comb += [
            strips.sweep.eq(sweep),
            first.i.valid.eq(steps & ~at_bias),
            second.i.valid.eq(steps & task.has_source2),
        ]

        loops = [
            (kx, 1, kx + 1 == sweep.x.kernel),
            (ky, 1, ky + 1 == sweep.y.kernel),
            (column, step, left <= step),
            (channel, 1, channel + 1 == task.channels),
            (y, 1, y + 1 == sweep.y.output),
        ]
        _, closes_window, _, closes_row, closes_strip = nest(m, loops, advance=fires(first.i))
        with m.If(steps):
            m.d.sync += has_bias.eq(at_bias)

        chunk, at = first.i.payload.tag, first.i.payload.tag.at
        m.d.comb += [
            strips.o.ready.eq(fires(first.i) & closes_strip),
            chunk.count.eq(minimum(left, step)),
            chunk.closes_window.eq(closes_window),
            chunk.closes_plane.eq(closes_strip & strip.closes_plane),
            at.strip.eq(strip),
            at.channel.eq(strip.plane | channel),
            at.y.eq(y),
            at.x.eq(x),
            at.commits.eq(closes_row),
            at.complete_rows.eq(y + 1),
            at.last.eq(closes_strip & strip.last),
        ]
        if self.config.cores < MAX_CORES:
            with m.If(task.follows_turns & ~in_turn(task.turn, channel)):
                m.d.comb += chunk.count.eq(0)
        for request, source in zip((first.i.payload, second.i.payload), self.sources, strict=True):
            m.d.comb += [
                request.strip.eq(strip),
                request.channel.eq(at.channel),
                request.oldest_y.eq(window_start(sweep.y, y)),
                request.y.eq(request.oldest_y + ky),
                request.x.eq(Mux(source.splat, 0, window_start(sweep.x, x) + kx)),
                request.count.eq(Mux(source.splat, 1, chunk.count)),
                request.last.eq(at.last & ~at_bias),
            ]
            with m.If(source.transposed):
                m.d.comb += [
                    request.channel.eq(x),
                    request.x.eq(Mux(source.splat, 0, at.channel)),
                    request.count.eq(1),
                ]
        with m.If(per_channel):
            m.d.comb += [second.i.payload.y.eq(has_bias), second.i.payload.tag.eq(at_bias)]
        return m
