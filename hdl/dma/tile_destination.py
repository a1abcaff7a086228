"""TileDMADst: gathers results into lines and writes them to DRAM."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LineWrite, WritePort
from ..logic import named
from ..streams import Queue, fires

__all__ = ["TileDmaDestination"]

_QUEUE_LINES = 96  # lets the cores drain at their own speed while DRAM takes the lines at its


class TileDmaDestination(wiring.Component):
    """Merges consecutive writes on `i` that fall in one line, and queues the lines for `dram`.

    A write to a byte that is already held starts a new line. Bytes without a strobe must be zero.
    `finish` says that no more writes will come; `done` then rises once memory has acknowledged
    them all.

    Latency: three cycles from the write that follows a line. Throughput: one write a cycle.
    """

    i: In(stream.Signature(LineWrite))
    finish: In(1)
    dram: Out(WritePort)
    done: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.lines = lines = Queue(LineWrite, depth=_QUEUE_LINES)
        connect(m, lines.o, flipped(self.dram.write))

        holding = Signal()
        held = Signal(LineWrite, reset_less=True)
        queued = Signal(range(_QUEUE_LINES + 1))
        write = self.i.payload
        overlaps = (write.strobe & held.strobe).any()
        merges = named(m, "merges", holding & (write.line == held.line) & ~overlaps)
        m.d.comb += [
            lines.i.valid.eq(holding & (self.i.valid & ~merges | self.finish)),
            lines.i.payload.eq(held),
            self.i.ready.eq(lines.i.ready),
            self.done.eq(self.finish & ~holding & (queued == 0) & self.dram.idle),
        ]
        m.d.sync += queued.eq(queued + fires(lines.i) - fires(lines.o))
        with m.If(fires(self.i)):
            m.d.sync += [
                holding.eq(1),
                held.line.eq(write.line),
                held.data.eq(write.data | Mux(merges, held.data, 0)),
                held.strobe.eq(write.strobe | Mux(merges, held.strobe, 0)),
            ]
        with m.Elif(fires(lines.i)):
            m.d.sync += holding.eq(0)
        return m
