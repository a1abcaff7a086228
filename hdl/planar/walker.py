"""The planar engine's loops."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.planar_alu import Operation, PlanarSetup
from ..config import MAX_CORES, Config
from ..doc import Doc
from ..fp16 import FP16_BITS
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
from ..logic import minimum, named, nest, wrap
from ..streams import Stage, fires
from ..widths import CHUNK_COUNT, KERNEL_BITS, WORD_BITS

__all__ = ["SOURCES", "Chunk", "PlanarTask", "PlanarWalker"]

SOURCES = 2


class PlanarTask(data.Struct):
    """What the planar engine is to do, beyond the loops of a `Sweep`."""

    alu: PlanarSetup
    final_scale: Doc(WORD_BITS, "an FP32 word that multiplies a reduction")
    channels: Doc(CHANNEL_BITS, "in each plane of the sweep")
    has_source2: Doc(1, "a second source takes part")
    pools: Doc(1, "source 1 is the maximum of a window")
    reduces: Doc(1, "each plane gives one result")
    maximum: Doc(1, "which is its largest element, and not its sum")
    reciprocal: Doc(1, "the result is one over that")
    square_root: Doc(1, "or one over its root")
    epsilon: Doc(FP16_BITS, "is added ahead of the reciprocal")
    negates_bias: Doc(1, "each channel's bias is subtracted")
    source_relus: Doc(SOURCES, "a bit for each source whose negative elements count as zero")
    one_by_one: Doc(1, "a transposed source has no two of a row's elements side by side")
    follows_turns: Doc(
        1, "its source is chained from the cores, so it takes `turn`'s channels alone"
    )
    turn: TurnChannels
    repeats: Doc(1, "it makes the results of an earlier turn again, so they are not counted")


class Chunk(data.Struct):
    """Up to two beats of one row. `at` describes the whole chunk, but for its count."""

    at: Doc(Position, "where its first beat belongs")
    count: Doc(CHUNK_COUNT, "its elements")
    taps: Doc(KERNEL_BITS, "columns of a pooling window that it covers")
    closes_window: Doc(1, "the last tap of a pooling window")
    closes_plane: Doc(1, "the last chunk of a reduction")


class PlanarWalker(wiring.Component):
    """Asks on `first` and `second` for the chunks of the two sources.

    Within a strip the order is row, channel, chunk, then the taps of a pooling window, a few
    columns at a time. A chunk is two beats, so that two sources share L2's one read port at full
    speed; a pool's is one. For a per-channel scale, `second` asks for the bias, tagged 1, and then
    for the scale.

    Latency: two cycles from leaving reset. Throughput: one step a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "task": In(PlanarTask),
                "sources": In(Source).array(SOURCES),
                "first": Out(stream.Signature(row_request_layout(Chunk))),
                "second": Out(stream.Signature(row_request_layout(1))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sweep, task, width = self.sweep, self.task, self.config.planar_elements
        m.submodules.strips = strips = StripWalker(self.config)
        m.submodules.first = first = Stage(row_request_layout(Chunk))
        m.submodules.second = second = Stage(row_request_layout(1))
        connect(m, first.o, flipped(self.first))
        connect(m, second.o, flipped(self.second))
        strip = strips.o.payload

        y = Signal(Doc(EXTENT_BITS, "the output's row"))
        channel = Signal(Doc(CHANNEL_BITS, "its channel"))
        column = Signal(Doc(EXTENT_BITS, "its column in the strip"))
        ky = Signal(Doc(KERNEL_BITS, "the window's row"))
        kx = Signal(Doc(KERNEL_BITS, "its column"))
        has_bias = Signal(Doc(1, "the channel's was asked for"))
        x = named(m, "x", (strip.start + column)[:EXTENT_BITS], "the output's column")
        left = named(m, "columns_left", (strip.stop - x)[:EXTENT_BITS], "in the strip")
        step = named(
            m,
            "step",
            Mux(task.one_by_one, 1, Mux(task.pools, width, 2 * width)),
            "columns of a chunk",
        )
        per_channel = named(
            m, "per_channel", task.alu.operation == Operation.SCALE_BIAS, "a scale and a bias"
        )
        at_bias = named(m, "at_bias", per_channel & ~has_bias, "it is the bias's turn")
        steps = named(
            m, "steps", strips.o.valid & first.i.ready & second.i.ready, "the loops move on"
        )
        m.d.comb += [
            strips.sweep.eq(sweep),
            first.i.valid.eq(steps & ~at_bias),
            second.i.valid.eq(steps & task.has_source2),
        ]

        most_taps = self.config.pool_taps
        loops = [
            (kx, most_taps, kx + most_taps >= sweep.x.kernel),
            (ky, 1, ky + 1 == sweep.y.kernel),
            (column, step, left <= step),
            (channel, 1, channel + 1 == task.channels),
            (y, 1, y + 1 == sweep.y.output),
        ]
        _, closes_window, _, closes_row, closes_strip = nest(m, loops, advance=fires(first.i))
        with m.If(steps):
            m.d.sync += has_bias.eq(at_bias)

        chunk, at = first.i.payload.tag, first.i.payload.tag.at
        columns = named(m, "columns", minimum(left, step)[: len(step)], "of this chunk")
        m.d.comb += [
            strips.o.ready.eq(fires(first.i) & closes_strip),
            chunk.count.eq(columns),
            wrap(chunk.taps, minimum(sweep.x.kernel - kx, most_taps)),
            chunk.closes_window.eq(closes_window),
            chunk.closes_plane.eq(closes_strip & strip.closes_plane),
            at.strip.eq(strip),
            at.channel.eq(strip.plane | channel),
            at.y.eq(y),
            at.x.eq(x),
            at.commits.eq(closes_row),
            wrap(at.complete_rows, y + 1),
            at.last.eq(closes_strip & strip.last),
        ]
        # Only a pool has a stride or several taps. It reads all that lies under them.
        under = ((columns - 1) << sweep.x.stride2) + chunk.taps
        count = named(m, "count", under[: len(chunk.count)], "to read")
        if self.config.cores < MAX_CORES:
            with m.If(task.follows_turns & ~in_turn(task.turn, channel)):
                m.d.comb += [chunk.count.eq(0), count.eq(0)]
        for request, source in zip((first.i.payload, second.i.payload), self.sources, strict=True):
            m.d.comb += [
                request.strip.eq(strip),
                request.channel.eq(at.channel),
                request.oldest_y.eq(window_start(sweep.y, y)),
                wrap(request.y, request.oldest_y + ky),
                request.x.eq(Mux(source.splat, 0, window_start(sweep.x, x) + kx)),
                wrap(request.count, Mux(source.splat, 1, count)),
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
