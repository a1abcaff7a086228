"""The prefetcher holds the line at its position and the next, and only lines that KMem has."""

import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.prefetcher import KernelPrefetcher

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

ORIGIN = 5


@pytest.fixture
def bench(open_bench, configure):
    """In its KMem, each line holds its own number in the stream."""
    bench = open_bench(lambda: KernelPrefetcher(Config()))
    configure(bench, "kmem.", window={"origin": ORIGIN, "first": 0, "stop": 40, "lines": 40})
    kmem = bench.dut.kmem

    async def serve():
        while True:
            await bench.settled()
            reads = {b: kmem.rows[b].value for b in (0, 1) if kmem.enable.value >> b & 1}
            await bench.tick()
            for bank, row in reads.items():
                kmem.pieces[bank].value = 2 * row + bank - ORIGIN

    bench.start(serve(), background=True)
    return bench


def held_after(bench, position):
    async def move():
        bench.dut.decoder.position.value = position
        await bench.tick()
        await bench.settled()
        lines = [
            line
            for line in (bench.dut.decoder.held[0], bench.dut.decoder.held[1])
            if line.valid.value
        ]
        assert all(line.data.value == line.number.value for line in lines)
        numbers = sorted(line.number.value for line in lines)
        await bench.tick()
        return numbers

    return bench.run(move())


def test_two_lines_are_held_one_cycle_after_any_move(bench):
    for position in 0, 1, 2, 17, 16, 3, 38:
        assert held_after(bench, position) == [position, position + 1]
        assert bench.dut.kmem.enable.value == 0


@pytest.mark.parametrize(
    ("window", "held"), [({"stop": 8}, [7]), ({"first": 8}, [8]), ({"lines": 7}, [])]
)
def test_no_line_outside_the_window_is_read(bench, configure, window, held):
    configure(bench, "kmem.", window=window)
    assert held_after(bench, 7) == held


def test_lines_are_read_again_after_a_peek(bench):
    held_after(bench, 4)
    bench.dut.kmem.taken.value = 1
    assert held_after(bench, 4) == []
    bench.dut.kmem.taken.value = 0
    assert held_after(bench, 4) == [4, 5]
