import numpy as np
import pytest

from anesim.hdl.config import PAGE_BYTES, Config
from anesim.hdl.errors import InputError
from anesim.hdl.register_map import COUNTERS, MAPPED_REGISTERS
from anesim.hdl.registers.host import LOG_WINDOW
from anesim.sim.device.counters import TaskLog
from anesim.sim.device.driver import Driver
from anesim.sim.device.loaded import LoadedProgram
from anesim.sim.errors import JobError, JobTimeout
from anesim.sim.system.engines import open_engine
from anesim.toolchain.builder import Conv, build_program


@pytest.fixture
def driver():
    with open_engine("native", Config()) as engine:
        yield Driver(engine, Config())


def test_buffers_have_a_guard_page_between_them_and_come_back_zeroed(driver):
    first, second, third = (driver.allocate(size) for size in (0, PAGE_BYTES + 1, 5))
    assert second.address - first.address == 2 * PAGE_BYTES
    assert third.address - second.address == 3 * PAGE_BYTES
    second.write(b"abc", PAGE_BYTES - 2)
    assert second.read(PAGE_BYTES - 3) == b"\0abc"
    driver.free(second)
    assert driver.allocate(3 * PAGE_BYTES).address > third.address
    again = driver.allocate(2 * PAGE_BYTES)
    assert (again.address, again.read()) == (second.address, bytes(2 * PAGE_BYTES))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda d: d.allocate(-1), "cannot allocate -1 bytes"),
        (lambda d: d.allocate(1 << 32), "no room for 4294967296 more bytes"),
        (lambda d: d.allocate(8).write(b"ab", 7), "2 bytes at offset 7 do not fit a buffer of 8"),
        (lambda d: d.allocate(8).read(9), "do not fit a buffer of 8"),
        (lambda d: [d.free(b) for b in 2 * [d.allocate(1)]], "is not allocated"),
        (lambda d: d.submit({}, size=630, count=1), "in whole words, not 630"),
        (lambda d: d.submit({}, size=2052, count=1), "4 to 2048 bytes"),
        (lambda d: d.submit({}, size=628, count=65536), "at most 65535 tasks"),
        (lambda d: d.submit({32: 0}, size=628, count=1), "BAR 32 cannot hold"),
        (lambda d: d.submit({4: 1 << 32}, size=628, count=1), "BAR 4 cannot hold 0x100000000"),
        (lambda d: d.submit({}, size=628, count=1, address=-4), "cannot start at -0x4"),
        (lambda d: d.submit({}, size=628, count=1, queue=8), "no slot 0 in queue 8"),
        (lambda d: [d.submit({}, size=4, count=1) for _ in "ab"], "still holds a job"),
        (lambda d: d.read_l2((2 << 20) - 2, 4), "outside the window on L2"),
        (lambda d: d.read_kmem(16, 0, 4), "core must be from 0 to 15"),
        (lambda d: d.registers.read("TM.Nothing"), "no host register is named 'TM.Nothing'"),
        (lambda d: d.registers.read(0x24001), "not the address of a word"),
        (lambda d: Driver(d.engine, Config(), stall_rate=1), "below 1, not 1"),
    ],
)
def test_misuse_gets_one_clear_line(driver, misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(driver)


@pytest.mark.slow
def test_a_wait_without_a_budget_still_ends(driver):
    driver.registers.write("TM.QueueEnable", 0)
    with pytest.raises(JobTimeout, match="hung in task 0"):
        driver.wait(driver.submit({}, size=628, count=1))


class LogImage:
    """Registers that hold a log of the given (cycles, MACs) totals."""

    def __init__(self, *totals, count=None):
        self.words = {"Monitor.LogCount": count or len(totals)}
        for number, values in enumerate(totals):
            for name, value in zip(("Cycles", "Macs"), values, strict=True):
                at = LOG_WINDOW[0x200 * number] + MAPPED_REGISTERS[f"Counters.{name}[0]"]
                at -= COUNTERS.address
                self.words[at + 4], self.words[at] = divmod(value, 1 << 32)
        ended = LOG_WINDOW[0x200 * number] + MAPPED_REGISTERS["Counters.Job"] - COUNTERS.address
        self.words[ended] = 1 << 4

    def read_words(self, addresses):
        return [self.read(address) for address in addresses]

    def read(self, register):
        return self.words.get(register, 0)


def test_the_log_s_reader_follows_totals_past_32_bits():
    totals = (3_000_000, 2**33 - 5), (3_000_100, 2**33 + 6), (2**32 + 7, 2**44)
    entries = list(TaskLog(LogImage(*totals), Config()).drain())
    assert [entry.task.macs for entry in entries] == [2**33 - 5, 11, 2**44 - 2**33 - 6]
    assert (entries[-1].totals.cycles, entries[-1].totals.macs) == totals[-1]


def test_a_lapped_log_is_an_error_rather_than_a_wrong_count():
    with pytest.raises(JobError, match="the task log overflowed"):
        list(TaskLog(LogImage((1, 1), count=129), Config()).drain())


def copies(driver, tasks):
    return driver.load(build_program((2, 1, 1), [Conv(np.eye(2))] * tasks), [np.ones(2)])


def test_tasks_that_lap_the_log_outside_wait_lose_only_their_own_counters(driver):
    loaded = copies(driver, 140)
    watched = driver.wait(loaded.submit())
    driver.reset()
    job = loaded.submit()
    assert driver.engine.run_until("irq", budget=10**6)
    with pytest.warns(UserWarning, match="first 12 have no counters of their own"):
        result = driver.wait(job)
    assert (result.totals, result.unlogged) == (watched.totals, 12)
    assert [task.macs for task in result.tasks[:13]] == [0] * 12 + [13 * watched.tasks[0].macs]
    assert result.tasks[13:] == watched.tasks[13:]
    assert loaded.outputs()[0].ravel().tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:over 128 tasks")
def test_the_log_is_picked_up_in_a_running_job_and_after_a_whole_job_is_lost(driver):
    short, long = copies(driver, 2).submit(queue=7), copies(driver, 200).submit(queue=0)
    while driver.registers.read("Monitor.LogCount") < 140:
        driver.engine.step(1000)
    result = driver.wait(long)
    assert len(result.tasks) == 200 and 0 < result.unlogged < 128
    assert sum(task.macs for task in result.tasks) == result.totals.macs
    assert result.totals.macs == 200 * result.tasks[-1].macs
    assert driver.wait(short).unlogged == 2


def test_programs_share_a_buffer_that_outlives_them(driver):
    program = build_program((2, 1, 1), [Conv(2 * np.eye(2))])
    [source], [result] = program.inputs, program.outputs
    contents = program.buffers([np.ones(2)])
    state = driver.allocate(contents[source.bar].data)
    loaded = LoadedProgram(driver, program, contents | {source.bar: state, result.bar: state})
    for _ in range(3):
        driver.wait(loaded.submit())
    assert loaded.outputs()[0].ravel().tolist() == [8, 8]
    loaded.free()
    assert driver.memory.buffers == [state]


def test_a_program_that_does_not_fit_leaves_nothing_allocated(driver):
    program = build_program((2, 1, 1), [Conv(np.eye(2))])
    with pytest.raises(InputError, match="no room"):
        LoadedProgram(driver, program, {4: np.zeros(1, np.uint8), 5: np.empty(1 << 32, np.uint8)})
    assert driver.memory.buffers == []
