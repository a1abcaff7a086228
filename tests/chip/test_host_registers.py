"""The registers and the refusals that the driver never meets, through the whole chip's port."""

from unittest.mock import Mock

import numpy as np
import pytest

from anesim.hdl import Config
from anesim.hdl.interface import Cause
from anesim.hdl.registers.host import L2_WINDOW, LOG_WINDOW
from anesim.sim import Driver, JobFault
from anesim.sim.device.host_bus import AccessError, pack, unpack
from anesim.testbench import open_engine
from anesim.toolchain.builder import Affine, build_program

pytestmark = pytest.mark.covers

X = np.ones((1, 1, 8))
PROGRAM = build_program(X.shape, [Affine(2)])


@pytest.fixture
def driver():
    with open_engine("native", Config()) as engine:
        yield Driver(engine, Config())


@pytest.mark.parametrize(
    ("register", "word"),
    [
        ("TM.Addr", 0x1234_5678),
        ("TM.Info", 0x9C_0003),
        ("TM.QueueEnable", 1 << 12),
        ("TM.IrqEnable1", 0x400_0000),
        ("TM.IrqEnable2", 2),
        ("TQ.Priority", 0x55),
        ("Debug.Core", 15),
        ("Tuning.KernelInFlight", 31),
        ("Tuning.TileInFlight", 127),
        ("Tuning.BurstLines", 15),
    ],
)
def test_a_register_gives_back_what_was_written(driver, register, word):
    driver.registers.write(register, word)
    assert driver.registers.read(register) == word


def test_what_is_refused_or_absent_changes_nothing(driver):
    registers = driver.registers
    for word in 0, 17:
        with pytest.raises(AccessError, match="SLVERR"):
            registers.write("Tuning.BurstLines", word)
    with pytest.raises(AccessError, match="DECERR"):
        registers.read(0x100)
    assert registers.read("Tuning.BurstLines") == Config().burst_lines
    assert registers.read(LOG_WINDOW.start) == 0  # no task has filled that entry


def test_a_run_of_reads_holds_each_request_until_it_is_taken(driver):
    engine, step, taken, waiting = driver.engine, driver.engine.step, [], []

    def watch():
        address, valid, ready = (engine.get(f"s_axil.ar{n}") for n in ("addr", "valid", "ready"))
        assert not waiting or (valid, address) == (1, waiting.pop())
        (taken if ready else waiting).extend([address] * valid)
        step()

    def run_until(name, budget):
        while not engine.get(name):
            watch()
        return True

    driver.registers.engine = Mock(wraps=engine, step=watch, run_until=run_until)
    addresses = [L2_WINDOW[0], 0x100, L2_WINDOW[4], L2_WINDOW[8]]
    with pytest.raises(AccessError, match="0x100 answered DECERR"):
        driver.registers.read_words(addresses)
    assert driver.registers.read("Tuning.BurstLines") == Config().burst_lines
    assert taken[:-1] == addresses


def test_a_job_of_no_descriptors_leaves_its_fault_in_the_registers(driver):
    registers = driver.registers
    registers.write("TQ.NID1", pack("TQ.NID1", NID=0x5A), queue=3)
    registers.write("TM.Info", 0)
    registers.write("TM.Push", pack("TM.Push", Queue=3))
    assert driver.engine.run_until("irq", budget=1000)
    error = unpack("TM.Error1", registers.read("TM.Error1"), "Cause", "Queue")
    assert error == [Cause.ZERO_DIMENSION.value, 3]
    assert [registers.read(f"TM.Error{number}") for number in (2, 3)] == [0, 0x24004]  # TM.Info
    assert registers.read("TM.Committed") == pack("TM.Committed", NID=0x5A)


def test_a_first_descriptor_in_no_buffer_is_blamed_on_the_address_register(driver):
    job = driver.submit({}, size=PROGRAM.first_size, count=1, address=1 << 30)
    with pytest.raises(JobFault) as fault:
        driver.wait(job, max_cycles=10_000)
    assert (fault.value.cause, fault.value.field) == (Cause.BUS_ERROR, "TM.Addr.Value")


def test_a_second_line_of_events_that_nobody_reads_holds_no_job_up(driver):
    registers = driver.registers
    registers.write("TM.Info", 0)
    for _ in range(40):
        registers.write("TM.Push", 0)
        driver.engine.step(100)
        assert registers.read("TM.EventCount") == 1
        registers.read("TM.EventField")  # which removes the event from the first line
    assert 0 < registers.read("TM.SecondEventCount") < 40
