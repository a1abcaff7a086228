import random
import struct

import pytest

from anesim.hdl.config import PAGE_BYTES
from anesim.hdl.interface import Cause
from anesim.hdl.registers import BLOCKS, HEADER
from anesim.sim.errors import JobFault
from anesim.toolchain.formats.descriptor import Descriptor

TASK = "chip.control.datapath.task"


def short(*packets, **header):
    """A descriptor with just the given packet words after its header."""
    task = Descriptor.decode(bytes(40))
    task.update({"Header.Size.ExeCycles": 1})
    task.update({f"Header.{name.replace('_', '.')}": value for name, value in header.items()})
    return task.encode() + struct.pack(f"<{len(packets)}I", *packets)


def packet(address, count=1):
    return (count - 1) << 26 | address


def accepted_tasks(driver, count):
    """What the datapath is given: for each task, its fields and its non-zero registers."""
    engine, tasks = driver.engine, []
    for _ in range(count):
        assert engine.run_until(f"{TASK}.valid", budget=3000)
        assert engine.run_until(f"{TASK}.ready", budget=3000)
        names = "index", "last", "source1_bar", "source2_bar", "result_bar", "kernel_bar"
        task = {name: engine.get(f"{TASK}.payload.{name}") for name in names}
        task["registers"] = {}
        for block in HEADER, *BLOCKS:
            bits = engine.get(f"{TASK}.payload.registers.{block.name}")
            for index in range(block.words):
                if word := bits >> 32 * index & 0xFFFFFFFF:
                    task["registers"][block.address + 4 * index] = word
        tasks.append(task)
        engine.step()
    return tasks


def written(data):
    return {at: word for at, word in Descriptor.decode(data).registers().items() if word}


