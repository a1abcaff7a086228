"""KernelDMA: one fetcher for each core, behind one read port."""

from functools import partial
from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS, ReadPort
from ..config import LINE_BYTES, Config
from ..interface import Tuning
from ..l2.memory import READ_LATENCY, L2ReadPort
from ..logic import low_bits, lowest_set, named
from ..replicate import Replicated
from ..streams import Rejoin, Stage, fires
from .kernel_fetcher import STREAM_LINE_BITS, KernelBurst, KernelFetcher, KernelStream, KernelWindow

__all__ = ["KernelDma", "kernel_port"]


def kernel_port(config: Config) -> wiring.Signature:
    """Between KernelDMA and the cores, as KernelDMA sees it."""
    return wiring.Signature(
        {
            "window": Out(data.ArrayLayout(KernelWindow, config.cores)),
            "fill": Out(config.cores),  # this core writes `line` at the end of its window
            "line": Out(LINE_BITS),
            "keep": In(data.ArrayLayout(STREAM_LINE_BITS, config.cores)),
            "starved": In(1),
        }
    )


class KernelDma(wiring.Component):
    """Takes the fetchers' bursts in turn, and hands each line that returns to its core.

    `upcoming`, `prefetch`, `advance` and `in_use` go to the fetchers: see `KernelFetcher`. `dram`
    reads DRAM, and `l2` reads L2 if the configuration has that path. `moved` pulses for each line
    from DRAM, `failed` for each that is an error, and `outside` for one past the end of L2. `lane`
    then tells whose line it is, and `ahead` that it is the upcoming task's. `cut_short`
    has each fetcher's.

    Latency: three cycles on top of the memory's. Throughput: one line a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "flush": In(1),
                "tuning": In(Tuning),
                "upcoming": In(data.ArrayLayout(KernelStream, config.cores)),
                "prefetch": In(1),
                "advance": In(1),
                "in_use": In(1),
                "cores": Out(kernel_port(config)),
                "dram": Out(ReadPort),
                "l2": Out(L2ReadPort),
                "moved": Out(1),
                "failed": Out(1),
                "cut_short": Out(config.cores),
                "outside": Out(1),
                "lane": Out(4),  # the core, by its name in the released ports
                "ahead": Out(1),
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

        choice = data.StructLayout({"burst": KernelBurst, "fetcher": 4})
        m.submodules.chosen = chosen = Stage(choice, arbitrated=True)
        turn = Signal(range(cores + 1))
        asking = fetchers.request.valid.as_value()
        in_turn = named(m, "in_turn", asking & ~low_bits(turn, cores))
        winner = named(m, "winner", lowest_set(named(m, "rivals", Mux(in_turn, in_turn, asking))))
        m.d.comb += [
            chosen.i.valid.eq(asking.any()),
            chosen.i.payload.burst.eq(fetchers.request.payload[winner]),
            chosen.i.payload.fetcher.eq(winner),
            fetchers.request.ready.eq(chosen.i.ready << winner),
        ]
        with m.If(fires(chosen.i)):
            m.d.sync += turn.eq(winner + 1)

        burst, request, response = chosen.o.payload.burst, self.dram.request, self.dram.response
        m.d.comb += [
            request.valid.eq(chosen.o.valid & ~burst.from_l2),
            request.payload.line.eq(burst.line),
            request.payload.length.eq(burst.lines - 1),
            request.payload.tag.eq(chosen.o.payload.fetcher),
            chosen.o.ready.eq(fires(request) | fires(self.l2.request)),
        ]

        line = Signal(LINE_BITS, reset_less=True)
        m.d.comb += self.cores.line.eq(line)
        m.d.sync += [
            self.cores.fill.eq(0),
            self.moved.eq(response.valid),
            self.failed.eq(response.valid & response.payload.error),
        ]
        with m.If(response.valid):
            m.d.sync += [
                line.eq(response.payload.data),
                self.cores.fill.eq(1 << response.payload.tag),
            ]
        if self.config.l2_to_kmem:
            lines = self._read_l2(m, chosen.o)
            m.d.comb += lines.ready.eq(~response.valid)
            with m.If(fires(lines)):
                m.d.sync += [
                    line.eq(lines.payload.answer),
                    self.cores.fill.eq(1 << lines.payload.tag),
                ]

        m.d.comb += [
            self.lane.eq(Mux(self.moved, lowest_set(self.cores.fill), chosen.o.payload.fetcher)),
            self.ahead.eq(fetchers.ahead.as_value().bit_select(self.lane, 1)),
        ]
        return ResetInserter(self.flush)(m)

    def _read_l2(self, m: Module, chosen: Any) -> Any:
        m.submodules.l2_reads = reads = Rejoin(4, LINE_BITS, latency=READ_LATENCY)
        burst = chosen.payload.burst
        asking = chosen.valid & burst.from_l2
        past_end = burst.line >= self.config.l2_bytes // LINE_BYTES
        m.d.comb += [
            self.outside.eq(asking & past_end & ~self.moved),
            self.l2.request.valid.eq(asking & ~past_end & reads.issue.ready),
            self.l2.request.payload.eq(burst.line * LINE_BYTES),
            reads.issue.valid.eq(fires(self.l2.request)),
            reads.issue.payload.eq(chosen.payload.fetcher),
            reads.answer.valid.eq(self.l2.response.valid),
            reads.answer.payload.eq(self.l2.response.payload),
        ]
        return reads.o
