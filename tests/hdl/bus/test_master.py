"""The bus master against the memory's timing, with readers that keep a fixed window in flight."""

import contextlib
import random
from dataclasses import replace

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from anesim.hdl.bus.master import BusMaster
from anesim.hdl.bus.ports import write_port
from anesim.hdl.bus.read_arbiter import TURN_ROUND_TRIPS
from anesim.hdl.config import PAGE_BYTES, Config
from anesim.sim.device.buffers import AddressSpace
from anesim.sim.system.engines import open_engine
from anesim.sim.system.memory_timing import MEMORY_PORTS, MemoryTiming, timing_inputs

READERS = "control", "kernel", "tile"
FAST = Config(memory_latency=20, memory_gbps=1000)

Reader = wiring.Signature(
    {
        "first": In(26),
        "bursts": In(16),  # to ask for in all
        "length": In(4),
        "window": In(10),  # bursts
        "urgent": In(1),
        "in_flight": Out(14),  # lines
        "lines": Out(16),
        "errors": Out(16),
        "digest": Out(32),  # of each line's first word and tag, in order
    }
)


class Rig(wiring.Component):
    def __init__(self, config):
        self.config = config
        ports = {"result": In(write_port(64)), "halt": In(1), "idle": Out(1), "overlapped": Out(1)}
        super().__init__(dict.fromkeys(READERS, Out(Reader)) | ports | MEMORY_PORTS)

    def elaborate(self, platform):
        m = Module()
        m.submodules.bus = bus = BusMaster(self.config)
        m.submodules.memory = memory = MemoryTiming()
        wiring.connect(m, bus.m_axi, memory.axi)
        wiring.connect(m, wiring.flipped(self.result), bus.result)
        m.d.comb += [bus.halt.eq(self.halt), self.idle.eq(bus.idle)]
        for name, member in MEMORY_PORTS.items():
            outer, inner = getattr(self, name), getattr(memory, name)
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)

        for name in READERS:
            reader, port = getattr(self, name), getattr(bus, name)
            asked, lines, answer = Signal(16), reader.length + 1, port.response.payload
            m.d.comb += [
                reader.in_flight.eq(asked * lines - reader.lines),
                port.request.valid.eq(
                    (asked < reader.bursts) & (reader.in_flight + lines <= reader.window * lines)
                ),
                port.request.payload.line.eq(reader.first + asked * lines),
                port.request.payload.length.eq(reader.length),
                port.request.payload.tag.eq(asked),
                port.urgent.eq(reader.urgent),
            ]
            m.d.sync += asked.eq(asked + (port.request.valid & port.request.ready))
            with m.If(port.response.valid):
                m.d.sync += [
                    reader.lines.eq(reader.lines + 1),
                    reader.errors.eq(reader.errors + answer.error),
                    reader.digest.eq(reader.digest * 33 + answer.data[:32] + answer.tag),
                ]
        with m.If((self.kernel.in_flight != 0) & (self.tile.in_flight != 0)):
            m.d.sync += self.overlapped.eq(1)
        return m


@pytest.fixture
def open_rig():
    with contextlib.ExitStack() as stack:

        def open_(config=FAST, stall_rate=0):
            engine = stack.enter_context(open_engine("amaranth", lambda: Rig(config)))
            for name, value in (timing_inputs(config) | {"stall_rate": stall_rate}).items():
                engine.set(name, value)
            return engine, AddressSpace(engine).allocate(16 * PAGE_BYTES)

        yield open_


