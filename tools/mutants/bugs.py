"""The bugs. Each replaces one piece of text in one file under hdl/."""

from dataclasses import dataclass

__all__ = ["BUGS", "Bug"]


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str
    tests: tuple[str, ...]  # pytest's arguments


_LANE = ("tests/hdl/core/test_lane.py",)
_ARITH = ("tests/hdl/arith",)
_CONTROL = ("tests/hdl/control",)
_BUS = ("tests/hdl/bus",)
_DMA = ("tests/hdl/dma",)
_L2 = ("tests/hdl/l2",)
_STREAMS = ("tests/hdl/test_streams.py",)
_CHIP = ("tests/hdl/test_datapath.py", "tests/chip/test_random_jobs.py")

# fmt: off
BUGS = (
    Bug("products are truncated", "core/lane.py",
        "replicate(32)) + 1)", "replicate(32)) + 2 * negative)", _LANE),
    Bug("product ties round toward +infinity", "core/lane.py",
        "replicate(32)) + 1)", "replicate(32)) + 1 + negative)", _LANE),
    Bug("the drop threshold is off by one", "core/lane.py",
        "2 * BIAS - 16", "2 * BIAS - 17", _LANE),
    Bug("the overflow flag is not sticky", "core/lane.py",
        "new_flag.data.eq(stuck | overflows)", "new_flag.data.eq(overflows)", _LANE),
    Bug("clearing leaves the overflow flag", "core/lane.py",
        "old_flag.data & ~clear", "old_flag.data", _LANE),
    Bug("a product of -32768 overflows", "core/lane.py",
        "_MOST_NEGATIVE - 1 + negative", "_MOST_NEGATIVE - 1 + 0 * negative", _LANE),
    Bug("subnormals have exponent 0", "fp16.py",
        "Mux(normal, word.exponent, 1)", "word.exponent", _LANE),
    Bug("NaN keeps its sign", "fp16.py",
        "word.sign & ~nan", "word.sign", _LANE),
    Bug("the read-out truncates", "arith/floats.py",
        "+ halves + rounds)", "+ halves)", _ARITH),
    Bug("negative zero comes out", "arith/floats.py",
        "x.sign & magnitude.any()", "x.sign", _ARITH),
    Bug("the table's upper limit is exclusive", "arith/lut.py",
        "rank >= decoded.high_rank", "rank > decoded.high_rank", _ARITH),
    Bug("the table's tail starts a knot late", "arith/lut.py",
        "steps >= room", "steps > room", _ARITH),
    Bug("INT8 clamps at -127", "arith/postprocess.py",
        "127 + sign", "127", _ARITH),
    Bug("the minus-one word counter wraps early", "control/word_counter.py",
        "self.word_counter == self.last_word", "self.word_counter + 1 == self.last_word", _CONTROL),
    Bug("a packet's count is not minus-one", "control/parser.py",
        "values_left.eq(packet.last)", "values_left.eq(packet.last - 1)", _CONTROL),
    Bug("a packet may overrun by one word", "control/parser.py",
        "packet.last >= self.words_left", "packet.last > self.words_left", _CONTROL),
    Bug("the higher queue wins a tie", "control/scheduler.py",
        "high.waiting) > Cat(", "high.waiting) >= Cat(", _CONTROL),
    Bug("the slots' BARs are swapped", "control/queues.py",
        "Mux(self.current.slot, second, first)", "Mux(self.current.slot, first, second)", _CONTROL),
    Bug("a write ignores wready", "bus/master.py",
        " & (~axi.wvalid | axi.wready)", "", _BUS),
    Bug("the read channel changes hands with reads in flight", "bus/read_arbiter.py",
        "(in_flight == 0) & (yielding", "(in_flight >= 0) & (yielding", _BUS),
    Bug("a pipeline register drops ready", "streams.py",
        "~self.o.valid | self.o.ready", "1", _STREAMS),
    Bug("a burst crosses 4 KiB", "dma/bursts.py",
        "_PAGE_LINES = 4096", "_PAGE_LINES = 8192", _DMA),
    Bug("the KMem ring overwrites a kept line", "dma/kernel_fetcher.py",
        "keep + self.capacity - asked", "keep + self.capacity + 1 - asked", _DMA),
    Bug("the loader's row and plane strides are swapped", "dma/tile_loader.py",
        "row_offset + source.dram.row", "row_offset + source.dram.channel", _DMA),
    Bug("a merged line loses its earlier strobes", "dma/tile_destination.py",
        "write.strobe | Mux(merges, held.strobe, 0)", "write.strobe", _DMA),
    Bug("a task ends before its writes are acknowledged", "dma/tile_destination.py",
        " & self.dram.idle", "", _DMA),
    Bug("the row ring overfills by one", "l2/ring.py",
        "sequence) < ring_rows", "sequence) <= ring_rows", _DMA),
    Bug("an L2 read takes one bank from the wrong row", "l2/memory.py",
        "address[4:7] > index", "address[4:7] >= index", _L2),
    Bug("a row is read as it is written", "l2/reader.py",
        "distance(ticket.needed, filled)", "distance(ticket.needed, self.ring.filled)", _CHIP),
    Bug("stride 2 loses an odd row's last column", "l2/reader.py",
        "(source.width + stride2 - request.x)", "(source.width - request.x)", _CHIP),
    Bug("the stride phases are swapped", "neural/gather.py",
        "(column << x.stride2) + phase_x", "(column << x.stride2) + phase_y", _CHIP),
    Bug("an uneven last round is dealt too thin", "neural/sequencer.py",
        "((left - 1)[:17] >> conv.cores_log2) + 1", "(left >> conv.cores_log2) + 1", _CHIP),
    Bug("groups are not padded to a line", "core/extractor.py",
        "(self._pointer + LINE_BYTES - 1) & -LINE_BYTES", "self._pointer", _CHIP),
    Bug("an accumulator that only skipped zeros keeps its old sum", "core/drain.py",
        "touched.eq(self.touched.bit_select(self.read_index, 1))", "touched.eq(1)", _CHIP),
    Bug("pooling pads with zero", "planar/engine.py",
        "Mux(task.pools, _MINUS_INFINITY, 0)", "0", _CHIP),
    Bug("run-time weights are fetched before they are written", "schedule/dispatcher.py",
        " & ~unwritten", "", _CHIP),
)
# fmt: on
