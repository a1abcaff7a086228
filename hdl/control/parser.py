"""Turns the words of a descriptor into register writes."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..registers import HEADER, PACKET_LAYOUT, REGISTERS, field
from ..widths import REGISTER_ADDRESS_BITS, WORD_BITS
from .job import WORD_INDEX_BITS, WORD_SHIFT

__all__ = ["PacketParser", "ParserState"]

_DEPENDS = field("Header.Flags.TDE")
_OPTIONAL_WORD = REGISTERS["Header.Dependency"]


class ParserState(enum.Enum, shape=2):
    """What the next word is."""

    HEADER = 0
    PACKET = 1  # the word that opens one
    VALUE = 2
    STOPPED = 3


class PacketParser(wiring.Component):
    """Writes the header's ten or eleven words, then each packet's values to consecutive registers.

    `word` comes with `word_valid` and the number of `words_left` after it in its descriptor.
    `write_header` marks the header's writes. If the header or a packet would run past the end,
    `overrun` rises and the parser stops until a reset; `write_header` and `write_address` then
    tell which one it was.

    Latency: one cycle. Throughput: one word a cycle.
    """

    word_valid: In(Doc(1, "a word arrives"))
    word: In(Doc(WORD_BITS, "of a descriptor"))
    words_left: In(Doc(WORD_INDEX_BITS, "after it in its descriptor"))

    write_valid: Out(Doc(1, "a register is written in this cycle"))
    write_header: Out(Doc(1, "it is one of the header's"))
    write_address: Out(Doc(REGISTER_ADDRESS_BITS, "the register's byte address"))
    write_data: Out(Doc(WORD_BITS, "its new value"))
    overrun: Out(Doc(1, "the descriptor ended too soon"))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state = Signal(Doc(ParserState, "what the next word is"))
        address = Signal(
            Doc(REGISTER_ADDRESS_BITS, "where the next value goes"), init=HEADER.address
        )
        values_left = Signal(Doc(PACKET_LAYOUT["last"].width, "in the packet, after the next"))
        packet = PACKET_LAYOUT(self.word)
        long_header = Signal(Doc(1, "the header has an eleventh word"))
        opens_packet = Signal(Doc(1, "`word` gives a packet's count and first address"))
        m.d.comb += [
            opens_packet.eq(self.word_valid & (state == ParserState.PACKET)),
            self.overrun.eq(state == ParserState.STOPPED),
        ]

        def write(*, header: bool) -> None:
            m.d.sync += [
                self.write_valid.eq(1),
                self.write_header.eq(header),
                self.write_address.eq(address),
                self.write_data.eq(self.word),
                address.eq(address + 4),
            ]

        def close() -> None:
            with m.If(self.words_left == 0):
                m.d.sync += [state.eq(ParserState.HEADER), address.eq(HEADER.address)]
            with m.Else():
                m.d.sync += state.eq(ParserState.PACKET)

        m.d.sync += self.write_valid.eq(0)
        with m.If(self.word_valid & (state == ParserState.HEADER)):
            write(header=True)
            with m.If(address == _DEPENDS.address):
                m.d.sync += long_header.eq(self.word[_DEPENDS.lsb])
            with m.If(
                (address == _OPTIONAL_WORD) | ((address == _OPTIONAL_WORD - 4) & ~long_header)
            ):
                close()
            with m.Elif(self.words_left == 0):
                m.d.sync += state.eq(ParserState.STOPPED)

        with m.If(opens_packet):
            first = packet.word_address.shift_left(WORD_SHIFT)
            m.d.sync += [
                state.eq(ParserState.VALUE),
                address.eq(first),
                values_left.eq(packet.last),
                self.write_header.eq(0),
                self.write_address.eq(first),
            ]
            with m.If(packet.last >= self.words_left):
                m.d.sync += state.eq(ParserState.STOPPED)

        with m.If(self.word_valid & (state == ParserState.VALUE)):
            write(header=False)
            m.d.sync += values_left.eq(values_left - 1)
            with m.If(values_left == 0):
                close()
        return m
