"""A lane against a core that reads its stream in a given order."""

from collections import deque

import pytest

from anesim.hdl.config import Config
from anesim.hdl.dma.kernel_fetcher import KernelFetcher
from anesim.testbench import Monitor

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CAPACITY, LATENCY, IN_FLIGHT = 16, 6, 4
FIRST, SECOND = 1000, 5000  # the streams' first lines in DRAM


class Rig:
    def __init__(self, open_bench):
        self.bench = open_bench(lambda: KernelFetcher(Config(kmem_bytes=64 * CAPACITY)))
        self.dut = dut = self.bench.dut
        self.kmem, self.fetched, self.due = [None] * CAPACITY, [], deque()
        dut.tuning.kernel_in_flight.value, dut.tuning.burst_lines.value = IN_FLIGHT, 2
        dut.request.ready.value = 1
        Monitor(self.bench, dut.request).listeners.append(self.accept)
        self.bench.start(self.answer(), background=True)

    def accept(self, transfer):
        burst = transfer.payload
        lines = range(burst["line"], burst["line"] + burst["lines"])
        self.fetched += lines
        self.due.extend((transfer.cycle + LATENCY, line) for line in lines)
        assert len(self.due) <= IN_FLIGHT

    async def answer(self):
        window = self.dut.window
        while True:
            self.dut.arrives.value = arrives = bool(self.due) and self.due[0][0] <= self.bench.cycle
            self.dut.writes.value = arrives
            slot = (window.origin.value + window.stop.value) % CAPACITY
            await self.bench.tick()
            if arrives:
                self.kmem[slot] = self.due.popleft()[1]

    def offer(self, line, lines):
        self.dut.upcoming.line.value, self.dut.upcoming.lines.value = line, lines
        self.dut.prefetch.value = 1

    async def start(self):
        dut = self.dut
        self.base = dut.upcoming.line.value
        dut.in_use.value, dut.advance.value, dut.keep.value = 0, 1, 0
        await self.bench.tick()
        dut.in_use.value, dut.advance.value, dut.prefetch.value = 1, 0, 0

    async def read(self, lines, *, keep=None):
        window = self.dut.window
        for line in lines:
            self.dut.keep.value = line if keep is None else keep
            await self.bench.tick()
            await self.bench.until(lambda line=line: window.first.value <= line < window.stop.value)
            await self.bench.settled()
            assert self.kmem[(window.origin.value + line) % CAPACITY] == self.base + line
            await self.bench.tick()


@pytest.fixture
def rig(open_bench):
    return Rig(open_bench)


def test_blocks_that_fit_are_fetched_once_however_often_they_are_read(rig):
    async def main():
        rig.offer(FIRST, 40)
        await rig.start()
        for block in range(0, 40, 10):
            await rig.read([*range(block, block + 10)] * 3, keep=block)

    rig.bench.run(main())
    assert rig.fetched == list(range(FIRST, FIRST + 40))


def test_a_block_that_does_not_fit_is_fetched_again(rig):
    async def main():
        rig.offer(FIRST, 20)
        await rig.start()
        await rig.read([*range(20)] * 2)

    rig.bench.run(main())
    assert rig.fetched == list(range(FIRST, FIRST + 20)) * 2


def test_the_next_stream_takes_only_the_free_lines(rig):
    async def main():
        rig.offer(FIRST, 10)
        await rig.start()
        rig.offer(SECOND, 30)
        await rig.bench.tick(100)
        assert rig.fetched == [*range(FIRST, FIRST + 10), *range(SECOND, SECOND + 6)]
        await rig.read(range(10), keep=0)
        await rig.start()
        await rig.read(range(30))

    rig.bench.run(main())
    assert rig.fetched == [*range(FIRST, FIRST + 10), *range(SECOND, SECOND + 30)]


def test_surplus_lines_are_left_behind(rig):
    async def main():
        rig.offer(FIRST, 1000)
        await rig.start()
        await rig.read(range(2), keep=0)
        rig.offer(SECOND, 20)
        await rig.start()
        await rig.read(range(20))

    rig.bench.run(main())
    assert max(line for line in rig.fetched if line < SECOND) < FIRST + CAPACITY
