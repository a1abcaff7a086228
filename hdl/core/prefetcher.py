"""Keeps the next two lines of a core's coefficient stream in front of its decoder."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import named, wrap
from .kmem import BANKS, KmemReadPort

__all__ = ["KernelPrefetcher", "PrefetchPort"]


class _HeldLine(data.Struct):
    data: Doc(LINE_BITS, "the line, if it is valid")
    number: Doc(STREAM_LINE_BITS, "its place in the stream")
    valid: Doc(1, "the bank holds a line of this stream")


# As the decoder sees it.
PrefetchPort = wiring.Signature(
    {
        "position": Out(Doc(STREAM_LINE_BITS, "the line to hold, with the one after it")),
        "keep": Out(Doc(STREAM_LINE_BITS, "the oldest line that will be read again")),
        "held": In(Doc(data.ArrayLayout(_HeldLine, BANKS), "a line from each bank")),
        "window": In(Doc(KernelWindow, "the part of the stream that KMem holds")),
    }
)


class KernelPrefetcher(wiring.Component):
    """Reads the two lines that the `decoder` wants from `kmem`, once that has them.

    Each is held, at the index of its bank, until the decoder moves past it. The position and the
    held lines are both registers, so no path leads from KMem's addressing to the decoder or back.

    Latency: one cycle from a new position. Throughput: one line a cycle, or two after a jump.
    """

    decoder: In(PrefetchPort)
    kmem: Out(KmemReadPort)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        decoder, window = self.decoder, self.kmem.window
        m.d.comb += [decoder.window.eq(window), self.kmem.keep.eq(decoder.keep)]
        for bank, name in enumerate(("even", "odd")):
            number = Signal(
                Doc(STREAM_LINE_BITS, "of the line that it holds"), name=f"{name}_number"
            )
            valid = Signal(Doc(1, "it holds one"), name=f"{name}_valid")
            is_next = decoder.position[0] ^ window.origin[0] ^ bank
            wanted = named(
                m, f"{name}_wanted", (decoder.position + is_next)[:STREAM_LINE_BITS], "the line"
            )
            present = (wanted >= window.first) & (wanted < window.stop) & (wanted < window.lines)
            reads = named(
                m, f"{name}_reads", present & ~(valid & (number == wanted)), "it reads KMem"
            )
            m.d.comb += [
                self.kmem.enable[bank].eq(reads),
                wrap(self.kmem.rows[bank], (window.origin + wanted)[1:]),
                decoder.held[bank].data.eq(self.kmem.lines[bank]),
                decoder.held[bank].number.eq(number),
                decoder.held[bank].valid.eq(valid),
            ]
            with m.If(self.kmem.taken):
                m.d.sync += valid.eq(0)
            with m.Elif(reads):
                m.d.sync += [valid.eq(1), number.eq(wanted)]
        return m
