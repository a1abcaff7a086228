"""Gives an engine's results their addresses."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import write_layout
from ..config import Config
from ..cuts import buffered, onward
from ..doc import Doc
from ..fp16 import BYTE_BITS
from ..geometry import Result, Sweep, granule_start, size_shift
from ..logic import low_bits, named, wrap
from ..registers import Placement
from ..streams import Skid, fires
from .addressing import address_of
from .beats import X_BITS, aligned_elements, beat_layout
from .memory import GRANULE_SHIFT, l2_write_layout
from .ring import SEQUENCE_BITS, RingCursor, RingPort, has_room, strip_sequence

__all__ = ["ResultWriter"]


class ResultWriter(wiring.Component):
    """Writes the beats on `i` to one `target`: on `o` to DRAM, or to a tensor or a ring in L2.

    A CHAINED writer waits for room in its consumer's `ring`. A beat for DRAM must not cross a
    piece of a line, so it has only `aligned_elements`.

    Latency: three cycles, and one more to a ring with `short_paths`. Throughput: one beat a cycle.
    """

    def __init__(self, config: Config, *, target: Placement = Placement.DMA) -> None:
        self.config, self.target = config, target
        self.elements, writes = config.beat_elements, l2_write_layout(config)
        if target == Placement.DMA:
            self.elements = aligned_elements(config)
            writes = write_layout(config.port_bytes)
        self._cargo = data.StructLayout(
            {
                "bytes": Doc(data.ArrayLayout(BYTE_BITS, 2 * self.elements), "as they are stored"),
                "strobe": Doc(2 * self.elements, "a bit for each byte to write"),
                "sequence": Doc(SEQUENCE_BITS, "the row, in the ring's numbering"),
                "filled": Doc(SEQUENCE_BITS, "the rows before it are complete, if it commits"),
                "commits": Doc(1, "it completes rows"),
                "last": Doc(1, "the task's last beat"),
            }
        )
        super().__init__(
            {
                "sweep": In(Sweep),
                "result": In(Result),
                "i": In(stream.Signature(beat_layout(self.elements, holes=True))),
                "o": Out(stream.Signature(writes)),
                "ring": Out(RingPort),
                "done": Out(Doc(1, "the last beat has left")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._write(m, self._address(m, self._pack(m)))
        return m

    def _pack(self, m: Module) -> Any:
        """Packs elements into bytes."""
        beat, at, cargo = self.i.payload, self.i.payload.tag, Signal(self._cargo)
        present = low_bits(at.count, self.elements) & ~beat.holes
        present = named(m, "present", present, "a bit for each element to write")
        with m.If(size_shift(self.result)):
            m.d.comb += cargo.bytes.eq(beat.answer.as_value())
            m.d.comb += cargo.strobe.eq(Cat(bit.replicate(2) for bit in present))
        with m.Else():
            m.d.comb += cargo.bytes.eq(Cat(each.as_value()[:BYTE_BITS] for each in beat.answer))
            m.d.comb += cargo.strobe.eq(present)
        m.d.comb += [cargo.commits.eq(at.commits), cargo.last.eq(at.last)]

        x = at.x
        if self.target == Placement.CHAINED:
            base = strip_sequence(m, at.strip, self.sweep.y.output, taken=fires(self.i))
            x = (at.x - granule_start(self.result, at.strip.start))[:X_BITS]
            m.d.comb += [
                wrap(cargo.sequence, base + at.y),
                wrap(cargo.filled, base + at.complete_rows),
            ]
        place = {"group": at.strip.group, "channel": at.channel, "row": at.y, "x": x}
        return onward(m, "packed", self.i, cargo=cargo, **place)

    def _address(self, m: Module, i: Any) -> Any:
        if self.target == Placement.CHAINED:
            i = self._find_slot(m, i)
        result, beat, in_dram = self.result, i.payload, self.target == Placement.DMA
        surface, offset = result.dram if in_dram else result.l2, beat.x << size_shift(result)
        indices = {axis: beat[axis] for axis in ("group", "channel", "row")}
        return address_of(m, i, surface, offset, indices, in_dram=in_dram, cargo=beat.cargo)

    def _find_slot(self, m: Module, i: Any) -> Any:
        """Replaces the beat's row with its slot in the ring."""
        m.submodules.cursor = cursor = RingCursor()
        cargo, staged = i.payload.cargo, self.config.short_paths
        m.d.comb += [
            cursor.rows.eq(self.result.ring_rows),
            cursor.follow.eq(1),
            cursor.sequence.eq(cargo.sequence),
        ]
        with m.If(fires(i) & cargo.commits):
            m.d.sync += cursor.oldest.eq(cargo.filled)
        rest = {name: i.payload[name] for name in ("cargo", "group", "channel", "x")}
        return onward(m, "slotted", i, staged=staged, when=cursor.known, row=cursor.slot, **rest)

    def _write(self, m: Module, i: Any) -> None:
        """Places the bytes in a write, which starts at a piece of a line or at a granule."""
        i = buffered(m, "waiting", i, Skid, self.config)
        address, cargo, write = i.payload.address, i.payload.cargo, self.o.payload
        if self.target == Placement.DMA:
            shift = exact_log2(len(write.strobe))
            m.d.comb += write.address.eq(address[shift:].shift_left(shift))
        else:
            shift = GRANULE_SHIFT
            m.d.comb += write.granule.eq(address[shift:])
        offset = address[:shift]

        room: Value = Const(1)
        if self.target == Placement.CHAINED:
            room = has_room(self.ring, cargo.sequence, self.result.ring_rows)
            with m.If(i.ready & cargo.commits):
                m.d.sync += self.ring.filled.eq(cargo.filled)

        # The strobes choose among copies, so the bytes need only turn within their own width.
        octets, size = cargo.bytes.as_value(), len(cargo.strobe)
        turn = offset[: exact_log2(size)].shift_left(exact_log2(BYTE_BITS))
        turned = (Cat(octets, octets) << turn)[len(octets) :][: len(octets)]
        turned = named(m, "turned", turned, "each byte at its address, modulo the beat's size")
        m.d.comb += [
            self.o.valid.eq(i.valid & room & cargo.strobe.any()),
            write.data.eq(turned.replicate(len(write.strobe) // size)),
            wrap(write.strobe, cargo.strobe << offset),
            i.ready.eq(fires(self.o) | i.valid & ~cargo.strobe.any()),
        ]
        with m.If(i.ready):
            m.d.sync += self.done.eq(cargo.last)
