"""A core's kernel memory."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_BITS
from ..config import LINE_BYTES, MAX_KMEM_BYTES, Config
from ..counters import Counter
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import total, wrap
from ..sram import Sram
from ..widths import L2_ADDRESS_BITS, WORD_BITS

__all__ = ["BANKS", "KernelMemory", "KmemFillPort", "KmemPeekPort", "KmemReadPort"]

_BYTES = Counter("KmemBytes", 36, "Bytes written to KMem and read from it", per_core=True)

BANKS = 2  # of even and of odd lines
_ROW = range(MAX_KMEM_BYTES // LINE_BYTES // BANKS)
_WINDOW = Doc(KernelWindow, "the part of the stream that KMem holds")
_KEEP = Doc(STREAM_LINE_BITS, "the oldest line of the stream that the core will come back to")

# Each port as KMem's client sees it.
KmemFillPort = wiring.Signature(
    {
        "window": Out(_WINDOW),
        "fill": Out(Doc(1, "writes `line` at the end of the window")),
        "line": Out(Doc(LINE_BITS, "coefficients from KernelDMA")),
        "keep": In(_KEEP),
    }
)
KmemReadPort = wiring.Signature(
    {
        "window": In(_WINDOW),
        "keep": Out(_KEEP),
        "enable": Out(Doc(BANKS, "a bit for each bank to read")),
        "rows": Out(Doc(data.ArrayLayout(_ROW, BANKS), "where to read each bank")),
        "lines": In(Doc(data.ArrayLayout(LINE_BITS, BANKS), "what each bank read last")),
        "taken": In(Doc(1, "a peek reads the banks in this cycle")),
    }
)
KmemPeekPort = wiring.Signature(
    {
        "valid": Out(Doc(1, "the host reads a word")),
        "address": Out(Doc(L2_ADDRESS_BITS, "in bytes")),
        "word": In(Doc(WORD_BITS, "the answer, one cycle later")),
    }
)


class KernelMemory(wiring.Component):
    """Even and odd lines in two banks, so that two neighbours can be read at once.

    KernelDMA writes through `fill`, and the extractor reads through `read`. `peek` wins over it.

    Latency: one cycle. Throughput: one line in and two out a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.lines = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {"fill": In(KmemFillPort), "read": In(KmemReadPort), "peek": In(KmemPeekPort)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fill, read, peek = self.fill, self.read, self.peek
        m.submodules.even = even = Sram(width=LINE_BITS, depth=self.lines // BANKS)
        m.submodules.odd = odd = Sram(width=LINE_BITS, depth=self.lines // BANKS)

        filled = Signal(Doc(range(self.lines), "the line at the end of the window"))
        in_row, in_word = exact_log2(BANKS * LINE_BYTES), exact_log2(WORD_BITS // 8)
        m.d.comb += [
            wrap(filled, fill.window.origin + fill.window.stop),
            read.window.eq(fill.window),
            fill.keep.eq(read.keep),
            read.taken.eq(peek.valid),
        ]
        for parity, bank in enumerate((even, odd)):
            m.d.comb += [
                bank.write_enable.eq(fill.fill & (filled[0] == parity)),
                bank.write_address.eq(filled[1:]),
                bank.write_data.eq(fill.line),
                bank.read_enable.eq(read.enable[parity] | peek.valid),
                wrap(bank.read_address, Mux(peek.valid, peek.address[in_row:], read.rows[parity])),
                read.lines[parity].eq(bank.read_data),
            ]
        _BYTES.add(m, total([fill.fill, *read.enable]) * LINE_BYTES)

        # The host may peek between tasks, while the core is held in reset.
        peeked = Signal(Doc(1, "the banks answer a peek"), reset_less=True)
        index = Signal(Doc(in_row - in_word, "its word within the row"), reset_less=True)
        m.d.sync += peeked.eq(peek.valid)
        with m.If(peek.valid):
            m.d.sync += index.eq(peek.address[in_word:in_row])
        with m.If(peeked):
            row = Cat(even.read_data, odd.read_data)
            m.d.comb += peek.word.eq(row.word_select(index, WORD_BITS))
        return m
