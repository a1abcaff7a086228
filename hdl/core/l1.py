"""A core's L1: the operand vectors that wait for its lanes."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..streams import Queue, fires
from .commands import OperandTag, operand_layout

__all__ = ["L1", "TaggedBlock"]

_VECTORS = 4  # lets cores that skip different zeros drift apart without stalling the broadcast


class TaggedBlock(data.Struct):
    tag: OperandTag
    channels: 6  # in this core's block


class L1(wiring.Component):
    """A FIFO whose vectors come out two cycles after their tags.

    Operands enter on `i`, with `channels` beside them. `o` gives the tags. `fetch` in the cycle
    after a tag was at the head puts its vector on `vector` in the cycle after that, which is when
    the coefficient that the tag led to reaches the lanes.

    Latency: one cycle to the tag. Throughput: one vector a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.layout = operand_layout(config)
        super().__init__(
            {
                "i": In(stream.Signature(self.layout)),
                "channels": In(6),
                "o": Out(stream.Signature(TaggedBlock)),
                "fetch": In(1),
                "vector": Out(self.layout["vector"].shape),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.tags = tags = Queue(TaggedBlock, depth=_VECTORS)
        m.submodules.vectors = vectors = memory.Memory(
            shape=self.layout["vector"].width, depth=_VECTORS, init=[]
        )
        write, read = vectors.write_port(), vectors.read_port()
        head = Signal(range(_VECTORS))
        wiring.connect(m, tags.o, wiring.flipped(self.o))
        m.d.comb += [
            tags.i.valid.eq(self.i.valid),
            tags.i.payload.tag.eq(self.i.payload.tag),
            tags.i.payload.channels.eq(self.channels),
            self.i.ready.eq(tags.i.ready),
            write.en.eq(fires(self.i)),
            write.data.eq(self.i.payload.vector),
            read.en.eq(self.fetch),
            self.vector.eq(read.data),
        ]
        m.d.sync += [
            write.addr.eq(write.addr + write.en),
            head.eq(head + fires(self.o)),
            read.addr.eq(head),
        ]
        return m
