"""The result writer: every byte where it belongs, no other byte, and no row before its time."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.l2.writer import ResultWriter
from anesim.hdl.registers import Format, Placement
from anesim.testbench import Monitor, Sink, Source

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])

CONFIG = Config(lanes=32)
WIDTH = CONFIG.beat_elements
SURFACE = {"base": 128, "row": 64, "channel": 256, "group": 1024}


def open_writer(open_bench, configure, target, format, pause=0):
    """A bench, and the bytes that its writer stores, by address."""
    bench, memory = open_bench(lambda: ResultWriter(CONFIG, target=target)), {}
    port, unit, size = ("dram", "address", 1) if target == Placement.DMA else ("l2", "granule", 16)
    configure(bench, result={port: SURFACE, "element": format})

    def store(transfer):
        write = transfer.payload
        for index, byte in enumerate(write["data"].to_bytes(64, "little")):
            if write["strobe"] >> index & 1:
                memory[size * write[unit] + index] = byte

    Monitor(bench, bench.dut.o).listeners.append(store)
    bench.start(Sink(bench, bench.dut.o, pause=pause).receive_many(1000), background=True)
    return bench, memory


def beat(words, holes=0, **position):
    elements = {f"answer.{index}": word for index, word in enumerate(words)}
    return elements | {"holes": holes} | {f"tag.{name}": value for name, value in position.items()}


@pytest.mark.parametrize("format", [Format.FP16, Format.INT8], ids=lambda format: format.name)
@pytest.mark.parametrize("target", [Placement.DMA, Placement.RESIDENT], ids=lambda t: t.name)
def test_the_present_elements_are_stored_and_nothing_else(open_bench, configure, target, format):
    bench, memory = open_writer(open_bench, configure, target, format, pause=0.3)
    random, size = np.random.default_rng(0), 2 if format == Format.FP16 else 1
    beats, expected = [], {}
    for left in reversed(range(40)):
        group, channel, y, step, count = random.integers(1, 5, 5).tolist()
        words, holes = random.integers(1 << 16, size=WIDTH).tolist(), left % 16 * (left % 3 == 0)
        at = {"strip.group": group, "channel": channel, "y": y, "x": WIDTH * step}
        beats.append(beat(words, count=count, holes=holes, last=left == 0, **at))
        start = 128 + 1024 * group + 256 * channel + 64 * y + size * WIDTH * step
        for index in range(count):
            if not holes >> index & 1:
                data = words[index].to_bytes(2, "little")[:size]
                expected.update(enumerate(data, start + size * index))
    bench.run(Source(bench, bench.dut.i).send_all(beats))
    assert not bench.dut.done.value
    bench.run(bench.until(bench.dut.done))
    assert memory == expected


def test_a_ring_is_filled_only_as_far_as_it_was_freed(open_bench, configure):
    bench, memory = open_writer(open_bench, configure, Placement.CHAINED, Format.UINT8)
    configure(bench, result={"ring_rows": 2}, sweep={"y.output": 5})
    rows = [beat([y], y=y, count=1, commits=1, complete_rows=y + 1) for y in range(5)]
    bench.start(Source(bench, bench.dut.i).send_all(rows), background=True)
    for freed, slots in enumerate([(0, 1), (2, 1), (2, 3), (4, 3)]):
        bench.dut.ring.freed.before.value = freed
        bench.run(bench.tick(12))
        assert memory == {128: slots[0], 192: slots[1]}
        assert bench.dut.ring.filled.value == freed + 2
