"""Copies one source from DRAM into L2."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LINE_BITS, ReadRequest
from ..config import MAX_TILE_IN_FLIGHT, Config
from ..geometry import (
    CHANNEL_BITS,
    EXTENT_BITS,
    Source,
    StripWalker,
    Sweep,
    first_staged_column,
    size_shift,
    window_start,
)
from ..interface import Tuning
from ..l2.memory import ADDRESS_BITS, L2Write
from ..l2.ring import RingPort
from ..logic import low_bits, minimum, named, nest
from ..registers import PaddingMode
from ..streams import Queue, Stage, fires
from .bursts import burst_length
from .tile_store import Span, TileStore

__all__ = ["TileLoader"]

_BYTE_BITS = EXTENT_BITS + 1  # of an offset in a row


class _Columns(data.Struct):
    """The part of each row that a strip needs."""

    dram: 32  # where the strip's first row starts
    l2: ADDRESS_BITS
    start: _BYTE_BITS
    bytes: _BYTE_BITS
    first_channel: 3  # of those that are interleaved
    last: 1


class _Fetch(data.Struct):
    line: 26
    lines: 14
    span: Span


class TileLoader(wiring.Component):
    """Walks a source strip by strip and row by row, with all the channels of each row.

    Bursts go out on `request` as long as the FIFO has room for them, whether or not the ring has,
    so the memory's latency stays hidden even if the ring holds one row. Lines come back on
    `response`. `hold`, `l2`, `ring` and `done` are its `TileStore`'s. It starts when it leaves
    reset.

    Latency: seven cycles on top of the memory's. Throughput: one line a cycle.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "tuning": In(Tuning),
                "hold": In(1),
                "request": Out(stream.Signature(ReadRequest)),
                "response": In(stream.Signature(LINE_BITS, always_ready=True)),
                "l2": Out(stream.Signature(L2Write)),
                "ring": Out(RingPort),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.spans = spans = Queue(Span, depth=MAX_TILE_IN_FLIGHT)
        m.submodules.lines = lines = Queue(LINE_BITS, depth=MAX_TILE_IN_FLIGHT, reserved=True)
        m.submodules.store = store = TileStore()
        connect(m, spans.o, store.spans)
        connect(m, lines.o, store.lines)
        connect(m, store.l2, flipped(self.l2))
        connect(m, store.ring, flipped(self.ring))
        m.d.comb += [
            lines.i.valid.eq(self.response.valid),
            lines.i.payload.eq(self.response.payload),
            store.source.eq(self.source),
            store.hold.eq(self.hold),
            self.done.eq(store.done),
        ]
        self._ask(m, self._walk(m, self._columns(m)), spans.i, released=fires(lines.o))
        return m

    def _columns(self, m: Module) -> Any:
        """Finds the bytes of a row that each strip needs."""
        m.submodules.strips = strips = StripWalker()
        m.submodules.columns = stage = Stage(_Columns)
        sweep, source, strip = self.sweep, self.source, strips.o.payload
        dram, l2, columns = source.dram, source.l2, stage.i.payload

        first = named(m, "first_column", first_staged_column(sweep, source, strip))
        reach = named(m, "reach", window_start(sweep.x, strip.stop - 1) + sweep.x.kernel)
        least = source.padding == PaddingMode.EDGE  # even a strip of pure padding needs the edge
        stop = named(m, "stop", Mux(reach <= 0, least, minimum(reach, source.width)))
        count = named(m, "column_count", stop - first)
        present = (count > 0) & (strip.plane < source.channels)
        plane = named(m, "plane", Mux(source.one_channel, 0, strip.plane))
        to_band = (plane >> source.interleave_log2) * dram.channel
        m.d.comb += [
            strips.sweep.eq(sweep),
            stage.i.valid.eq(strips.o.valid & (source.staged_rows != 0)),
            strips.o.ready.eq(stage.i.ready),
            columns.dram.eq(
                dram.base + strip.group * dram.group + (strip.z * dram.depth + to_band)
            ),
            columns.l2.eq(l2.base + strip.group * l2.group + strip.z * l2.depth),
            columns.start.eq(first << size_shift(source)),
            columns.bytes.eq(Mux(present, count << size_shift(source), 0)),
            columns.first_channel.eq(plane & low_bits(source.interleave_log2, 3)),
            columns.last.eq(strip.last),
        ]
        return stage.o

    def _walk(self, m: Module, columns: Any) -> Any:
        """Steps through the rows and channels of a strip."""
        m.submodules.fetches = stage = Stage(_Fetch)
        source, strip, fetch = self.source, columns.payload, stage.i.payload
        shift, span = source.interleave_log2, fetch.span
        y, slot, channel = Signal(EXTENT_BITS), Signal(EXTENT_BITS), Signal(CHANNEL_BITS)
        dram_row, dram_channel = Signal(32), Signal(32)
        l2_row, l2_channel = Signal(ADDRESS_BITS), Signal(ADDRESS_BITS)

        band = named(m, "band", 1 << shift)
        channels_left = named(m, "channels_left", (source.staged_channels - channel)[:CHANNEL_BITS])
        loops = [(channel, band, channels_left <= band), (y, 1, y + 1 == source.staged_rows)]
        closes_row, closes_strip = nest(m, loops, advance=fires(stage.i))

        final_byte = named(m, "final_byte", (strip.start + strip.bytes - 1)[:_BYTE_BITS])

        def lines(scale: Value | int) -> Value:
            covered = (final_byte << scale)[6:] - (strip.start << scale)[6:] + 1
            return Mux(strip.bytes, covered, 0)

        m.d.comb += [
            stage.i.valid.eq(columns.valid),
            columns.ready.eq(stage.i.ready & closes_strip),
            fetch.line.eq((strip.dram + dram_row + (dram_channel + (strip.start << shift)))[6:]),
            fetch.lines.eq(lines(shift)),
            span.address.eq(strip.l2 + l2_row + l2_channel - strip.start[:6]),
            span.lines.eq(lines(0)),
            span.head.eq(strip.start),
            span.tail.eq(final_byte),
            span.first_channel.eq(strip.first_channel),
            span.last_channel.eq(strip.first_channel + minimum(channels_left, band) - 1),
            span.closes_row.eq(closes_row),
            span.last.eq(closes_strip & strip.last),
        ]
        with m.If(fires(stage.i)):
            m.d.sync += [
                dram_channel.eq(Mux(closes_row, 0, dram_channel + source.dram.channel)),
                l2_channel.eq(Mux(closes_row, 0, l2_channel + (source.l2.channel << shift))),
            ]
            with m.If(closes_row):
                wraps = slot + 1 == source.ring_rows
                m.d.sync += [
                    dram_row.eq(Mux(closes_strip, 0, dram_row + source.dram.row)),
                    slot.eq(Mux(wraps, 0, slot + 1)),
                    l2_row.eq(Mux(wraps, 0, l2_row + source.l2.row)),
                ]
        return stage.o

    def _ask(self, m: Module, fetches: Any, spans: Any, *, released: Any) -> None:
        """Cuts spans into bursts, and tells the store of each span as it begins."""
        fetch, request, tuning = fetches.payload, self.request, self.tuning
        asked = Signal.like(fetch.lines)
        reserved = Signal(range(MAX_TILE_IN_FLIGHT + 1))

        line = named(m, "line", (fetch.line + asked)[:26])
        wanted = named(m, "wanted", (fetch.lines - asked)[: len(asked)])
        length = burst_length(
            m, line, wanted, burst=tuning.burst_lines, in_flight=tuning.tile_in_flight
        )
        may_go = named(m, "may_go", fetches.valid & ((asked != 0) | spans.ready))
        goes = named(m, "goes", fires(request) | may_go & (wanted == 0))
        m.d.comb += [
            request.valid.eq(may_go & (wanted != 0) & (reserved + length <= MAX_TILE_IN_FLIGHT)),
            request.payload.line.eq(line),
            request.payload.length.eq(length - 1),
            spans.valid.eq(goes & (asked == 0)),
            spans.payload.eq(fetch.span),
            fetches.ready.eq(goes & (length == wanted)),
        ]
        with m.If(goes):
            m.d.sync += asked.eq(Mux(fetches.ready, 0, asked + length))
        m.d.sync += reserved.eq(reserved + Mux(fires(request), length, 0) - released)
