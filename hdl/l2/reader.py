"""Reads runs of a source's elements out of L2."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..fp16 import Float16, widen_byte
from ..geometry import Source, Strip, Sweep, first_staged_column, is_staged, size_shift
from ..logic import clamp, low_bits, named
from ..registers import Format
from ..streams import Rejoin, Stage, fires
from .memory import ADDRESS_BITS, READ_BITS, READ_LATENCY, L2ReadPort
from .ring import SEQUENCE_BITS, RingCursor, RingPort, distance, strip_sequence

__all__ = ["RowReader", "row_layout", "row_request_layout"]


def row_request_layout(tag: ShapeLike) -> data.StructLayout:
    return data.StructLayout(
        {
            "strip": Strip,
            "channel": 18,
            "y": signed(18),  # input coordinates, which may lie in the padding
            "x": signed(18),
            "count": 6,  # elements wanted, a stride apart; zero only passes the tag along
            "oldest_y": signed(18),  # rows above this one will not be read again
            "last": 1,
            "tag": tag,
        }
    )


def row_layout(tag: ShapeLike, elements: int) -> data.StructLayout:
    return data.StructLayout({"elements": data.ArrayLayout(Float16, elements), "tag": tag})


class RowReader(wiring.Component):
    """Turns coordinates on `i` into elements on `o`, wherever in L2 the source lies.

    For a staged source it waits on `ring` until the row has arrived, with `starved` set, and
    frees the rows that are done with. Elements outside the source read as `padding`. Integers
    come out as the lanes take them. `outside` reports an element past the end of L2.

    Latency: seven cycles. Throughput: one request a cycle.
    """

    def __init__(self, config: Config, *, tag: ShapeLike, elements: int) -> None:
        self.config = config
        self.tag = tag
        self.elements = elements
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "padding": In(16),
                "i": In(stream.Signature(row_request_layout(tag))),
                "o": Out(stream.Signature(row_layout(tag, elements))),
                "l2": Out(L2ReadPort),
                "ring": In(RingPort),
                "starved": Out(1),
                "outside": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._deliver(m, self._read(m, self._address(m, self._clip(m))))
        return m

    def _ticket(self) -> data.StructLayout:
        """What a request carries down the pipeline besides its address."""
        return data.StructLayout(
            {
                "first": 6,  # the elements that lie inside the source
                "stop": 6,
                "needed": SEQUENCE_BITS,  # the ring must be filled up to here
                "oldest": SEQUENCE_BITS,
                "last": 1,
                "tag": self.tag,
            }
        )

    def _clip(self, m: Module) -> Any:
        """Finds the part of the run that lies inside the source, and its place in the ring."""
        layout = {"group": 13, "channel": 17, "y": 15, "column": signed(18)}
        layout |= {"sequence": SEQUENCE_BITS, "ticket": self._ticket()}
        m.submodules.clipped = stage = Stage(data.StructLayout(layout))
        source, request, clipped = self.source, self.i.payload, stage.i.payload
        stride2 = self.sweep.x.stride2

        base = strip_sequence(m, request.strip, source.staged_rows, taken=fires(self.i))
        inside = (request.y >= 0) & (request.y < source.height)
        inside &= request.channel < source.channels
        first = named(m, "first", (stride2 - request.x) >> stride2)
        stop = named(m, "stop", (source.width + stride2 - request.x) >> stride2)
        rows_needed = named(m, "rows_needed", Mux(request.count, request.y + 1, 0))
        origin = first_staged_column(self.sweep, source, request.strip)
        m.d.comb += [
            stage.i.valid.eq(self.i.valid),
            self.i.ready.eq(stage.i.ready),
            clipped.group.eq(request.strip.group),
            clipped.channel.eq(request.channel),
            clipped.y.eq(request.y),
            clipped.column.eq(request.x - origin),
            clipped.sequence.eq(base + request.y),
            clipped.ticket.first.eq(clamp(first, request.count)),
            clipped.ticket.stop.eq(Mux(inside, clamp(stop, request.count), 0)),
            clipped.ticket.needed.eq(base + clamp(rows_needed, source.staged_rows)),
            clipped.ticket.oldest.eq(base + clamp(request.oldest_y, source.staged_rows)),
            clipped.ticket.last.eq(request.last),
            clipped.ticket.tag.eq(request.tag),
        ]
        return stage.o

    def _address(self, m: Module, i: Any) -> Any:
        """Multiplies out the strides in one stage and adds them up in the next."""
        parts = ("base", "group", "channel", "row")
        terms_layout = dict.fromkeys(parts, ADDRESS_BITS) | {"ticket": self._ticket()}
        m.submodules.terms = terms = Stage(data.StructLayout(terms_layout))
        m.submodules.cursor = cursor = RingCursor()
        source, clipped, l2 = self.source, i.payload, self.source.l2

        empty = clipped.ticket.stop <= clipped.ticket.first
        located = named(m, "located", ~is_staged(source) | empty | cursor.known)
        row = named(m, "row", Mux(is_staged(source) & ~empty, cursor.slot, clipped.y))
        m.d.comb += [
            cursor.rows.eq(source.ring_rows),
            cursor.follow.eq(i.valid & is_staged(source)),
            cursor.oldest.eq(clipped.ticket.oldest),
            cursor.sequence.eq(clipped.sequence),
            terms.i.valid.eq(i.valid & located),
            i.ready.eq(terms.i.ready & located),
            terms.i.payload.base.eq(l2.base + (clipped.column << size_shift(source))),
            terms.i.payload.group.eq(clipped.group * l2.group[:21]),
            terms.i.payload.channel.eq(clipped.channel * l2.channel[:21]),
            terms.i.payload.row.eq(row * l2.row[:21]),
            terms.i.payload.ticket.eq(clipped.ticket),
        ]

        layout = data.StructLayout({"address": ADDRESS_BITS, "ticket": self._ticket()})
        m.submodules.addressed = stage = Stage(layout)
        m.d.comb += [
            stage.i.valid.eq(terms.o.valid),
            terms.o.ready.eq(stage.i.ready),
            stage.i.payload.address.eq(sum(terms.o.payload[part] for part in parts)),
            stage.i.payload.ticket.eq(terms.o.payload.ticket),
        ]
        return stage.o

    def _read(self, m: Module, i: Any) -> Any:
        """Waits for the row and reads it."""
        tag = data.StructLayout({"inside": self.elements, "tag": self.tag})
        m.submodules.reads = reads = Rejoin(tag, READ_BITS, latency=READ_LATENCY)
        wiring.connect(m, wiring.flipped(self.l2.response), reads.answer)
        source, ticket, address = self.source, i.payload.ticket, i.payload.address

        filled = Signal(SEQUENCE_BITS)  # a cycle late, as the write that it announces is
        m.d.sync += filled.eq(self.ring.filled)
        arrived = ~is_staged(source) | (distance(ticket.needed, filled) >= 0)
        inside = low_bits(ticket.stop, self.elements) & ~low_bits(ticket.first, self.elements)
        reach = (ticket.stop - 1)[:6] << size_shift(source) << self.sweep.x.stride2
        overruns = (address + reach)[:ADDRESS_BITS] >= self.config.l2_bytes
        m.d.comb += [
            self.starved.eq(i.valid & ~arrived),
            self.outside.eq(i.valid & (ticket.stop > ticket.first) & overruns),
            self.l2.request.valid.eq(i.valid & ~self.starved & ~self.outside & reads.issue.ready),
            self.l2.request.payload.eq(address),
            i.ready.eq(fires(self.l2.request)),
            reads.issue.valid.eq(i.ready),
            reads.issue.payload.inside.eq(inside),
            reads.issue.payload.tag.eq(ticket.tag),
        ]
        # Every earlier request has been read by now, so what this one gives up is free.
        with m.If(i.valid):
            m.d.sync += self.ring.freed.before.eq(ticket.oldest)
        with m.If(i.ready & ticket.last):
            m.d.sync += self.ring.freed.everything.eq(1)
        return reads.o

    def _deliver(self, m: Module, i: Any) -> None:
        """Picks elements by stride and format."""
        raw = named(m, "raw", i.payload.answer)
        stride2 = self.sweep.x.stride2
        is_signed = named(m, "is_signed", self.source.element == Format.INT8)

        def every(step: int, width: int) -> list[Any]:
            return [raw[at : at + width] for at in range(0, READ_BITS, step)][: self.elements]

        words = Signal(data.ArrayLayout(16, self.elements))
        with m.If(size_shift(self.source)):
            m.d.comb += words.eq(Mux(stride2, Cat(every(32, 16)), raw))
        with m.Else():
            octets = Signal(data.ArrayLayout(8, self.elements))
            m.d.comb += octets.eq(Mux(stride2, Cat(every(16, 8)), raw))
            m.d.comb += words.eq(Cat(widen_byte(octet, is_signed) for octet in octets))

        inside = i.payload.tag.inside
        padded = (Mux(inside[index], words[index], self.padding) for index in range(self.elements))
        m.d.comb += [
            self.o.valid.eq(i.valid),
            i.ready.eq(self.o.ready),
            self.o.payload.elements.eq(Cat(padded)),
            self.o.payload.tag.eq(i.payload.tag.tag),
        ]