@pytest.mark.parametrize("stall_rate", [0.0, 0.6])
def test_linked_descriptors_of_any_size_and_alignment_fill_their_registers(open_driver, stall_rate):
    driver = open_driver(stall_rate=stall_rate)
    rng = random.Random(1)
    bodies = []
    for words in 2, 502, 0, 120, 30:
        body = []
        while words - len(body) >= 2:
            block = rng.choice(BLOCKS)
            first = rng.randrange(block.words)
            count = min(rng.randint(1, block.words - first), words - len(body) - 1)
            body += [packet(block.address + 4 * first, count)]
            body += [rng.getrandbits(32) for _ in range(count)]
        bodies.append(body)

    offsets = [0, 0x1000 - 12, 0x3C, 0x2004, 0x800]
    image, chain, size = driver.allocate(0x4000), [], 1
    for position in reversed(range(len(bodies))):
        data = short(
            *bodies[position],
            Flags_TDE=position == 3,
            Bars_TBE=1,
            Bars_TBase=9,
            Size_NextSize=size - 1,
            NextPointer_NextPointer=offsets[(position + 1) % len(offsets)],
        )
        image.write(data, offsets[position])
        chain.insert(0, data)
        size = len(data) // 4

    job = driver.submit({9: image.address}, size=4 * size, count=5, address=image.address)
    tasks = accepted_tasks(driver, 5)
    assert [task["registers"] for task in tasks] == [written(data) for data in chain]
    assert [(task["index"], task["last"]) for task in tasks] == [(i, i == 4) for i in range(5)]
    lines = sum((at % 64 + len(data) + 63) // 64 for at, data in zip(offsets, chain, strict=True))
    assert driver.wait(job, max_cycles=500).totals.descriptor_bytes == 64 * lines


def test_unlinked_descriptors_follow_each_other_and_the_count_ends_the_job(driver):
    stream = [short(packet(0xC804), 100 + n, Id_EON=1, Size_NextSize=77) for n in range(4)]
    job = driver.submit({0: driver.allocate(b"".join(stream)).address}, size=48, count=3)
    assert [task["registers"][0xC804] for task in accepted_tasks(driver, 3)] == [100, 101, 102]
    assert len(driver.wait(job, max_cycles=500).tasks) == 3


@pytest.mark.parametrize(("queue", "slot"), [(0, 0), (3, 1), (7, 0), (7, 1)])
def test_the_header_selects_bars_from_the_job_s_own_slot(driver, queue, slot):
    selectors = {"Bars_RBase0": 31, "Bars_RBase1": 2, "Bars_WBase": 17, "KernelBars_KBase0": 1}
    enables = {"Bars_RBE0": 1, "Bars_RBE1": 1, "Bars_WBE": 1, "KernelBars_KBE0": 1}
    image = driver.allocate(short(**selectors, **enables) + short(**selectors))
    bars = {index: index << 24 | 0x7F for index in range(1, 32)} | {0: image.address}
    driver.submit(bars, size=40, count=2, queue=queue, slot=slot)
    names = "source1_bar", "source2_bar", "result_bar", "kernel_bar"
    enabled, disabled = ([task[name] for name in names] for task in accepted_tasks(driver, 2))
    assert enabled == [0x1F000040, 0x02000040, 0x11000040, 0x01000040]
    assert disabled == [0, 0, 0, 0]


def test_the_first_descriptor_runs_from_a_copy_with_the_driver_s_nid(driver):
    image = driver.allocate(short(Id_TID=5))
    driver.submit({0: image.address}, size=40, count=1)
    assert accepted_tasks(driver, 1)[0]["registers"][HEADER.address] == 0x400005
    assert image.read() == short(Id_TID=5)


MALFORMED = {
    "one value short": (short(packet(0xC800, 3), 1, 2), Cause.BURST_OVERRUN, "NE.KernelCfg"),
    "no values": (short(packet(0xC804), 1, packet(0xC804)), Cause.BURST_OVERRUN, "NE.MACCfg"),
    "short header": (short()[:36], Cause.BURST_OVERRUN, "Header.Size.NextSize"),
    "one word": (short()[:4], Cause.BURST_OVERRUN, "Header.Size.NextSize"),
    "no eleventh word": (short(Flags_TDE=1)[:40], Cause.BURST_OVERRUN, "Header.Size.NextSize"),
    "past a block": (short(packet(0xC810, 2), 1, 2), Cause.UNKNOWN_REGISTER, "0xc814"),
    "before a block": (short(packet(0xC7FC, 2), 1, 2), Cause.UNKNOWN_REGISTER, "0xc7fc"),
    "the header": (short(packet(HEADER.address), 1), Cause.UNKNOWN_REGISTER, "0xff0000"),
    "the doorbell": (short(packet(0x24008), 1), Cause.UNKNOWN_REGISTER, "0x24008"),
    "high bits": (short(packet(0x200C800), 1), Cause.UNKNOWN_REGISTER, "0x200c800"),
}


def test_a_malformed_descriptor_faults_after_the_task_before_it_and_the_next_job_runs(driver):
    for name, (data, cause, field) in MALFORMED.items():
        link = {"Bars_TBE": 1, "NextPointer_NextPointer": 40, "Size_NextSize": len(data) // 4 - 1}
        image = driver.allocate(short(Size_ExeCycles=80, **link) + data)
        job = driver.submit({0: image.address}, size=40, count=2)
        with pytest.raises(JobFault) as caught:
            driver.wait(job, max_cycles=1000)
        assert (caught.value.cause, caught.value.task, caught.value.field) == (cause, 1, field), (
            name
        )
        assert [task.cycles_by_cause["compute"] for task in job.tasks] == [80, 0], name
    job = driver.submit({0: image.address}, size=40, count=1)
    assert len(driver.wait(job, max_cycles=500).tasks) == 1


def test_faults_in_finding_a_descriptor_blame_what_pointed_at_it(driver):
    image = driver.allocate(short(Bars_TBE=1, NextPointer_NextPointer=PAGE_BYTES, Size_NextSize=9))

    def fault(**arguments):
        job = driver.submit({0: image.address}, **({"size": 40, "count": 1} | arguments))
        with pytest.raises(JobFault) as caught:
            driver.wait(job, max_cycles=1000)
        return caught.value.cause, caught.value.task, caught.value.field

    assert fault(count=0) == (Cause.ZERO_DIMENSION, 0, "TM.Info.Count")
    assert fault(size=36) == (Cause.BURST_OVERRUN, 0, "TM.Info.LastWord")
    assert fault(address=0, size=2048) == (Cause.BUS_ERROR, 0, "TM.Addr.Value")
    assert fault(address=image.address + PAGE_BYTES - 36) == (Cause.BUS_ERROR, 0, "TM.Addr.Value")
    assert fault(count=2) == (Cause.BUS_ERROR, 1, "Header.NextPointer.NextPointer")

    # A descriptor that ends with its page, and a link that the count never follows, are fine.
    driver.engine.memory.write(image.address + PAGE_BYTES - 40, image.read())
    job = driver.submit({}, size=40, count=1, address=image.address + PAGE_BYTES - 40)
    assert driver.wait(job, max_cycles=500).totals.descriptor_bytes == 64


def test_a_word_takes_a_cycle_and_the_next_fetch_hides_behind_a_long_task(open_driver):
    driver = open_driver(memory_latency=50)
    task = Descriptor({"Header.Size.ExeCycles": 300}).encode()
    job = driver.submit({0: driver.allocate(3 * task).address}, size=len(task), count=3)
    doorbell = driver.engine.cycle - 1
    assert driver.engine.run_until(f"{TASK}.valid", budget=1000)
    assert driver.engine.cycle - doorbell == 157 + 50 + 13
    waits = [task.cycles_by_cause["descriptor"] for task in driver.wait(job, max_cycles=2000).tasks]
    assert waits == [157 + 50 + 13, 1, 1 + 3]
