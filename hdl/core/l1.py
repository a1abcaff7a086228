"""A core's L1: the operand vectors that wait for its lanes."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..counters import Counter
from ..doc import Doc
from ..logic import minimum, named, wrap
from ..streams import Queue, fires
from ..widths import BLOCK_CHANNELS
from .commands import COLUMN, COLUMNS, CoreSetup, OperandTag, operand_layout

__all__ = ["L1", "TaggedBlock"]

_READS = Counter("L1Reads", 35, "Operand vectors that the cores read from L1", per_core=True)


class TaggedBlock(data.Struct):
    """An operand's tag, and this core's block in columns."""

    tag: OperandTag
    columns: Doc(COLUMNS, "of the block")
    masked_slots: Doc(COLUMNS, "of a compressed tap")
    first: Doc(COLUMN, "the first column that the pass sums")
    stop: Doc(COLUMNS, "the one after its last")


class L1(wiring.Component):
    """A FIFO whose tags run ahead of their vectors.

    Operands enter on `i`. Their tags leave on `o`, and their vectors later, on `vector`.

    Latency: one cycle to the tag, and one from `fetch`. Throughput: one vector a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.layout, self.depth = operand_layout(config), config.l1_vectors
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(self.layout)),
                "channels": In(Doc(BLOCK_CHANNELS, "of this core's block, with each operand")),
                "o": Out(stream.Signature(TaggedBlock)),
                "fetch": In(Doc(1, "puts on `vector` the one that was oldest a cycle ago")),
                "release": In(Doc(1, "drops the oldest vector")),
                "vector": Out(Doc(self.layout["vector"].shape, "the lanes' operands")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.tags = tags = Queue(TaggedBlock, depth=self.depth, reserved=True)
        m.submodules.vectors = vectors = memory.Memory(
            shape=self.layout["vector"].width, depth=self.depth, init=[]
        )
        write, read = vectors.write_port(), vectors.read_port()
        head = Signal(Doc(range(self.depth), "the oldest vector's row"))
        level = Signal(Doc(range(self.depth + 1), "vectors that are held"))
        wiring.connect(m, tags.o, wiring.flipped(self.o))

        setup, tag, block = self.setup, self.i.payload.tag, tags.i.payload
        columns = named(
            m, "columns", (self.channels << setup.phases_log2)[: len(block.columns)], "of the block"
        )
        stop = minimum(tag.offset + setup.pass_channels, self.channels)
        m.d.comb += [
            self.i.ready.eq(tags.i.ready & (level != self.depth)),
            tags.i.valid.eq(fires(self.i)),
            block.tag.eq(tag),
            block.columns.eq(columns),
            wrap(block.masked_slots, ((columns - 1) | setup.slot_rounding) + 1),
            wrap(block.first, tag.offset << setup.phases_log2),
            wrap(block.stop, stop << setup.phases_log2),
            write.en.eq(fires(self.i)),
            write.data.eq(self.i.payload.vector),
            read.en.eq(self.fetch),
            self.vector.eq(read.data),
        ]
        m.d.sync += [
            write.addr.eq(write.addr + write.en),
            level.eq(level + write.en - self.release),
            head.eq(head + self.release),
            read.addr.eq(head),
        ]
        _READS.add(m, self.fetch)
        return m
