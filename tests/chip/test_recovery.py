"""After any fault, or a reset, the same chip runs its next job as if nothing had happened."""

from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.interface import Cause
from anesim.hdl.registers import Placement
from anesim.sim.device.driver import Driver
from anesim.sim.errors import JobFault
from anesim.sim.system.engines import open_engine
from anesim.toolchain.builder import Affine, Conv, build_program

pytestmark = pytest.mark.covers

CONFIG = Config()
RNG = np.random.default_rng(5)
X = RNG.integers(-4, 5, (3, 6, 40))
FIRST, SECOND = RNG.integers(-2, 3, (5, 3)), RNG.integers(-2, 3, (20, 5))
EXPECTED = np.einsum("oc,chw->ohw", SECOND @ FIRST, X) * 2 + 1
# A task with a resident result, then a chained pair.
PROGRAM = build_program(X.shape, [Conv(FIRST), Conv(SECOND), Affine(2, 1)])
FAR, HALF_L2 = 1 << 28, CONFIG.l2_bytes // 2


def with_word(task, index, word):
    at = list(PROGRAM.walk())[task][0] + 4 * index
    data = PROGRAM.descriptors
    return replace(PROGRAM, descriptors=data[:at] + word.to_bytes(4, "little") + data[at + 4 :])


def patch(cause, task, field, value, *, blamed=None):
    return pytest.param(PROGRAM.patched(task, field, value), cause, task, blamed or field, id=field)


LAST_PACKET = 149
FAULTS = [
    pytest.param(
        with_word(1, LAST_PACKET, 7 << 26 | 0x17800),
        *(Cause.BURST_OVERRUN, 1, "TileDMADst.DMAConfig"),
        id="overrun",
    ),
    pytest.param(
        with_word(2, LAST_PACKET, 6 << 26 | 0x17804),
        *(Cause.UNKNOWN_REGISTER, 2, "0x1781c"),
        id="unknown register in a consumer",
    ),
    pytest.param(
        replace(PROGRAM, task_count=2),
        *(Cause.BROKEN_CHAIN, 1, "L2.ResultCfg.ResultType"),
        id="no consumer",
    ),
    patch(Cause.BROKEN_CHAIN, 0, "L2.SourceCfg.SourceType", 3),
    patch(Cause.ZERO_DIMENSION, 1, "Common.OutDim.Hout", 0),
    patch(Cause.SHORT_KERNEL, 1, "KernelDMASrc.CoeffBfrSize[3].MemBfrSize", 0),
    patch(Cause.UNIMPLEMENTED, 1, "NE.KernelCfg.KernelFmt", 3),
    patch(Cause.DMA_DISABLED, 2, "TileDMADst.DMAConfig.En", 0),
    patch(Cause.STAGING_TOO_SMALL, 0, "L2.SourceChannelStride.Stride", 0),
    patch(
        Cause.OUTSIDE_L2, 0, "L2.ConvResultRowStride.Stride", HALF_L2, blamed="L2.ResultBase.Addr"
    ),
    patch(Cause.OUTSIDE_L2, 1, "L2.SourceRowStride.Stride", HALF_L2, blamed="L2.SourceBase.Addr"),
    patch(Cause.BUS_ERROR, 0, "TileDMASrc.BaseAddr.Addr", FAR),
    patch(Cause.BUS_ERROR, 1, "KernelDMASrc.CoeffBaseAddr[2].Addr", FAR),
    patch(
        Cause.BUS_ERROR, 2, "TileDMADst.PlaneStride.Stride", 4096, blamed="TileDMADst.BaseAddr.Addr"
    ),
]


@pytest.fixture
def open_driver():
    with open_engine("native", CONFIG) as engine:
        yield lambda **options: Driver(engine, CONFIG, **options)


def submit(driver, program=PROGRAM, x=X, **where):
    """The job, and a function that reads its output."""
    loaded = driver.load(program, [x])
    return loaded.submit(**where), lambda: loaded.outputs()[0][0]


def run_correctly(driver):
    job, output = submit(driver)
    result = driver.wait(job, max_cycles=100_000)
    assert np.array_equal(output(), EXPECTED)
    return result


