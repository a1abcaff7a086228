"""The story of a job as its waveform tells it, from the doorbell to the interrupt."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.control.manager import JobState
from anesim.sim.device.driver import Driver
from anesim.sim.system.engines import open_engine
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.builder import Conv, build_program

CONFIG = Config(cores=4, lanes=8)
MANAGER, DMA = "chip.control.manager", "chip.control.dma"
LANES = "chip.datapath.neural.cores.core0.lanes"
WATCHED = [
    *(f"{MANAGER}.{name}" for name in ("push", "start", "state", "current", "retire")),
    f"{DMA}.counter",
    f"{DMA}.parser",
    "chip.control.datapath.activity",
    "chip.m_axi.??valid",
    "chip.m_axi.awaddr",
    f"{LANES}.step",
    f"{LANES}.lane?.accumulator",
    *(f"chip.control.queues.host.{name}" for name in ("write", "write_address")),
]
WEIGHTS = np.arange(24).reshape(3, 8) - 7
X = np.arange(32).reshape(8, 4) / 4
ARTICLE = article_program(WEIGHTS)


@pytest.fixture
def recording(tmp_path):
    """Gives a driver, and the trace of all that it did."""
    path = tmp_path / "job.vcd"

    @contextlib.contextmanager
    def record():
        with open_engine("native", CONFIG, watch=WATCHED) as engine:
            engine.trace(path, [*WATCHED, "irq"])
            yield Driver(engine, CONFIG)

    return record, lambda: Trace(path)


def run_article(recording, *, copies=1, idle=0):
    record, trace = recording
    program = replace(ARTICLE, descriptors=copies * ARTICLE.descriptors[:628], task_count=copies)
    with record() as driver:
        loaded = driver.load(program, [X])
        driver.engine.step(idle)
        result = driver.wait(loaded.submit(), max_cycles=10_000)
        assert np.array_equal(loaded.outputs()[0].squeeze(), WEIGHTS @ X)
    return trace(), result


def test_the_word_counter_wraps_at_156_for_three_descriptors_in_a_row(recording):
    t, _ = run_article(recording, copies=3)
    fetch, words = t[f"{DMA}.counter.fetch"], t[f"{DMA}.counter.word_counter"]
    descriptors = t[f"{DMA}.counter.descriptor_counter"]
    t.assert_sequence(words, 3 * [*range(157)], when=fetch)
    t.assert_sequence(descriptors, [0, 1, 2, 3, 0])
    t.assert_rises_at(words == 0, t.cycles.start, *descriptors.changes()[:3])
    t.assert_count(t[f"{MANAGER}.retire"], 3)


def test_packet_0xf401f800_writes_62_words_from_0x1f800(recording):
    t, _ = run_article(recording)
    parser = {name: t[f"{DMA}.parser.{name}"] for name in ("write_valid", "write_address", "word")}
    opens = t[f"{DMA}.parser.opens_packet"]
    first, second = opens.when()[:2]
    assert parser["word"].at(first) == 0xF401F800
    packet = t.between(first + 1, second + 1)
    writes = packet[f"{DMA}.parser.write_valid"]
    addresses = range(0x1F800, 0x1F800 + 4 * 62, 4)
    packet.assert_sequence(packet[f"{DMA}.parser.write_address"], addresses, when=writes)
    values = np.frombuffer(ARTICLE.descriptors, "<u4")[11:73].tolist()
    packet.assert_sequence(packet[f"{DMA}.parser.write_data"], values, when=writes)
    t.assert_count(opens, 7)


def test_nothing_moves_before_the_push_or_after_the_interrupt(recording):
    t, result = run_article(recording, idle=500)
    (push,), (interrupt,) = t[f"{MANAGER}.push"].when(), t["irq"].rises()
    assert push > 500 and interrupt - push == result.totals.cycles
    for quiet in t.between(t.cycles.start, push), t.between(interrupt + 1, t.cycles[-1]):
        quiet.assert_never(quiet["chip.m_axi.arvalid"] | quiet["chip.m_axi.awvalid"])
        quiet.assert_never(quiet[f"{MANAGER}.state"] != JobState.IDLE.value)
        quiet.assert_never(quiet[f"{DMA}.parser.word_valid"] | quiet[f"{LANES}.step.enable"])
        for name in "kernel_line", "source_line", "result_line", "cores", "planar":
            quiet.assert_never(quiet[f"chip.control.datapath.activity.{name}"])
    t.assert_within(t["chip.m_axi.arvalid"], 4, of=t[f"{MANAGER}.push"])


def test_each_lane_does_one_mac_in_every_cycle(recording):
    record, trace = recording
    channels, outputs = 16, CONFIG.cores * CONFIG.pass_channels
    program = build_program((channels, 1, 8), [Conv(np.ones((outputs, channels)))], config=CONFIG)
    pixels = np.arange(1, 9)
    with record() as driver:
        # Resident in KMem by the time that the input arrives.
        driver.registers.write("Tuning.KernelInFlight", 32)
        loaded = driver.load(program, [np.tile(pixels, (channels, 1))])
        driver.wait(loaded.submit(), max_cycles=10_000)
        assert (loaded.outputs()[0] == channels * pixels).all()

    t = trace()
    stepping = t[f"{LANES}.step.enable"]
    t.assert_count(stepping, channels * CONFIG.pass_channels)
    assert len(stepping.rises()) == 1
    block = 1 << program.tasks()[0]["Common.ConvCfg.OCGSize"]
    terms = np.tile(np.repeat(np.arange(1, channels + 1), block), CONFIG.pass_channels // block)
    for lane, pixel in enumerate(pixels):
        sums = (terms * pixel << 16).tolist()
        t.assert_sequence(t[f"{LANES}.lane{lane}.accumulator"], sums, when=stepping)


def test_the_higher_priority_starts_first(recording):
    record, trace = recording
    with record() as driver:
        loaded = driver.load(ARTICLE, [X])
        jobs = [loaded.submit(queue=queue) for queue in (3, 0, 7, 5)]
        for job in jobs:
            driver.wait(job, max_cycles=10_000)

    t = trace()
    assert t[f"{MANAGER}.push"].when()[-1] < t["irq"].rises()[0]  # three waited behind the first
    t.assert_sequence(t[f"{MANAGER}.current.queue"], [3, 7, 5, 0], when=t[f"{MANAGER}.start"])


def test_a_slot_is_rewritten_while_the_other_runs(recording):
    record, trace = recording
    with record() as driver:
        placed = [driver.load(ARTICLE, [n * X]) for n in (1, 2, 3)]

        def submit(number):
            return placed[number].submit(queue=0, slot=number % 2)

        first, second = submit(0), submit(1)
        driver.wait(first, max_cycles=10_000)
        third = submit(2)
        for job in second, third:
            driver.wait(job, max_cycles=10_000)
        for n, loaded in enumerate(placed, start=1):
            assert np.array_equal(loaded.outputs()[0].squeeze(), n * WEIGHTS @ X)

    t = trace()
    slot, address = t[f"{MANAGER}.current.slot"], t["chip.control.queues.host.write_address"]
    running = t[f"{MANAGER}.state"] == JobState.RUN.value
    t.assert_sequence(slot, [0, 1, 0], when=t[f"{MANAGER}.start"])
    for other, bars in (0, 0x250AC), (1, 0x25020):
        rewrites = t["chip.control.queues.host.write"] & (address >= bars) & (address < bars + 128)
        t.assert_count(rewrites & running & (slot == other), 32)
