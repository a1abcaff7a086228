"""Puts the two column phases of an output side by side."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..doc import Doc
from ..fp16 import FP16_BITS
from ..l2.beats import beat_layout
from ..logic import named, wrap
from ..streams import fires

__all__ = ["Zipper"]


class Zipper(wiring.Component):
    """While `enable` is set, the beats on `i` come in pairs: the even columns, then the odd ones.

    Both are positioned in steps. They leave on `o` as one or two beats of adjacent columns.

    Latency: none. Throughput: one beat a cycle, or two in three cycles while it zips.
    """

    def __init__(self, config: Config) -> None:
        self.width = int(config.bus_elements)
        beats = stream.Signature(beat_layout(config.bus_elements))
        super().__init__(
            {"enable": In(Doc(1, "a step gives two columns")), "i": In(beats), "o": Out(beats)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        odd, at, width = self.i.payload.answer, self.i.payload.tag, self.width
        even = Signal(Doc(odd.shape(), "the even columns of the pair"), reset_less=True)
        has_even = Signal(Doc(1, "the even columns are held"))
        upper = Signal(Doc(1, "the second beat leaves"))
        connect(m, flipped(self.i), flipped(self.o))
        with m.If(self.enable & ~has_even):
            m.d.comb += [self.i.ready.eq(1), self.o.valid.eq(0)]
            m.d.sync += [has_even.eq(self.i.valid), even.eq(odd)]
        with m.Elif(self.enable):
            zipped = Cat(Cat(pair) for pair in zip(even, odd, strict=True))
            left = (2 * at.count - upper * width)[: len(at.count) + 1]
            left = named(m, "columns_left", left, "of the pair")
            final = named(m, "final", upper | (at.count <= width // 2), "the pair's last beat")
            m.d.comb += [
                self.i.ready.eq(self.o.ready & final),
                self.o.payload.answer.eq(zipped.word_select(upper, FP16_BITS * width)),
                wrap(self.o.payload.tag.x, 2 * at.x + upper * width),
                wrap(self.o.payload.tag.count, Mux(final, left, width)),
                self.o.payload.tag.commits.eq(at.commits & final),
                self.o.payload.tag.last.eq(at.last & final),
            ]
            with m.If(fires(self.o)):
                m.d.sync += [upper.eq(~final), has_even.eq(~final)]
        return m
