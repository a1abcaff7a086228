"""Puts a source's lines where they belong in L2."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..config import LINE_BYTES
from ..geometry import Source, is_staged, size_shift
from ..l2.memory import ADDRESS_BITS, L2Write
from ..l2.ring import RingPort, has_room
from ..logic import low_bits, named
from ..registers import field
from ..streams import fires

__all__ = ["Span", "TileStore"]

_INTERLEAVES = sorted(field("TileDMASrc.Fmt.Interleave").legal)


class Span(data.Struct):
    """One row of a strip, in the channels that share its lines in DRAM. Sizes are a channel's."""

    address: ADDRESS_BITS  # where the start of the first line would lie in L2
    lines: 11  # none if the whole span is padding
    head: 6  # bytes to leave out of the first line, a whole number of granules
    tail: 6  # the last byte to keep of the last line
    first_channel: 3  # of those that are interleaved, the ones to keep
    last_channel: 3
    closes_row: 1
    last: 1


class TileStore(wiring.Component):
    """Writes the `lines` of each of the `spans` to `l2`, once `ring` has freed their slot.

    It separates interleaved channels: it gathers as many lines as there are channels, and then
    writes one line for each. It stores nothing while `hold` is set. `done` rises after the last.

    Latency: none, or a cycle for each interleaved channel. Throughput: one line a cycle, or one in
    two cycles if they are interleaved.
    """

    source: In(Source)
    hold: In(1)
    spans: In(stream.Signature(Span))
    lines: In(stream.Signature(LINE_BITS))
    l2: Out(stream.Signature(L2Write))
    ring: Out(RingPort)
    done: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        source, span = self.source, self.spans.payload
        stored = Signal.like(span.lines)
        opens, closes = stored == 0, named(m, "closes", stored + 1 >= span.lines)
        head = named(m, "head", Mux(opens, span.head, 0))
        tail = named(m, "tail", Mux(closes, span.tail, LINE_BYTES - 1))
        room = ~is_staged(source) | has_room(self.ring, self.ring.filled, source.ring_rows)
        may_store = named(m, "may_store", self.spans.valid & room & ~self.hold)
        has_lines = named(m, "has_lines", may_store & (span.lines != 0))

        line_done, channel_offset = Signal(), Signal(ADDRESS_BITS)
        with m.If(source.interleave_log2 == 0):
            m.d.comb += [
                self.l2.valid.eq(has_lines & self.lines.valid),
                self.l2.payload.data.eq(self.lines.payload),
                self.lines.ready.eq(fires(self.l2)),
                line_done.eq(fires(self.l2)),
            ]
        with m.Elif(has_lines):
            self._separate(m, head, tail, line_done, channel_offset)
        m.d.comb += [
            self.l2.payload.granule.eq((span.address + stored * LINE_BYTES + channel_offset)[4:]),
            self.l2.payload.strobe.eq(low_bits(tail + 1, LINE_BYTES) & ~low_bits(head, LINE_BYTES)),
            self.spans.ready.eq(line_done & closes | may_store & (span.lines == 0)),
            self.ring.complete.eq(self.done),
        ]

        with m.If(line_done):
            m.d.sync += stored.eq(Mux(closes, 0, stored + 1))
        with m.If(self.spans.ready & span.closes_row):
            m.d.sync += self.ring.filled.eq(self.ring.filled + 1)
        with m.If(self.spans.ready & span.last | (source.staged_rows == 0)):
            m.d.sync += self.done.eq(1)
        return m

    def _separate(
        self, m: Module, head: Value, tail: Value, line_done: Signal, channel_offset: Signal
    ) -> None:
        """After each write the buffer moves down by one element, and shows the next channel."""
        source, span = self.source, self.spans.payload
        buffer = Signal(data.ArrayLayout(LINE_BITS, _INTERLEAVES[-1]), reset_less=True)
        gathered, full, channel = Signal(3), Signal(), Signal(3)
        bits = buffer.as_value()

        slot = named(m, "slot", ((head << source.interleave_log2)[6:] + gathered)[:3])
        with m.If(~full):
            m.d.comb += self.lines.ready.eq(1)
            with m.If(self.lines.valid):
                fills = slot == (tail << source.interleave_log2)[6:]
                m.d.sync += [full.eq(fills), gathered.eq(Mux(fills, 0, gathered + 1))]
                for index, line in enumerate(buffer):
                    with m.If(slot == index):
                        m.d.sync += line.eq(self.lines.payload)
        with m.Else():
            m.d.comb += self.l2.valid.eq(channel >= span.first_channel)
            with m.If(self.l2.ready | ~self.l2.valid):
                m.d.comb += line_done.eq(channel == span.last_channel)
                m.d.sync += [
                    bits.eq(Mux(size_shift(source), bits[16:], bits[8:])),
                    full.eq(~line_done),
                    channel.eq(Mux(line_done, 0, channel + 1)),
                    channel_offset.eq(Mux(line_done, 0, channel_offset + source.l2.channel)),
                ]

        with m.Switch(Cat(size_shift(source), source.interleave_log2)):
            for log2, interleave in list(enumerate(_INTERLEAVES))[1:]:
                for wide, width in enumerate((8, 16)):
                    starts = range(0, interleave * LINE_BITS, interleave * width)
                    with m.Case(wide | log2 << 1):
                        picked = Cat(bits[start : start + width] for start in starts)
                        m.d.comb += self.l2.payload.data.eq(picked)
