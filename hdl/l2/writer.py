"""Gives an engine's results their addresses."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import LineWrite
from ..config import Config
from ..geometry import Result, Sweep, granule_start, size_shift
from ..logic import low_bits, named
from ..registers import Placement
from ..streams import Stage, fires
from .beats import Position, beat_layout
from .memory import ADDRESS_BITS, L2Write
from .ring import SEQUENCE_BITS, RingCursor, RingPort, has_room, strip_sequence

__all__ = ["ResultWriter"]


class ResultWriter(wiring.Component):
    """Writes the beats on `i` to one `target`: to `dram`, or through `l2` to a tensor or a ring.

    A CHAINED writer waits for room in its consumer's `ring`. `done` rises once the last beat has
    left. A beat must not cross a line of DRAM.

    Latency: three cycles. Throughput: one beat a cycle.
    """

    def __init__(self, config: Config, *, target: Placement = Placement.DMA) -> None:
        self.target = target
        self._address_bits = 32 if target == Placement.DMA else ADDRESS_BITS
        self._cargo = data.StructLayout(
            {
                "bytes": 16 * config.beat_elements,
                "strobe": 2 * config.beat_elements,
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
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._write(m, self._address(m, self._pack(m)))
        return m

    def _pack(self, m: Module) -> Any:
        """Packs elements into bytes."""
        m.submodules.packed = stage = Stage(
            data.StructLayout({"at": Position, "cargo": self._cargo})
        )
        at, elements, cargo = self.i.payload.tag, self.i.payload.answer, stage.i.payload.cargo
        present = named(m, "present", low_bits(at.count, len(elements)) & ~at.holes)
        present_bits = list(present)[: len(elements)]
        # Absent elements are zeroed, so that lines merge with an OR and no stale bit leaves.
        kept = [Mux(bit, each, 0) for bit, each in zip(present_bits, elements, strict=True)]
        with m.If(size_shift(self.result)):
            m.d.comb += cargo.bytes.eq(Cat(kept))
            m.d.comb += cargo.strobe.eq(Cat(bit.replicate(2) for bit in present_bits))
        with m.Else():
            m.d.comb += [cargo.bytes.eq(Cat(each[:8] for each in kept)), cargo.strobe.eq(present)]
        m.d.comb += [
            stage.i.valid.eq(self.i.valid),
            self.i.ready.eq(stage.i.ready),
            stage.i.payload.at.eq(at),
            cargo.commits.eq(at.commits),
            cargo.last.eq(at.last),
        ]
        if self.target == Placement.CHAINED:
            base = strip_sequence(m, at.strip, self.sweep.y.output, taken=fires(self.i))
            m.d.comb += [
                stage.i.payload.at.x.eq(at.x - granule_start(self.result, at.strip.start)),
                cargo.sequence.eq(base + at.y),
                cargo.filled.eq(base + at.complete_rows),
            ]
        return stage.o

    def _address(self, m: Module, i: Any) -> Any:
        """Multiplies out the strides in one stage and adds them up in the next."""
        parts, bits = ("base", "group", "channel", "row"), self._address_bits
        terms_layout = dict.fromkeys(parts, bits) | {"cargo": self._cargo}
        m.submodules.terms = terms = Stage(data.StructLayout(terms_layout))
        result, at, cargo = self.result, i.payload.at, i.payload.cargo
        surface = result.dram if self.target == Placement.DMA else result.l2

        located, row = Const(1), at.y
        if self.target == Placement.CHAINED:
            m.submodules.cursor = cursor = RingCursor()
            located, row = cursor.known, cursor.slot
            m.d.comb += [
                cursor.rows.eq(result.ring_rows),
                cursor.follow.eq(1),
                cursor.sequence.eq(cargo.sequence),
            ]
            with m.If(fires(i) & cargo.commits):
                m.d.sync += cursor.oldest.eq(cargo.filled)
        m.d.comb += [
            terms.i.valid.eq(i.valid & located),
            i.ready.eq(terms.i.ready & located),
            terms.i.payload.base.eq(surface.base + (at.x << size_shift(result))),
            terms.i.payload.group.eq(at.strip.group * surface.group[:bits]),
            terms.i.payload.channel.eq(at.channel * surface.channel[:bits]),
            terms.i.payload.row.eq(row * surface.row[:bits]),
            terms.i.payload.cargo.eq(cargo),
        ]

        layout = data.StructLayout({"address": bits, "cargo": self._cargo})
        m.submodules.addressed = stage = Stage(layout)
        m.d.comb += [
            stage.i.valid.eq(terms.o.valid),
            terms.o.ready.eq(stage.i.ready),
            stage.i.payload.address.eq(sum(terms.o.payload[part] for part in parts)),
            stage.i.payload.cargo.eq(terms.o.payload.cargo),
        ]
        return stage.o

    def _write(self, m: Module, i: Any) -> None:
        """Places the bytes in a 64-byte window, which starts at a line or a granule."""
        address, cargo = i.payload.address, i.payload.cargo
        room = Signal(init=1)
        if self.target == Placement.DMA:
            port, offset = self.dram, address[:6]
            m.d.comb += port.payload.line.eq(address[6:])
        else:
            port, offset = self.l2, address[:4]
            m.d.comb += port.payload.granule.eq(address[4:])
        if self.target == Placement.CHAINED:
            m.d.comb += room.eq(has_room(self.ring, cargo.sequence, self.result.ring_rows))
            with m.If(i.ready & cargo.commits):
                m.d.sync += self.ring.filled.eq(cargo.filled)
        m.d.comb += [
            port.valid.eq(i.valid & room & cargo.strobe.any()),
            port.payload.data.eq(cargo.bytes << Cat(Const(0, 3), offset)),
            port.payload.strobe.eq(cargo.strobe << offset),
            i.ready.eq(fires(port) | i.valid & ~cargo.strobe.any()),
        ]
        with m.If(i.ready):
            m.d.sync += self.done.eq(cargo.last)
