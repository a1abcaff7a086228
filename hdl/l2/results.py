"""The way from the engines' results to memory."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.ports import write_layout
from ..config import LINE_BYTES, Config
from ..doc import Doc
from ..geometry import Result, Sweep, by_dma, stays_in_l2
from ..logic import low_bits, named, wrap
from ..registers import Placement
from ..streams import fires, forward
from .beats import aligned_elements, beat_layout, resized
from .corner_turn import CornerTurn
from .memory import l2_write_layout
from .ring import RingPort
from .writer import ResultWriter

__all__ = ["ResultPath"]


class ResultPath(wiring.Component):
    """Stores the beats on `i` as `result` asks, and those on `linked` in the ring of `link`.

        i -> transposer -+----------------> writer -> l2[0]
                         +-> interleaver -> writer -> dram
        linked ---------------------------> writer -> l2[1], paced by `ring`

    A corner turn that the result does not need is bypassed. `sweep` is the chained producer's.
    It starts when it leaves reset.

    Latency: that of its parts. Throughput: one beat a cycle on each input, or `aligned_elements`
    a cycle through a corner turn or to DRAM.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "result": In(Result),
                "i": In(stream.Signature(beat_layout(config.beat_elements))),
                "sweep": In(Sweep),
                "link": In(Result),
                "linked": In(stream.Signature(beat_layout(config.beat_elements))),
                "ring": Out(RingPort),
                "l2": Out(stream.Signature(l2_write_layout(config))).array(2),
                "dram": Out(stream.Signature(write_layout(config.port_bytes))),
                "done": Out(Doc(1, "everything has left")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, result = self.config, self.result
        m.submodules.to_l2 = to_l2 = ResultWriter(config, target=Placement.RESIDENT)
        m.submodules.to_dram = to_dram = ResultWriter(config, target=Placement.DMA)
        m.submodules.to_ring = to_ring = ResultWriter(config, target=Placement.CHAINED)
        connect(m, to_l2.o, flipped(self.l2[0]))
        connect(m, to_dram.o, flipped(self.dram))
        forward(m, resized(m, "to_link", self.linked, to_ring.elements, holes=True), to_ring.i)
        connect(m, to_ring.o, flipped(self.l2[1]))
        connect(m, to_ring.ring, flipped(self.ring))
        m.d.comb += [block.result.eq(result) for block in (to_l2, to_dram)]
        m.d.comb += [to_ring.result.eq(self.link), to_ring.sweep.eq(self.sweep)]

        in_l2 = named(m, "in_l2", stays_in_l2(result), "the result goes to a tensor in L2")
        in_dram = named(m, "in_dram", by_dma(result), "it goes to DRAM")
        beats = resized(m, "arriving", self.i, to_l2.elements, holes=True)
        stored = self._turn(m, "transposer", beats, transposes=True, used=result.transposed)
        outbound = _like(stored, "outbound")
        _fork(m, stored, [(to_l2.i, in_l2), (outbound, in_dram)])
        outbound = resized(m, "in_pieces", outbound, to_dram.elements, holes=True)
        interleaves = result.interleave_log2 != 0
        outbound = self._turn(m, "interleaver", outbound, transposes=False, used=interleaves)
        forward(m, outbound, to_dram.i)

        linked = self.link.placement == Placement.CHAINED
        finished = to_l2.done | ~in_l2, to_dram.done | ~in_dram, to_ring.done | ~linked
        m.d.comb += self.done.eq(Cat(finished).all())
        return m

    def _turn(self, m: Module, name: str, beats: Any, *, transposes: bool, used: Value) -> Any:
        """`beats`, after a corner turn if that is `used`."""
        config, elements = self.config, aligned_elements(self.config)
        onward = _like(beats, f"past_{name}")
        if elements == 1 and config.port_bytes < LINE_BYTES:
            forward(m, beats, onward)
            with m.If(used):
                self._move(m, beats.payload.tag, onward.payload.tag, transposes=transposes)
            return onward

        m.submodules[name] = turn = CornerTurn(config, transposes=transposes)
        entering = _like(beats, f"to_{name}")
        forward(m, resized(m, f"into_{name}", entering, elements, holes=True), turn.i)
        turned = resized(m, f"from_{name}", turn.o, len(beats.payload.answer), holes=True)
        m.d.comb += turn.result.eq(self.result)
        with m.If(used):
            forward(m, beats, entering)
            forward(m, turned, onward)
        with m.Else():
            forward(m, beats, onward)
        return onward

    def _move(self, m: Module, at: Any, moved: Any, *, transposes: bool) -> None:
        """A lone element needs no turning, only a new place. Then each is a write of its own,
        which only a narrow port can afford.
        """
        if transposes:
            m.d.comb += [wrap(moved.channel, at.x), moved.x.eq(at.channel)]
        else:
            shift = self.result.interleave_log2
            within = at.channel & low_bits(shift, len(at.channel))
            m.d.comb += [
                moved.channel.eq(at.channel >> shift),
                wrap(moved.x, at.x << shift | within),
            ]


def _like(port: Any, name: str) -> Any:
    return stream.Signature(port.payload.shape()).create(path=(name,))


def _fork(m: Module, source: Any, sinks: list[tuple[Any, Value]]) -> None:
    """Offers each transfer to the sinks whose conditions hold, until all of them have taken it."""
    taken = Signal(Doc(len(sinks), "a bit for each writer that has the beat"), name="fork_taken")
    waiting = Cat(wanted for _, wanted in sinks) & ~taken
    waiting = named(m, "fork_waiting", waiting, "a bit for each that has yet to take it")
    m.d.comb += source.ready.eq((waiting & ~Cat(sink.ready for sink, _ in sinks)) == 0)
    m.d.sync += taken.eq(Mux(source.ready, 0, taken | Cat(fires(sink) for sink, _ in sinks)))
    for (sink, _), waits in zip(sinks, waiting, strict=True):
        m.d.comb += [sink.valid.eq(source.valid & waits), sink.payload.eq(source.payload)]
