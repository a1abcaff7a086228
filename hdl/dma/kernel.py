"""KernelDMA: one fetcher for each core, behind one read port."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import count_pieces, piece_bits, read_port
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
    windows = data.ArrayLayout(KernelWindow, config.cores)
    lines = data.ArrayLayout(STREAM_LINE_BITS, config.cores)
    return wiring.Signature(
        {
            "window": Out(Doc(windows, "what each core's KMem holds")),
            "fill": Out(Doc(config.cores, "this core writes `data` at the end of its window")),
            "piece": Out(Doc(piece_bits(config.port_bytes), "its place in the line there")),
            "data": Out(Doc(8 * config.port_bytes, "the coefficients that arrived")),
            "keep": In(Doc(lines, "the oldest line that each core will come back to")),
            "starved": In(Doc(1, "a core waits for coefficients")),
        }
    )


class KernelDma(wiring.Component):
    """Takes the fetchers' bursts in turn, and hands each piece that returns to its core.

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
            fetchers.writes.eq(self.cores.fill),
            fetchers.arrives.eq(Mux(self.cores.piece.all(), self.cores.fill, 0)),
            fetchers.fails.eq(self.failed),
            self.cut_short.eq(fetchers.cut_short),
            self.cores.window.eq(fetchers.window),
            self.dram.urgent.eq(self.cores.starved),
        ]

        choice = data.StructLayout({"burst": KernelBurst, "fetcher": Doc(CORE, "that asks")})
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
        asked_l2 = Signal(Doc(1, "L2 takes the read of a line's last piece"))
        m.d.comb += [
            request.valid.eq(chosen.o.valid & ~burst.from_l2),
            request.payload.line.eq(burst.line),
            wrap(request.payload.length, burst.lines - 1),
            request.payload.tag.eq(chosen.o.payload.fetcher),
            chosen.o.ready.eq(fires(request) | asked_l2),
        ]

        response = self.dram.response
        arriving = stream.Signature(response.payload.shape()).create(path=("arriving",))
        m.d.comb += [arriving.valid.eq(response.valid), arriving.payload.eq(response.payload)]
        if self.config.l2_to_kmem:
            from_l2 = self._read_l2(m, chosen.o, asked_l2)
            m.d.comb += from_l2.ready.eq(~response.valid)
            with m.If(fires(from_l2)):
                m.d.comb += [
                    arriving.valid.eq(1),
                    arriving.payload.data.eq(from_l2.payload.answer),
                    arriving.payload.tag.eq(from_l2.payload.tag),
                    arriving.payload.error.eq(0),
                ]
        self._deliver(m, arriving)

        m.d.comb += [
            self.core.eq(Mux(self.moved, lowest_set(self.cores.fill), chosen.o.payload.fetcher)),
            self.ahead.eq(fetchers.ahead.as_value().bit_select(self.core, 1)),
        ]
        return ResetInserter(self.flush)(m)

    def _deliver(self, m: Module, arriving: Any) -> None:
        """Passes each piece on to its core, and tells when it ends a line from DRAM."""
        config, piece = self.config, arriving.payload
        owner = piece.tag[: exact_log2(config.cores)]
        coefficients = Signal(Doc(len(piece.data), "on their way to KMem"), reset_less=True)
        m.d.comb += self.cores.data.eq(coefficients)
        m.d.sync += self.cores.fill.eq(0)
        with m.If(arriving.valid):
            m.d.sync += [coefficients.eq(piece.data), wrap(self.cores.fill, 1 << owner)]

        moved, error = self.dram.response.valid, piece.error
        if config.port_bytes < LINE_BYTES:  # memory may interleave the fetchers' pieces
            layout = data.ArrayLayout(len(self.cores.piece), config.cores)
            numbers = Signal(Doc(layout, "each core's next piece of its line"), name="pieces")
            errors = Signal(Doc(config.cores, "a bit for each whose line has a failed piece"))
            ends_line = numbers[owner].all()
            moved, error = moved & ends_line, error | errors.bit_select(owner, 1)
            with m.If(arriving.valid):
                m.d.sync += [
                    self.cores.piece.eq(numbers[owner]),
                    wrap(numbers[owner], numbers[owner] + 1),
                    errors.bit_select(owner, 1).eq(error & ~ends_line),
                ]
        m.d.sync += [self.moved.eq(moved), self.failed.eq(moved & error)]

    def _read_l2(self, m: Module, chosen: Any, asked: Signal) -> Any:
        """Reads a line piece by piece, and sets `asked` with the last."""
        size, latency = self.config.port_bytes, read_latency(self.config)
        m.submodules.l2_reads = reads = Rejoin(CORE, 8 * size, latency=latency)
        piece, ends_line = count_pieces(m, "l2_piece", size, fires(self.l2.request))
        burst = chosen.payload.burst
        asking = chosen.valid & burst.from_l2
        # L2 is not flushed, so it may answer a read that this block has forgotten.
        awaited = Signal(Doc(latency, "a bit for each cycle of a read's way"))
        m.d.sync += awaited.eq(Cat(fires(self.l2.request), awaited[:-1]))
        past_end = burst.line >= self.config.l2_bytes // LINE_BYTES
        m.d.comb += [
            self.outside.eq(asking & past_end & ~self.moved),
            self.l2.request.valid.eq(asking & ~past_end & reads.issue.ready),
            wrap(self.l2.request.payload, Cat(piece, burst.line) * size),
            asked.eq(ends_line),
            reads.issue.valid.eq(fires(self.l2.request)),
            reads.issue.payload.eq(chosen.payload.fetcher),
            reads.answer.valid.eq(self.l2.response.valid & awaited[-1]),
            reads.answer.payload.eq(self.l2.response.payload[: 8 * size]),
        ]
        return reads.o
