"""How the DMA engines talk to the AXI master.

They ask for whole lines. A line moves in pieces of `port_bytes`, lowest address first.
"""

from typing import Any

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import LINE_BYTES, MAX_BURST_LINES
from ..doc import Doc
from ..widths import CORE, DRAM_ADDRESS_BITS

__all__ = [
    "BURST_LINES",
    "LINE_ADDRESS_BITS",
    "LINE_BITS",
    "LINE_SHIFT",
    "ReadRequest",
    "count_pieces",
    "in_lines",
    "piece_bits",
    "read_port",
    "write_layout",
    "write_port",
]

LINE_BITS: Any = 8 * LINE_BYTES
LINE_SHIFT: Any = exact_log2(LINE_BYTES)
LINE_ADDRESS_BITS: Any = DRAM_ADDRESS_BITS - LINE_SHIFT
BURST_LINES: Any = range(MAX_BURST_LINES + 1)

_TAG: Any = Doc(CORE, "the asker within its engine; bursts with equal tags return in order")


class ReadRequest(data.Struct):
    """One burst. The requester keeps it inside a 4 KiB page and has room for all of it."""

    line: Doc(LINE_ADDRESS_BITS, "the byte address over 64")
    length: Doc(range(MAX_BURST_LINES), "lines minus one")
    tag: _TAG


def read_port(port_bytes: int) -> wiring.Signature:
    response = {
        "data": Doc(8 * port_bytes, "the next piece of a line"),
        "tag": _TAG,
        "error": Doc(1, "memory could not supply it"),
    }
    return wiring.Signature(
        {
            "request": Out(stream.Signature(ReadRequest)),
            "response": In(stream.Signature(data.StructLayout(response), always_ready=True)),
            "urgent": Out(Doc(1, "the datapath is stalled for want of this engine's data")),
        }
    )


def write_layout(port_bytes: int) -> data.StructLayout:
    return data.StructLayout(
        {
            "data": Doc(8 * port_bytes, "one piece of a line"),
            "strobe": Doc(port_bytes, "a bit for each byte to write"),
            "address": Doc(DRAM_ADDRESS_BITS, "of the piece's first byte"),
        }
    )


def write_port(port_bytes: int) -> wiring.Signature:
    """The writer zeroes the bytes that have no strobe, because the bus shows them as they come."""
    return wiring.Signature(
        {
            "write": Out(stream.Signature(write_layout(port_bytes))),
            "idle": In(Doc(1, "every accepted write has been acknowledged")),
            "error": In(Doc(1, "pulses when an acknowledgement reports an error")),
        }
    )


def in_lines(size: Value) -> Value:
    """An address or a stride in DRAM, which is always a whole number of lines."""
    return size[LINE_SHIFT:DRAM_ADDRESS_BITS]


def piece_bits(port_bytes: int) -> int:
    """Of a piece's number within its line."""
    return exact_log2(LINE_BYTES // port_bytes)


def count_pieces(m: Module, name: str, port_bytes: int, moves: Value) -> tuple[Value, Value]:
    """For pieces that pass whenever `moves`: which of its line is next, and whether a line ends."""
    if port_bytes == LINE_BYTES:
        return Const(0, 0), moves
    piece = Signal(Doc(piece_bits(port_bytes), "the next piece of the line"), name=name)
    m.d.sync += piece.eq(piece + moves)
    return piece, moves & piece.all()
