"""The decoder against streams written out by hand."""

import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.commands import Seek, Term
from anesim.hdl.core.decoder import KernelDecoder
from anesim.hdl.registers import Format
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])


@pytest.fixture
def open_decoder(open_bench, configure):
    def open_one(stream, short_paths=False, port_bytes=64, **setup):
        """Its prefetcher is ideal."""
        config = Config(short_paths=short_paths, port_bytes=port_bytes)
        bench = open_bench(lambda: KernelDecoder(config))
        dut, lines = bench.dut, -(-len(stream) // 64)
        configure(bench, setup={"kernel_format": Format.UINT8, **setup})
        configure(bench, pieces={"window": {"lines": lines}})

        async def prefetch():
            while True:
                dut.pieces.bank.value = (position := dut.pieces.position.value) % 2
                for number in position, position + 1:
                    data = int.from_bytes(stream[port_bytes * number :][:port_bytes], "little")
                    valid = port_bytes * number < 64 * lines
                    piece = {"data": data, "number": number, "valid": valid}
                    configure(bench, "pieces.", held={str(number % 2): piece})
                await bench.tick()

        bench.start(prefetch(), background=True)
        bench.start(Sink(bench, dut.o).receive_many(1000), background=True)
        return bench

    return open_one


def one_pass(taps, columns, *, seek=Seek.NEXT_BLOCK, slots=0, first=0, stop=None):
    block = {"columns": columns, "masked_slots": slots, "first": first, "stop": stop or columns}
    tag = {"tag.term": Term.TAP, "tag.seek": seek}
    return [block | tag | {"tag.closes": tap == taps - 1} for tap in range(taps)]


def decode(bench, operands):
    """For each operand, its values by column."""
    runs, terms = Monitor(bench, bench.dut.o), [{}]
    bench.run(Source(bench, bench.dut.i).send_all(operands))
    for _, run in runs.transfers:
        bits, slots = 1 << run["bits_log2"], [n for n in range(8) if run["mask"] >> n & 1]
        for index, slot in enumerate(slots):
            terms[-1][run["column"] + slot] = (run["values"] >> bits * index) % (1 << bits)
        terms += [{}] * run["closes_term"]
    return terms[:-1]


def test_eight_slots_a_cycle_across_lines(open_decoder):
    bench = open_decoder(bytes(range(240)))
    terms = decode(bench, one_pass(10, 24))
    assert terms == [dict(enumerate(range(24 * tap, 24 * tap + 24))) for tap in range(10)]
    assert bench.cycle == 240 // 8


def test_each_seek_and_a_pass_of_some_columns(open_decoder):
    seeks = Seek.NEXT_GROUP, Seek.NEXT_BLOCK, Seek.SAME_BLOCK, Seek.SAME_GROUP, Seek.NEXT_GROUP
    operands = [each for seek in seeks for each in one_pass(1, 5, seek=seek, first=2, stop=4)]
    terms = decode(open_decoder(bytes(range(128))), operands)
    assert terms == [{0: start + 2, 1: start + 3} for start in (0, 5, 5, 0, 64)]


def test_short_paths_take_three_cycles_for_four_slots(open_decoder):
    bench = open_decoder(bytes(range(240)), short_paths=True)
    terms = decode(bench, one_pass(10, 24))
    assert terms == [dict(enumerate(range(24 * tap, 24 * tap + 24))) for tap in range(10)]
    assert bench.cycle == 1 + 3 * 240 // 4


@pytest.mark.parametrize("short_paths", [False, True])
def test_masks_run_on_from_tap_to_tap_and_spare_slots_are_skipped(open_decoder, short_paths):
    first = bytes([7, 0, 0, 0b0110_1001, 10, 99, 11, 12, 0b0000_0001, 13])
    bench = open_decoder(first + bytes([2, 0, 0, 0b10, 14]), short_paths, sparse=1)
    terms = decode(bench, one_pass(3, 3, slots=4) + one_pass(1, 3, slots=4))
    assert terms == [{0: 10}, {1: 11, 2: 12}, {0: 13}, {1: 14}]
    assert not bench.dut.short.value


@pytest.mark.parametrize("short_paths", [False, True])
def test_a_stride_may_pass_two_pieces_of_the_narrowest_port(open_decoder, short_paths):
    """Full masks take 17 bytes with their values, so they start at every place in a piece."""
    values = [range(8 * tap, 8 * tap + 8) for tap in range(17)]
    body = b"".join(b"\xff" + b"".join(n.to_bytes(2, "little") for n in tap) for tap in values)
    stream = len(body).to_bytes(3, "little") + body
    bench = open_decoder(stream, short_paths, 16, sparse=1, kernel_format=Format.FP16)
    assert decode(bench, one_pass(17, 8, slots=8)) == [dict(enumerate(tap)) for tap in values]


def test_indices_follow_the_palette_and_a_block_ends_on_a_byte(open_decoder):
    stream = bytes(64) + bytes([0x21, 0xF3, 0x54, 0xF6])
    bench = open_decoder(stream, palettised=1, index_bits_log2=2)
    assert decode(bench, 2 * one_pass(3, 1)) == [{0: index} for index in range(1, 7)]


@pytest.mark.parametrize(
    ("stream", "sparse", "taps"),
    [(bytes(64), 0, 9), (bytes([2, 0, 0, 0b11, 1, 2]), 1, 2)],
    ids=["past the stream", "past the body"],
)
def test_a_short_stream_is_reported(open_decoder, stream, sparse, taps):
    bench = open_decoder(stream, sparse=sparse)
    operands = one_pass(taps, 8, slots=8)
    bench.start(Source(bench, bench.dut.i).send_all(operands), background=True)
    bench.run(bench.until(bench.dut.short))
    assert bench.cycle >= taps
