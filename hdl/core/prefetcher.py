"""Keeps the next two lines of a core's coefficient stream in front of its decoder."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import named
from .kmem import KmemReadPort

__all__ = ["HeldLine", "KernelPrefetcher"]


class HeldLine(data.Struct):
    data: LINE_BITS
    number: Doc(STREAM_LINE_BITS, "in the stream")
    valid: 1


class KernelPrefetcher(wiring.Component):
    """Reads line `position` of the stream and the one after it from `kmem`, once `window` has them.

    Each of the two is in `held`, at the index of its bank, until the decoder moves past it.
    `position` and `held` are both registers, so no path leads from KMem's addressing to the
    decoder or back.

    Latency: one cycle from a new `position`. Throughput: one line a cycle, or two after a jump.
    """

    window: In(KernelWindow)
    position: In(STREAM_LINE_BITS)
    kmem: Out(KmemReadPort)
    held: Out(data.ArrayLayout(HeldLine, 2))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        window = self.window
        for bank, name in enumerate(("even", "odd")):
            number = Signal(STREAM_LINE_BITS, name=f"{name}_number")
            valid = Signal(name=f"{name}_valid")
            is_next = self.position[0] ^ window.origin[0] ^ bank
            wanted = named(m, f"{name}_wanted", (self.position + is_next)[:STREAM_LINE_BITS])
            present = (wanted >= window.first) & (wanted < window.stop) & (wanted < window.lines)
            reads = named(m, f"{name}_reads", present & ~(valid & (number == wanted)))
            m.d.comb += [
                self.kmem.enable[bank].eq(reads),
                self.kmem.rows[bank].eq((window.origin + wanted)[1:]),
                self.held[bank].data.eq(self.kmem.lines[bank]),
                self.held[bank].number.eq(number),
                self.held[bank].valid.eq(valid),
            ]
            with m.If(self.kmem.taken):
                m.d.sync += valid.eq(0)
            with m.Elif(reads):
                m.d.sync += [valid.eq(1), number.eq(wanted)]
        return m
