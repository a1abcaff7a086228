"""Reads runs of a source's elements out of L2."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, ShapeLike, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..cuts import buffered, onward
from ..doc import Doc
from ..fp16 import Float16
from ..geometry import (
    CHANNEL_BITS,
    EXTENT_BITS,
    Source,
    Strip,
    Sweep,
    first_staged_column,
    is_staged,
    size_shift,
)
from ..logic import clamp, minimum, named, registered, wrap
from ..registers import PaddingMode, Placement
from ..streams import Rejoin, Skid, fires
from ..widths import CHUNK_COUNT
from .addressing import address_of
from .memory import l2_read_port, read_bytes, read_latency
from .parts import join_parts, part_tag, split_run
from .ring import SEQUENCE_BITS, RingCursor, RingPort, distance, strip_sequence
from .unpack import cut_layout, unpack_run

__all__ = ["RowReader", "row_layout", "row_request_layout"]

_COORDINATE = signed(CHANNEL_BITS + 1)  # of an input, so it may lie in the padding


def row_request_layout(tag: ShapeLike) -> data.StructLayout:
    return data.StructLayout(
        {
            "strip": Strip,
            "channel": Doc(CHANNEL_BITS + 1, "of the source; one past its end reads as padding"),
            "y": Doc(_COORDINATE, "the row"),
            "x": Doc(_COORDINATE, "the first element's column"),
            "count": Doc(CHUNK_COUNT, "elements, a stride apart; zero only passes the tag along"),
            "oldest_y": Doc(_COORDINATE, "rows above this one will not be read again"),
            "last": Doc(1, "the task's last request"),
            "tag": tag,
        }
    )


def row_layout(tag: ShapeLike, elements: int) -> data.StructLayout:
    return data.StructLayout({"elements": data.ArrayLayout(Float16, elements), "tag": tag})


class RowReader(wiring.Component):
    """Turns coordinates on `i` into elements on `o`, wherever the source lies.

    A request asks for up to `elements`, or up to `strided` at stride 2; if that is zero, the
    elements are always adjacent. Unless the source is resident, the reader waits on `ring` until
    the row has arrived, and frees the rows that are done with. Elements outside the source read
    as its padding.

    Latency: eight cycles, three more with `short_paths`, and two more if a request can be longer
    than a read of L2. Throughput: one read a cycle.
    """

    def __init__(self, config: Config, *, tag: ShapeLike, elements: int, strided: int) -> None:
        self.config = config
        self._read_bytes = max(2 * elements, 4 * strided)
        self._in_parts = self._read_bytes > read_bytes(config)
        self._tag, self._elements = tag, elements
        if self._in_parts:
            self._read_bytes = read_bytes(config)
            self._tag, self._elements = part_tag(tag), self._read_bytes // 4
        self._cut = cut_layout(self._elements, self._read_bytes)
        super().__init__(
            {
                "sweep": In(Sweep),
                "source": In(Source),
                "i": In(stream.Signature(row_request_layout(tag))),
                "o": Out(stream.Signature(row_layout(tag, elements))),
                "l2": Out(l2_read_port(config)),
                "ring": In(RingPort),
                "starved": Out(Doc(1, "a request waits for its row")),
            }
        )
        self._stride2 = self.sweep.x.stride2 if strided else Const(0)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        requests, stride2, size = self.i, self._stride2, self._elements
        if self._in_parts:
            layout = row_request_layout(self._tag)
            requests = split_run(m, requests, layout, size=size, stride2=stride2)
        reads = self._read(m, self._address(m, self._locate(m, self._clip(m, requests))))
        raw, tag = named(m, "raw", reads.payload.answer, "the bytes read"), reads.payload.tag
        elements = unpack_run(m, raw, tag.cut, self.source, stride2=stride2, elements=size)
        if self._in_parts:
            elements = named(m, "part_elements", elements, "of one read, padded")
            join_parts(m, reads, elements, tag.tag, self.o)
        else:
            m.d.comb += [
                self.o.valid.eq(reads.valid),
                reads.ready.eq(self.o.ready),
                self.o.payload.elements.eq(elements),
                self.o.payload.tag.eq(tag.tag),
            ]
        return m

    def _clip(self, m: Module, i: Any) -> Any:
        """Finds the part of the run that lies inside the source, or moves the run to its edge."""
        source, request, stride2 = self.source, i.payload, self._stride2
        moved, cut = Signal(request.shape()), Signal(self._cut)

        repeats = named(m, "repeats_edge", source.padding == PaddingMode.EDGE, "as its padding")
        has_row = repeats | (request.y >= 0) & (request.y < source.height)
        count = Mux(has_row & (request.channel < source.channels), request.count, 0)
        count = named(m, "count", count[: len(cut.count)], "elements, if the source has the row")
        first = named(m, "first", (stride2 - request.x) >> stride2, "the first inside the source")
        stop = (source.width + stride2 - request.x) >> stride2
        m.d.comb += [
            moved.eq(request),
            cut.first.eq(clamp(first, count)),
            cut.stop.eq(clamp(named(m, "stop", stop, "the first past its end"), count)),
            cut.count.eq(count),
        ]
        with m.If(repeats):
            to_edge = named(m, "to_edge", source.width - 1 - request.x, "columns to the last")
            m.d.comb += [
                moved.y.eq(clamp(request.y, (source.height - 1)[:EXTENT_BITS])),
                wrap(moved.oldest_y, minimum(request.oldest_y, source.staged_rows - 1)),
                wrap(cut.left_edge, -request.x),
                wrap(cut.right_edge, to_edge),
            ]
            # A run that lies wholly to one side might not reach the edge in one read.
            with m.If(to_edge < 0):
                m.d.comb += [moved.x.eq(source.width - 1), cut.right_edge.eq(0)]
            with m.Elif(request.x <= -(self._read_bytes // 2)):
                m.d.comb += [moved.x.eq(0), cut.left_edge.eq(0)]
        return onward(m, "clipped", i, request=moved, cut=cut)

    def _locate(self, m: Module, i: Any) -> Any:
        """Finds the run's place in the sequence of rows that the producer delivers."""
        source, request = self.source, i.payload.request
        strip_rows = Mux(is_staged(source), source.staged_rows, 0)
        rows_needed = Mux(request.count, request.y + 1, 0)
        i = onward(
            m,
            "measured",
            i,
            staged=self.config.short_paths,
            request=request,
            cut=i.payload.cut,
            base=strip_sequence(m, request.strip, strip_rows, taken=fires(i)),
            first_column=first_staged_column(self.sweep, source, request.strip),
            needed=clamp(named(m, "rows_needed", rows_needed, "of the strip"), source.staged_rows),
            oldest=clamp(request.oldest_y, source.staged_rows),
        )
        i = buffered(m, "held_up", i, Skid, self.config)

        run, request, strip = i.payload, i.payload.request, i.payload.request.strip
        ticket = Signal(
            data.StructLayout(
                {
                    "cut": self._cut,
                    "needed": Doc(SEQUENCE_BITS, "the ring must be filled up to here"),
                    "needs_all": Doc(1, "the whole source must have arrived"),
                    "oldest": Doc(SEQUENCE_BITS, "the rows before it may be freed"),
                    "last": Doc(1, "the task's last request"),
                    "tag": self._tag,
                }
            )
        )
        m.d.comb += [
            ticket.cut.eq(run.cut),
            wrap(ticket.needed, run.base + run.needed),
            # A kept source arrives once, whatever the strips, so only its first rows are counted.
            ticket.needs_all.eq(~is_staged(source) & Cat(strip.group, strip.z).any()),
            wrap(ticket.oldest, run.base + run.oldest),
            ticket.last.eq(request.last),
            ticket.tag.eq(request.tag),
        ]
        return onward(
            m,
            "located",
            i,
            group=strip.group,
            z=strip.z,
            channel=request.channel[:CHANNEL_BITS],
            y=request.y[:EXTENT_BITS],
            column=(request.x - run.first_column)[: _COORDINATE.width].as_signed(),
            sequence=(run.base + request.y)[:SEQUENCE_BITS],
            ticket=ticket,
        )

    def _address(self, m: Module, i: Any) -> Any:
        """Finds the row's slot in the ring, and then the run's address."""
        m.submodules.cursor = cursor = RingCursor()
        source, run = self.source, i.payload
        empty = run.ticket.cut.count == 0
        m.d.comb += [
            cursor.rows.eq(source.ring_rows),
            cursor.follow.eq(i.valid & is_staged(source)),
            cursor.oldest.eq(run.ticket.oldest),
            cursor.sequence.eq(run.sequence),
        ]
        i = onward(
            m,
            "slotted",
            i,
            staged=self.config.short_paths,
            when=named(m, "has_slot", ~is_staged(source) | empty | cursor.known, "or needs none"),
            row=Mux(empty, 0, Mux(is_staged(source), cursor.slot, run.y)),
            **{name: run[name] for name in ("group", "z", "channel", "column", "ticket")},
        )
        run = i.payload
        indices = {"group": run.group, "depth": run.z, "channel": run.channel, "row": run.row}
        offset = run.column << size_shift(source)
        return address_of(m, i, source.l2, offset, indices, in_dram=False, cargo=run.ticket)

    def _read(self, m: Module, i: Any) -> Any:
        """Waits for the row and reads it."""
        tag = data.StructLayout({"cut": self._cut, "tag": self._tag})
        latency = read_latency(self.config)
        m.submodules.reads = reads = Rejoin(tag, 8 * self._read_bytes, latency=latency)
        i = buffered(m, "waiting", i, Skid, self.config)
        ticket = i.payload.cargo

        # A cycle late, as the writes that they announce are.
        filled = registered(m, "filled", self.ring.filled, "rows that can be read")
        complete = registered(m, "complete", self.ring.complete, "all of them can")
        arrived = complete | ~ticket.needs_all & (distance(ticket.needed, filled) >= 0)
        m.d.comb += [
            self.starved.eq(i.valid & (self.source.placement != Placement.RESIDENT) & ~arrived),
            self.l2.request.valid.eq(i.valid & ~self.starved & reads.issue.ready),
            self.l2.request.payload.eq(i.payload.address),
            i.ready.eq(fires(self.l2.request)),
            reads.issue.valid.eq(i.ready),
            reads.issue.payload.cut.eq(ticket.cut),
            reads.issue.payload.tag.eq(ticket.tag),
            reads.answer.valid.eq(self.l2.response.valid),
            wrap(reads.answer.payload, self.l2.response.payload),
        ]
        # Every earlier request has been read by now, so what this one gives up is free.
        with m.If(i.valid):
            m.d.sync += self.ring.freed.before.eq(ticket.oldest)
        with m.If(i.ready & ticket.last):
            m.d.sync += self.ring.freed.everything.eq(1)
        return reads.o
