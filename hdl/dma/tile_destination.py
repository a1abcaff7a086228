"""TileDMADst: gathers results into lines and writes them to DRAM."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LINE_SHIFT, in_lines, write_layout, write_port
from ..config import LINE_BYTES, Config
from ..cuts import buffered
from ..doc import Doc
from ..logic import named
from ..streams import Queue, Stage, fires

__all__ = ["TileDmaDestination"]

_QUEUE_PIECES = 96  # lets the cores drain at their own speed while DRAM takes the results at its


class TileDmaDestination(wiring.Component):
    """Merges consecutive writes on `i` that fall in one piece of a line, and queues it for `dram`.

    A write to a byte that is already held starts a new piece. Bytes without a strobe leave as
    zeros, so that nothing stale or unknown reaches the bus.

    Latency: three cycles from the write that follows a piece, or four with `short_paths`.
    Throughput: one write a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.port_bytes = config, config.port_bytes
        super().__init__(
            {
                "i": In(stream.Signature(write_layout(config.port_bytes))),
                "finish": In(Doc(1, "no more writes will come")),
                "dram": Out(write_port(config.port_bytes)),
                "moved": Out(Doc(1, "a line, or the first of its pieces, leaves")),
                "done": Out(Doc(1, "memory has acknowledged all the writes")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        i = buffered(m, "arriving", self.i, Stage, self.config)
        write, finish = i.payload, self.finish & ~i.valid
        m.submodules.pieces = pieces = Queue(write.shape(), depth=_QUEUE_PIECES)
        connect(m, pieces.o, flipped(self.dram.write))

        holding = Signal(Doc(1, "`held` is being filled"))
        held = Signal(write.shape(), reset_less=True)
        queued = Signal(Doc(range(_QUEUE_PIECES + 1), "pieces that wait for the bus"))
        overlaps = (write.strobe & held.strobe).any()
        merges = holding & (write.address == held.address) & ~overlaps
        merges = named(m, "merges", merges, "the write joins the held piece")
        m.d.comb += [
            pieces.i.valid.eq(holding & (i.valid & ~merges | finish)),
            pieces.i.payload.eq(held),
            i.ready.eq(pieces.i.ready),
            self.moved.eq(self._opens_line(m, pieces.o)),
            self.done.eq(finish & ~holding & (queued == 0) & self.dram.idle),
        ]
        m.d.sync += queued.eq(queued + fires(pieces.i) - fires(pieces.o))
        with m.If(fires(i)):
            mask = Cat(bit.replicate(8) for bit in write.strobe)
            m.d.sync += [
                holding.eq(1),
                held.address.eq(write.address),
                held.data.eq(write.data & mask | Mux(merges, held.data, 0)),
                held.strobe.eq(write.strobe | Mux(merges, held.strobe, 0)),
            ]
        with m.Elif(fires(pieces.i)):
            m.d.sync += holding.eq(0)
        return m

    def _opens_line(self, m: Module, pieces: Any) -> Value:
        """Whether a piece leaves that does not carry on from the one before it in a line."""
        if self.port_bytes == LINE_BYTES:
            return fires(pieces)
        address = pieces.payload.address
        previous = Signal(Doc(len(address), "the last piece to leave"), init=LINE_BYTES - 1)
        with m.If(fires(pieces)):
            m.d.sync += previous.eq(address)
        later = address[:LINE_SHIFT] > previous[:LINE_SHIFT]
        return fires(pieces) & ~((in_lines(address) == in_lines(previous)) & later)
