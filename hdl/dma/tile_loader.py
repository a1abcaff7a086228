"""Copies one source from DRAM into L2."""

from typing import Any

from amaranth.hdl import Module, Mux, Shape, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from ..bus.ports import LINE_ADDRESS_BITS, LINE_SHIFT, ReadRequest, in_lines
from ..config import LINE_BYTES, MAX_TILE_IN_FLIGHT, Config
from ..cuts import Cuts, buffered, delayed, stage_for
from ..doc import Doc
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
from ..l2.memory import GRANULE_ADDRESS_BITS, GRANULE_SHIFT, in_granules, l2_write_layout
from ..l2.ring import RingPort
from ..logic import low_bits, minimum, named, nest, wrap
from ..registers import PaddingMode
from ..streams import Queue, Relay, fires
from .bursts import longest_burst
from .separators import BAND_CHANNEL
from .tile_store import ROW_BYTE_BITS, Span, TileStore

__all__ = ["TileLoader"]

_BAND_BITS: Any = Shape.cast(BAND_CHANNEL).width


class _Columns(data.Struct):
    """The part of each row that a strip needs."""

    dram: Doc(LINE_ADDRESS_BITS, "the line where the strip's first row starts")
    l2: Doc(GRANULE_ADDRESS_BITS, "the granule where it goes")
    start: Doc(ROW_BYTE_BITS, "the first byte of each channel's row")
    bytes: Doc(ROW_BYTE_BITS, "none if the strip is all padding")
    first_channel: Doc(BAND_CHANNEL, "of those that are interleaved")
    last: Doc(1, "the source's last strip")


class _Fetch(data.Struct):
    line: Doc(LINE_ADDRESS_BITS, "the span's first in DRAM")
    lines: Doc(ROW_BYTE_BITS + _BAND_BITS - LINE_SHIFT + 1, "that it covers there")
    span: Span


