"""What the block benches share: reused engines, ports set by field, and a model of L2."""

from collections import deque
from contextlib import ExitStack

import pytest

from anesim.hdl.config import Config
from anesim.hdl.l2.memory import read_latency
from anesim.sim.system.engines import open_engine
from anesim.testbench import Bench


@pytest.fixture(scope="module")
def reuse_bench():
    """Like `open_bench`, for a block that takes longer to elaborate than to test.

    A module's tests share one `native` engine for each `factory`. It comes reset, its inputs zero.
    """
    engines = {}

    def reuse(factory):
        if factory not in engines:
            engines[factory] = stack.enter_context(open_engine("native", factory))
        engine = engines[factory]
        for slot in engine.probes.values():
            if slot.writable and slot.kind != "aggregate":
                engine.set(slot.name, 0)
        engine.reset()
        return Bench(engine)

    with ExitStack() as stack:
        yield reuse


def _configure(bench, prefix="", /, **ports):
    for name, value in ports.items():
        if isinstance(value, dict):
            _configure(bench, f"{prefix}{name}.", **value)
        else:
            bench.drive(prefix + name, value)


@pytest.fixture
def configure():
    """`configure(bench, sweep={"x": {"output": 8}})` drives `sweep.x.output`."""
    return _configure


@pytest.fixture
def serve_l2():
    """`serve_l2(bench, port, memory)` answers a read port of L2 from a ring of bytes."""

    async def serve(bench, port, memory, size=96, latency=None):
        answers = deque([None] * (latency or read_latency(Config())))
        port.request.ready.value = 1
        while True:
            port.response.valid.value = (answer := answers.popleft()) is not None
            port.response.payload.value = answer or 0
            await bench.settled()
            start = port.request.payload.value % len(memory)
            data = (bytes(memory) * 2)[start : start + size]
            answers.append(int.from_bytes(data, "little") if port.request.valid.value else None)
            await bench.tick()

    return lambda bench, *arguments: bench.start(serve(bench, *arguments), background=True)
