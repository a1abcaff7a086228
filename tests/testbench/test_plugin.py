"""What pytest makes of a bench that fails, or that leaves something unchecked."""

import subprocess
import sys

import pytest
from amaranth.sim import Simulator

from anesim.hdl import Lut
from anesim.testbench import Trace, make_table

BENCHES = """
from amaranth.hdl import Assert, Module
from amaranth.lib import stream, wiring
from anesim.testbench import Monitor, Scoreboard

class Counter(wiring.Component):
    o: wiring.Out(stream.Signature(16))

    def elaborate(self, platform):
        m = Module()
        m.d.sync += [self.o.payload.eq(self.o.payload + 1), Assert(self.o.payload != 3000)]
        return m

def test_passes(open_bench):
    bench = open_bench(Counter)
    bench.run(bench.tick(5))

def test_assertion(open_bench):
    bench = open_bench(Counter)
    bench.run(bench.tick(5000))

def test_expectation(open_bench):
    bench = open_bench(Counter)
    Scoreboard(bench).expect(Monitor(bench, bench.dut.o), [1])
    bench.run(bench.tick(5))

def test_no_await(open_bench):
    open_bench(Counter).tick()
"""


@pytest.mark.slow
def test_a_failed_test_leaves_its_last_cycles(tmp_path):
    (tmp_path / "test_b.py").write_text(BENCHES)
    engines = "native", "amaranth"
    command = [sys.executable, "-m", "pytest", *(f"--rtl-engine={name}" for name in engines)]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "6 failed, 2 passed in" in printed and "still expecting 1 more transfers" in printed
    assert "coroutine 'Bench.tick' was never awaited" in printed
    assert len(list((tmp_path / "waves").iterdir())) == 6
    for engine in engines:
        path = tmp_path / f"waves/test_b.test_assertion-{engine}.vcd"
        trace = Trace(path)
        trace.assert_sequence(trace["o.payload"], range(2001, 3001))
        assert f"cycles 2001 to 3000 are in {path}" in printed


def test_a_table_suits_amaranths_own_simulator():
    dut, results = Lut(), []

    async def bench(ctx):
        ctx.set(dut.table, make_table("tanh"))
        ctx.set(dut.x[0].as_value(), 0x3C00)
        ctx.set(dut.valid, 1)
        await ctx.tick().repeat(Lut.LATENCY)
        results.append(ctx.get(dut.y[0].as_value()))

    simulator = Simulator(dut)
    simulator.add_clock(1e-9)
    simulator.add_testbench(bench)
    simulator.run()
    assert results == [0x3A18]
