import pytest

from anesim.hdl.interface import Cause
from anesim.hdl.registers import field
from anesim.hdl.registers.host import HOST_REGISTERS, KMEM_WINDOW, L2_WINDOW, LOG_ENTRIES
from anesim.sim.device.host_bus import AccessError, pack
from anesim.sim.errors import JobError, JobFault, JobTimeout
from anesim.toolchain.formats.descriptor import Descriptor

MANAGER = "chip.control.manager"


def submit(driver, *cycles, faulty=None, **where):
    """A job with one task for each number of cycles."""
    tasks = [Descriptor.decode(bytes(40)) for _ in cycles]
    for index, task in enumerate(tasks):
        task.update(
            {"Header.Size.ExeCycles": cycles[index], "Header.Flags.TDSkip": index == faulty}
        )
    image = driver.allocate(b"".join(task.encode() for task in tasks))
    return driver.submit({0: image.address}, size=40, count=len(tasks), **where)


def pause(driver, paused):
    driver.registers.write("TM.QueueEnable", pack("TM.QueueEnable", Enable=not paused))


def start_order(driver, jobs):
    engine, order = driver.engine, []
    for _ in range(jobs):
        assert engine.run_until(f"{MANAGER}.start", budget=500)
        order.append(tuple(engine.get(f"{MANAGER}.current.{name}") for name in ("queue", "slot")))
        engine.step()
    return order


def test_larger_priorities_start_first_and_a_queue_keeps_its_order(driver):
    pause(driver, True)
    driver.registers.write("TQ.Priority", 0x80, queue=1)
    driver.registers.write("TQ.Priority", 0x06, queue=2)  # as queue 5
    pushed = [(0, 0), (5, 1), (7, 0), (5, 0), (1, 0), (2, 0), (6, 0), (6, 1)]
    jobs = [submit(driver, 10 + n, queue=q, slot=s) for n, (q, s) in enumerate(pushed)]
    assert driver.registers.read("TM.Status") == 0
    assert [driver.registers.read("TQ.Vacant", queue=q) for q in (0, 3, 5)] == [0b10, 0b11, 0]
    pause(driver, False)
    expected = [(1, 0), (7, 0), (6, 0), (6, 1), (2, 0), (5, 1), (5, 0), (0, 0)]
    assert start_order(driver, 8) == expected
    results = [driver.wait(job, max_cycles=500) for job in jobs]
    assert [result.totals.cycles_by_cause["compute"] for result in results] == list(range(10, 18))
    assert driver.registers.read("TM.Status") == 1
    assert not driver.engine.get("irq")


def test_a_push_to_an_occupied_slot_is_refused_and_harms_nothing(driver):
    job = submit(driver, 100, queue=2, slot=1)
    with pytest.raises(AccessError, match="0x24008 answered SLVERR"):
        driver.registers.write("TM.Push", pack("TM.Push", Queue=2, Slot=1))
    assert driver.wait(job, max_cycles=500).totals.cycles_by_cause["compute"] == 100
    assert driver.registers.read("TM.Status") == 1


def test_the_interrupt_stays_until_the_event_is_read_and_acknowledged(driver):
    engine, registers = driver.engine, driver.registers
    submit(driver, 20, 20, faulty=1, queue=6, slot=1)
    assert registers.read("TM.Status") == 0
    assert engine.run_until("irq", budget=500)
    raised = engine.cycle
    registers.write("TM.IrqAck", 2)
    assert engine.get("irq")
    registers.write("TM.IrqEnable2", 0)
    assert not engine.get("irq")
    registers.write("TM.IrqEnable2", 6)

    outcome = Cause.ZERO_DIMENSION.value | 6 << 8 | 1 << 11
    culprit = field("Common.InDim.Hin").address | 16 << 26
    assert [registers.read(f"TM.Error{n}") for n in (1, 2, 3)] == [outcome, 1, culprit]
    assert registers.read("TM.Committed") == 0x40 << 16
    assert registers.read("TM.EventJob") == 6 << 8 | 1 << 11
    info = Cause.ZERO_DIMENSION.value << 28 | 0x0540_0001
    for line in "SecondEvent", "Event":
        names = "Count", "Info", "Task", "Time", "Field", "Count", "Info"
        event = [registers.read(f"TM.{line}{name}") for name in names]
        assert event == [1, info, 1, raised - 1, culprit, 0, 0]
    registers.write("TM.IrqAck", 1)
    assert engine.get("irq")
    registers.write("TM.IrqAck", 2)
    assert not engine.get("irq")


def test_no_event_is_lost_when_software_leaves_sixteen_unread(driver):
    registers = driver.registers
    submit(driver, 1, queue=0)
    for _ in range(16):
        driver.engine.step(60)
        registers.write("TM.Push", 0)
    driver.engine.step(60)
    assert (registers.read("TM.EventCount"), registers.read("TM.Status")) == (16, 0)
    registers.read("TM.EventField")
    driver.engine.step(60)
    assert (registers.read("TM.EventCount"), registers.read("TM.Status")) == (16, 1)
    # Nobody read line 1. It held nothing up, and has the same sixteen latest events.
    assert registers.read("TM.SecondEventCount") == 16
    for _ in range(16):
        assert registers.read("TM.SecondEventTime") == registers.read("TM.EventTime") > 0
        registers.read("TM.SecondEventField"), registers.read("TM.EventField")


