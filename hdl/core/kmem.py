"""A core's kernel memory."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LINE_BITS
from ..config import LINE_BYTES, Config
from ..dma.kernel_lane import KernelWindow
from ..logic import named
from ..sram import Sram

__all__ = ["KernelMemory"]


class KernelMemory(wiring.Component):
    """Even and odd lines in two banks, so that four bytes can be read at any address.

    `fill` writes `line` at the end of `window`. `read` takes the bytes at `position` in the
    stream; `peek` wins over it, and takes those at `peek_address` in the memory itself. They are
    on `word` one cycle later. Throughput: one line in and one word out a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.lines = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "window": In(KernelWindow),
                "fill": In(1),
                "line": In(LINE_BITS),
                "read": In(1),
                "position": In(32),
                "peek": In(1),
                "peek_address": In(21),
                "word": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.even = even = Sram(width=LINE_BITS, depth=self.lines // 2)
        m.submodules.odd = odd = Sram(width=LINE_BITS, depth=self.lines // 2)

        in_ring = self.position + self.window.origin * LINE_BYTES
        address = named(m, "address", Mux(self.peek, self.peek_address, in_ring)[:21])
        filled = named(m, "filled", (self.window.origin + self.window.stop)[:15])
        for parity, bank in enumerate((even, odd)):
            m.d.comb += [
                bank.write_enable.eq(self.fill & (filled[0] == parity)),
                bank.write_address.eq(filled[1:]),
                bank.write_data.eq(self.line),
                bank.read_enable.eq(self.read | self.peek),
                bank.read_address.eq((address[6:] + (1 - parity))[1:]),
            ]

        offset = Signal(7, reset_less=True)
        with m.If(self.read | self.peek):
            m.d.sync += offset.eq(address)
        both = Cat(even.read_data, odd.read_data, even.read_data[:24])
        m.d.comb += self.word.eq(both.bit_select(Cat(Const(0, 3), offset), 32))
        return m
