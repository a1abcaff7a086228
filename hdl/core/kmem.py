"""A core's kernel memory. Its words are as wide as the port to DRAM: each is a piece of a line."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import piece_bits
from ..config import MAX_KMEM_BYTES, Config
from ..counters import Counter
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import total, wrap
from ..sram import Sram
from ..widths import L2_ADDRESS_BITS, WORD_BITS

__all__ = ["BANKS", "KernelMemory", "KmemPeekPort", "kmem_fill_port", "kmem_read_port"]

_BYTES = Counter("KmemBytes", 36, "Bytes written to KMem and read from it", per_core=True)

BANKS = 2  # of even and of odd pieces
_WINDOW = Doc(KernelWindow, "the part of the stream that KMem holds")
_KEEP = Doc(STREAM_LINE_BITS, "the oldest line of the stream that the core will come back to")


# Each port as KMem's client sees it.
def kmem_fill_port(config: Config) -> wiring.Signature:
    return wiring.Signature(
        {
            "window": Out(_WINDOW),
            "fill": Out(Doc(1, "writes `data` to the line at the end of the window")),
            "piece": Out(Doc(piece_bits(config.port_bytes), "of that line")),
            "data": Out(Doc(8 * config.port_bytes, "coefficients from KernelDMA")),
            "keep": In(_KEEP),
        }
    )


def kmem_read_port(config: Config) -> wiring.Signature:
    rows = data.ArrayLayout(range(MAX_KMEM_BYTES // config.port_bytes // BANKS), BANKS)
    pieces = data.ArrayLayout(8 * config.port_bytes, BANKS)
    return wiring.Signature(
        {
            "window": In(_WINDOW),
            "keep": Out(_KEEP),
            "enable": Out(Doc(BANKS, "a bit for each bank to read")),
            "rows": Out(Doc(rows, "where to read each bank")),
            "pieces": In(Doc(pieces, "what each bank read last")),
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
    """Even and odd pieces in two banks, so that two neighbours can be read at once.

    KernelDMA writes through `fill`, and the extractor reads through `read`. `peek` wins over it.

    Latency: one cycle. Throughput: one piece in and two out a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "fill": In(kmem_fill_port(config)),
                "read": In(kmem_read_port(config)),
                "peek": In(KmemPeekPort),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fill, read, peek, size = self.fill, self.read, self.peek, self.config.port_bytes
        pieces = self.config.kmem_bytes // size
        m.submodules.even = even = Sram(width=8 * size, depth=pieces // BANKS)
        m.submodules.odd = odd = Sram(width=8 * size, depth=pieces // BANKS)

        filled = Signal(Doc(range(pieces), "the piece at the end of the window"))
        in_row, in_word = exact_log2(BANKS * size), exact_log2(WORD_BITS // 8)
        m.d.comb += [
            wrap(filled, Cat(fill.piece, fill.window.origin + fill.window.stop)),
            read.window.eq(fill.window),
            fill.keep.eq(read.keep),
            read.taken.eq(peek.valid),
        ]
        for parity, bank in enumerate((even, odd)):
            m.d.comb += [
                bank.write_enable.eq(fill.fill & (filled[0] == parity)),
                bank.write_address.eq(filled[1:]),
                bank.write_data.eq(fill.data),
                bank.read_enable.eq(read.enable[parity] | peek.valid),
                wrap(bank.read_address, Mux(peek.valid, peek.address[in_row:], read.rows[parity])),
                read.pieces[parity].eq(bank.read_data),
            ]
        _BYTES.add(m, total([fill.fill, *read.enable]) * size)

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
