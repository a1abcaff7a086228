"""The way from the engines' results to memory."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import LineWrite
from ..config import Config
from ..geometry import Result, Sweep, by_dma, stays_in_l2
from ..logic import named
from ..registers import Placement
from ..streams import fires
from .beats import beat_layout
from .corner_turn import CornerTurn
from .memory import L2Write
from .ring import RingPort
from .writer import ResultWriter

__all__ = ["ResultPath"]


class ResultPath(wiring.Component):
    """Stores the beats on `i` as `result` asks, and those on `linked` in the ring of `link`.

        i -> transposer -+----------------> writer -> l2[0]
                         +-> interleaver -> writer -> dram
        linked ---------------------------> writer -> l2[1], paced by `ring`

    A corner turn that the result does not need is bypassed. `sweep` is the chained producer's.
    `done` rises once everything has left. It starts when it leaves reset.

    Latency: that of its parts. Throughput: one beat a cycle on each input.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "result": In(Result),
                "i": In(stream.Signature(beat_layout(config))),
                "sweep": In(Sweep),
                "link": In(Result),
                "linked": In(stream.Signature(beat_layout(config))),
                "ring": Out(RingPort),
                "l2": Out(stream.Signature(L2Write)).array(2),
                "dram": Out(stream.Signature(LineWrite)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, result = self.config, self.result
        m.submodules.to_l2 = to_l2 = ResultWriter(config, target=Placement.RESIDENT)
        m.submodules.to_dram = to_dram = ResultWriter(config, target=Placement.DMA)
        m.submodules.to_ring = to_ring = ResultWriter(config, target=Placement.CHAINED)
        connect(m, to_l2.l2, flipped(self.l2[0]))
        connect(m, to_dram.dram, flipped(self.dram))
        connect(m, flipped(self.linked), to_ring.i)
        connect(m, to_ring.l2, flipped(self.l2[1]))
        connect(m, to_ring.ring, flipped(self.ring))
        m.d.comb += [block.result.eq(result) for block in (to_l2, to_dram)]
        m.d.comb += [to_ring.result.eq(self.link), to_ring.sweep.eq(self.sweep)]

        in_l2, in_dram = named(m, "in_l2", stays_in_l2(result)), named(m, "in_dram", by_dma(result))
        stored = self._turn(m, "transposer", self.i, transposes=True, used=result.transposed)
        outbound = stream.Signature(beat_layout(config)).create(path=("outbound",))
        _fork(m, stored, [(to_l2.i, in_l2), (outbound, in_dram)])
        interleaves = result.interleave_log2 != 0
        outbound = self._turn(m, "interleaver", outbound, transposes=False, used=interleaves)
        _forward(m, outbound, to_dram.i)

        linked = self.link.placement == Placement.CHAINED
        finished = to_l2.done | ~in_l2, to_dram.done | ~in_dram, to_ring.done | ~linked
        m.d.comb += self.done.eq(Cat(finished).all())
        return m

    def _turn(self, m: Module, name: str, beats: Any, *, transposes: bool, used: Value) -> Any:
        """`beats`, after a corner turn if that is `used`."""
        m.submodules[name] = turn = CornerTurn(self.config, transposes=transposes)
        onward = stream.Signature(beat_layout(self.config)).create(path=(f"past_{name}",))
        m.d.comb += turn.result.eq(self.result)
        with m.If(used):
            _forward(m, beats, turn.i)
            _forward(m, turn.o, onward)
        with m.Else():
            _forward(m, beats, onward)
        return onward


def _forward(m: Module, source: Any, sink: Any) -> None:
    m.d.comb += [
        sink.valid.eq(source.valid),
        sink.payload.eq(source.payload),
        source.ready.eq(sink.ready),
    ]


def _fork(m: Module, source: Any, sinks: list[tuple[Any, Value]]) -> None:
    """Offers each transfer to the sinks whose conditions hold, until all of them have taken it."""
    taken = Signal(len(sinks), name="fork_taken")
    waiting = named(m, "fork_waiting", Cat(wanted for _, wanted in sinks) & ~taken)
    m.d.comb += source.ready.eq((waiting & ~Cat(sink.ready for sink, _ in sinks)) == 0)
    m.d.sync += taken.eq(Mux(source.ready, 0, taken | Cat(fires(sink) for sink, _ in sinks)))
    for (sink, _), waits in zip(sinks, waiting, strict=True):
        m.d.comb += [sink.valid.eq(source.valid & waits), sink.payload.eq(source.payload)]
