"""A bench for ControlDMA's packet parser, which turns a descriptor's words into register writes.

pytest examples/test_parser_bench.py
"""

from anesim.hdl import PacketParser
from anesim.testbench import Trace

HEADER = [0] * 10  # every descriptor begins with one


def packet(address, values):
    """The opening word holds the count less one in its top six bits, and the first address."""
    return [(len(values) - 1) << 26 | address, *values]


def parse(open_bench, words):
    """Feeds one word in each cycle, and returns the trace."""
    bench = open_bench(PacketParser, watch=["opens_packet"], waves=True)
    dut = bench.dut

    async def feed():
        dut.word_valid.value = 1
        for position, word in enumerate(words):
            dut.word.value = word
            dut.words_left.value = len(words) - 1 - position
            await bench.tick()
        dut.word_valid.value = 0
        await bench.tick(2)

    bench.run(feed())
    bench.engine.close()
    return Trace(bench.engine.vcd.path)


def test_packets_write_consecutive_registers(open_bench):
    trace = parse(open_bench, HEADER + packet(0xC800, [0x82, 0x101C00]) + packet(0x0C, [8]))
    writes = trace["write_valid"] & ~trace["write_header"]
    trace.assert_rises_at(trace["opens_packet"], 10, 13)
    trace.assert_within(writes, 2, of=trace["opens_packet"])
    trace.assert_sequence(trace["write_address"], [0xC800, 0xC804, 0x0C], when=writes)
    trace.assert_sequence(trace["write_data"], [0x82, 0x101C00, 8], when=writes)
    trace.assert_never(trace["overrun"])


def test_a_packet_that_is_cut_short_writes_nothing(open_bench):
    trace = parse(open_bench, HEADER + packet(0xC800, [1, 2, 3])[:-1])
    trace.assert_rises_at(trace["overrun"], 11)
    trace.assert_never(trace["write_valid"] & ~trace["write_header"])
