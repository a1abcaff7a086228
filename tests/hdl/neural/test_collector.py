"""The collector, with its zipper, against cores whose results tell where they came from."""

from collections import deque

import pytest

from anesim.hdl.config import Config
from anesim.hdl.core.drain import drain_latency
from anesim.hdl.neural.collector import Collector
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(cores=2, lanes=64)
WIDTH = CONFIG.bus_elements
BLOCKS, FIRST_CHANNEL, ROWS = (3, 2), 10, 2


async def cores(bench):
    """A result is 4096 × its core + 256 × its accumulator + its lane."""
    dut, answers = bench.dut.cores, deque([None] * drain_latency(CONFIG))
    while True:
        core, first = answers.popleft() or (None, 0)
        dut.done.value = 0 if core is None else 1 << core
        for index in range(WIDTH * (core is not None)):
            dut.results[core][index].value = first + index
        await bench.settled()
        command, core = dut.command, dut.valid.value.bit_length() - 1
        lane, accumulator = command.lane.value, command.accumulator.value
        answers.append((core, 4096 * core + 256 * accumulator + lane) if core >= 0 else None)
        await bench.tick()


def start_pass(open_bench, configure, columns, phases=1, slices=1, pause=0):
    """One segment for each row.  are as many along each axis."""
    bench, doubles = open_bench(lambda: Collector(CONFIG)), phases == 2
    core = {"pass_channels": 4, "phases_log2": 2 * doubles, "slices_log2": slices.bit_length() - 1}
    configure(bench, convolution={"core": core, "two_columns": doubles, "two_rows": doubles})
    one = {"blocks.0": BLOCKS[0], "blocks.1": BLOCKS[1], "channel": FIRST_CHANNEL, "closes_unit": 1}
    one |= {"unit.segments": ROWS, "unit.strip.stop": columns, "unit.last": 1}
    for task in cores(bench), Source(bench, bench.dut.i).send(one):
        bench.start(task, background=True)
    bench.start(Sink(bench, bench.dut.o, pause=pause).receive_many(1000), background=True)
    return bench, Monitor(bench, bench.dut.o).transfers


@pytest.mark.parametrize(
    ("columns", "phases", "slices"), [(13, 1, 1), (13, 2, 1), (7, 1, 2), (3, 2, 4)]
)
def test_each_sum_reaches_its_position(open_bench, configure, columns, phases, slices):
    bench, beats = start_pass(open_bench, configure, columns, phases, slices, pause=0.3)
    bench.dut.cores.finished.value = 0b11
    bench.run(bench.until(lambda: beats and beats[-1].payload["tag.last"]))
    got = [
        ((beat["tag.channel"], beat["tag.y"], beat["tag.x"] + index), beat[f"answer.{index}"])
        for _, beat in beats
        for index in range(beat["tag.count"])
    ]

    expected = []
    homes = [(core, channel) for core, block in enumerate(BLOCKS) for channel in range(block)]
    for number, (core, channel) in enumerate(homes, FIRST_CHANNEL):
        for y in range(ROWS * phases):
            for x in range(columns * phases):
                column = (channel * phases + y % phases) * phases + x % phases
                lane = 16 * (y // phases) + column % slices * 16 // slices + x // phases
                expected.append(((number, y, x), 4096 * core + 256 * (column // slices) + lane))
    assert sorted(got) == expected


def test_it_waits_for_each_core_and_then_drains_a_beat_a_cycle(open_bench, configure):
    bench, beats = start_pass(open_bench, configure, columns=2 * WIDTH)
    for finished, channels in (0b10, 0), (0b01, BLOCKS[0]), (0b11, sum(BLOCKS)):
        bench.dut.cores.finished.value = finished
        bench.run(bench.tick(30))
        assert len(beats) == channels * ROWS * 2
    assert [beat.cycle for beat in beats[:12]] == [
        30 + drain_latency(CONFIG) + 1 + n for n in range(12)
    ]
