"""The maintained Linux driver's register accesses, by its own offsets and without our Driver."""

import numpy as np
import pytest

from anesim.hdl.config import PAGE_BYTES, Config
from anesim.sim.device.buffers import AddressSpace
from anesim.sim.device.host_bus import HostBus
from anesim.sim.system.engines import open_engine
from anesim.sim.system.memory_timing import timing_inputs
from anesim.toolchain.builder import Conv, build_program

ENGINE_RESOURCE = 0x4000
TM = ENGINE_RESOURCE + 0x20000
QUEUE, PRIORITIES = 4, (1, 2, 3, 4, 5, 6, 0x1E, 0x1F)
TQ = [ENGINE_RESOURCE + 0x21000 + 0x148 * queue for queue in range(8)]


class MaintainedDriver:
    def __init__(self, engine, config):
        for name, value in timing_inputs(config).items():
            engine.set(name, value)
        self.engine, self.memory = engine, AddressSpace(engine)
        bus = HostBus(engine)
        self.read, self.write = bus.read, bus.write
        self.write(TM + 0x0C, self.read(TM + 0x0C) | 0x1000)
        for queue, priority in zip(TQ, PRIORITIES, strict=True):
            self.write(queue + 0x10, priority)
        self.write(TM + 0x68, 0x4000000)
        self.write(TM + 0x70, 6)

    def place(self, data):
        buffer = self.memory.allocate(len(data) + -len(data) % PAGE_BYTES)
        buffer.write(data)
        return buffer

    def collect_events(self):
        """The info words of both lines, as (line, word)."""
        events = []
        for line, block in enumerate((TM + 0x14, TM + 0x28)):
            for _ in range(self.read(block)):
                info, *_ = (self.read(block + offset) for offset in (4, 8, 12, 16))
                events.append((line, info))
        self.write(TM + 0x6C, self.read(TM + 0x6C) | 2)
        return events

    def run(self, program, inputs, nid):
        """The events up to the first idle status after both lines have spoken, and the output."""
        buffers = {bar: self.place(data.data) for bar, data in program.buffers(inputs).items()}
        bars = {bar: buffer.address for bar, buffer in buffers.items()}
        bars[0] = self.place(program.image).address
        bars[1] = bars[0] + len(program.descriptors) + -len(program.descriptors) % 16
        first = bytearray(program.descriptors[: program.first_size])
        first[2] = nid

        read, write, queue = self.read, self.write, TQ[QUEUE]
        write(queue, 1)
        for bar in range(32):
            write(queue + 0x20 + 4 * bar, bars.get(bar, 0))
        write(queue + 0x130, program.first_size // 4 - 1 << 16)
        write(queue + 0x134, self.place(first).address)
        write(queue + 0xA0, nid << 8 | 1)
        assert self.collect_events() == []
        write(TM, read(queue + 0x134))
        write(TM + 4, read(queue + 0x130) | program.task_count)
        write(TM + 8, PRIORITIES[QUEUE] | QUEUE << 8)

        events, deadline = [], self.engine.cycle + 20_000
        while not ({line for line, _ in events} == {0, 1} and read(TM + 0x54) & 1):
            assert self.engine.cycle < deadline, f"timed out with {events}"
            events += self.collect_events()
        assert read(queue + 0xA0) >> 8 & 0xFF == nid
        write(queue + 0xA0, read(queue + 0xA0) & ~1)
        write(queue, 0)
        [result] = program.outputs
        return sorted(events), result.unpack(np.frombuffer(buffers[result.bar].read(), np.uint8))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("native", Config()),
        pytest.param("amaranth", Config(cores=1, lanes=8), marks=pytest.mark.slow),
        pytest.param("verilator", Config(), marks=pytest.mark.slow),
    ],
)
def test_both_lines_give_the_word_that_the_driver_waits_for(name, config):
    with open_engine(name, config) as engine:
        driver = MaintainedDriver(engine, config)
        for tasks, nid in (1, 0x40), (2, 0xA7):
            program = build_program((2, 1, 1), [Conv(2 * np.eye(2))] * tasks, config=config)
            events, result = driver.run(program, [np.array([1, -3])], nid)
            word = 0x05000000 | nid << 16 | (tasks - 1)
            assert events == [(0, word), (1, word)]
            assert result.ravel().tolist() == [2**tasks, -3 * 2**tasks]
            assert not engine.get("irq")


def test_a_job_that_faults_never_gives_that_word():
    program = build_program((2, 1, 1), [Conv(np.eye(2))]).patched(0, "Common.InDim.Hin", 0)
    with open_engine("native", Config()) as engine:
        events, _ = MaintainedDriver(engine, Config()).run(program, [np.ones(2)], 0x40)
    assert events == [(0, 0x35400000), (1, 0x35400000)]
