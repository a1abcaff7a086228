"""Reads runs of a source's elements out of L2."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..fp16 import INFINITY, Float16, widen_byte
from ..geometry import (
    CHANNEL_BITS,
    EXTENT_BITS,
    GROUP_BITS,
    Source,
    Strip,
    Sweep,
    first_staged_column,
    is_staged,
    size_shift,
)
from ..logic import clamp, low_bits, minimum, named
from ..registers import Format, PaddingMode, Placement
from ..streams import Rejoin, Stage, fires
from .memory import ADDRESS_BITS, READ_BITS, READ_LATENCY, L2ReadPort
from .ring import SEQUENCE_BITS, RingCursor, RingPort, distance, strip_sequence

__all__ = ["RowReader", "row_layout", "row_request_layout"]

_COORDINATE = signed(CHANNEL_BITS + 1)  # of an input, so it may lie in the padding
_LOWEST_FP16, _LOWEST_INT8 = 0x8000 | INFINITY, 0x8080


def row_request_layout(tag: ShapeLike) -> data.StructLayout:
    return data.StructLayout(
        {
            "strip": Strip,
            "channel": CHANNEL_BITS + 1,
            "y": _COORDINATE,
            "x": _COORDINATE,
            "count": 6,  # elements wanted, a stride apart; zero only passes the tag along
            "oldest_y": _COORDINATE,  # rows above this one will not be read again
            "last": 1,
            "tag": tag,
        }
    )


def row_layout(tag: ShapeLike, elements: int) -> data.StructLayout:
    return data.StructLayout({"elements": data.ArrayLayout(Float16, elements), "tag": tag})


class _Cut(data.Struct):
    """Which of the wanted elements lie inside the source, and where its edges are in the read."""

    first: 6
    stop: 6
    count: 6
    left_edge: 5
    right_edge: 6


class RowReader(wiring.Component):
    """Turns coordinates on `i` into up to `elements` elements on `o`, wherever the source lies.

    Unless the source is resident, it waits on `ring` until the row has arrived, with `starved`
    set, and frees the rows that are done with. Elements outside the source read as its padding.
    Integers come out as the lanes take them.

    Latency: eight cycles. Throughput: one request a cycle.
    """

    def __init__(self, *, tag: ShapeLike, elements: int) -> None:
        self.tag = tag
        self.elements = elements
        self._ticket = data.StructLayout(
            {
                "cut": _Cut,
                "needed": SEQUENCE_BITS,  # the ring must be filled up to here
                "needs_all": 1,
                "oldest": SEQUENCE_BITS,
                "last": 1,
                "tag": tag,
            }
        )
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "i": In(stream.Signature(row_request_layout(tag))),
                "o": Out(stream.Signature(row_layout(tag, elements))),
                "l2": Out(L2ReadPort),
                "ring": In(RingPort),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._deliver(m, self._read(m, self._address(m, self._locate(m, self._clip(m)))))
        return m

    def _clip(self, m: Module) -> Any:
        """Finds the part of the run that lies inside the source, or moves the run to its edge."""
        layout = {"request": self.i.payload.shape(), "cut": _Cut}
        m.submodules.clipped = stage = Stage(data.StructLayout(layout))
        source, request, stride2 = self.source, self.i.payload, self.sweep.x.stride2
        moved, cut = stage.i.payload.request, stage.i.payload.cut

        repeats = named(m, "repeats_edge", source.padding == PaddingMode.EDGE)
        has_row = repeats | (request.y >= 0) & (request.y < source.height)
        count = named(
            m, "count", Mux(has_row & (request.channel < source.channels), request.count, 0)
        )
        first = named(m, "first", (stride2 - request.x) >> stride2)
        stop = named(m, "stop", (source.width + stride2 - request.x) >> stride2)
        m.d.comb += [
            stage.i.valid.eq(self.i.valid),
            self.i.ready.eq(stage.i.ready),
            moved.eq(request),
            cut.first.eq(clamp(first, count)),
            cut.stop.eq(clamp(stop, count)),
            cut.count.eq(count),
        ]
        with m.If(repeats):
            to_edge = named(m, "to_edge", source.width - 1 - request.x)
            m.d.comb += [
                moved.y.eq(clamp(request.y, (source.height - 1)[:EXTENT_BITS])),
                moved.x.eq(Mux(to_edge < 0, source.width - 1, request.x)),
                moved.oldest_y.eq(minimum(request.oldest_y, source.staged_rows - 1)),
                cut.left_edge.eq(-request.x),
                cut.right_edge.eq(Mux(to_edge < 0, 0, to_edge)),
            ]
        return stage.o

    def _locate(self, m: Module, i: Any) -> Any:
        """Finds the run's place in the sequence of rows that the producer delivers."""
        layout = {"group": GROUP_BITS, "z": EXTENT_BITS, "channel": CHANNEL_BITS, "y": EXTENT_BITS}
        layout |= {"column": _COORDINATE, "sequence": SEQUENCE_BITS, "ticket": self._ticket}
        m.submodules.located = stage = Stage(data.StructLayout(layout))
        source, request, located = self.source, i.payload.request, stage.i.payload
        strip, ticket = request.strip, located.ticket

        strip_rows = Mux(is_staged(source), source.staged_rows, 0)
        base = strip_sequence(m, strip, strip_rows, taken=fires(i))
        rows_needed = named(m, "rows_needed", Mux(request.count, request.y + 1, 0))
        m.d.comb += [
            stage.i.valid.eq(i.valid),
            i.ready.eq(stage.i.ready),
            located.group.eq(strip.group),
            located.z.eq(strip.z),
            located.channel.eq(request.channel),
            located.y.eq(request.y),
            located.column.eq(request.x - first_staged_column(self.sweep, source, strip)),
            located.sequence.eq(base + request.y),
            ticket.cut.eq(i.payload.cut),
            ticket.needed.eq(base + clamp(rows_needed, source.staged_rows)),
            # A kept source arrives once, whatever the strips, so only its first rows are counted.
            ticket.needs_all.eq(~is_staged(source) & Cat(strip.group, strip.z).any()),
            ticket.oldest.eq(base + clamp(request.oldest_y, source.staged_rows)),
            ticket.last.eq(request.last),
            ticket.tag.eq(request.tag),
        ]
        return stage.o

    def _address(self, m: Module, i: Any) -> Any:
        """Multiplies out the strides in one stage and adds them up in the next."""
        parts = ("base", "group", "depth", "channel", "row")
        terms_layout = dict.fromkeys(parts, ADDRESS_BITS) | {"ticket": self._ticket}
        m.submodules.terms = terms = Stage(data.StructLayout(terms_layout))
        m.submodules.cursor = cursor = RingCursor()
        source, run, l2 = self.source, i.payload, self.source.l2

        empty = run.ticket.cut.count == 0
        has_slot = named(m, "has_slot", ~is_staged(source) | empty | cursor.known)
        row = named(m, "row", Mux(empty, 0, Mux(is_staged(source), cursor.slot, run.y)))
        m.d.comb += [
            cursor.rows.eq(source.ring_rows),
            cursor.follow.eq(i.valid & is_staged(source)),
            cursor.oldest.eq(run.ticket.oldest),
            cursor.sequence.eq(run.sequence),
            terms.i.valid.eq(i.valid & has_slot),
            i.ready.eq(terms.i.ready & has_slot),
            terms.i.payload.base.eq(l2.base + (run.column << size_shift(source))),
            terms.i.payload.group.eq(run.group * l2.group[:ADDRESS_BITS]),
            terms.i.payload.depth.eq(run.z * l2.depth[:ADDRESS_BITS]),
            terms.i.payload.channel.eq(run.channel * l2.channel[:ADDRESS_BITS]),
            terms.i.payload.row.eq(row * l2.row[:ADDRESS_BITS]),
            terms.i.payload.ticket.eq(run.ticket),
        ]

        layout = data.StructLayout({"address": ADDRESS_BITS, "ticket": self._ticket})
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
        tag = data.StructLayout({"cut": _Cut, "tag": self.tag})
        m.submodules.reads = reads = Rejoin(tag, READ_BITS, latency=READ_LATENCY)
        wiring.connect(m, wiring.flipped(self.l2.response), reads.answer)
        ticket = i.payload.ticket

        # A cycle late, as the writes that they announce are.
        filled, complete = Signal(SEQUENCE_BITS), Signal()
        m.d.sync += [filled.eq(self.ring.filled), complete.eq(self.ring.complete)]
        arrived = complete | ~ticket.needs_all & (distance(ticket.needed, filled) >= 0)
        m.d.comb += [
            self.starved.eq(i.valid & (self.source.placement != Placement.RESIDENT) & ~arrived),
            self.l2.request.valid.eq(i.valid & ~self.starved & reads.issue.ready),
            self.l2.request.payload.eq(i.payload.address),
            i.ready.eq(fires(self.l2.request)),
            reads.issue.valid.eq(i.ready),
            reads.issue.payload.cut.eq(ticket.cut),
            reads.issue.payload.tag.eq(ticket.tag),
        ]
        # Every earlier request has been read by now, so what this one gives up is free.
        with m.If(i.valid):
            m.d.sync += self.ring.freed.before.eq(ticket.oldest)
        with m.If(i.ready & ticket.last):
            m.d.sync += self.ring.freed.everything.eq(1)
        return reads.o

    def _deliver(self, m: Module, i: Any) -> None:
        """Picks elements by stride and format, and pads them."""
        source, cut, stride2 = self.source, i.payload.tag.cut, self.sweep.x.stride2
        raw = named(m, "raw", i.payload.answer)
        is_signed = named(m, "is_signed", source.element == Format.INT8)

        def every(step: int, width: int) -> list[Any]:
            return [raw[at : at + width] for at in range(0, READ_BITS, step)][: self.elements]

        def at(index: Value) -> Value:
            byte = widen_byte(raw.word_select(index, 8), is_signed)
            return Mux(size_shift(source), raw.word_select(index, 16), byte)

        words = Signal(data.ArrayLayout(16, self.elements))
        with m.If(size_shift(source)):
            m.d.comb += words.eq(Mux(stride2, Cat(every(32, 16)), raw))
        with m.Else():
            octets = Signal(data.ArrayLayout(8, self.elements))
            m.d.comb += octets.eq(Mux(stride2, Cat(every(16, 8)), raw))
            m.d.comb += words.eq(Cat(widen_byte(octet, is_signed) for octet in octets))

        left, right = Signal(16), Signal(16)
        with m.If(source.padding == PaddingMode.NEUTRAL):
            lowest = Mux(size_shift(source), _LOWEST_FP16, Mux(is_signed, _LOWEST_INT8, 0))
            m.d.comb += [left.eq(lowest), right.eq(lowest)]
        with m.Elif(source.padding == PaddingMode.EDGE):
            with m.If(cut.first != 0):
                m.d.comb += left.eq(at(cut.left_edge))
            with m.If(cut.stop != cut.count):
                m.d.comb += right.eq(at(cut.right_edge))

        before = named(m, "before", low_bits(cut.first, self.elements))
        within = named(m, "within", low_bits(cut.stop, self.elements))
        padded = (
            Mux(before[index], left, Mux(within[index], words[index], right))
            for index in range(self.elements)
        )
        m.d.comb += [
            self.o.valid.eq(i.valid),
            i.ready.eq(self.o.ready),
            self.o.payload.elements.eq(Cat(padded)),
            self.o.payload.tag.eq(i.payload.tag.tag),
        ]
