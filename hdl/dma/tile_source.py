"""TileDMASrc: two loaders behind one read port."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import ReadRequest, count_pieces, read_port
from ..config import MAX_TILE_IN_FLIGHT, Config
from ..doc import Doc
from ..geometry import WHOLE_ROWS, Source, Sweep, by_dma
from ..interface import Tuning
from ..l2.memory import l2_write_layout
from ..l2.ring import RingPort
from ..logic import named
from ..registers import Placement
from ..streams import Stage, fires
from .tile_loader import TileLoader

__all__ = ["SOURCES", "TileDmaSource"]

SOURCES = 2


class TileDmaSource(wiring.Component):
    """Loads whichever of the two `sources` come by DMA, while `run` is set.

    Each source has its `sweeps`, `l2` and `rings` entry: see `TileLoader`. The loaders take turns
    on `dram` and share one limit on lines in flight. `done` rises when both have finished, and a
    source's bit of `failed` after an error from memory.

    While `ahead` is set, the sources are the next task's. They are fetched as far as the loaders'
    FIFOs reach, and the running task sees its own as complete.

    Throughput: `tuning.tile_in_flight` lines for each round trip to memory.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "run": In(Doc(1, "the loaders are held in reset without it")),
                "ahead": In(Doc(1, "the sources are the next task's")),
                "tuning": In(Tuning),
                "sweeps": In(Sweep).array(SOURCES),
                "sources": In(Source).array(SOURCES),
                "starved": In(Doc(1, "an engine is waiting for a row")),
                "dram": Out(read_port(config.port_bytes)),
                "l2": Out(stream.Signature(l2_write_layout(config))).array(SOURCES),
                "rings": Out(RingPort).array(SOURCES),
                "moved": Out(Doc(1, "a line's last piece arrives")),
                "failed": Out(Doc(SOURCES, "a bit for each source that memory could not supply")),
                "done": Out(Doc(1, "the running task's sources are all in L2")),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        response = self.dram.response
        loaders = [TileLoader(self.config) for _ in self.sources]
        finished = Signal(Doc(SOURCES, "a bit for each source that is loaded"))
        failed = Signal(Doc(SOURCES, "a bit for each that met an error"))
        lines_end = []
        for index, (loader, source) in enumerate(zip(loaders, self.sources, strict=True)):
            unused = named(m, f"source{index + 1}_unused", ~by_dma(source), "it is not in DRAM")
            m.submodules[f"source{index + 1}"] = ResetInserter(unused)(loader)
            connect(m, loader.l2, flipped(self.l2[index]))
            connect(m, loader.ring, flipped(self.rings[index]))
            m.d.comb += [
                self.rings[index].complete.eq(loader.ring.complete | self.ahead),
                loader.sweep.eq(self.sweeps[index]),
                loader.source.eq(source),
                loader.tuning.eq(self.tuning),
                loader.hold.eq(self.ahead),
                loader.response.valid.eq(response.valid & (response.payload.tag == index)),
                loader.response.payload.eq(response.payload.data),
                finished[index].eq(~by_dma(source) | loader.done),
            ]
            with m.If(source.placement == Placement.KEPT):
                self._sweep_everything(m, loader.sweep)
            with m.If(loader.response.valid & response.payload.error):
                m.d.sync += failed[index].eq(1)
            name, arrives = f"source{index + 1}_piece", loader.response.valid
            lines_end.append(count_pieces(m, name, self.config.port_bytes, arrives)[1])
        m.d.comb += [
            self.moved.eq(Cat(lines_end).any()),
            self.done.eq(finished.all() | self.ahead),
            self.failed.eq(Mux(self.ahead, 0, failed)),
            self.dram.urgent.eq(self.starved),
        ]
        self._take_turns(m, *(loader.request for loader in loaders))
        return ResetInserter(~self.run)(m)

    def _sweep_everything(self, m: Module, sweep: Sweep) -> None:
        """A kept source arrives whole, whatever part of it the task reads."""
        m.d.comb += [
            sweep.planes.eq(1),
            sweep.strip_width.eq(WHOLE_ROWS),
            sweep.x.eq(0),
            sweep.x.output.eq(WHOLE_ROWS - 1),
            sweep.x.kernel.eq(1),
        ]

    def _take_turns(self, m: Module, first: Any, second: Any) -> None:
        m.submodules.chosen = chosen = Stage(ReadRequest, arbitrated=True)
        seconds_turn = Signal(Doc(1, "the second loader wins if both ask"))
        in_flight = Signal(Doc(range(MAX_TILE_IN_FLIGHT + 1), "lines asked for and awaited"))
        picks_second = named(
            m, "picks_second", second.valid & (seconds_turn | ~first.valid), "its burst is next"
        )
        burst = chosen.i.payload
        fits = named(
            m, "fits", in_flight + burst.length < self.tuning.tile_in_flight, "under the limit"
        )
        m.d.comb += [
            burst.line.eq(Mux(picks_second, second.payload.line, first.payload.line)),
            burst.length.eq(Mux(picks_second, second.payload.length, first.payload.length)),
            burst.tag.eq(picks_second),
            chosen.i.valid.eq((first.valid | second.valid) & fits),
            first.ready.eq(fires(chosen.i) & ~picks_second),
            second.ready.eq(fires(chosen.i) & picks_second),
        ]
        connect(m, chosen.o, flipped(self.dram.request))
        with m.If(fires(chosen.i)):
            m.d.sync += seconds_turn.eq(~picks_second)
        asked = Mux(fires(chosen.i), burst.length + 1, 0)
        m.d.sync += in_flight.eq(in_flight + asked - self.moved)
