"""Keeps the next two pieces of a core's coefficient stream in front of its decoder."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import piece_bits
from ..config import Config
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import named, wrap
from .kmem import BANKS, kmem_read_port

__all__ = ["KernelPrefetcher", "prefetch_port"]


def prefetch_port(config: Config) -> wiring.Signature:
    """As the decoder sees it."""
    number = STREAM_LINE_BITS + piece_bits(config.port_bytes)
    held = data.StructLayout(
        {
            "data": Doc(8 * config.port_bytes, "the piece, if it is valid"),
            "number": Doc(number, "its place in the stream"),
            "valid": Doc(1, "the bank holds a piece of this stream"),
        }
    )
    return wiring.Signature(
        {
            "position": Out(Doc(number, "the piece to hold, with the one after it")),
            "keep": Out(Doc(STREAM_LINE_BITS, "the oldest line that will be read again")),
            "held": In(Doc(data.ArrayLayout(held, BANKS), "a piece from each bank")),
            "bank": In(Doc(1, "the one for the piece at `position`")),
            "window": In(Doc(KernelWindow, "the part of the stream that KMem holds")),
        }
    )


class KernelPrefetcher(wiring.Component):
    """Reads the two pieces that the `decoder` wants from `kmem`, once that has their lines.

    Each is held, at the index of its bank, until the decoder moves past it. The position and the
    held pieces are both registers, so no path leads from KMem's addressing to the decoder or back.

    Latency: one cycle from a new position. Throughput: one piece a cycle, or two after a jump.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {"decoder": In(prefetch_port(config)), "kmem": Out(kmem_read_port(config))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        decoder, window = self.decoder, self.kmem.window
        bits, in_line = len(decoder.position), piece_bits(self.config.port_bytes)
        origin = window.origin.shift_left(in_line)
        m.d.comb += [
            decoder.window.eq(window),
            decoder.bank.eq(decoder.position[0] ^ origin[0]),
            self.kmem.keep.eq(decoder.keep),
        ]
        for bank, name in enumerate(("even", "odd")):
            number = Signal(Doc(bits, "of the piece that it holds"), name=f"{name}_number")
            valid = Signal(Doc(1, "it holds one"), name=f"{name}_valid")
            wanted = (decoder.position + (decoder.bank ^ bank))[:bits]
            wanted = named(m, f"{name}_wanted", wanted, "the piece")
            line = wanted[in_line:]
            present = (line >= window.first) & (line < window.stop) & (line < window.lines)
            reads = named(
                m, f"{name}_reads", present & ~(valid & (number == wanted)), "it reads KMem"
            )
            m.d.comb += [
                self.kmem.enable[bank].eq(reads),
                wrap(self.kmem.rows[bank], (origin + wanted)[1:]),
                decoder.held[bank].data.eq(self.kmem.pieces[bank]),
                decoder.held[bank].number.eq(number),
                decoder.held[bank].valid.eq(valid),
            ]
            with m.If(self.kmem.taken):
                m.d.sync += valid.eq(0)
            with m.Elif(reads):
                m.d.sync += [valid.eq(1), number.eq(wanted)]
        return m
