"""The planar engine."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.planar_alu import PlanarAlu
from ..arith.reducer import Reducer
from ..config import Config
from ..counters import Counter
from ..doc import Doc
from ..fp16 import INFINITY, Float16, byte_value
from ..geometry import Source, Sweep, size_shift
from ..l2.beats import Position, beat_layout, count_infinite
from ..l2.memory import l2_read_port
from ..l2.reader import RowReader
from ..l2.ring import RingPort
from ..logic import minimum, named, registered
from ..streams import Queue, Rejoin, fires
from .pool import WindowMaximum
from .walker import Chunk, PlanarTask, PlanarWalker

__all__ = ["PlanarEngine"]

_OVERFLOWED = Counter("Overflowed", 11, "Planar results that are infinite")
_ELEMENTS = Counter("PlanarElements", 40, "Elements that went through the planar ALU")


class _Extent(data.Struct):
    """What the reducer must know of a beat that is in the ALU."""

    count: 5
    closes_plane: 1


class _Status(data.Struct):
    stepped: 1
    starved: Doc(1, "of input rows")


class PlanarEngine(wiring.Component):
    """Runs a planar task while `run` is set, from one or two sources to the results on `o`.

        walker -> readers -> window maximum -> ALU -> reducer

    Each of the `sources` has its own `l2` port and, if it is staged, one of the `rings`.

    Throughput: one beat a cycle, or one tap of a beat when pooling. A per-channel scale takes
    three cycles for two beats.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "run": In(1),
                "sweep": In(Sweep),
                "task": In(PlanarTask),
                "sources": In(Source).array(2),
                "l2": Out(l2_read_port(config)).array(2),
                "rings": In(RingPort).array(2),
                "o": Out(stream.Signature(beat_layout(config.planar_elements))),
                "status": Out(_Status),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        config, task, width = self.config, self.task, self.config.beat_elements
        m.submodules.walker = walker = PlanarWalker(config)
        m.submodules.reader1 = reader1 = RowReader(
            config, tag=Chunk, elements=2 * width, strided=width
        )
        m.submodules.reader2 = reader2 = RowReader(config, tag=1, elements=2 * width, strided=0)
        m.submodules.pool = pool = WindowMaximum(config)
        m.submodules.alu = alu = PlanarAlu(width)
        m.submodules.reducer = reducer = Reducer(width)
        beat = data.ArrayLayout(Float16, width)
        m.submodules.beats = beats = Rejoin(
            Position, beat, latency=alu.LATENCY + reducer.LATENCY + 1
        )

        for index, reader in enumerate((reader1, reader2)):
            connect(m, reader.l2, flipped(self.l2[index]))
            connect(m, flipped(self.rings[index]), reader.ring)
            m.d.comb += [
                walker.sources[index].eq(self.sources[index]),
                reader.source.eq(self.sources[index]),
                reader.sweep.eq(self.sweep),
            ]
        connect(m, walker.first, reader1.i)
        connect(m, walker.second, reader2.i)
        connect(m, reader1.o, pool.i)
        connect(m, beats.o, flipped(self.o))
        m.d.comb += [
            walker.sweep.eq(self.sweep),
            walker.task.eq(task),
            alu.setup.eq(task.alu),
            reducer.maximum.eq(task.maximum),
            reducer.reciprocal.eq(task.reciprocal),
            reducer.square_root.eq(task.square_root),
            reducer.epsilon.eq(task.epsilon),
            reducer.final_scale.eq(task.final_scale),
            self.status.stepped.eq(alu.valid),
            self.status.starved.eq(reader1.starved | reader2.starved),
        ]

        m.submodules.extents = extents = Queue(_Extent, depth=alu.LATENCY + 3, reserved=True)
        self._issue(m, pool.o, reader2.o, alu, beats.issue, extents.i)
        m.d.comb += [
            extents.o.ready.eq(alu.done),
            reducer.valid.eq(alu.done & task.reduces),
            reducer.terms.eq(alu.terms),
            reducer.count.eq(extents.o.payload.count),
            reducer.last.eq(extents.o.payload.closes_plane),
            beats.answer.valid.eq(Mux(task.reduces, reducer.done, alu.done)),
            beats.answer.payload.eq(
                Mux(task.reduces, reducer.result.as_value(), alu.results.as_value())
            ),
        ]

        overflowed = count_infinite(m, self.o.payload)
        _OVERFLOWED.add(
            m, registered(m, "overflowed", Mux(fires(self.o) & ~task.repeats, overflowed, 0))
        )
        return ResetInserter(~self.run)(m)

    def _issue(
        self, m: Module, first: Any, second: Any, alu: PlanarAlu, positions: Any, extents: Any
    ) -> None:
        """Joins the two sources' chunks and feeds them to the ALU a beat at a time."""
        task, width, chunk = self.task, self.config.beat_elements, first.payload.tag
        upper, channel_bias = Signal(), Signal(Float16)
        is_bias = named(m, "is_bias", second.valid & second.payload.tag)
        with m.If(is_bias):
            word = second.payload.elements[0].as_value()
            word = named(m, "bias", Mux(size_shift(self.sources[1]), word, byte_value(word)))
            # Every NaN is +infinity, so it has to become that before its sign can change.
            word = Mux(word[:15] > INFINITY, INFINITY, word)
            m.d.sync += channel_bias.eq(word ^ task.negates_bias << 15)

        left = named(m, "elements_left", (chunk.count - upper * width)[:6])
        final = named(m, "final_beat", left <= width)
        has_second = ~task.has_source2 | second.valid & ~is_bias
        steps = named(m, "steps", first.valid & has_second & positions.ready)
        extent, at = extents.payload, positions.payload
        m.d.comb += [
            first.ready.eq(steps & final),
            second.ready.eq(is_bias | first.ready),
            extents.valid.eq(steps),
            extent.count.eq(minimum(left, width)),
            extent.closes_plane.eq(chunk.closes_plane & final),
            positions.valid.eq(steps & (~task.reduces | extent.closes_plane)),
            at.eq(chunk.at),
            at.x.eq(chunk.at.x + upper * width),
            at.count.eq(extent.count),
            at.commits.eq(chunk.at.commits & final),
            at.last.eq(chunk.at.last & final),
        ]
        with m.If(task.reduces):
            m.d.comb += [at.y.eq(0), at.x.eq(0), at.count.eq(1)]

        def operand(name: str, row: Any, source: Source) -> Value:
            elements = row.payload.elements.as_value()
            one, beat = elements[:16].replicate(width), elements.word_select(upper, 16 * width)
            words = named(m, name, Mux(source.splat | source.transposed, one, beat))
            numbers = Cat(byte_value(words.word_select(index, 16)) for index in range(width))
            return Mux(size_shift(source), words, numbers)

        a, b = Signal(16 * width, reset_less=True), Signal(16 * width, reset_less=True)
        m.d.comb += [alu.a.eq(a), alu.b.eq(b)]
        m.d.sync += alu.valid.eq(steps)
        _ELEMENTS.add(m, registered(m, "elements", Mux(steps, extent.count, 0)))
        with m.If(steps):
            m.d.sync += [
                upper.eq(~final),
                a.eq(operand("first", first, self.sources[0])),
                alu.channel_bias.eq(channel_bias),
                b.eq(Mux(task.has_source2, operand("second", second, self.sources[1]), 0)),
            ]
