"""Buffers for typed streams."""

from typing import Any

from amaranth.hdl import Module, Shape, ShapeLike, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

__all__ = ["Queue", "Rejoin", "Stage", "fires"]


def fires(port: Any) -> Value:
    """True in the cycle that a stream transfers its payload."""
    return port.valid & port.ready


class Stage(wiring.Component):
    """A pipeline register between `i` and `o`. Latency: one cycle. Throughput: one a cycle."""

    def __init__(self, shape: ShapeLike) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal.like(self.o.payload, name="held", reset_less=True)
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid)
            with m.If(self.i.valid):
                m.d.sync += held.eq(self.i.payload)
        return m


class Queue(wiring.Component):
    """A FIFO between `i` and `o`. Throughput: one a cycle.

    Up to 32 entries it is a register file with a latency of one cycle. A deeper one is a memory
    with a synchronous read, and takes two.
    """

    def __init__(self, shape: ShapeLike, *, depth: int) -> None:
        kind = fifo.SyncFIFO if depth <= 32 else fifo.SyncFIFOBuffered
        self._fifo = kind(width=Shape.cast(shape).width, depth=depth)
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fifo = entries = self._fifo
        m.d.comb += [
            entries.w_data.eq(self.i.payload),
            entries.w_en.eq(self.i.valid),
            self.i.ready.eq(entries.w_rdy),
            self.o.payload.eq(entries.r_data),
            self.o.valid.eq(entries.r_rdy),
            entries.r_en.eq(self.o.ready),
        ]
        return m


class Rejoin(wiring.Component):
    """Gives backpressure to an in-order pipeline that cannot stall.

    A tag goes into `issue` as its work enters the pipeline, and so reserves room for the answer.
    The answer comes to `answer`, and `o` gives the two together one cycle later. Throughput is
    one a cycle if the pipeline takes at most `latency` cycles.
    """

    def __init__(self, tag: ShapeLike, answer: ShapeLike, *, latency: int) -> None:
        self._tags = Queue(tag, depth=latency + 2)
        self._answers = Queue(answer, depth=latency + 2)
        super().__init__(
            {
                "issue": In(stream.Signature(tag)),
                "answer": In(stream.Signature(answer, always_ready=True)),
                "o": Out(stream.Signature(data.StructLayout({"answer": answer, "tag": tag}))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.tags = tags = self._tags
        m.submodules.answers = answers = self._answers
        wiring.connect(m, wiring.flipped(self.issue), tags.i)
        m.d.comb += [
            answers.i.valid.eq(self.answer.valid),
            answers.i.payload.eq(self.answer.payload),
            self.o.valid.eq(answers.o.valid),
            self.o.payload.tag.eq(tags.o.payload),
            self.o.payload.answer.eq(answers.o.payload),
            answers.o.ready.eq(self.o.ready),
            tags.o.ready.eq(fires(self.o)),
        ]
        return m
