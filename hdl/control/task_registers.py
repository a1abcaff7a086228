"""The registers that a descriptor writes."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..registers import BLOCKS, DESCRIPTOR_LAYOUT, HEADER
from ..widths import REGISTER_ADDRESS_BITS, WORD_BITS
from .host_port import span, within

__all__ = ["TaskRegisters"]


class TaskRegisters(wiring.Component):
    """Holds the next task's registers while the datapath runs from its own copy.

    `unknown` tells that the present write names no register; only the header reaches the header's
    own words. `clear` zeroes them all and wins over a write. They need no other reset.

    Latency: one cycle. Throughput: one write a cycle.
    """

    clear: In(Doc(1, "zeroes the registers"))
    write_valid: In(Doc(1, "a register is written"))
    write_header: In(Doc(1, "it is one of the header's"))
    write_address: In(Doc(REGISTER_ADDRESS_BITS, "its byte address"))
    write_data: In(Doc(WORD_BITS, "its new value"))
    unknown: Out(Doc(1, "the write names no register"))
    registers: Out(DESCRIPTOR_LAYOUT)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        words: dict[int, Signal] = {}
        for block in HEADER, *BLOCKS:
            names = {address: name for name, address in block.addresses.items()}
            addresses = span(block)[::4]
            for address in addresses:
                name = names[address].translate(str.maketrans(".[", "__", "]"))
                words[address] = Signal(Doc(WORD_BITS, names[address]), name=name, reset_less=True)
            m.d.comb += self.registers[block.name].eq(Cat(words[at] for at in addresses))

        known = Cat(within(self.write_address, span(block)) for block in BLOCKS).any()
        m.d.comb += self.unknown.eq(self.write_valid & ~self.write_header & ~known)

        with m.If(self.clear):
            m.d.sync += [word.eq(0) for word in words.values()]
        with m.Elif(self.write_valid & ~self.unknown), m.Switch(self.write_address):
            for address, word in words.items():
                with m.Case(address):
                    m.d.sync += word.eq(self.write_data)
        return m
