"""Gives an engine's results their addresses."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LineWrite
from ..config import Config
from ..fp16 import Float16
from ..geometry import Result, Strip, Sweep, size_shift
from ..logic import low_bits, named
from ..registers import Placement
from ..streams import Stage, fires
from .memory import ADDRESS_BITS, L2Write
from .ring import SEQUENCE_BITS, RingCursor, RingPort, has_room, strip_sequence

__all__ = ["Place", "ResultWriter", "beat_layout"]


class Place(data.Struct):
    """Where a run of adjacent results belongs."""

    strip: Strip
    channel: 17
    y: 15
    x: 15
    count: 5
    commits: 1  # with this run, the first `complete_rows` rows of the strip are complete
    complete_rows: 15
    last: 1


def beat_layout(config: Config) -> data.StructLayout:
    elements = data.ArrayLayout(Float16, config.beat_elements)
    return data.StructLayout({"answer": elements, "tag": Place})


class ResultWriter(wiring.Component):
    """Sends the runs on `i` to `dram`, or to `l2` if the result is resident or chained.

    A chained result waits for room in its consumer's `ring`. `outside` reports an element past
    the end of L2, and `done` rises once the last run has left.

    Latency: three cycles. Throughput: one run a cycle, or one element a cycle if transposed.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._cargo = data.StructLayout(
            {
                "bytes": 16 * config.beat_elements,
                "size": 6,
                "sequence": SEQUENCE_BITS,
                "filled": SEQUENCE_BITS,
                "commits": 1,
                "last": 1,
            }
        )
        super().__init__(
            {
                "sweep": In(Sweep),
                "result": In(Result),
                "i": In(stream.Signature(beat_layout(config))),
                "l2": Out(stream.Signature(L2Write)),
                "dram": Out(stream.Signature(LineWrite)),
                "ring": Out(RingPort),
                "outside": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._write(m, self._address(m, self._pack(m)))
        return m

    def _pack(self, m: Module) -> Any:
        """Packs elements into bytes. A transposed run leaves one element at a time."""
        layout = {"group": 13, "channel": 17, "y": 15, "column": 17, "cargo": self._cargo}
        m.submodules.packed = stage = Stage(data.StructLayout(layout))
        result, place, packed = self.result, self.i.payload.tag, stage.i.payload
        transposed, chained = result.transposed, result.placement == Placement.CHAINED

        index = Signal(range(self.config.beat_elements))
        final = named(m, "final", ~transposed | (index + 1 == place.count))
        with m.If(fires(stage.i)):
            m.d.sync += index.eq(Mux(final, 0, index + 1))

        run = self.i.payload.answer
        count = named(m, "count", Mux(transposed, 1, place.count))
        chosen = Signal(data.ArrayLayout(16, len(run)))
        m.d.comb += chosen.eq(Mux(transposed, run[index].as_value(), run.as_value()))
        # Unused elements are zeroed, so that lines merge with an OR and no stale bit leaves.
        kept = [Mux(count > at, element, 0) for at, element in enumerate(chosen)]
        base = strip_sequence(m, place.strip, self.sweep.y.output, taken=fires(self.i))
        x = place.x - Mux(chained, place.strip.start, 0)
        m.d.comb += [
            stage.i.valid.eq(self.i.valid),
            self.i.ready.eq(stage.i.ready & final),
            packed.group.eq(place.strip.group),
            packed.channel.eq(Mux(transposed, place.x + index, place.channel)),
            packed.y.eq(place.y),
            packed.column.eq(Mux(transposed, place.channel, x)),
            packed.cargo.bytes.eq(Mux(size_shift(result), Cat(kept), Cat(e[:8] for e in kept))),
            packed.cargo.size.eq(count << size_shift(result)),
            packed.cargo.sequence.eq(base + place.y),
            packed.cargo.filled.eq(base + place.complete_rows),
            packed.cargo.commits.eq(place.commits),
            packed.cargo.last.eq(place.last & final),
        ]
        return stage.o

    def _address(self, m: Module, i: Any) -> Any:
        """Multiplies out the strides in one stage and adds them up in the next."""
        parts = ("base", "group", "channel", "row")
        terms_layout = dict.fromkeys(parts, ADDRESS_BITS) | {"cargo": self._cargo}
        m.submodules.terms = terms = Stage(data.StructLayout(terms_layout))
        m.submodules.cursor = cursor = RingCursor()
        result, packed, surface = self.result, i.payload, self.result.surface
        chained = result.placement == Placement.CHAINED

        with m.If(fires(i) & packed.cargo.commits):
            m.d.sync += cursor.oldest.eq(packed.cargo.filled)
        located = named(m, "located", ~chained | cursor.known)
        row = named(m, "row", Mux(chained, cursor.slot, packed.y))
        m.d.comb += [
            cursor.rows.eq(result.ring_rows),
            cursor.follow.eq(chained),
            cursor.sequence.eq(packed.cargo.sequence),
            terms.i.valid.eq(i.valid & located),
            i.ready.eq(terms.i.ready & located),
            terms.i.payload.base.eq(surface.base + (packed.column << size_shift(result))),
            terms.i.payload.group.eq(packed.group * surface.group),
            terms.i.payload.channel.eq(packed.channel * surface.channel),
            terms.i.payload.row.eq(row * surface.row),
            terms.i.payload.cargo.eq(packed.cargo),
        ]

        layout = data.StructLayout({"address": ADDRESS_BITS, "cargo": self._cargo})
        m.submodules.addressed = stage = Stage(layout)
        m.d.comb += [
            stage.i.valid.eq(terms.o.valid),
            terms.o.ready.eq(stage.i.ready),
            stage.i.payload.address.eq(sum(terms.o.payload[part] for part in parts)),
            stage.i.payload.cargo.eq(terms.o.payload.cargo),
        ]
        return stage.o

    def _write(self, m: Module, i: Any) -> None:
        """Places the bytes in a 64-byte window. A run is aligned, so it never crosses a line."""
        result, address, cargo = self.result, i.payload.address, i.payload.cargo
        by_dma = named(m, "by_dma", result.placement == Placement.DMA)
        room = has_room(self.ring, cargo.sequence, result.ring_rows)
        held_back = (result.placement == Placement.CHAINED) & ~room

        offset = named(m, "offset", Mux(by_dma, address[:6], address[:4]))
        window = named(m, "window", cargo.bytes << Cat(Const(0, 3), offset))
        strobe = named(m, "strobe", low_bits(cargo.size, len(cargo.bytes) // 8) << offset)
        m.d.comb += [
            self.outside.eq(i.valid & ~by_dma & (address + cargo.size > self.config.l2_bytes)),
            self.dram.valid.eq(i.valid & by_dma),
            self.dram.payload.line.eq(address[6:]),
            self.l2.valid.eq(i.valid & ~by_dma & ~held_back & ~self.outside),
            self.l2.payload.granule.eq(address[4:]),
            i.ready.eq(fires(self.dram) | fires(self.l2)),
        ]
        for port in self.dram, self.l2:
            m.d.comb += [port.payload.data.eq(window), port.payload.strobe.eq(strobe)]

        with m.If(i.ready):
            m.d.sync += self.done.eq(cargo.last)
            with m.If(cargo.commits):
                m.d.sync += self.ring.filled.eq(cargo.filled)