def test_a_fault_stops_only_its_own_job(open_driver):
    driver = open_driver(memory_latency=60)  # so that a fetch is in flight at the fault
    bad = submit(driver, 100, 5, 5, 5, faulty=1, queue=7)
    good = submit(driver, 30, 40, queue=0)
    assert [task.macs for task in driver.wait(good, max_cycles=2000).tasks] == [270_000, 360_000]
    with pytest.raises(JobFault, match=r"task 1: ZERO_DIMENSION at Common\.InDim\.Hin"):
        driver.wait(bad)
    assert driver.registers.read("TM.Error1") == 0


def test_counters_add_up_to_the_time_from_doorbell_to_interrupt(driver):
    job = submit(driver, 50, 1, 70)
    doorbell = driver.engine.cycle - 1
    assert driver.engine.run_until("irq", budget=500)
    elapsed = driver.engine.cycle - doorbell
    result = driver.wait(job)
    assert result.totals.cycles == sum(task.cycles for task in result.tasks) == elapsed
    assert driver.registers.read("Counters.Cycles[0]") == elapsed
    assert all(sum(task.cycles_by_cause.values()) == task.cycles for task in result.tasks)
    assert [task.activity["core_steps"] for task in result.tasks] == [50, 1, 70]
    assert driver.registers.read("Counters.Core1Busy[0]") == 121
    # A prefetch counts for the next task, and the last task pays for its own as well.
    assert [task.kernel_bytes // 64 for task in result.tasks] == [0, 50, 1 + 70]
    assert driver.wait(submit(driver, 50, 1, 70), max_cycles=500) == result


@pytest.mark.slow
def test_reading_the_log_as_it_wraps_changes_no_cycle(driver):
    cycles = [90 + n % 7 for n in range(LOG_ENTRIES + 5)]
    seen = []
    result = driver.wait(submit(driver, *cycles), max_cycles=30_000, progress=seen.append)
    assert [task.cycles for task in result.tasks[1:-1]] == [n + 1 for n in cycles[1:-1]]
    assert 0 < seen[0].tasks_done < seen[1].tasks_done < len(cycles)
    assert 0 < seen[0].macs < seen[1].macs and seen[0].stalled <= 1


def test_a_job_out_of_cycles_resets_the_chip(driver):
    endless, waiting = submit(driver, 10, 60_000, queue=7), submit(driver, 10, queue=0)
    with pytest.raises(JobTimeout, match="ran out of its 100 cycles in task 1"):
        driver.wait(endless, max_cycles=100)
    with pytest.raises(JobError, match="dropped by a reset"):
        driver.wait(waiting)
    assert driver.wait(submit(driver, 10, queue=7), max_cycles=500).totals.macs == 90_000


def test_registers_read_back_and_refuse_what_they_cannot_take(driver):
    engine, registers = driver.engine, driver.registers
    paths = "BAR1[0]", "BAR1[31]", "BAR2[0]", "BAR2[31]", "Size1", "Addr1", "Size2", "Addr2"
    places = [(f"TQ.{path}", queue) for queue in (0, 1, 7) for path in paths] + [("TM.Addr", 0)]
    for bit, (path, queue) in enumerate(places):
        registers.write(path, 0x8000_0000 | 1 << bit, queue=queue)
    for bit, (path, queue) in enumerate(places):
        assert registers.read(path, queue=queue) == 0x8000_0000 | 1 << bit

    registers.write("Tuning.TileInFlight", 128)
    assert engine.get("chip.control.datapath.tuning.tile_in_flight") == 128
    for register, word in [
        ("Tuning.TileInFlight", 129),
        ("Tuning.KernelInFlight", 0),
        ("Tuning.BurstLines", 1 << 31 | 1),
        ("Debug.Core", 2),
        ("Counters.Cycles[0]", 0),
        (L2_WINDOW.start, 0),
    ]:
        with pytest.raises(AccessError, match="SLVERR"):
            registers.write(register, word)
    for address in 0, 0x25000 + 8 * 0x148, HOST_REGISTERS["TM.Addr"] + (1 << 21) + (1 << 20):
        with pytest.raises(AccessError, match="DECERR"):
            registers.read(address)
        with pytest.raises(AccessError, match="DECERR"):
            registers.write(address, 0)

    engine.set("s_axil.wstrb", 0b0111)
    with pytest.raises(AccessError, match="SLVERR"):
        registers.write("Tuning.TileInFlight", 1)
    engine.set("s_axil.wstrb", 0b1111)
    submit(driver, 100)
    with pytest.raises(AccessError, match="SLVERR"):
        registers.write("Tuning.TileInFlight", 1)
    assert registers.read("Tuning.TileInFlight") == 128


def test_debug_windows_reach_the_datapath_even_across_a_flush(driver):
    assert driver.read_l2(0xFF9, 5) == bytes([0x0F, 0, 0, 0xFC, 0x0F])
    assert driver.read_kmem(1, 0x3FC, 4) == (0x3FC | 1 << 21 | 1 << 22).to_bytes(4, "little")
    for address in L2_WINDOW[4096], KMEM_WINDOW[1024]:
        with pytest.raises(AccessError, match="SLVERR"):
            driver.registers.read(address)

    job = submit(driver, 5)
    assert driver.engine.run_until(f"{MANAGER}.halt", budget=500)
    assert driver.read_l2(0x120, 2) == b"\x20\x01"
    driver.wait(job, max_cycles=100)