class TileLoader(wiring.Component):
    """Walks a source strip by strip and row by row, with all the channels of each row.

    Bursts go out on `request` as long as the FIFO has room for them, whether or not the ring has,
    so the memory's latency stays hidden even if the ring holds one row. Their pieces come back on
    `response`. `l2` and `ring` are its `TileStore`'s. It starts when it leaves reset.

    Latency: seven cycles on top of the memory's. Throughput: one piece a cycle, and one burst a
    cycle, or with `short_paths` one in four.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "tuning": In(Tuning),
                "hold": In(Doc(1, "fetch, but store nothing yet")),
                "request": Out(stream.Signature(ReadRequest)),
                "response": In(stream.Signature(8 * config.port_bytes, always_ready=True)),
                "l2": Out(stream.Signature(l2_write_layout(config))),
                "ring": Out(RingPort),
                "done": Out(Doc(1, "the whole source is in L2")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = MAX_TILE_IN_FLIGHT * LINE_BYTES // self.config.port_bytes
        m.submodules.spans = spans = Queue(Span, depth=MAX_TILE_IN_FLIGHT)
        m.submodules.pieces = pieces = Queue(len(self.response.payload), depth=depth, reserved=True)
        m.submodules.store = store = TileStore(self.config)
        connect(m, buffered(m, "span", spans.o, Relay, self.config), store.spans)
        connect(m, pieces.o, store.pieces)
        connect(m, store.l2, flipped(self.l2))
        connect(m, store.ring, flipped(self.ring))
        m.d.comb += [
            pieces.i.valid.eq(self.response.valid),
            pieces.i.payload.eq(self.response.payload),
            store.source.eq(self.source),
            store.hold.eq(self.hold),
            self.done.eq(store.done),
        ]
        released = delayed(m, "released", store.frees_line, "a line has left the FIFO", self.config)
        self._ask(m, self._walk(m, self._columns(m)), spans.i, released=released)
        return m

    def _columns(self, m: Module) -> Any:
        """Finds the bytes of a row that each strip needs."""
        m.submodules.strips = strips = StripWalker(self.config)
        m.submodules.columns = stage = stage_for(self.config, _Columns)
        sweep, source, strip = self.sweep, self.source, strips.o.payload
        dram, l2, columns = source.dram, source.l2, stage.i.payload
        cut = Cuts(m, "strip", enabled=self.config.short_paths)

        plane = named(
            m, "plane", Mux(source.one_channel, 0, strip.plane), "the channel to start at"
        )
        first, reach, band = cut(
            first_column=first_staged_column(sweep, source, strip),
            reach=window_start(sweep.x, strip.stop - 1) + sweep.x.kernel,
            first_band=plane >> source.interleave_log2,
        )
        least = source.padding == PaddingMode.EDGE  # even a strip of pure padding needs the edge
        stop = Mux(reach <= 0, least, minimum(reach, source.width))
        count, to_group, to_depth, to_band, l2_to_group, l2_to_depth = cut(
            column_count=named(m, "stop", stop, "the column after the last") - first,
            to_group=(strip.group * in_lines(dram.group))[:LINE_ADDRESS_BITS],
            to_depth=(strip.z * in_lines(dram.depth))[:LINE_ADDRESS_BITS],
            to_band=(band * in_lines(dram.channel))[:LINE_ADDRESS_BITS],
            l2_to_group=(strip.group * in_granules(l2.group))[:GRANULE_ADDRESS_BITS],
            l2_to_depth=(strip.z * in_granules(l2.depth))[:GRANULE_ADDRESS_BITS],
        )
        present = (count > 0) & (strip.plane < source.channels)
        settled = cut.settled(strips.o.valid & ~strips.o.ready)
        m.d.comb += [
            strips.sweep.eq(sweep),
            stage.i.valid.eq(strips.o.valid & settled & (source.staged_rows != 0)),
            strips.o.ready.eq(stage.i.ready & settled),
            wrap(columns.dram, in_lines(dram.base) + to_group + (to_depth + to_band)),
            wrap(columns.l2, in_granules(l2.base) + l2_to_group + l2_to_depth),
            wrap(columns.start, first << size_shift(source)),
            wrap(columns.bytes, Mux(present, count << size_shift(source), 0)),
            columns.first_channel.eq(plane & low_bits(source.interleave_log2, _BAND_BITS)),
            columns.last.eq(strip.last),
        ]
        return stage.o

    def _walk(self, m: Module, columns: Any) -> Any:
        """Steps through the rows and channels of a strip."""
        m.submodules.fetches = stage = stage_for(self.config, _Fetch)
        source, strip, fetch = self.source, columns.payload, stage.i.payload
        shift, span = source.interleave_log2, fetch.span
        y = Signal(Doc(EXTENT_BITS, "the row"))
        slot = Signal(Doc(EXTENT_BITS, "its place in the ring"))
        channel = Signal(Doc(CHANNEL_BITS, "the first of those that share the span's lines"))
        in_dram = Doc(LINE_ADDRESS_BITS, "lines from the strip's start")
        in_l2 = Doc(GRANULE_ADDRESS_BITS, "granules from the strip's start")
        dram_row, dram_channel = Signal(in_dram), Signal(in_dram)
        l2_row, l2_channel = Signal(in_l2), Signal(in_l2)

        band = named(m, "band", 1 << shift, "channels that are interleaved")
        left = (source.staged_channels - channel)[:CHANNEL_BITS]
        left = named(m, "channels_left", left, "in the row")
        loops = [(channel, band, left <= band), (y, 1, y + 1 == source.staged_rows)]
        closes_row, closes_strip = nest(m, loops, advance=fires(stage.i))

        cut = Cuts(m, "columns", enabled=self.config.short_paths)
        final_byte = cut(final_byte=(strip.start + strip.bytes - 1)[:ROW_BYTE_BITS])
        settled = cut.settled(columns.valid & ~columns.ready)

        def covered(scale: Value | int, size_log2: int) -> Value:
            first, final = ((byte << scale)[size_log2:] for byte in (strip.start, final_byte))
            return Mux(strip.bytes, final - first + 1, 0)

        piece_shift = exact_log2(self.config.port_bytes)
        to_columns = (strip.start << shift)[LINE_SHIFT:]
        skipped = strip.start[GRANULE_SHIFT:piece_shift]
        m.d.comb += [
            stage.i.valid.eq(columns.valid & settled),
            columns.ready.eq(stage.i.ready & settled & closes_strip),
            wrap(fetch.line, strip.dram + dram_row + (dram_channel + to_columns)),
            wrap(fetch.lines, covered(shift, LINE_SHIFT)),
            wrap(span.granule, strip.l2 + l2_row + l2_channel - skipped),
            wrap(span.pieces, covered(0, piece_shift)),
            span.head.eq(strip.start[:LINE_SHIFT]),
            span.tail.eq(final_byte[:LINE_SHIFT]),
            span.first_channel.eq(strip.first_channel),
            wrap(span.last_channel, strip.first_channel + minimum(left, band) - 1),
            span.closes_row.eq(closes_row),
            span.last.eq(closes_strip & strip.last),
        ]
        with m.If(fires(stage.i)):
            to_band = in_granules(source.l2.channel) << shift
            m.d.sync += [
                dram_channel.eq(Mux(closes_row, 0, dram_channel + in_lines(source.dram.channel))),
                wrap(l2_channel, Mux(closes_row, 0, l2_channel + to_band)),
            ]
            with m.If(closes_row):
                wraps = slot + 1 == source.ring_rows
                m.d.sync += [
                    dram_row.eq(Mux(closes_strip, 0, dram_row + in_lines(source.dram.row))),
                    slot.eq(Mux(wraps, 0, slot + 1)),
                    l2_row.eq(Mux(wraps, 0, l2_row + in_granules(source.l2.row))),
                ]
        return stage.o

    def _ask(self, m: Module, fetches: Any, spans: Any, *, released: Value) -> None:
        """Cuts spans into bursts, and tells the store of each span as it begins."""
        fetch, tuning = fetches.payload, self.tuning
        request = stream.Signature(ReadRequest).create(path=("burst",))
        connect(m, buffered(m, "asking", request, Relay, self.config), flipped(self.request))
        asked = Signal(Doc(len(fetch.lines), "lines of the span so far"))
        reserved = Signal(Doc(range(MAX_TILE_IN_FLIGHT + 1), "lines in flight or in the FIFO"))
        goes = Signal(Doc(1, "a burst goes out, or a span of padding is passed on"))

        cut = Cuts(m, "burst", enabled=self.config.short_paths)
        line, wanted = cut(
            line=(fetch.line + asked)[:LINE_ADDRESS_BITS],
            wanted=(fetch.lines - asked)[: len(asked)],
        )
        allowed = longest_burst(m, line, burst=tuning.burst_lines, in_flight=tuning.tile_in_flight)
        allowed = named(m, "allowed", allowed, "lines in a burst from here")
        length = cut(length=minimum(wanted, allowed)[: len(allowed)])
        may_go = fetches.valid & cut.settled(fetches.valid & ~goes) & ((asked != 0) | spans.ready)
        may_go = named(m, "may_go", may_go, "the store knows of the span, or can be told")
        m.d.comb += [
            goes.eq(fires(request) | may_go & (wanted == 0)),
            request.valid.eq(may_go & (wanted != 0) & (reserved + length <= MAX_TILE_IN_FLIGHT)),
            request.payload.line.eq(line),
            wrap(request.payload.length, length - 1),
            spans.valid.eq(goes & (asked == 0)),
            spans.payload.eq(fetch.span),
            fetches.ready.eq(goes & (length == wanted)),
        ]
        with m.If(goes):
            m.d.sync += asked.eq(Mux(fetches.ready, 0, asked + length))
        m.d.sync += reserved.eq(reserved + Mux(fires(request), length, 0) - released)
