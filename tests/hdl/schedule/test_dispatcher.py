"""The dispatcher, with its planner, fitter and checks, against engines that the bench plays."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.geometry import WHOLE_ROWS
from anesim.hdl.interface import Cause
from anesim.hdl.registers import FIELDS, Placement, TaskType
from anesim.hdl.schedule.dispatcher import Dispatcher
from anesim.toolchain.assembly.assembler import encode
from anesim.toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Staging, Window
from anesim.toolchain.formats.kernel import pack_kernel

pytestmark = pytest.mark.slow

SHAPE = Shape(2, 4, 100)
IN_DRAM = Operand(Placement.DMA, row=256, channel=1024, bar=4)
LOADED = replace(IN_DRAM, staging=Staging(0, 208, 416))
CHAINED = Operand(Placement.CHAINED, staging=Staging(4096, 64, 128))
COMMON = {"source": LOADED, "result": IN_DRAM, "input": SHAPE, "output": SHAPE}
CONVOLUTION = NeuralTask(**COMMON, kernel=pack_kernel(np.ones((2, 2, 1, 1), np.float16)))
UNARY = PlanarTask(**COMMON, type=TaskType.UNARY)
BLOCK = partial(Dispatcher, Config())


@pytest.fixture
def bench(reuse_bench):
    return reuse_bench(BLOCK)


def offer(bench, task, patches=None, **ports):
    """Offers a task for ten cycles. Returns the cycle in which it is taken, if it is."""
    descriptor, port = encode(task), bench.dut.i
    descriptor.update(patches or {})
    for path, field in FIELDS.items():
        name = path.replace("[", ".").replace("]", "")
        port.payload.registers[name].value = descriptor[path] // field.step
    for name, value in ports.items():
        port.payload[name].value = value
    port.valid.value = 1
    for cycle in range(10):
        taken = port.ready.value
        bench.run(bench.tick())
        if taken:
            port.valid.value = 0
            return cycle
    return None


def finish(bench):
    """Ends the run, and counts the tasks that retire."""
    retired = 0
    for cycle in range(4):
        bench.dut.finished.value = cycle == 0
        bench.run(bench.tick())
        retired += bench.dut.retire.value
    return retired


def engines(bench):
    return bench.dut.run_neural.value, bench.dut.run_planar.value


def test_tasks_run_one_at_a_time_on_their_own_engines(bench):
    assert offer(bench, UNARY) == 3
    assert offer(bench, CONVOLUTION) is None
    assert (engines(bench), bench.dut.prefetch.value) == ((0, 1), 1)
    assert finish(bench) == 1
    assert engines(bench) == (1, 0)


def test_a_chained_pair_starts_together_and_shares_its_strips(bench):
    offer(bench, replace(CONVOLUTION, result=CHAINED))
    assert engines(bench) == (0, 0)
    offer(bench, replace(UNARY, source=CHAINED))
    neural, planar = bench.dut.neural, bench.dut.planar
    assert engines(bench) == (1, 1)
    assert neural.sweep.strip_width.value == planar.sweep.strip_width.value == 32
    assert neural.result.l2.base.value == 4096
    assert finish(bench) == 2


@pytest.mark.parametrize(
    ("allowed", "bar", "loaded", "ahead"),
    [(True, 0x8000, 1, 1), (False, 0x8000, 1, 0), (True, 0x4000, 1, 0), (True, 0x8000, 0, 0)],
    ids=["free", "DependencyMode", "being written", "loaders busy"],
)
def test_when_a_source_loads_ahead(bench, allowed, bar, loaded, ahead):
    offer(bench, CONVOLUTION, result_bar=0x4000)
    bench.dut.loaded.value = loaded
    offer(bench, replace(UNARY, loads_ahead=allowed), source1_bar=bar)
    assert bench.dut.loads_ahead.value == ahead
    assert bench.dut.loads[0].source.dram.base.value == bar * ahead


def test_coefficients_wait_for_the_task_that_writes_them(bench):
    offer(bench, UNARY, {"Header.Id.TID": 7})
    offer(bench, replace(CONVOLUTION, kernel=replace(CONVOLUTION.kernel, writer=7)))
    assert not bench.dut.prefetch.value


@pytest.mark.parametrize(
    ("run", "padding", "strip", "slices"),
    [(208, 0, WHOLE_ROWS, 1), (192, 0, 96, 1), (192, 1, 64, 1), (48, 0, 16, 1), (16, 0, 8, 2)],
)
def test_strips_fit_the_staging_area_and_narrow_ones_slice_the_lanes(
    bench, run, padding, strip, slices
):
    source = replace(LOADED, staging=Staging(0, run, 2 * run))
    offer(bench, replace(CONVOLUTION, source=source, window=Window(padding=(0, padding))))
    plan = bench.dut.neural
    assert plan.sweep.strip_width.value == strip
    assert 1 << plan.convolution.core.slices_log2.value == slices


def test_a_narrow_ring_is_folded_so_that_a_strip_takes_whole_lines(bench):
    offer(bench, replace(UNARY, source=replace(LOADED, staging=Staging(0, 32, 64)), tile_height=4))
    plan = bench.dut.planar
    assert (plan.sweep.strip_width.value, plan.source1.ring_rows.value) == (32, 2)


def test_a_bad_task_faults_only_when_its_turn_comes(bench):
    offer(bench, UNARY)
    offer(bench, CONVOLUTION, {"Common.ConvCfg.Sx": 3}, index=1)
    fault, culprit = bench.dut.fault, FIELDS["Common.ConvCfg.Sx"]
    assert (Cause(fault.cause.value), bench.dut.prefetch.value) == (Cause.NONE, 0)
    assert finish(bench) == 1
    assert (Cause(fault.cause.value), fault.task.value) == (Cause.UNIMPLEMENTED, 1)
    assert (fault.register.value, fault.bit.value) == (culprit.address, culprit.lsb)
    assert engines(bench) == (0, 0)


ONE_CORE = partial(Dispatcher, Config(cores=1))


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize(("result_bar", "refused"), [(0x4000, True), (0x8000, False)])
def test_a_task_in_turns_may_not_overwrite_its_source(reuse_bench, chained, result_bar, refused):
    bench, bars = reuse_bench(ONE_CORE), {"source1_bar": 0x4000, "result_bar": result_bar}
    two_cores = {"Common.Cfg.ActiveNE": 1}
    if chained:
        offer(bench, replace(CONVOLUTION, result=CHAINED), two_cores, **bars)
        offer(bench, replace(UNARY, source=CHAINED), **bars)
    else:
        offer(bench, CONVOLUTION, two_cores, **bars)
    cause = Cause.BROKEN_CHAIN if chained else Cause.UNIMPLEMENTED
    assert bench.dut.fault.cause.value == (cause if refused else Cause.NONE).value
    assert bench.dut.run_neural.value != refused
