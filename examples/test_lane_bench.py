"""A bench for one MAC lane, in the manner of cocotb. It runs once on each RTL engine:

    pytest examples/test_lane_bench.py

The waveforms land in waves/. Change the lane's rounding in hdl/core/lane.py and run it again to
see the engines rebuild and the scoreboard name the first wrong cycle.
"""

import numpy as np

from anesim.hdl import MacLane
from anesim.sim.reference.mac import dot
from anesim.testbench import Scoreboard, Trace

TERMS = 64


async def multiply(bench, xs, weights):
    """Drives one term in each cycle."""
    dut = bench.dut
    dut.step.enable.value = 1
    for x, weight in zip(xs, weights, strict=True):
        dut.x.value = x
        dut.step.weight.value = weight
        await bench.tick()
    dut.step.enable.value = 0


async def check_running_sum(bench, scoreboard, sums):
    """Checks a signal inside the lane in every cycle of the burst."""
    dut = bench.dut
    await bench.rising_edge(dut.step.enable)
    for expected in sums:
        await bench.settled()
        scoreboard.check(dut.accumulator, expected)
        await bench.tick()


async def dot_product(bench, xs, weights, sums):
    dut, scoreboard = bench.dut, Scoreboard(bench)
    checker = bench.start(check_running_sum(bench, scoreboard, sums))
    await bench.tick(2)
    bench.start(multiply(bench, xs, weights))
    with bench.timeout(TERMS + 1):
        await checker

    dut.read.value = 1
    await bench.tick()
    scoreboard.check(dut.sum, sums[-1])
    scoreboard.check(dut.overflow, 0)


def test_a_lane_sums_rounded_products(open_bench):
    # Multiples of 2^-9 and 2^-8 have products that often lie halfway between two LSBs.
    random = np.random.default_rng(1)
    xs = random.integers(-1024, 1024, TERMS) / 512
    weights = random.integers(-1024, 1024, TERMS) / 256
    partial = (dot(weights[None, :n], xs[:n, None]) for n in range(1, TERMS + 1))
    sums = [int(each.values.item() * 65536) for each in partial]  # Q16.16

    bench = open_bench(MacLane, watch=["accumulator"], waves=True)
    bench.run(dot_product(bench, xs, weights, sums))
    bench.engine.close()

    trace = Trace(bench.engine.vcd.path)
    working = trace["step.enable"]
    trace.assert_rises_at(working, 2)
    trace.assert_count(working, TERMS)
    trace.assert_sequence(trace["x_real"], xs, when=working)
    trace.assert_never(trace["overflow"])
