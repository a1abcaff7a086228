"""The running maximum over a pooling window."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..doc import Doc
from ..fp16 import FP16_BITS, rank
from ..l2.reader import row_layout
from ..logic import named, wrap
from ..streams import fires
from .walker import Chunk

__all__ = ["WindowMaximum", "read_elements"]


def read_elements(config: Config) -> int:
    """The most that source 1 reads at once: a chunk, or what lies under a beat of windows."""
    return max(2 * config.planar_elements, 2 * (config.planar_elements - 1) + config.pool_taps)


class WindowMaximum(wiring.Component):
    """Merges the reads on `i` up to the one that closes a window, and gives the maxima on `o`.

    A read holds a few columns of one row of the windows of a beat. If the task does not pool, it
    is a chunk, and passes through whole.

    Latency: one cycle from the last read. Throughput: one read a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.width, self.taps = config.planar_elements, config.pool_taps
        super().__init__(
            {
                "pools": In(Doc(1, "the task has a window")),
                "stride2": In(Doc(1, "neighbouring windows are two columns apart")),
                "i": In(stream.Signature(row_layout(Chunk, read_elements(config)))),
                "o": Out(stream.Signature(row_layout(Chunk, 2 * self.width))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal(Doc(self.o.payload.shape(), "the maxima so far"), reset_less=True)
        merging = Signal(Doc(1, "a window has begun"))
        read, chunk = self.i.payload.elements, self.i.payload.tag

        def larger(name: str, word: Value, other: Value, counts: Value) -> Value:
            return named(m, name, Mux(counts & (rank(other) > rank(word)), other, word), "so far")

        maxima = []
        for index in range(self.width):
            word, *others = (
                Mux(self.stride2, read[2 * index + tap], read[index + tap])
                for tap in range(self.taps)
            )
            for tap, other in enumerate(others, 1):
                word = larger(f"maximum{index}_to_tap{tap}", word, other, chunk.taps > tap)
            maxima.append(larger(f"maximum{index}", word, held.elements[index].as_value(), merging))

        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(held)]
        with m.If(fires(self.o)):
            m.d.sync += self.o.valid.eq(0)
        with m.If(fires(self.i)):
            closes = chunk.closes_window
            m.d.sync += [held.tag.eq(chunk), self.o.valid.eq(closes), merging.eq(~closes)]
            m.d.sync += wrap(held.elements, read)
            with m.If(self.pools):
                m.d.sync += held.elements.as_value()[: FP16_BITS * self.width].eq(Cat(maxima))
        return m
