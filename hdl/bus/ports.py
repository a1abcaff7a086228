"""How the DMA engines talk to the AXI master."""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import LINE_BYTES

__all__ = ["LINE_BITS", "LineWrite", "ReadPort", "ReadRequest", "ReadResponse", "WritePort"]

LINE_BITS = 8 * LINE_BYTES


class ReadRequest(data.Struct):
    """One burst. The requester keeps it inside a 4 KiB page and has room for all of it."""

    line: 26  # the byte address over 64
    length: 4  # lines minus one
    tag: 4  # bursts with equal tags return in order


class ReadResponse(data.Struct):
    data: LINE_BITS
    tag: 4
    error: 1


class LineWrite(data.Struct):
    data: LINE_BITS
    strobe: LINE_BYTES
    line: 26


ReadPort = wiring.Signature(
    {
        "request": Out(stream.Signature(ReadRequest)),
        "response": In(stream.Signature(ReadResponse, always_ready=True)),
        "urgent": Out(1),  # the datapath is stalled for want of this engine's data
    }
)

WritePort = wiring.Signature(
    {
        "write": Out(stream.Signature(LineWrite)),
        "idle": In(1),  # every accepted write has been acknowledged
        "error": In(1),  # pulses when an acknowledgement reports an error
    }
)
