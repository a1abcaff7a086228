"""A core's kernel memory."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..config import LINE_BYTES, Config
from ..counters import Counter
from ..dma.kernel_fetcher import KernelWindow
from ..doc import Doc
from ..logic import named, total
from ..sram import Sram

__all__ = ["KernelMemory", "KmemReadPort"]

_BYTES = Counter("KmemBytes", 36, "Bytes written to KMem and read from it", per_core=True)

# As the reader sees it. Each bank's line stays on `lines` until that bank is read again.
KmemReadPort = wiring.Signature(
    {
        "enable": Out(2),
        "rows": Out(data.ArrayLayout(13, 2)),
        "lines": In(data.ArrayLayout(LINE_BITS, 2)),
        "taken": In(Doc(1, "someone else reads the banks in this cycle")),
    }
)


class KernelMemory(wiring.Component):
    """Even and odd lines in two banks, so that two neighbours can be read at once.

    `fill` writes `line` at the end of `window`. `read` is the extractor's port. `peek` wins over
    it, and puts the four bytes at `peek_address` on `word`.

    Latency: one cycle. Throughput: one line in and two out a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.lines = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "window": In(KernelWindow),
                "fill": In(1),
                "line": In(LINE_BITS),
                "read": In(KmemReadPort),
                "peek": In(1),
                "peek_address": In(21),
                "word": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.even = even = Sram(width=LINE_BITS, depth=self.lines // 2)
        m.submodules.odd = odd = Sram(width=LINE_BITS, depth=self.lines // 2)

        filled = named(m, "filled", (self.window.origin + self.window.stop)[:15])
        m.d.comb += self.read.taken.eq(self.peek)
        for parity, bank in enumerate((even, odd)):
            m.d.comb += [
                bank.write_enable.eq(self.fill & (filled[0] == parity)),
                bank.write_address.eq(filled[1:]),
                bank.write_data.eq(self.line),
                bank.read_enable.eq(self.read.enable[parity] | self.peek),
                bank.read_address.eq(Mux(self.peek, self.peek_address[7:], self.read.rows[parity])),
                self.read.lines[parity].eq(bank.read_data),
            ]

        _BYTES.add(m, total([self.fill, *self.read.enable]) * LINE_BYTES)

        peeked, index = Signal(reset_less=True), Signal(5, reset_less=True)
        m.d.sync += peeked.eq(self.peek)
        with m.If(self.peek):
            m.d.sync += index.eq(self.peek_address[2:])
        with m.If(peeked):
            m.d.comb += self.word.eq(Cat(even.read_data, odd.read_data).word_select(index, 32))
        return m
