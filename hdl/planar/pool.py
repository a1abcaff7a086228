"""The running maximum over a pooling window."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..doc import Doc
from ..fp16 import FP16_BITS, rank
from ..l2.reader import row_layout
from ..logic import named
from ..streams import fires
from .walker import Chunk

__all__ = ["WindowMaximum"]


class WindowMaximum(wiring.Component):
    """Merges the chunks on `i` up to the one that closes a window, and gives the maxima on `o`.

    Only a chunk's first beat is pooled. A window of one tap passes through whole.

    Latency: one cycle from the last tap. Throughput: one tap a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.width = config.planar_elements
        chunks = stream.Signature(row_layout(Chunk, 2 * self.width))
        super().__init__({"i": In(chunks), "o": Out(chunks)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal.like(self.o.payload, name="held", reset_less=True)
        merging = Signal(Doc(1, "a window has begun"))
        maxima = []
        for index in range(self.width):
            old = held.elements[index].as_value()
            new = named(m, f"tap{index}", self.i.payload.elements[index], "the new element")
            maxima.append(Mux(rank(new) > rank(old), new, old))

        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(held)]
        with m.If(fires(self.o)):
            m.d.sync += self.o.valid.eq(0)
        with m.If(fires(self.i)):
            closes = self.i.payload.tag.closes_window
            m.d.sync += [held.eq(self.i.payload), self.o.valid.eq(closes), merging.eq(~closes)]
            with m.If(merging):
                m.d.sync += held.elements.as_value()[: FP16_BITS * self.width].eq(Cat(maxima))
        return m
