"""KernelDMA against an L2 that a flush does not reach."""

import pytest

from anesim.hdl.config import Config
from anesim.hdl.dma.kernel import KernelDma

pytestmark = pytest.mark.parametrize("rtl_engine", ["amaranth"])


def test_a_flush_forgets_the_reads_of_l2(open_bench, configure, serve_l2):
    bench = open_bench(lambda: KernelDma(Config(cores=1, lanes=8, l2_to_kmem=True)))
    dut = bench.dut
    serve_l2(bench, dut.l2, bytes(4096))
    configure(bench, tuning={"kernel_in_flight": 4, "burst_lines": 4})
    configure(bench, "upcoming.0.", lines=50, from_l2=1)
    for cycles in range(8, 16):
        configure(bench, prefetch=1)
        bench.run(bench.tick(cycles))
        assert dut.cores.window[0].stop.value > 0
        configure(bench, prefetch=0, flush=1)
        bench.run(bench.tick())
        configure(bench, flush=0)
        bench.run(bench.tick(8))
        assert dut.cores.window[0].stop.value == 0
