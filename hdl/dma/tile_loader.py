"""Copies one source from DRAM into its ring in L2."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS, ReadRequest
from ..config import LINE_BYTES, MAX_TILE_IN_FLIGHT, Config
from ..geometry import Source, StripWalker, Sweep, first_staged_column, size_shift, window_start
from ..interface import Tuning
from ..l2.memory import ADDRESS_BITS, L2Write
from ..l2.ring import RingPort, has_room
from ..logic import low_bits, minimum, named
from ..streams import Queue, Stage, fires
from .bursts import burst_length

__all__ = ["TileLoader"]


class _Span(data.Struct):
    """The lines that hold one channel of one row of a strip."""

    lines: 11  # none if the whole span is padding
    head: 6  # bytes to leave out of the first line, a whole number of granules
    tail: 6  # the last byte to keep of the last line
    closes_row: 1
    last: 1


class _Fetch(data.Struct):
    line: 26
    span: _Span


class TileLoader(wiring.Component):
    """Walks a source strip by strip and row by row, with all the channels of each row.

    Bursts go out on `request` as long as the FIFO has room for them, whether or not the ring has,
    so the memory's latency stays hidden even if the ring holds one row. Lines come back on
    `response` and go to `l2` once `ring` has freed their slot. `outside` reports a byte past the
    end of L2. It starts when it leaves reset, and `done` rises after the last row.

    Latency: seven cycles on top of the memory's. Throughput: one line a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "tuning": In(Tuning),
                "request": Out(stream.Signature(ReadRequest)),
                "response": In(stream.Signature(LINE_BITS, always_ready=True)),
                "l2": Out(stream.Signature(L2Write)),
                "ring": Out(RingPort),
                "outside": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.spans = spans = Queue(_Span, depth=MAX_TILE_IN_FLIGHT)
        m.submodules.lines = lines = Queue(LINE_BITS, depth=MAX_TILE_IN_FLIGHT, reserved=True)
        m.d.comb += [
            lines.i.valid.eq(self.response.valid),
            lines.i.payload.eq(self.response.payload),
        ]
        self._ask(m, self._walk(m, self._columns(m)), spans.i, released=fires(lines.o))
        self._store(m, spans.o, lines.o)
        return m

    def _columns(self, m: Module) -> Any:
        """Finds the bytes of a row that each strip needs."""
        m.submodules.strips = strips = StripWalker()
        layout = data.StructLayout({"address": 32, "bytes": 16, "last": 1})
        m.submodules.columns = stage = Stage(layout)
        sweep, source, strip, dram = self.sweep, self.source, strips.o.payload, self.source.dram

        first = named(m, "first_column", first_staged_column(sweep, source, strip))
        reach = named(m, "reach", window_start(sweep.x, strip.stop - 1) + sweep.x.kernel)
        count = named(m, "column_count", minimum(reach, source.width) - first)
        present = (count > 0) & (strip.plane < source.channels)
        plane = dram.base + strip.group * dram.group + strip.plane * dram.channel
        m.d.comb += [
            strips.sweep.eq(sweep),
            stage.i.valid.eq(strips.o.valid & (source.staged_rows != 0)),
            strips.o.ready.eq(stage.i.ready),
            stage.i.payload.address.eq(plane + (first << size_shift(source))),
            stage.i.payload.bytes.eq(Mux(present, count << size_shift(source), 0)),
            stage.i.payload.last.eq(strip.last),
        ]
        return stage.o

    def _walk(self, m: Module, columns: Any) -> Any:
        """Steps through the rows and channels of a strip."""
        m.submodules.fetches = stage = Stage(_Fetch)
        source, strip, span = self.source, columns.payload, stage.i.payload.span
        y, channel = Signal(15), Signal(17)
        row_offset, channel_offset = Signal(32), Signal(32)

        closes_row = named(m, "closes_row", channel + 1 == source.staged_channels)
        closes_strip = named(m, "closes_strip", closes_row & (y + 1 == source.staged_rows))
        final_byte = named(m, "final_byte", (strip.address[:6] + strip.bytes - 1)[:17])
        m.d.comb += [
            stage.i.valid.eq(columns.valid),
            columns.ready.eq(stage.i.ready & closes_strip),
            stage.i.payload.line.eq((strip.address + row_offset + channel_offset)[6:]),
            span.lines.eq(Mux(strip.bytes, final_byte[6:] + 1, 0)),
            span.head.eq(strip.address),
            span.tail.eq(final_byte),
            span.closes_row.eq(closes_row),
            span.last.eq(closes_strip & strip.last),
        ]
        with m.If(fires(stage.i)):
            m.d.sync += [
                channel.eq(Mux(closes_row, 0, channel + 1)),
                channel_offset.eq(Mux(closes_row, 0, channel_offset + source.dram.channel)),
            ]
            with m.If(closes_row):
                m.d.sync += [
                    y.eq(Mux(closes_strip, 0, y + 1)),
                    row_offset.eq(Mux(closes_strip, 0, row_offset + source.dram.row)),
                ]
        return stage.o

    def _ask(self, m: Module, fetches: Any, spans: Any, *, released: Any) -> None:
        """Cuts spans into bursts, and tells the storing side of each span as it begins."""
        fetch, request, tuning = fetches.payload, self.request, self.tuning
        asked = Signal(11)
        reserved = Signal(range(MAX_TILE_IN_FLIGHT + 1))

        line = named(m, "line", (fetch.line + asked)[:26])
        wanted = named(m, "wanted", (fetch.span.lines - asked)[:11])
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

    def _store(self, m: Module, spans: Any, lines: Any) -> None:
        """Writes each line to its place in the ring."""
        source, span, l2 = self.source, spans.payload, self.source.l2
        stored, slot = Signal(11), Signal(15)
        row_offset, channel_offset = Signal(ADDRESS_BITS), Signal(ADDRESS_BITS)

        opens, closes = stored == 0, stored + 1 >= span.lines
        head = named(m, "head", Mux(opens, span.head, 0))
        stop = named(m, "stop", Mux(closes, span.tail + 1, LINE_BYTES))
        start = l2.base + row_offset + channel_offset + stored * LINE_BYTES - span.head
        address = named(m, "address", start[: ADDRESS_BITS + 1].as_signed())
        room = has_room(self.ring, self.ring.filled, source.ring_rows)
        may_store = named(m, "may_store", spans.valid & room)
        has_line = named(m, "has_line", may_store & (span.lines != 0) & lines.valid)
        m.d.comb += [
            self.outside.eq(has_line & (address + stop > self.config.l2_bytes)),
            self.l2.valid.eq(has_line & ~self.outside),
            self.l2.payload.granule.eq(address[4:]),
            self.l2.payload.data.eq(lines.payload),
            self.l2.payload.strobe.eq(low_bits(stop, LINE_BYTES) & ~low_bits(head, LINE_BYTES)),
            lines.ready.eq(fires(self.l2)),
            spans.ready.eq(lines.ready & closes | may_store & (span.lines == 0)),
        ]

        with m.If(lines.ready):
            m.d.sync += stored.eq(Mux(closes, 0, stored + 1))
        with m.If(spans.ready):
            m.d.sync += channel_offset.eq(Mux(span.closes_row, 0, channel_offset + l2.channel))
            with m.If(span.closes_row):
                wraps = slot + 1 == source.ring_rows
                m.d.sync += [
                    slot.eq(Mux(wraps, 0, slot + 1)),
                    row_offset.eq(Mux(wraps, 0, row_offset + l2.row)),
                    self.ring.filled.eq(self.ring.filled + 1),
                ]
        with m.If(spans.ready & span.last | (source.staged_rows == 0)):
            m.d.sync += self.done.eq(1)
