"""Reads a run of words from DRAM."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_BITS, ReadPort

__all__ = ["FetchedWord", "Fetcher"]

_LINE_WORDS = LINE_BITS // 32
_WORD_BITS = exact_log2(_LINE_WORDS)
_BUFFER_LINES = 16  # a whole descriptor of Apple's, and 256 cycles' work for the parser


class FetchedWord(data.Struct):
    data: 32
    error: 1


class Fetcher(wiring.Component):
    """Streams the words from `address` up, reading only the lines that hold the first ones.

    `start` asks for `last_word + 1` words. The consumer counts them, and raises `last` as it takes
    the final one. Only then may the next run start.

    Latency: the memory's, plus three cycles. Throughput: one word a cycle.
    """

    start: In(1)
    address: In(32)
    last_word: In(9)
    read: Out(ReadPort)
    words: Out(stream.Signature(FetchedWord))
    last: In(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        request, response = self.read.request, self.read.response
        m.submodules.lines = lines = fifo.SyncFIFOBuffered(width=LINE_BITS + 1, depth=_BUFFER_LINES)

        lines_to_ask = Signal(6)
        lines_reserved = Signal(range(_BUFFER_LINES + 1))  # in flight or in the buffer
        column = Signal(_WORD_BITS)
        asked = request.valid & request.ready
        taken = self.words.valid & self.words.ready
        m.d.comb += [
            request.valid.eq((lines_to_ask != 0) & (lines_reserved != _BUFFER_LINES)),
            lines.w_en.eq(response.valid),
            lines.w_data.eq(Cat(response.payload.data, response.payload.error)),
            self.words.valid.eq(lines.r_rdy),
            self.words.payload.data.eq(lines.r_data[:LINE_BITS].word_select(column, 32)),
            self.words.payload.error.eq(lines.r_data[LINE_BITS]),
            lines.r_en.eq(taken & (self.last | column.all())),
        ]
        m.d.sync += lines_reserved.eq(lines_reserved + asked - lines.r_en)

        with m.If(taken):
            m.d.sync += column.eq(column + 1)
        with m.If(asked):
            m.d.sync += [
                request.payload.line.eq(request.payload.line + 1),
                lines_to_ask.eq(lines_to_ask - 1),
            ]
        with m.If(self.start):
            first_column = self.address[2:][:_WORD_BITS]
            m.d.sync += [
                request.payload.line.eq(self.address[2:][_WORD_BITS:]),
                lines_to_ask.eq((first_column + self.last_word)[_WORD_BITS:] + 1),
                column.eq(first_column),
            ]
        return m
