"""The wrapper around every large memory, which an integrator can swap for a macro."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

__all__ = ["Sram"]


class Sram(wiring.Component):
    """A memory with one write port and one synchronous read port.

    `write_enable` has one bit for each `granularity` bits of a word. `read_data` holds the word
    at `read_address` from the cycle after `read_enable` until the next read. Reading a word as it
    is written gives the old one. Nothing relies on the contents at power-up.

    A platform with an `sram` method supplies its own implementation.
    """

    def __init__(self, *, width: int, depth: int, granularity: int | None = None) -> None:
        self.width = width
        self.depth = depth
        self.granularity = granularity or width
        super().__init__(
            {
                "write_enable": In(width // self.granularity),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "read_enable": In(1),
                "read_address": In(range(depth)),
                "read_data": Out(width),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "sram"):
            return platform.sram(self)

        m = Module()
        m.submodules.words = words = memory.Memory(shape=self.width, depth=self.depth, init=[])
        write = words.write_port(granularity=self.granularity)
        read = words.read_port()
        m.d.comb += [
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
            read.en.eq(self.read_enable),
            read.addr.eq(self.read_address),
            self.read_data.eq(read.data),
        ]
        return m
