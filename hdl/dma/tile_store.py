"""Puts a source's lines where they belong in L2."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_SHIFT, count_pieces
from ..config import LINE_BYTES, Config
from ..doc import Doc
from ..geometry import EXTENT_BITS, Source, is_staged, size_shift
from ..l2.memory import GRANULE_ADDRESS_BITS, GRANULE_SHIFT, in_granules, l2_write_layout
from ..l2.ring import RingPort, has_room
from ..logic import low_bits, named, wrap
from ..registers import field
from ..streams import fires

__all__ = ["BAND_CHANNEL", "ROW_BYTE_BITS", "Span", "TileStore"]

_MOST_INTERLEAVED = max(field("TileDMASrc.Fmt.Interleave").legal)
BAND_CHANNEL: Any = range(_MOST_INTERLEAVED)  # one of the channels that are interleaved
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

    It separates interleaved channels: it gathers as many pieces as there are channels, and then
    writes one for each.

    Latency: none, or a cycle for each interleaved channel. Throughput: one piece a cycle, or one in
    two cycles if they are interleaved.
    """

    def __init__(self, config: Config) -> None:
        self.port_bytes = config.port_bytes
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
        closes = named(m, "closes", stored + 1 >= span.pieces, "this piece is the span's last")
        head = Mux(stored == 0, span.head[: self._shift], 0)
        tail = Mux(closes, span.tail[: self._shift], size - 1)
        head = named(m, "head", head, "the piece's first byte to keep")
        tail = named(m, "tail", tail, "its last byte to keep")
        room = ~is_staged(source) | has_room(self.ring, self.ring.filled, source.ring_rows)
        may_store = named(m, "may_store", self.spans.valid & room & ~self.hold, "its slot is free")

        piece_done = Signal(Doc(1, "the piece is stored in all its channels"))
        to_channel = Signal(Doc(GRANULE_ADDRESS_BITS, "granules from the span's first channel"))
        with m.If(source.interleave_log2 == 0):
            m.d.comb += [
                self.l2.valid.eq(may_store & (span.pieces != 0) & pieces.valid),
                self.l2.payload.data.eq(pieces.payload),
                pieces.ready.eq(fires(self.l2)),
                piece_done.eq(fires(self.l2)),
            ]
        with m.Elif(may_store & (span.pieces != 0)):
            self._separate(m, pieces, head, tail, piece_done, to_channel)

        finished = Signal(Doc(1, "the last span is stored"))
        along_row = stored.shift_left(self._shift - GRANULE_SHIFT)
        m.d.comb += [
            wrap(self.l2.payload.granule, span.granule + along_row + to_channel),
            self.l2.payload.strobe.eq(low_bits(tail + 1, size) & ~low_bits(head, size)),
            self.spans.ready.eq(piece_done & closes | may_store & (span.pieces == 0)),
            self.ring.complete.eq(finished),
            self.done.eq(finished & ~surplus),
        ]
        with m.If(piece_done):
            m.d.sync += stored.eq(Mux(closes, 0, stored + 1))
        with m.If(self.spans.ready & span.closes_row):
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
        begun = Signal(Doc(1, "the span's first piece was taken"))
        ended = Signal(Doc(1, "a span ended in the present line"))
        first = (span.head << self.source.interleave_log2)[self._shift : LINE_SHIFT]
        seeks = ~begun & ~trails & self.spans.valid & (span.pieces != 0)
        m.d.comb += [
            trails.eq(ended & (piece != 0)),
            kept.valid.eq(pieces.valid & (begun | seeks & (piece == first))),
            kept.payload.eq(pieces.payload),
            pieces.ready.eq(trails | seeks & (piece != first) | fires(kept)),
        ]
        m.d.sync += [
            begun.eq((begun | fires(kept)) & ~self.spans.ready),
            ended.eq(trails | self.spans.ready),
        ]
        return kept, trails

    def _separate(
        self, m: Module, pieces: Any, head: Value, tail: Value, done: Signal, to_channel: Signal
    ) -> None:
        source, span = self.source, self.spans.payload
        layout = data.ArrayLayout(8 * self.port_bytes, _MOST_INTERLEAVED)
        buffer = Signal(Doc(layout, "a piece for each channel"), reset_less=True)
        gathered = Signal(Doc(BAND_CHANNEL, "pieces dealt into `buffer`"))
        full = Signal(Doc(1, "`buffer` is being written out"))
        channel = Signal(Doc(BAND_CHANNEL, "whose piece is written next"))

        def in_slots(byte: Value) -> Value:
            return (byte << source.interleave_log2)[self._shift :]

        slot = (in_slots(head) + gathered)[: len(gathered)]
        slot = named(m, "slot", slot, "the part of each channel's piece that this one fills")
        with m.If(~full):
            m.d.comb += pieces.ready.eq(1)
            with m.If(pieces.valid):
                fills = slot == in_slots(tail)
                m.d.sync += [full.eq(fills), gathered.eq(Mux(fills, 0, gathered + 1))]
                self._deal(m, pieces.payload, slot, buffer)
        with m.Else():
            m.d.comb += [
                self.l2.valid.eq(channel >= span.first_channel),
                self.l2.payload.data.eq(buffer[channel]),
            ]
            with m.If(self.l2.ready | ~self.l2.valid):
                m.d.comb += done.eq(channel == span.last_channel)
                m.d.sync += [
                    full.eq(~done),
                    channel.eq(Mux(done, 0, channel + 1)),
                    to_channel.eq(Mux(done, 0, to_channel + in_granules(source.l2.channel))),
                ]

    def _deal(self, m: Module, piece: Value, slot: Value, buffer: Any) -> None:
        """Deals a piece's elements to their channels. A slot is one, two or four parts of each."""
        most_log2, log2 = exact_log2(_MOST_INTERLEAVED), self.source.interleave_log2
        part_bits = len(piece) // _MOST_INTERLEAVED

        def share(channel: int, part: int, channels: int, width: int) -> Value:
            first, count = part * part_bits // width, part_bits // width
            places = ((index * channels + channel) * width for index in range(first, first + count))
            return Cat(piece[at % len(piece) :][:width] for at in places)

        def dealt(channel: int, part: int, shift: int) -> Value:
            words, octets = (share(channel, part, 1 << shift, width) for width in (16, 8))
            value = Mux(size_shift(self.source), words, octets)
            if shift == most_log2:
                return value
            return Mux(log2 == shift, value, dealt(channel, part, shift + 1))

        for part in range(_MOST_INTERLEAVED):
            with m.If(slot == (part << log2)[most_log2:]):
                for channel, row in enumerate(buffer):
                    value = dealt(channel, part, max(channel.bit_length(), 1))
                    m.d.sync += row.word_select(part, part_bits).eq(value)
