"""KernelDMA when a flush or a bus error interrupts it."""

from itertools import product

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


@pytest.mark.parametrize("failing", range(4))
def test_a_stream_ends_before_the_line_with_a_failed_piece(open_bench, configure, failing):
    bench = open_bench(lambda: KernelDma(Config(cores=2, lanes=8, port_bytes=16)))
    configure(bench, tuning={"kernel_in_flight": 4, "burst_lines": 2})
    for core in 0, 1:
        configure(bench, f"upcoming.{core}.", lines=2)
    configure(bench, advance=1)
    bench.run(bench.tick())
    configure(bench, advance=0, in_use=1)
    configure(bench, "dram.request.", ready=1)
    bench.run(bench.tick(15))
    for piece, core in product(range(8), (0, 1)):
        error = int((core, piece) == (0, 4 + failing))
        configure(bench, "dram.response.", valid=1, payload={"tag": core, "error": error})
        bench.run(bench.tick())
    configure(bench, "dram.response.", valid=0)
    bench.run(bench.tick(3))
    assert bench.dut.cut_short.value == 0b01
    assert [bench.dut.cores.window[core].lines.value for core in (0, 1)] == [1, 2]
