"""Puts a source's lines where they belong in L2."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_SHIFT, count_pieces
from ..config import GRANULE_BYTES, LINE_BYTES, Config
from ..cuts import Cuts
from ..doc import Doc
from ..geometry import EXTENT_BITS, Source, is_staged, size_shift
from ..l2.memory import GRANULE_ADDRESS_BITS, GRANULE_SHIFT, in_granules, l2_write_layout
from ..l2.ring import RingPort, has_room
from ..logic import low_bits, named, wrap
from ..streams import fires
from .separators import BAND_CHANNEL, Dealer, Picker

__all__ = ["ROW_BYTE_BITS", "Span", "TileStore"]

ROW_BYTE_BITS: Any = EXTENT_BITS + 1  # of an offset in one channel's row


class Span(data.Struct):
    """One row of a strip, in the channels that share its lines in DRAM. Sizes are a channel's."""

    granule: Doc(GRANULE_ADDRESS_BITS, "where the start of the first piece would lie in L2")
    pieces: Doc(ROW_BYTE_BITS - GRANULE_SHIFT + 1, "none if the whole span is padding")
    head: Doc(LINE_SHIFT, "the first byte's place in its line, at the start of a granule")
    tail: Doc(LINE_SHIFT, "the last byte's place in its line")
    first_channel: Doc(BAND_CHANNEL, "the first to keep of those that are interleaved")
    last_channel: Doc(BAND_CHANNEL, "the last to keep")
    closes_row: Doc(1, "the row has no more channels")
    last: Doc(1, "the source ends with it")


class TileStore(wiring.Component):
    """Writes the `pieces` of each of the `spans` to `l2`, once `ring` has freed their slot.

    Interleaved channels go through a `Dealer`, or on the narrowest port through a `Picker`.

    Latency and throughput: none and one piece a cycle, or else the separator's. On a port that is
    narrower than a line, each span takes a cycle to begin.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.port_bytes = config, config.port_bytes
        self._shift = exact_log2(config.port_bytes)
        super().__init__(
            {
                "source": In(Source),
                "hold": In(Doc(1, "store nothing yet")),
                "spans": In(stream.Signature(Span)),
                "pieces": In(stream.Signature(8 * config.port_bytes)),
                "l2": Out(stream.Signature(l2_write_layout(config))),
                "ring": Out(RingPort),
                "frees_line": Out(Doc(1, "a line's last piece is taken")),
                "done": Out(Doc(1, "the last span is stored, and all its lines are taken")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        source, span, size = self.source, self.spans.payload, self.port_bytes
        pieces, surplus = self._trim(m)
        stored = Signal(Doc(len(span.pieces), "pieces of the span, in each channel"))
        number = Signal(Doc(len(stored), "one more, so that no adder delays `closes`"), init=1)
        closes = named(m, "closes", number == span.pieces, "this piece is the span's last")
        head = Mux(stored == 0, span.head[: self._shift], 0)
        tail = Mux(closes, span.tail[: self._shift], size - 1)
        head = named(m, "head", head, "the piece's first byte to keep")
        tail = named(m, "tail", tail, "its last byte to keep")
        # A ring only gains room until a row closes, so an old answer is a safe one.
        cut = Cuts(m, "row", enabled=self.config.short_paths)
        closes_row = self.spans.ready & span.closes_row
        room = cut(
            room=~is_staged(source) | has_room(self.ring, self.ring.filled, source.ring_rows)
        )
        room &= cut.settled(~closes_row & ~self.hold)
        may_store = named(m, "may_store", self.spans.valid & room & ~self.hold, "its slot is free")

        separator = Picker if size == GRANULE_BYTES else Dealer
        m.submodules.separator = apart = separator(size)
        m.d.comb += [
            apart.wide.eq(size_shift(source)),
            apart.interleave_log2.eq(source.interleave_log2),
            apart.head.eq(head),
            apart.tail.eq(tail),
            apart.last_channel.eq(span.last_channel),
            apart.i.payload.eq(pieces.payload),
        ]

        piece_done = Signal(Doc(1, "the piece is stored in all its channels"))
        to_channel = Signal(Doc(GRANULE_ADDRESS_BITS, "granules from the span's first channel"))
        offered = may_store & (span.pieces != 0) & pieces.valid
        strobe = named(m, "strobe", low_bits(tail + 1, size) & ~low_bits(head, size), "its bytes")
        with m.If(source.interleave_log2 == 0):
            m.d.comb += [
                self.l2.valid.eq(offered),
                self.l2.payload.data.eq(pieces.payload),
                self.l2.payload.strobe.eq(strobe),
                pieces.ready.eq(fires(self.l2)),
                piece_done.eq(fires(self.l2)),
            ]
        with m.Else():
            share = apart.o.payload
            m.d.comb += [
                apart.i.valid.eq(offered),
                pieces.ready.eq(fires(apart.i)),
                self.l2.valid.eq(apart.o.valid & (share.channel >= span.first_channel)),
                self.l2.payload.data.eq(share.data),
                self.l2.payload.strobe.eq(strobe & share.strobe),
                apart.o.ready.eq(self.l2.ready | ~self.l2.valid),
                piece_done.eq(fires(apart.o) & share.completes),
            ]
            with m.If(fires(apart.o)):
                following = to_channel + in_granules(source.l2.channel)
                m.d.sync += to_channel.eq(Mux(share.channel == span.last_channel, 0, following))

        finished = Signal(Doc(1, "the last span is stored"))
        along_row = stored.shift_left(self._shift - GRANULE_SHIFT)
        m.d.comb += [
            wrap(self.l2.payload.granule, span.granule + along_row + to_channel),
            self.spans.ready.eq(piece_done & closes | may_store & (span.pieces == 0)),
            self.ring.complete.eq(finished),
            self.done.eq(finished & ~surplus),
        ]
        with m.If(piece_done):
            m.d.sync += [stored.eq(Mux(closes, 0, number)), number.eq(Mux(closes, 1, number + 1))]
        with m.If(closes_row):
            m.d.sync += wrap(self.ring.filled, self.ring.filled + 1)
        with m.If(self.spans.ready & span.last | (source.staged_rows == 0)):
            m.d.sync += finished.eq(1)
        return m

    def _trim(self, m: Module) -> tuple[Any, Value]:
        """Drops the pieces of a span's outer lines that lie before it or after it.

        Returns the others, and whether some are yet to be dropped after the last span stored.
        """
        pieces, span = self.pieces, self.spans.payload
        piece, ends_line = count_pieces(m, "piece", self.port_bytes, fires(pieces))
        trails = Signal(Doc(1, "the next piece lies after the span that was stored"))
        m.d.comb += self.frees_line.eq(ends_line)
        if self.port_bytes == LINE_BYTES:
            return pieces, trails

        kept = stream.Signature(len(pieces.payload)).create(path=("kept",))
        begun = Signal(Doc(1, "the span's first piece has been reached"))
        ended = Signal(Doc(1, "a span ended in the present line"))
        first = (span.head << self.source.interleave_log2)[self._shift : LINE_SHIFT]
        seeks = ~begun & ~trails & self.spans.valid & (span.pieces != 0)
        m.d.comb += [
            trails.eq(ended & (piece != 0)),
            kept.valid.eq(pieces.valid & begun),
            kept.payload.eq(pieces.payload),
            pieces.ready.eq(trails | seeks & (piece != first) | fires(kept)),
        ]
        m.d.sync += [
            begun.eq((begun | seeks & (piece == first)) & ~self.spans.ready),
            ended.eq(trails | self.spans.ready),
        ]
        return kept, trails
