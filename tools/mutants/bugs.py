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


def _benches(folder: str, *blocks: str) -> list[tuple[str, ...]]:
    return [(f"tests/hdl/{folder}/test_{block}.py",) for block in blocks]


_LANE = ("tests/hdl/core/test_lane.py",)
_ARITH = ("tests/hdl/arith",)
_CONTROL = ("tests/hdl/control",)
_BUS = ("tests/hdl/bus",)
_DMA = ("tests/hdl/dma",)
_L2 = ("tests/hdl/l2",)
_STREAMS = ("tests/hdl/test_streams.py",)
_REDUCER = ("tests/hdl/arith/test_reducer.py",)
_READER, _WRITER, _TURN = _benches("l2", "reader", "writer", "corner_turn")
_PREFETCHER, _DECODER, _CORE = _benches("core", "prefetcher", "decoder", "core")
_SEQUENCER, _GATHER, _COLLECTOR = _benches("neural", "sequencer", "gather", "collector")
_PLANAR = ("tests/hdl/planar",)
_DISPATCHER = ("tests/hdl/schedule",)
_CHIP = ("tests/chip/test_random_jobs.py::test_no_byte_and_no_count_differs[32 lanes]",)

# fmt: off
BUGS = (
    Bug("products are truncated", "core/lane.py",
        "rounds_up.eq(halves[0])", "rounds_up.eq(0)", _LANE),
    Bug("product ties round toward +infinity", "core/lane.py",
        "eq(halves[0])", "eq(halves[0] & ~s.negative)", _LANE),
    Bug("the drop threshold is off by one", "core/lane.py",
        "2 * BIAS - fraction_bits", "2 * BIAS - fraction_bits - 1", _LANE),
    Bug("the overflow flag is not sticky", "core/accumulators.py",
        "Mux(overflows, ~old.flags.overflowed, 0)", "1", _LANE),
    Bug("clearing leaves the overflow flag", "core/accumulators.py",
        "Mux(clear, 1, Mux(", "Mux(0, 1, Mux(", _LANE),
    Bug("a product of -32768 overflows", "core/lane.py",
        "- 1 + s.negative)", "- 1 + 0 * s.negative)", _LANE),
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
    Bug("a root ignores an odd exponent", "arith/reducer.py",
        "(root & (value.exponent + point)[0])", "(root & 0)", _REDUCER),
    Bug("the short shifter overflows from 8192", "core/lane.py",
        "_SHORT_REACH = 21", "_SHORT_REACH = 20", _LANE),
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
        "in_lines(source.dram.row)", "in_lines(source.dram.channel)", _DMA),
    Bug("a merged line loses its earlier strobes", "dma/tile_destination.py",
        "write.strobe | Mux(merges, held.strobe, 0)", "write.strobe", _DMA),
    Bug("a task ends before its writes are acknowledged", "dma/tile_destination.py",
        " & self.dram.idle", "", _DMA),
    Bug("the row ring overfills by one", "l2/ring.py",
        "sequence) < ring_rows", "sequence) <= ring_rows", _DMA),
    Bug("an L2 read takes one bank from the wrong row", "l2/memory.py",
        "row_shift] > index", "row_shift] >= index", _L2),
    Bug("a stalled payload may change unnoticed", "streams.py",
        "port.valid & (payload == offered)", "port.valid", _STREAMS),
    Bug("a row is read as it is written", "l2/reader.py",
        "distance(ticket.needed, filled)", "distance(ticket.needed, self.ring.filled)", _CHIP),
    Bug("stride 2 loses an odd row's last column", "l2/reader.py",
        "(source.width + stride2 - request.x)", "(source.width - request.x)", _READER),
    Bug("the left edge repeats the wrong column", "l2/reader.py",
        "wrap(cut.left_edge, -request.x)", "wrap(cut.left_edge, cut.first)", _READER),
    Bug("a maximum pads bytes with zero", "l2/unpack.py",
        "Mux(is_signed, _LOWEST_INT8, 0)", "0", _READER),
    Bug("holes in a beat are written", "l2/writer.py",
        " & ~beat.holes", "", _WRITER),
    Bug("a batch takes channels of another band", "l2/corner_turn.py",
        "(batch.band == band) & ", "", _TURN),
    Bug("a narrow tile is turned past its last column", "l2/corner_turn.py",
        "tile.present[row] & filled[ahead]", "tile.present[row]", _TURN),
    Bug("the stride phases are swapped", "neural/gather.py",
        "(column << x.stride2) + phase_x", "(column << x.stride2) + phase_y", _GATHER),
    Bug("an uneven last round favours the wrong cores", "neural/sequencer.py",
        "unit.extra > (conv", "unit.extra >= (conv", _SEQUENCER),
    Bug("a slice drains its neighbour's lanes", "neural/collector.py",
        " + slice_start + pixel", " + pixel", _COLLECTOR),
    Bug("the column phases are zipped in reverse", "neural/zipper.py",
        "zip(even, odd,", "zip(odd, even,", _COLLECTOR),
    Bug("a line is used before KMem has it", "core/prefetcher.py",
        "line < window.stop", "line <= window.stop", _PREFETCHER),
    Bug("a peek leaves stale lines held", "core/prefetcher.py",
        "with m.If(self.kmem.taken)", "with m.If(0)", _PREFETCHER),
    Bug("groups are not padded to a line", "core/decoder.py",
        "_whole_lines(here)", "here", _DECODER),
    Bug("a compressed tap has no spare slots", "core/decoder.py",
        "Mux(masked, block.masked_slots, block.columns)", "block.columns", _DECODER),
    Bug("a block of indices ends inside a byte", "core/decoder.py",
        "Mux(masked, closes_mask, closes_pass)", "masked & closes_mask", _DECODER),
    Bug("slices take the same coefficient", "core/issuer.py",
        "[s.used_values, *s.present[:index]]", "[s.used_values]", _CORE),
    Bug("every slice takes the first slice's scale", "core/drain.py",
        "word_select(self.collector.command.slice,", "word_select(0,", _CORE),
    Bug("an accumulator that only skipped zeros keeps its old sum", "core/drain.py",
        "touched.eq(self.touched.bit_select(index, 1))", "touched.eq(1)", _CHIP),
    Bug("a channel's bias is never negated", "planar/engine.py",
        " ^ task.negates_bias << FP16_BITS - 1", "", _PLANAR),
    Bug("a reduction ends with its first slice", "geometry.py",
        "_, closes_plane, _, last", "closes_plane, _, _, last", _PLANAR),
    Bug("run-time weights are fetched before they are written", "schedule/dispatcher.py",
        " & ~unwritten", "", _DISPATCHER),
    Bug("a source loads ahead of the task that writes it", "schedule/dispatcher.py",
        " & ((moved & at_risk) == 0)", "", _DISPATCHER),
    Bug("strips leave no room for the padding", "schedule/fitter.py",
        "margin=lead + ", "margin=0 * lead + ", _DISPATCHER),
)
# fmt: on
