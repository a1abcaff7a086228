"""The planar engine."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..arith.planar_alu import PlanarAlu
from ..arith.reducer import Reducer
from ..config import Config
from ..counters import Counter
from ..cuts import buffered
from ..doc import Doc
from ..fp16 import FP16_BITS, INFINITY, Float16, byte_value, rectify
from ..geometry import Source, Sweep, size_shift
from ..l2.beats import Position, beat_layout, count_infinite
from ..l2.memory import l2_read_port
from ..l2.reader import RowReader
from ..l2.ring import RingPort
from ..logic import minimum, named, registered, wrap
from ..streams import Queue, Rejoin, Stage, fires
from ..widths import BEAT_COUNT
from .pool import WindowMaximum, read_elements
from .walker import SOURCES, Chunk, PlanarTask, PlanarWalker

__all__ = ["PlanarEngine"]

_OVERFLOWED = Counter("Overflowed", 11, "Planar results that are infinite")
_ELEMENTS = Counter("PlanarElements", 40, "Elements that went through the planar ALU")


class _Extent(data.Struct):
    """What the reducer must know of a beat that is in the ALU."""

    count: Doc(BEAT_COUNT, "its elements")
    closes_plane: Doc(1, "it ends a reduction")


class _Status(data.Struct):
    """What the engine did in one cycle."""

    stepped: Doc(1, "a beat entered the ALU")
    starved: Doc(1, "of input rows")


class PlanarEngine(wiring.Component):
    """Runs a planar task while `run` is set, from one or two sources to the results on `o`.

        walker -> readers -> window maximum -> ALU -> reducer

    Each of the `sources` has its own `l2` port and, if it is staged, one of the `rings`.

    Throughput: one beat a cycle, or `config.pool_taps` taps of a beat when pooling. A per-channel
    scale takes three cycles for two beats.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "run": In(Doc(1, "while it is clear, the engine is held in reset")),
                "sweep": In(Sweep),
                "task": In(PlanarTask),
                "sources": In(Source).array(SOURCES),
                "l2": Out(l2_read_port(config)).array(SOURCES),
                "rings": In(RingPort).array(SOURCES),
                "o": Out(stream.Signature(beat_layout(config.planar_elements))),
                "status": Out(_Status),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        config, task, width = self.config, self.task, self.config.planar_elements
        m.submodules.walker = walker = PlanarWalker(config)
        m.submodules.reader1 = reader1 = RowReader(
            config, tag=Chunk, elements=read_elements(config), strided=0
        )
        m.submodules.reader2 = reader2 = RowReader(config, tag=1, elements=2 * width, strided=0)
        m.submodules.pool = pool = WindowMaximum(config)
        m.submodules.alu = alu = PlanarAlu(width, short_paths=config.short_paths)
        m.submodules.reducer = reducer = Reducer(width, short_paths=config.short_paths)
        beat = data.ArrayLayout(Float16, width)
        alu_latency = alu.latency(config.short_paths)
        # Reductions that must keep apart are too few in flight to need room of their own.
        latency = alu_latency + 1 + (reducer.latency if reducer.spacing == 1 else 0)
        m.submodules.beats = beats = Rejoin(Position, beat, latency=latency)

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
        first = buffered(m, "read1", reader1.o, Stage, config)
        second = buffered(m, "read2", reader2.o, Stage, config)
        connect(m, first, pool.i)
        connect(m, beats.o, flipped(self.o))
        m.d.comb += [
            walker.sweep.eq(self.sweep),
            walker.task.eq(task),
            pool.pools.eq(task.pools),
            pool.stride2.eq(self.sweep.x.stride2),
            alu.setup.eq(task.alu),
            reducer.maximum.eq(task.maximum),
            reducer.reciprocal.eq(task.reciprocal),
            reducer.square_root.eq(task.square_root),
            reducer.epsilon.eq(task.epsilon),
            reducer.final_scale.eq(task.final_scale),
            self.status.stepped.eq(alu.valid),
            self.status.starved.eq(reader1.starved | reader2.starved),
        ]

        m.submodules.extents = extents = Queue(_Extent, depth=alu_latency + 3, reserved=True)
        self._issue(m, pool.o, second, alu, beats.issue, extents.i, reducer.spacing)
        m.d.comb += [
            extents.o.ready.eq(alu.done),
            reducer.valid.eq(alu.done & task.reduces),
            reducer.terms.eq(alu.terms),
            wrap(reducer.count, extents.o.payload.count),
            reducer.last.eq(extents.o.payload.closes_plane),
            beats.answer.valid.eq(Mux(task.reduces, reducer.done, alu.done)),
            beats.answer.payload.eq(
                Mux(task.reduces, reducer.result.as_value(), alu.results.as_value())
            ),
        ]

        overflowed = count_infinite(m, self.o.payload)
        _OVERFLOWED.add(
            m,
            registered(
                m,
                "overflowed",
                Mux(fires(self.o) & ~task.repeats, overflowed, 0),
                "results a cycle ago",
            ),
        )
        return ResetInserter(~self.run)(m)

    def _issue(
        self,
        m: Module,
        first: Any,
        second: Any,
        alu: PlanarAlu,
        positions: Any,
        extents: Any,
        spacing: int,
    ) -> None:
        """Joins the two sources' chunks and feeds them to the ALU a beat at a time."""
        task, width, chunk = self.task, self.config.planar_elements, first.payload.tag
        upper = Signal(Doc(1, "the chunk's second beat"))
        channel_bias = Signal(Doc(Float16, "of the next beats"))

        def numbers(name: str, words: Value, source: int) -> Value:
            """What some elements of a source count as, in FP16."""
            words = Mux(task.source_relus[source], rectify(words), words)
            words = named(m, f"{name}_rectified", words, "after any ReLU on the source")
            each = (words[at : at + FP16_BITS] for at in range(0, len(words), FP16_BITS))
            return Mux(size_shift(self.sources[source]), words, Cat(map(byte_value, each)))

        is_bias = named(m, "is_bias", second.valid & second.payload.tag, "source 2 offers one")
        with m.If(is_bias):
            word = second.payload.elements[0].as_value()
            word = named(m, "bias", numbers("bias", word, 1), "the channel's")
            # Every NaN is +infinity, so it has to become that before its sign can change.
            word = Mux(word[:-1] > INFINITY, INFINITY, word)
            m.d.sync += channel_bias.eq(word ^ task.negates_bias << FP16_BITS - 1)

        left = named(
            m, "elements_left", (chunk.count - upper * width)[: len(chunk.count)], "in the chunk"
        )
        final = named(m, "final_beat", left <= width, "of the chunk")
        has_second = ~task.has_source2 | second.valid & ~is_bias
        pause = Signal(Doc(range(spacing), "cycles until the reducer can take another run's end"))
        may_step = positions.ready & ((pause == 0) | ~chunk.closes_plane)
        steps = named(m, "steps", first.valid & has_second & may_step, "a beat goes to the ALU")
        if spacing > 1:
            ends_run = task.reduces & fires(positions)
            m.d.sync += pause.eq(Mux(ends_run, spacing - 1, pause - (pause != 0)))
        extent, at = extents.payload, positions.payload
        m.d.comb += [
            first.ready.eq(steps & final),
            second.ready.eq(is_bias | first.ready),
            extents.valid.eq(steps),
            wrap(extent.count, minimum(left, width)),
            extent.closes_plane.eq(chunk.closes_plane & final),
            positions.valid.eq(steps & (~task.reduces | extent.closes_plane)),
            at.eq(chunk.at),
            wrap(at.x, chunk.at.x + upper * width),
            wrap(at.count, extent.count),
            at.commits.eq(chunk.at.commits & final),
            at.last.eq(chunk.at.last & final),
        ]
        with m.If(task.reduces):
            m.d.comb += [at.y.eq(0), at.x.eq(0), at.count.eq(1)]

        def operand(name: str, row: Any, index: int) -> Value:
            elements, source = row.payload.elements.as_value(), self.sources[index]
            one, beat = elements[:FP16_BITS].replicate(width), elements.word_select(upper, len(a))
            words = named(m, name, Mux(source.splat | source.transposed, one, beat), "a beat")
            return numbers(name, words, index)

        a = Signal(Doc(FP16_BITS * width, "source 1's beat for the ALU"), reset_less=True)
        b = Signal(Doc(FP16_BITS * width, "source 2's"), reset_less=True)
        m.d.comb += [alu.a.eq(a), alu.b.eq(b)]
        m.d.sync += alu.valid.eq(steps)
        _ELEMENTS.add(
            m, registered(m, "elements", Mux(steps, extent.count, 0), "that enter the ALU")
        )
        operands = operand("first", first, 0), operand("second", second, 1)
        with m.If(steps):
            m.d.sync += [
                upper.eq(~final),
                a.eq(operands[0]),
                alu.channel_bias.eq(channel_bias),
                b.eq(Mux(task.has_source2, operands[1], 0)),
            ]
