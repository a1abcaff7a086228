"""Reads a run of words from DRAM."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_BITS, count_pieces, in_lines, read_port
from ..config import LINE_BYTES
from ..doc import Doc
from ..logic import wrap
from ..streams import fires
from ..widths import DRAM_ADDRESS_BITS, WORD_BITS
from .job import WORD_INDEX_BITS, WORD_SHIFT

__all__ = ["FetchedWord", "Fetcher"]

_COLUMN_BITS = exact_log2(LINE_BITS // WORD_BITS)
_BUFFER_LINES = 16  # a whole descriptor of Apple's, and 256 cycles' work for the parser


class FetchedWord(data.Struct):
    data: Doc(WORD_BITS, "a word of a descriptor")
    error: Doc(1, "memory could not supply it")


class Fetcher(wiring.Component):
    """Streams the words from `address` up, reading only the lines that hold the first ones.

    `start` asks for `last_word + 1` words. The consumer counts them, and raises `last` as it takes
    the final one. Only then may the next run start.

    Latency: the memory's, plus three cycles. Throughput: one word a cycle.
    """

    def __init__(self, *, port_bytes: int = LINE_BYTES) -> None:
        self.port_bytes = port_bytes
        super().__init__(
            {
                "start": In(Doc(1, "begins a run")),
                "address": In(Doc(DRAM_ADDRESS_BITS, "of its first word")),
                "last_word": In(Doc(WORD_INDEX_BITS, "its words, less one")),
                "read": Out(read_port(port_bytes)),
                "words": Out(stream.Signature(FetchedWord)),
                "last": In(Doc(1, "the word on offer ends the run")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        request, response, bits = self.read.request, self.read.response, 8 * self.port_bytes
        depth = _BUFFER_LINES * LINE_BITS // bits
        m.submodules.pieces = pieces = fifo.SyncFIFOBuffered(width=bits + 1, depth=depth)
        piece, frees_line = count_pieces(m, "piece", self.port_bytes, pieces.r_en)

        lines_to_ask = Signal(Doc(WORD_INDEX_BITS - _COLUMN_BITS + 1, "of the run"))
        lines_reserved = Signal(Doc(range(_BUFFER_LINES + 1), "in flight or in the buffer"))
        column = Signal(Doc(_COLUMN_BITS, "the next word's place in its line"))
        within_piece = column[: _COLUMN_BITS - len(piece)]
        taken = fires(self.words)

        # A run may start and end inside a line, whose other pieces are dropped.
        ended = Signal(Doc(1, "a run ended in the buffer's oldest line"))
        trails = ended & (piece != 0)
        wanted = ~trails & (piece == column[len(within_piece) :])
        m.d.sync += ended.eq(trails | taken & self.last)
        m.d.comb += [
            request.valid.eq((lines_to_ask != 0) & (lines_reserved != _BUFFER_LINES)),
            pieces.w_en.eq(response.valid),
            pieces.w_data.eq(Cat(response.payload.data, response.payload.error)),
            self.words.valid.eq(pieces.r_rdy & wanted),
            self.words.payload.data.eq(pieces.r_data[:bits].word_select(within_piece, WORD_BITS)),
            self.words.payload.error.eq(pieces.r_data[bits]),
            pieces.r_en.eq(taken & (self.last | within_piece.all()) | pieces.r_rdy & ~wanted),
        ]
        m.d.sync += lines_reserved.eq(lines_reserved + fires(request) - frees_line)

        with m.If(taken):
            m.d.sync += column.eq(column + 1)
        with m.If(fires(request)):
            m.d.sync += [
                wrap(request.payload.line, request.payload.line + 1),
                lines_to_ask.eq(lines_to_ask - 1),
            ]
        with m.If(self.start):
            first_column = self.address[WORD_SHIFT:][:_COLUMN_BITS]
            m.d.sync += [
                request.payload.line.eq(in_lines(self.address)),
                wrap(lines_to_ask, (first_column + self.last_word)[_COLUMN_BITS:] + 1),
                column.eq(first_column),
            ]
        return m
