"""A bench for the lookup table. One non-zero entry shows that it interpolates between entries.

pytest examples/test_table_bench.py
"""

import numpy as np

from anesim.hdl import Lut
from anesim.testbench import Trace, make_table, reference


def look_up(open_bench, table, inputs):
    """Feeds one input in each cycle, and returns the trace."""
    bench = open_bench(Lut, waves=True)
    dut = bench.dut

    async def feed():
        dut.table.value = table
        dut.valid.value = 1
        for x in inputs:
            dut.x[0].value = x
            await bench.tick()
        dut.valid.value = 0
        await bench.tick(Lut.LATENCY)

    bench.run(feed())
    bench.engine.close()
    return Trace(bench.engine.vcd.path)


def test_one_entry_gives_a_triangle(open_bench):
    entries = np.zeros(33)
    entries[8] = 1  # the entries lie 1/8 apart, so this is the value at 1
    trace = look_up(open_bench, make_table(entries), np.linspace(7 / 8, 9 / 8, 9))
    triangle = [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0]
    trace.assert_sequence(trace["y.0_real"], triangle, when=trace["done"])
    trace.assert_rises_at(trace["done"], Lut.LATENCY)
    trace.assert_never(~trace["table_ok"])


def test_tanh_equals_the_reference_model(open_bench):
    table, inputs = make_table("tanh"), np.arange(-5, 5, 7 / 64)
    trace = look_up(open_bench, table, inputs)
    expected = reference.table.look_up(table, inputs)
    trace.assert_sequence(trace["y.0_real"], expected, when=trace["done"])
