"""The cores, and everything that feeds and drains them."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, ResetInserter
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import MAX_CORES, Config
from ..core.core import Core
from ..counters import Counter, pass_on
from ..dma.kernel import kernel_port
from ..doc import Doc
from ..geometry import Source, Sweep
from ..interface import DebugRead
from ..l2.beats import beat_layout, count_infinite
from ..l2.memory import l2_read_port
from ..l2.reader import RowReader
from ..l2.ring import RingPort
from ..logic import named, wrap
from ..registers import NonlinearMode
from ..replicate import Replicated
from ..streams import Queue, Relay, fires
from ..widths import WORD_BITS
from .collector import Collector
from .gather import HALO, Gather, Load, load_elements
from .sequencer import Sequencer
from .shifter import Shifter
from .work import Convolution, pass_layout

__all__ = ["NeuralEngine"]

_PASSES_IN_FLIGHT = 8
_SHARED = ("clear", "setup", "operand.payload", "drain.command", "peek.address")
_SHARED_FILL = ("kernel.piece", "kernel.data")

_LOOKUPS = Counter("Lookups", 38, "Elements that went through a table")
_BUS_BEATS = Counter("BusBeats", 39, "Beats on the result bus")
_INFINITIES = Counter("Infinities", 41, "Results of the cores that are infinite")


class _Status(data.Struct):
    """What the engine did in one cycle, and what stops it."""

    stepped: Doc(MAX_CORES, "a bit for each core that took a step")
    draining: Doc(1, "the collector has sums to drain")
    starved: Doc(1, "of input rows")
    short_kernel: Doc(MAX_CORES, "a bit for each core")
    bad_table: Doc(1, "a core's table has an unknown mode")


class NeuralEngine(wiring.Component):
    """Runs a convolution while `run` is set, from the source in `l2` to the results on `o`.

        sequencer -> gather -> reader -> shifter -> cores -> collector

    One shifter serves all the cores, because they all multiply the same operands; under unicast
    they take turns. `ring` paces a staged source and `kernel` fills the cores' KMem. `peek` reads
    a word of one core's KMem onto `peeked`, one cycle later, at any time.

    Throughput: every lane of every active core does one MAC a cycle, as long as L2's 32 pixels a
    cycle keep up and the previous pass has drained.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "run": In(Doc(1, "while it is clear, the engine is held in reset")),
                "sweep": In(Sweep),
                "source": In(Source),
                "convolution": In(Convolution),
                "l2": Out(l2_read_port(config)),
                "ring": In(RingPort),
                "kernel": In(kernel_port(config)),
                "o": Out(stream.Signature(beat_layout(config.bus_elements))),
                "peek": In(stream.Signature(DebugRead, always_ready=True)),
                "peeked": Out(Doc(WORD_BITS, "the word of KMem that was asked for a cycle ago")),
                "status": Out(_Status),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, conv = self.config, self.convolution

        def add(name: str, block: Any) -> Any:
            m.submodules[name] = ResetInserter(~self.run)(block)
            return block

        sequencer = add("sequencer", Sequencer(config))
        gather = add("gather", Gather(config))
        reader = add(
            "reader",
            RowReader(
                config,
                tag=Load,
                elements=load_elements(config),
                strided=config.segment_lanes + HALO,
            ),
        )
        shifter = add("shifter", Shifter(config))
        collector = add("collector", Collector(config))
        to_shift = add("passes_to_shift", Queue(pass_layout(config), depth=_PASSES_IN_FLIGHT))
        to_drain = add("passes_to_drain", Queue(pass_layout(config), depth=_PASSES_IN_FLIGHT))
        to_gather = add("passes_to_gather", Queue(pass_layout(config), depth=2))
        m.submodules.cores = cores = Replicated(
            partial(Core, config), config.cores, name="core", shared=_SHARED + _SHARED_FILL
        )

        queues = to_gather, to_shift, to_drain
        m.d.comb += sequencer.o.ready.eq(Cat(queue.i.ready for queue in queues).all())
        for queue in queues:
            m.d.comb += [
                queue.i.valid.eq(fires(sequencer.o)),
                queue.i.payload.eq(sequencer.o.payload),
            ]
        gathered, drained = to_gather.o, to_drain.o
        if config.short_paths:  # the ends of the loops decide when a pass leaves its queue
            relays = [add(name, Relay(pass_layout(config))) for name in ("gathered", "drained")]
            for queue, relay in zip((to_gather, to_drain), relays, strict=True):
                connect(m, queue.o, relay.i)
            gathered, drained = (relay.o for relay in relays)
        connect(m, gathered, gather.i)
        connect(m, to_shift.o, shifter.passes)
        connect(m, drained, collector.i)
        connect(m, gather.o, reader.i)
        connect(m, reader.o, shifter.i)
        connect(m, reader.l2, flipped(self.l2))
        connect(m, flipped(self.ring), reader.ring)
        connect(m, collector.cores, cores.drain)
        connect(m, collector.o, flipped(self.o))
        for block in sequencer, gather:
            m.d.comb += [block.sweep.eq(self.sweep), block.convolution.eq(conv)]

        takers = named(
            m,
            "takers",
            Cat(block != 0 for block in shifter.blocks),
            "a bit for each core in this pass",
        )
        m.d.comb += [
            reader.sweep.eq(self.sweep),
            reader.source.eq(self.source),
            shifter.setup.eq(conv.core),
            shifter.o.ready.eq((cores.operand.ready.as_value() | ~takers).all()),
            cores.clear.eq(~self.run),
            cores.setup.eq(conv.core),
            cores.operand.valid.eq(takers & fires(shifter.o).replicate(config.cores)),
            cores.operand.payload.eq(shifter.o.payload),
            cores.channels.eq(shifter.blocks),
            cores.kernel.window.eq(self.kernel.window),
            cores.kernel.fill.eq(self.kernel.fill),
            cores.kernel.piece.eq(self.kernel.piece),
            cores.kernel.data.eq(self.kernel.data),
            self.kernel.keep.eq(cores.kernel.keep),
            collector.convolution.eq(conv),
            wrap(cores.peek.valid, Mux(self.peek.valid, 1 << self.peek.payload.core, 0)),
            cores.peek.address.eq(self.peek.payload.address),
            self.peeked.eq(cores.peek.word[self.peek.payload.core]),
        ]

        def each(name: str) -> list[Any]:
            return [core[name] for core in cores.status]

        status, looks_up = self.status, conv.core.post.nonlinear == NonlinearMode.TABLE
        m.d.comb += [
            status.stepped.eq(Cat(each("stepped"))),
            status.draining.eq(collector.busy),
            status.starved.eq(reader.starved),
            status.short_kernel.eq(Cat(each("short_kernel"))),
            status.bad_table.eq(Cat(each("bad_table")).any()),
            self.kernel.starved.eq(Cat(each("starved")).any()),
        ]
        pass_on(m, cores.counts)
        _LOOKUPS.add(
            m, Mux(looks_up & cores.drain.valid.as_value().any(), cores.drain.command.count, 0)
        )
        _BUS_BEATS.add(m, fires(self.o))
        _INFINITIES.add(m, Mux(fires(self.o), count_infinite(m, self.o.payload), 0))
        return m
