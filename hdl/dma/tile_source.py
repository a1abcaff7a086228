"""TileDMASrc: a loader for each of the two sources, behind one read port."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import ReadPort, ReadRequest
from ..config import MAX_TILE_IN_FLIGHT, Config
from ..geometry import Source, Sweep
from ..interface import Tuning
from ..l2.memory import L2Write
from ..l2.ring import RingPort
from ..logic import named
from ..registers import Placement
from ..streams import Stage, fires
from .tile_loader import TileLoader

__all__ = ["TileDmaSource"]


class TileDmaSource(wiring.Component):
    """Loads whichever of the two `sources` come by DMA, while `run` is set.

    Each source has its `sweeps`, `l2` and `rings` entry, and its bit of `outside` and `failed`:
    see `TileLoader`. The loaders take turns on `dram` and share one limit on lines in flight.
    `done` rises when both have finished.

    Throughput: `tuning.tile_in_flight` lines for each round trip to memory.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "run": In(1),
                "tuning": In(Tuning),
                "sweeps": In(Sweep).array(2),
                "sources": In(Source).array(2),
                "starved": In(1),  # an engine is waiting for a row
                "dram": Out(ReadPort),
                "l2": Out(stream.Signature(L2Write)).array(2),
                "rings": Out(RingPort).array(2),
                "outside": Out(2),
                "failed": Out(2),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        response = self.dram.response
        loaders, finished = [TileLoader(self.config) for _ in self.sources], Signal(2)
        for index, loader in enumerate(loaders):
            unused = self.sources[index].placement != Placement.DMA
            m.submodules[f"source{index + 1}"] = ResetInserter(unused)(loader)
            connect(m, loader.l2, flipped(self.l2[index]))
            connect(m, loader.ring, flipped(self.rings[index]))
            m.d.comb += [
                loader.sweep.eq(self.sweeps[index]),
                loader.source.eq(self.sources[index]),
                loader.tuning.eq(self.tuning),
                loader.response.valid.eq(response.valid & (response.payload.tag == index)),
                loader.response.payload.eq(response.payload.data),
                self.outside[index].eq(loader.outside),
                self.failed[index].eq(loader.response.valid & response.payload.error),
                finished[index].eq(unused | loader.done),
            ]
        m.d.comb += [self.done.eq(finished.all()), self.dram.urgent.eq(self.starved)]

        m.submodules.chosen = chosen = Stage(ReadRequest, arbitrated=True)
        first, second = (loader.request for loader in loaders)
        seconds_turn = Signal()
        in_flight = Signal(range(MAX_TILE_IN_FLIGHT + 1))
        picks_second = named(m, "picks_second", second.valid & (seconds_turn | ~first.valid))
        burst = chosen.i.payload
        fits = named(m, "fits", in_flight + burst.length < self.tuning.tile_in_flight)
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
        m.d.sync += in_flight.eq(in_flight + asked - response.valid)
        return ResetInserter(~self.run)(m)
