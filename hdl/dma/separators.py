"""Two ways to separate channels whose elements alternate in DRAM: a fast one and a small one."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..doc import Doc
from ..logic import named
from ..registers import field
from ..streams import fires

__all__ = ["BAND_CHANNEL", "Dealer", "Picker"]

_MOST_CHANNELS = max(field("TileDMASrc.Fmt.Interleave").legal)
_MOST_LOG2 = exact_log2(_MOST_CHANNELS)
BAND_CHANNEL: Any = range(_MOST_CHANNELS)  # one of the channels that are interleaved


class _Separator(wiring.Component):
    """Turns interleaved pieces on `i` into a piece for each channel on `o`.

    With n channels, a channel's piece has n slots, and each piece on `i` fills one slot of all the
    channels. Only the slots that hold the bytes from `head` to `tail` arrive.
    """

    def __init__(self, port_bytes: int) -> None:
        share = {
            "data": Doc(8 * port_bytes, "a piece of one channel"),
            "strobe": Doc(port_bytes, "a bit for each of its bytes that is there"),
            "channel": Doc(BAND_CHANNEL, "counts from 0 to `last_channel`"),
            "completes": Doc(1, "every channel now has its whole piece"),
        }
        super().__init__(
            {
                "wide": In(Doc(1, "elements have two bytes")),
                "interleave_log2": In(Doc(range(_MOST_LOG2 + 1), "of the channels; not zero")),
                "head": In(Doc(range(port_bytes), "the first byte wanted of each channel's piece")),
                "tail": In(Doc(range(port_bytes), "the last")),
                "last_channel": In(Doc(BAND_CHANNEL, "the last that is wanted")),
                "i": In(stream.Signature(8 * port_bytes)),
                "o": Out(stream.Signature(data.StructLayout(share))),
            }
        )

    def _count(self, m: Module) -> tuple[Value, Value, Value]:
        """The slot of the piece on `i`, whether that is the last, and whether the channel is."""
        taken = Signal(Doc(BAND_CHANNEL, "pieces that have gone into the channels' pieces"))
        channel = Signal(Doc(BAND_CHANNEL, "whose share is on `o`"))
        first, last = (
            (byte << self.interleave_log2)[len(byte) :] for byte in (self.head, self.tail)
        )
        slot = named(m, "slot", (first + taken)[:_MOST_LOG2], "that the piece on `i` fills")
        fills, closes = slot == last, channel == self.last_channel
        m.d.comb += self.o.payload.channel.eq(channel)
        with m.If(fires(self.i)):
            m.d.sync += taken.eq(Mux(fills, 0, taken + 1))
        with m.If(fires(self.o)):
            m.d.sync += channel.eq(Mux(closes, 0, channel + 1))
        return slot, fills, closes

    def _in_slot(self, slot: Value) -> list[Value]:
        """For each eighth of a channel's piece, whether it lies in `slot`."""
        log2 = self.interleave_log2
        return [slot == (part << log2)[_MOST_LOG2:] for part in range(_MOST_CHANNELS)]


class Dealer(_Separator):
    """Deals the pieces into a buffer for each channel, and then gives each buffer whole.

    Latency: a cycle for each piece. Throughput: one piece in two cycles.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        piece, share = self.i.payload, self.o.payload
        slot, fills, closes = self._count(m)
        layout = data.ArrayLayout(len(piece), _MOST_CHANNELS)
        buffers = Signal(Doc(layout, "a piece for each channel"), reset_less=True)
        m.d.comb += [
            self.i.ready.eq(~self.o.valid),
            share.strobe.eq(-1),
            share.completes.eq(closes),
        ]
        with m.If(self.o.valid):
            m.d.comb += share.data.eq(buffers[share.channel])
            m.d.sync += self.o.valid.eq(~(self.o.ready & closes))
        with m.Elif(self.i.valid):
            m.d.sync += self.o.valid.eq(fills)
            for part, filled in enumerate(self._in_slot(slot)):
                with m.If(filled):
                    for channel, buffer in enumerate(buffers):
                        value = self._dealt(channel, part, max(channel.bit_length(), 1))
                        m.d.sync += buffer.word_select(part, len(value)).eq(value)
        return m

    def _dealt(self, channel: int, part: int, log2: int) -> Value:
        """An eighth of a channel's piece, given that `interleave_log2` is at least `log2`."""
        piece = self.i.payload

        def elements(width: int) -> Value:
            count = len(piece) // _MOST_CHANNELS // width
            places = ((part * count + index << log2) + channel for index in range(count))
            return Cat(piece[place * width % len(piece) :][:width] for place in places)

        value = Mux(self.wide, elements(16), elements(8))
        if log2 == _MOST_LOG2:
            return value
        return Mux(self.interleave_log2 == log2, value, self._dealt(channel, part, log2 + 1))


class Picker(_Separator):
    """Gives each channel's share of a piece straight away, with strobes for its slot.

    Latency: none. Throughput: one piece in as many cycles as there are channels.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        share, picked = self.o.payload, self.i.payload
        slot, fills, closes = self._count(m)
        part_bytes = len(share.strobe) // _MOST_CHANNELS
        m.d.comb += [
            self.o.valid.eq(self.i.valid),
            self.i.ready.eq(self.o.ready & closes),
            share.strobe.eq(Cat(filled.replicate(part_bytes) for filled in self._in_slot(slot))),
            share.completes.eq(fills & closes),
        ]
        # Each bit of the channel's number keeps the even or the odd of the elements that are left.
        for log2, odd in enumerate(share.channel, 1):
            halves = (_alternate(picked, width, odd) for width in (16, 8))
            picked = named(m, f"of_{1 << log2}", Mux(self.wide, *halves), "the channel's elements")
            with m.If(self.interleave_log2 == log2):
                m.d.comb += share.data.eq(picked.replicate(1 << log2))
        return m


def _alternate(bits: Value, width: int, odd: Value) -> Value:
    pairs = (bits[start : start + 2 * width] for start in range(0, len(bits), 2 * width))
    return Cat(Mux(odd, pair[width:], pair[:width]) for pair in pairs)