def read(engine, name, buffer, *, bursts, window, lines=1, offset=0):
    settings = {"first": (buffer.address + offset) // 64, "length": lines - 1}
    for port, value in (settings | {"bursts": bursts, "window": window}).items():
        engine.set(f"{name}.{port}", value)


def cycles_until(engine, name, value, budget=20_000):
    began = engine.cycle
    assert engine.run_until(name, value, budget=budget)
    return engine.cycle - began


def write(engine, address, data, strobe):
    engine.set("result.write.payload.address", address)
    engine.set("result.write.payload.data", int.from_bytes(data, "little"))
    engine.set("result.write.payload.strobe", strobe)
    engine.set("result.write.valid", 1)
    cycles_until(engine, "result.write.ready", 1)
    engine.step()
    engine.set("result.write.valid", 0)


@pytest.mark.parametrize("overlap", [False, True])
def test_every_reader_gets_its_own_lines_under_random_stalls(open_rig, overlap):
    engine, buffer = open_rig(replace(FAST, overlap_reads=overlap), stall_rate=100)
    contents = random.Random(2).randbytes(buffer.size)
    buffer.write(contents)
    plans = {"control": (1, 0), "kernel": (2, 0x8000), "tile": (16, 0x10000)}
    for name, (lines, offset) in plans.items():
        read(engine, name, buffer, bursts=20, window=5, lines=lines, offset=offset)
    for name, (lines, offset) in plans.items():
        cycles_until(engine, f"{name}.lines", 20 * lines)
        digest = 0
        for line in range(20 * lines):
            word = int.from_bytes(contents[offset + 64 * line :][:4], "little")
            digest = (digest * 33 + word + line // lines % 16) % 2**32
        assert (engine.get(f"{name}.digest"), engine.get(f"{name}.errors")) == (digest, 0)
    assert engine.get("overlapped") == overlap
    assert engine.get("idle")


@pytest.mark.parametrize("latency", [4, 5, 37])
def test_latency_is_exact_and_bandwidth_follows_little_s_law(open_rig, latency):
    engine, buffer = open_rig(replace(FAST, memory_latency=latency))
    read(engine, "kernel", buffer, bursts=33, window=4)
    round_trip = cycles_until(engine, "kernel.lines", 1)
    assert round_trip == latency + 3  # the master's two registers, and the rig's counter
    assert cycles_until(engine, "kernel.lines", 33) == 8 * round_trip

    write(engine, buffer.address, bytes(64), 1)
    assert cycles_until(engine, "result.idle", 1) == latency + 1


def test_reads_and_writes_each_get_the_memory_s_whole_bandwidth(open_rig):
    engine, buffer = open_rig(Config(memory_latency=20, clock_ghz=1, memory_gbps=0.4 * 64))
    read(engine, "tile", buffer, bursts=201, window=100)
    began = engine.cycle
    for line in range(201):
        write(engine, buffer.address + 64 * line, bytes(64), 1)
    assert engine.cycle - began == pytest.approx(500, abs=2)
    assert cycles_until(engine, "tile.lines", 201) < 30


def test_the_memory_queues_every_read_that_the_engines_may_have_in_flight(open_rig):
    engine, buffer = open_rig(replace(FAST, memory_latency=700))
    most = 16 * 32 + 128 + 16
    read(engine, "kernel", buffer, bursts=most, window=most)
    assert cycles_until(engine, "kernel.lines", most) == 700 + 2 + most


def test_taking_turns_costs_under_three_percent(open_rig):
    engine, buffer = open_rig()
    round_trip = FAST.memory_latency + 3
    for name in "kernel", "tile":
        read(engine, name, buffer, bursts=4000, window=8)
    handovers = [cycles_until(engine, f"{name}.in_flight", 8) for name in ("tile", "kernel")]
    assert all(1 / 0.03 < turn / round_trip <= TURN_ROUND_TRIPS + 3 for turn in handovers)
    alone = 8 * sum(handovers) / round_trip
    assert engine.get("kernel.lines") + engine.get("tile.lines") > 0.97 * alone
    assert not engine.get("overlapped")


def test_urgency_takes_the_channel_at_once_and_keeps_it(open_rig):
    engine, buffer = open_rig()
    round_trip = FAST.memory_latency + 3
    for name in "kernel", "tile":
        read(engine, name, buffer, bursts=4000, window=8)
    engine.step(100)
    engine.set("tile.urgent", 1)
    assert cycles_until(engine, "tile.in_flight", 1) <= round_trip + 2
    served = engine.get("kernel.lines")
    engine.step((TURN_ROUND_TRIPS + 5) * round_trip)
    assert engine.get("kernel.lines") == served

    read(engine, "control", buffer, bursts=1, window=1)
    assert cycles_until(engine, "control.lines", 1) == round_trip
    engine.set("kernel.urgent", 1)
    assert cycles_until(engine, "kernel.in_flight", 1) <= round_trip + 2


def test_halt_takes_nothing_new_and_idle_waits_for_what_is_in_flight(open_rig):
    engine, buffer = open_rig()
    read(engine, "kernel", buffer, bursts=100, window=3, lines=4)
    engine.step(5)
    engine.set("halt", 1)
    engine.set("result.write.valid", 1)
    cycles_until(engine, "idle", 1)
    assert engine.get("kernel.lines") == 12
    engine.step(50)
    assert (engine.get("kernel.in_flight"), engine.get("idle")) == (0, 1)


@pytest.mark.parametrize("stall_rate", [0, 128])
def test_writes_change_only_their_strobed_bytes(open_rig, stall_rate):
    engine, buffer = open_rig(stall_rate=stall_rate)
    rng = random.Random(3)
    expected = bytearray(rng.randbytes(1024))
    buffer.write(expected)
    began = engine.cycle
    for _ in range(60):
        offset, data, strobe = 64 * rng.randrange(16), rng.randbytes(64), rng.getrandbits(64)
        write(engine, buffer.address + offset, data, strobe)
        for at in range(64):
            if strobe >> at & 1:
                expected[offset + at] = data[at]
    assert (engine.cycle - began == 60) == (stall_rate == 0)
    assert not engine.run_until("result.error", budget=200)
    assert engine.get("idle")
    assert buffer.read(0, 1024) == expected


def test_an_unmapped_page_gives_errors_and_never_reaches_the_store(open_rig):
    engine, buffer = open_rig()
    beyond = buffer.address + buffer.size
    engine.memory.write(beyond, b"\xff" * 64)
    read(engine, "tile", buffer, bursts=2, window=2, offset=buffer.size - 64)
    cycles_until(engine, "tile.lines", 2)
    assert (engine.get("tile.errors"), engine.get("tile.digest")) == (1, 1)  # only a tag

    write(engine, beyond, bytes(64), 2**64 - 1)
    cycles_until(engine, "result.idle", 1)
    assert engine.get("result.error")
    assert engine.memory.read(beyond, 64) == b"\xff" * 64