@pytest.mark.parametrize("stall_rate", [0.0, 0.5])
@pytest.mark.parametrize(("program", "cause", "task", "field"), FAULTS)
def test_a_fault_is_named_and_the_next_job_runs(
    open_driver, stall_rate, program, cause, task, field
):
    driver = open_driver(stall_rate=stall_rate)
    before = run_correctly(driver)
    with pytest.raises(JobFault) as caught:
        driver.wait(submit(driver, program)[0], max_cycles=100_000)
    assert (caught.value.cause, caught.value.task, caught.value.field) == (cause, task, field)
    assert driver.registers.read("TM.Status") == 1
    after = run_correctly(driver)
    assert stall_rate or after == before  # to the cycle


def test_both_tasks_of_a_pair_retire_before_the_next_one_is_refused(open_driver):
    driver = open_driver()
    program = build_program(X.shape, [Conv(FIRST), Affine(2, 1), Conv(SECOND)])
    assert program.tasks()[0]["L2.ResultCfg.ResultType"] == Placement.CHAINED
    with pytest.raises(JobFault, match="ZERO_DIMENSION"):
        driver.wait(submit(driver, program.patched(2, "Common.Cin.Cin", 0))[0], max_cycles=100_000)
    assert [driver.registers.read(f"Monitor.{name}") for name in ("TasksDone", "LogCount")] == [
        2,
        3,
    ]


@pytest.mark.slow
def test_a_narrow_chip_with_short_paths_recovers_from_every_fault():
    config = Config(cores=4, lanes=16, port_bytes=16, short_paths=True, l2_to_kmem=True)
    with open_engine("native", config) as engine:
        driver = Driver(engine, config, stall_rate=0.3)
        for program, *blamed in (case.values for case in FAULTS):
            with pytest.raises(JobFault) as caught:
                driver.wait(submit(driver, program)[0], max_cycles=100_000)
            assert [caught.value.cause, caught.value.task, caught.value.field] == blamed
            run_correctly(driver)


def test_a_reset_at_any_point_of_a_job_recovers(open_driver):
    driver = open_driver()
    before = run_correctly(driver)
    for cycles in range(0, before.totals.cycles + 60, 59):
        submit(driver)
        driver.engine.step(cycles)
        driver.reset()
        assert run_correctly(driver) == before, f"after a reset in cycle {cycles}"


@pytest.mark.parametrize("stall_rate", [0.0, 0.3])
def test_jobs_in_all_sixteen_slots_keep_their_own_bars_results_and_faults(open_driver, stall_rate):
    driver = open_driver(stall_rate=stall_rate)
    driver.registers.write("TM.QueueEnable", 0)
    faulty = {3: PROGRAM.patched(1, "Common.Cin.Cin", 0), 10: replace(PROGRAM, task_count=2)}
    jobs = [
        submit(driver, faulty.get(n, PROGRAM), np.roll(X, n, axis=2), queue=n % 8, slot=n // 8)
        for n in range(16)
    ]
    assert not any(driver.registers.read("TQ.Vacant", queue=queue) for queue in range(8))
    driver.registers.write("TM.QueueEnable", 1 << 12)
    for n, (job, output) in enumerate(jobs):
        if n in faulty:
            with pytest.raises(JobFault, match="ZERO_DIMENSION" if n == 3 else "BROKEN_CHAIN"):
                driver.wait(job, max_cycles=1_000_000)
        else:
            assert len(driver.wait(job, max_cycles=1_000_000).tasks) == 3
            assert np.array_equal(output(), np.roll(EXPECTED, n, axis=2))


def test_the_debug_windows_show_what_a_job_left_in_l2_and_kmem(open_driver):
    driver = open_driver()
    program = replace(PROGRAM, task_count=1)
    job, _ = submit(driver, program)
    while not driver.engine.get("irq"):  # reading meanwhile must not disturb the job
        driver.read_l2(0, 4)
        driver.read_kmem(1, 0, 4)
    driver.wait(job, max_cycles=100)

    task = program.tasks()[0]
    row = task["L2.ResultBase.Addr"] + 4 * task["L2.ConvResultChannelStride.Stride"]
    row += 5 * task["L2.ConvResultRowStride.Stride"]
    assert np.array_equal(np.frombuffer(driver.read_l2(row, 80), "<f2"), FIRST[4] @ X[:, 5])
    for core in range(5):
        assert np.array_equal(np.frombuffer(driver.read_kmem(core, 0, 6), "<f2"), FIRST[core])
