"""From a core's coefficient stream to the coefficients of each step."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.lut import TABLE_WORDS
from ..config import Config
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..streams import Queue
from .commands import CoreSetup
from .decoder import KernelDecoder, Run
from .issuer import CoefficientIssuer, Coefficients
from .kmem import KmemReadPort
from .l1 import TaggedBlock
from .prefetcher import KernelPrefetcher

__all__ = ["KernelExtractor"]


class KernelExtractor(wiring.Component):
    """For each operand on `i`, finds the coefficients that multiply it, and gives them on `o`.

        kmem -> prefetcher -> decoder -> queue of runs -> issuer

    Registers part each block from the next, so the decoder skips and jumps while the issuer
    still feeds the lanes. The other ports are those of the three blocks. `starved` is set only
    when the issuer has run dry too.

    Latency: two cycles. Throughput: one step a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(TaggedBlock)),
                "o": Out(Coefficients),
                "can_open": In(1),
                "opened": Out(1),
                "term_done": Out(1),
                "window": In(KernelWindow),
                "keep": Out(STREAM_LINE_BITS),
                "kmem": Out(KmemReadPort),
                "table": Out(data.ArrayLayout(16, TABLE_WORDS)),
                "has_table": Out(1),
                "starved": Out(1),
                "short": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.prefetcher = prefetcher = KernelPrefetcher()
        m.submodules.decoder = decoder = KernelDecoder(self.config)
        m.submodules.runs = runs = Queue(Run, depth=2, reserved=True)
        m.submodules.issuer = issuer = CoefficientIssuer()
        connect(m, prefetcher.kmem, flipped(self.kmem))
        connect(m, flipped(self.i), decoder.i)
        connect(m, decoder.o, runs.i)
        connect(m, runs.o, issuer.i)
        m.d.comb += [
            prefetcher.window.eq(self.window),
            prefetcher.position.eq(decoder.position),
            decoder.setup.eq(self.setup),
            decoder.window.eq(self.window),
            decoder.held.eq(prefetcher.held),
            issuer.setup.eq(self.setup),
            issuer.palette.eq(decoder.palette),
            issuer.can_open.eq(self.can_open),
            self.o.eq(issuer.o),
            self.opened.eq(issuer.opened),
            self.term_done.eq(issuer.term_done),
            self.keep.eq(decoder.keep),
            self.table.eq(decoder.table),
            self.has_table.eq(decoder.has_table),
            self.starved.eq(decoder.starved & ~runs.o.valid),
            self.short.eq(decoder.short),
        ]
        return m
