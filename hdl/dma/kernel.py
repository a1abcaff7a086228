"""KernelDMA: one fetcher for each core, behind one read port."""

from functools import partial
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_BITS, count_pieces, read_port
from ..config import LINE_BYTES, Config
from ..doc import Doc
from ..interface import Tuning
from ..l2.memory import l2_read_port, read_latency
from ..logic import low_bits, lowest_set, named, wrap
from ..replicate import Replicated
from ..streams import Rejoin, Stage, fires
from ..widths import CORE
from .kernel_fetcher import STREAM_LINE_BITS, KernelBurst, KernelFetcher, KernelStream, KernelWindow

__all__ = ["KernelDma", "kernel_port"]


def kernel_port(config: Config) -> wiring.Signature:
    """Between KernelDMA and the cores, as KernelDMA sees it."""
    return wiring.Signature(
        {
            "window": Out(data.ArrayLayout(KernelWindow, config.cores)),
            "fill": Out(Doc(config.cores, "this core writes `line` at the end of its window")),
            "line": Out(Doc(LINE_BITS, "the line of coefficients that arrived")),
            "keep": In(data.ArrayLayout(STREAM_LINE_BITS, config.cores)),
            "starved": In(Doc(1, "a core waits for coefficients")),
        }
    )


class KernelDma(wiring.Component):
    """Takes the fetchers' bursts in turn, and hands each line that returns to its core.

    `upcoming`, `prefetch`, `advance` and `in_use` go to the fetchers: see `KernelFetcher`. `dram`
    reads DRAM, and `l2` reads L2 if the configuration has that path.

    Latency: three cycles on top of the memory's. Throughput: one piece of a line a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "flush": In(Doc(1, "forgets everything")),
                "tuning": In(Tuning),
                "upcoming": In(data.ArrayLayout(KernelStream, config.cores)),
                "prefetch": In(Doc(1, "`upcoming` may be fetched")),
                "advance": In(Doc(1, "`upcoming` becomes current")),
                "in_use": In(Doc(1, "the cores are reading the current streams")),
                "cores": Out(kernel_port(config)),
                "dram": Out(read_port(config.port_bytes)),
                "l2": Out(l2_read_port(config)),
                "moved": Out(Doc(1, "a line came from DRAM")),
                "failed": Out(Doc(1, "memory could not supply it")),
                "outside": Out(Doc(1, "a line lies past the end of L2")),
                "core": Out(Doc(CORE, "whose line moved, or is outside")),
                "ahead": Out(Doc(1, "that line is of an upcoming stream")),
                "cut_short": Out(Doc(config.cores, "a bit for each stream with a failed line")),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        cores = self.config.cores
        shared = ("flush", "tuning", "prefetch", "advance", "in_use")
        m.submodules.fetchers = fetchers = Replicated(
            partial(KernelFetcher, self.config), cores, name="fetcher", shared=(*shared, "fails")
        )
        m.d.comb += [getattr(fetchers, name).eq(getattr(self, name)) for name in shared]
        m.d.comb += [
            fetchers.upcoming.eq(self.upcoming),
            fetchers.keep.eq(self.cores.keep),
            fetchers.arrives.eq(self.cores.fill),
            fetchers.fails.eq(self.failed),
            self.cut_short.eq(fetchers.cut_short),
            self.cores.window.eq(fetchers.window),
            self.dram.urgent.eq(self.cores.starved),
        ]

        choice = data.StructLayout({"burst": KernelBurst, "fetcher": CORE})
        m.submodules.chosen = chosen = Stage(choice, arbitrated=True)
        turn = Signal(Doc(range(cores + 1), "the fetcher after the last winner"))
        asking = fetchers.request.valid.as_value()
        in_turn = named(m, "in_turn", asking & ~low_bits(turn, cores), "asking, from `turn` on")
        rivals = named(m, "rivals", Mux(in_turn, in_turn, asking), "the fetchers that may win")
        winner = named(m, "winner", lowest_set(rivals), "the fetcher whose burst is next")
        m.d.comb += [
            chosen.i.valid.eq(asking.any()),
            chosen.i.payload.burst.eq(fetchers.request.payload[winner]),
            chosen.i.payload.fetcher.eq(winner),
            wrap(fetchers.request.ready, chosen.i.ready << winner),
        ]
        with m.If(fires(chosen.i)):
            m.d.sync += wrap(turn, winner + 1)

        burst, request = chosen.o.payload.burst, self.dram.request
        m.d.comb += [
            request.valid.eq(chosen.o.valid & ~burst.from_l2),
            request.payload.line.eq(burst.line),
            wrap(request.payload.length, burst.lines - 1),
            request.payload.tag.eq(chosen.o.payload.fetcher),
            chosen.o.ready.eq(fires(request) | fires(self.l2.request)),
        ]

        line = Signal(Doc(LINE_BITS, "on its way to KMem"), reset_less=True)
        arrives, arriving, error = self._whole_line(m)
        m.d.comb += self.cores.line.eq(line)
        m.d.sync += [self.cores.fill.eq(0), self.moved.eq(arrives), self.failed.eq(arrives & error)]
        with m.If(arrives):
            owner = self.dram.response.payload.tag
            m.d.sync += [line.eq(arriving), wrap(self.cores.fill, 1 << owner)]
        if self.config.l2_to_kmem:
            lines = self._read_l2(m, chosen.o)
            m.d.comb += lines.ready.eq(~arrives)
            with m.If(fires(lines)):
                m.d.sync += [
                    line.eq(lines.payload.answer),
                    wrap(self.cores.fill, 1 << lines.payload.tag),
                ]

        m.d.comb += [
            self.core.eq(Mux(self.moved, lowest_set(self.cores.fill), chosen.o.payload.fetcher)),
            self.ahead.eq(fetchers.ahead.as_value().bit_select(self.core, 1)),
        ]
        return ResetInserter(self.flush)(m)

    def _whole_line(self, m: Module) -> tuple[Value, Value, Value]:
        """Whether a line's last piece arrives, the line, and whether any of its pieces failed."""
        response, port_bytes = self.dram.response, self.config.port_bytes
        piece = response.payload
        if port_bytes == LINE_BYTES:
            return response.valid, piece.data, piece.error

        # Memory may interleave the pieces of different fetchers' lines.
        ends, earlier, errors = [], [], []
        for core in range(self.config.cores):
            mine = response.valid & (piece.tag == core)
            ends.append(count_pieces(m, f"core{core}_piece", port_bytes, mine)[1])
            pieces = Doc(LINE_BITS - len(piece.data), "the line's earlier pieces")
            earlier.append(Signal(pieces, name=f"core{core}_pieces", reset_less=True))
            errors.append(Signal(Doc(1, "one of them failed"), name=f"core{core}_error"))
            with m.If(mine):
                m.d.sync += [
                    earlier[core].eq(Cat(earlier[core], piece.data)[len(piece.data) :]),
                    errors[core].eq((errors[core] | piece.error) & ~ends[core]),
                ]
        owner = piece.tag[: exact_log2(self.config.cores)]
        line = Cat(Array(earlier)[owner], piece.data)
        return Cat(ends).any(), line, Array(errors)[owner] | piece.error

    def _read_l2(self, m: Module, chosen: Any) -> Any:
        m.submodules.l2_reads = reads = Rejoin(CORE, LINE_BITS, latency=read_latency(self.config))
        burst = chosen.payload.burst
        asking = chosen.valid & burst.from_l2
        # L2 is not flushed, so it may answer a read that this block has forgotten.
        awaited = Signal(Doc(read_latency(self.config), "a bit for each cycle of a read's way"))
        m.d.sync += awaited.eq(Cat(fires(self.l2.request), awaited[:-1]))
        past_end = burst.line >= self.config.l2_bytes // LINE_BYTES
        m.d.comb += [
            self.outside.eq(asking & past_end & ~self.moved),
            self.l2.request.valid.eq(asking & ~past_end & reads.issue.ready),
            wrap(self.l2.request.payload, burst.line * LINE_BYTES),
            reads.issue.valid.eq(fires(self.l2.request)),
            reads.issue.payload.eq(chosen.payload.fetcher),
            reads.answer.valid.eq(self.l2.response.valid & awaited[-1]),
            reads.answer.payload.eq(self.l2.response.payload[:LINE_BITS]),
        ]
        return reads.o
