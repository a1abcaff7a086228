"""From a core's coefficient stream to the coefficients of each step."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.lut import TABLE_LAYOUT
from ..config import Config
from ..cuts import buffered
from ..doc import Doc
from ..streams import Queue, Skid, Stage
from .commands import CoreSetup
from .decoder import KernelDecoder
from .issuer import CoefficientIssuer, IssuePort
from .kmem import kmem_read_port
from .l1 import TaggedBlock
from .prefetcher import KernelPrefetcher
from .runs import run_layout

__all__ = ["KernelExtractor"]


class KernelExtractor(wiring.Component):
    """For each operand on `i`, finds the coefficients that multiply it, and gives them on `o`.

        kmem -> prefetcher -> decoder -> queue of runs -> issuer

    Registers part each block from the next, so the decoder skips and jumps while the issuer
    still feeds the lanes.

    Latency: two cycles, or eight with `config.short_paths`. Throughput: one step a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(TaggedBlock)),
                "o": Out(IssuePort),
                "kmem": Out(kmem_read_port(config)),
                "table": Out(TABLE_LAYOUT),
                "has_table": Out(Doc(1, "the table is loaded")),
                "starved": Out(Doc(1, "a piece is missing, and the issuer has run dry")),
                "short": Out(Doc(1, "the stream ends before its last coefficient")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.prefetcher = prefetcher = KernelPrefetcher(self.config)
        m.submodules.decoder = decoder = KernelDecoder(self.config)
        m.submodules.runs = runs = Queue(run_layout(self.config), depth=2, reserved=True)
        m.submodules.issuer = issuer = CoefficientIssuer(self.config)
        connect(m, prefetcher.kmem, flipped(self.kmem))
        connect(m, decoder.pieces, prefetcher.decoder)
        connect(m, self._registered(m, "tag", flipped(self.i)), decoder.i)
        connect(m, decoder.o, runs.i)
        connect(m, self._registered(m, "run", runs.o), issuer.i)
        connect(m, issuer.o, flipped(self.o))
        m.d.comb += [
            decoder.setup.eq(self.setup),
            issuer.setup.eq(self.setup),
            issuer.palette.eq(decoder.palette),
            self.table.eq(decoder.table),
            self.has_table.eq(decoder.has_table),
            self.starved.eq(decoder.starved & ~issuer.i.valid),
            self.short.eq(decoder.short),
        ]
        return m

    def _registered(self, m: Module, name: str, i: Any) -> Any:
        """With short paths, neither the payload nor `ready` runs through to the queue."""
        i = buffered(m, f"{name}_skid", i, Skid, self.config)
        return buffered(m, name, i, Stage, self.config)
