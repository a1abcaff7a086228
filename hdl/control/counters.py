"""Performance counters, and the log that keeps their values from the end of each task."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ..config import LINE_BYTES, MAX_CORES, MAX_KMEM_BYTES, Config
from ..counters import Counter, counts_layout, declared
from ..doc import Doc
from ..interface import Activity, Phase
from ..logic import wrap
from ..registers.host import (
    COUNTER_BITS,
    COUNTER_BYTES,
    COUNTER_WINDOW,
    JOB_REGISTER,
    JOB_SLOT,
    LOG_ENTRIES,
    LOG_ENTRY_BYTES,
    LOG_WINDOW,
    MONITOR,
)
from ..sram import Sram
from ..widths import TASK_INDEX_BITS, WORD_BITS
from .host_port import RegisterBus, answer, span, within
from .job import Slot
from .manager import JobState

__all__ = ["COUNTER_WINDOWS", "JobCounters"]

COUNTER_WINDOWS = (span(MONITOR), COUNTER_WINDOW, LOG_WINDOW)

_ENTRY_BITS = exact_log2(LOG_ENTRY_BYTES)
_MOST_EARLY_LINES = 2 * MAX_CORES * MAX_KMEM_BYTES // LINE_BYTES  # more than KMem and L2 hold


def _lines(name: str, slot: int, meaning: str, key: str) -> Counter:
    return Counter(name, slot, meaning, direct=True, key=key, scale=LINE_BYTES)


_CYCLES = Counter("Cycles", 0, "Cycles since the job started", direct=True)
_PHASE_CYCLES = {
    phase: Counter(f"{phase.name.title()}Cycles", 1 + phase.value, meaning, direct=True)
    for phase, meaning in {
        Phase.DESCRIPTOR: "Cycles spent fetching and decoding descriptors",
        Phase.COMPUTE: "Cycles in which an engine took a step and no core held it up",
        Phase.KERNEL: "Cycles spent waiting for coefficients",
        Phase.SOURCE: "Cycles spent waiting for input rows",
        Phase.OPERAND: "Cycles spent reading L2 and shifting",
        Phase.DRAIN: "Cycles spent post-processing sums",
        Phase.WRITE: "Cycles spent waiting for DRAM to take results",
    }.items()
}
_DESCRIPTOR_LINES = _lines("DescriptorLines", 12, "Lines that ControlDMA read", "descriptor_bytes")
_KERNEL_LINES = _lines("KernelLines", 13, "Lines that KernelDMA read from DRAM", "kernel_bytes")
_SOURCE_LINES = _lines("SourceLines", 14, "Lines that TileDMASrc read", "source_bytes")
_RESULT_LINES = _lines("ResultLines", 15, "Lines that TileDMADst wrote", "dram_write_bytes")
_EARLY_LINES = _lines(
    "EarlyLines", 43, "Kernel and source lines that arrived before their task began", "early_bytes"
)
_PLANAR_BUSY = Counter(
    "PlanarBusy",
    16,
    "Cycles in which the planar engine took a step",
    direct=True,
    key="planar_steps",
)
_CORE_BUSY = [
    Counter(
        f"Core{core}Busy",
        17 + core,
        f"Cycles in which core {core} took a step",
        direct=True,
        key="core_steps",
        cores=core + 1,
    )
    for core in range(MAX_CORES)
]


class JobCounters(wiring.Component):
    """Sums the datapath's activity over a job, from the cycle after its doorbell to its interrupt.

    When a task ends the totals are copied into a ring, so that a task's own counts are the
    difference of two entries. The ring never holds the job up: it overwrites its oldest entry.
    Coefficients and sources count for the task that uses them, descriptors for the running one.

    Latency: an entry is readable two cycles after `task_ends`. A read of the log takes one cycle,
    and one more if it meets a write.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "host": In(RegisterBus),
                "activity": In(Activity),
                "counts": In(Doc(counts_layout(), "what the units counted a cycle ago")),
                "descriptor_line": In(Doc(1, "a line arrives for ControlDMA")),
                "parsing": In(Doc(1, "ControlDMA takes a word")),
                "chosen": In(Doc(1, "a job begins, and the totals restart")),
                "state": In(JobState),
                "current": In(Doc(Slot, "the running job's")),
                "retired": In(Doc(TASK_INDEX_BITS, "its tasks that have finished")),
                "task_ends": In(Doc(1, "the totals go to the log in the next cycle")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        activity, host = self.activity, self.host
        logging = Signal(Doc(1, "a task's first cycle, when the totals are the last one's"))
        m.d.sync += logging.eq(self.task_ends)

        totals = {}
        increments = self._increments(m, logging)
        for counter in declared():
            if counter.cores > self.config.cores:
                continue
            total = Signal(Doc(COUNTER_BITS, counter.meaning), name=counter.name)
            amount = increments[counter] if counter.direct else self.counts[counter.key]
            totals[counter.slot] = total
            with m.If(self.chosen):
                m.d.sync += total.eq(amount)
            with m.Elif(self.state != JobState.IDLE):
                m.d.sync += total.eq(total + amount)

        job = Signal(JOB_REGISTER.layout)
        m.d.comb += [
            job.Queue.eq(self.current.queue),
            job.Slot.eq(self.current.slot),
            job.Ended.eq(self.state == JobState.IDLE),
        ]
        totals[JOB_SLOT] = Cat(job, Const(0, COUNTER_BITS))[:COUNTER_BITS]
        entry = Cat(totals.values())

        log_count = Signal(Doc(WORD_BITS, "entries since reset"))
        m.submodules.log = log = Sram(width=len(entry), depth=LOG_ENTRIES)
        m.d.sync += log_count.eq(log_count + logging)
        m.d.comb += [
            log.write_enable.eq(logging),
            wrap(log.write_address, log_count),
            log.write_data.eq(entry),
            wrap(log.read_address, host.read_address[_ENTRY_BITS:]),
        ]

        stalled = Signal(Doc(WORD_BITS, "cycles since anything moved"))
        lines = (
            activity.kernel_line,
            activity.prefetch_line,
            activity.source_line,
            activity.early_line,
        )
        moves = Cat(*lines, activity.result_line, activity.cores, activity.planar, self.parsing)
        m.d.sync += stalled.eq(Mux(moves.any() | self.task_ends | self.chosen, 0, stalled + 1))

        log_word_ready = Signal(Doc(1, "the log gives the host's entry"))
        m.d.sync += log_word_ready.eq(log.read_enable)
        m.d.comb += host.write_refused.eq(1)
        with m.If(within(host.read_address, LOG_WINDOW)):
            m.d.comb += [
                # Never during a write, which would cost a block RAM a bypass for every bit.
                log.read_enable.eq(host.read & ~log_word_ready & ~logging),
                host.read_done.eq(log_word_ready),
            ]
            with m.If(log.read_address < log_count):  # the others hold whatever power-up left
                self._answer_from(m, host, log.read_data, totals)
        with m.Elif(within(host.read_address, COUNTER_WINDOW)):
            m.d.comb += host.read_done.eq(1)
            self._answer_from(m, host, entry, totals)
        with m.Else():
            monitor = {"TasksDone": self.retired, "Stalled": stalled, "LogCount": log_count}
            answer(m, host, {f"Monitor.{name}": value for name, value in monitor.items()})
        return m

    def _increments(self, m: Module, next_task_begins: Value) -> dict[Counter, ValueLike]:
        activity = self.activity
        # The second task of a chained pair ends as it begins, so what came early is the next one's.
        charge = next_task_begins & ~self.task_ends | (self.state == JobState.REPORT)

        def for_next_task(name: str, line: Value) -> Value:
            lines = Signal(
                Doc(range(_MOST_EARLY_LINES), "lines to charge to the next task"), name=name
            )
            m.d.sync += lines.eq(Mux(charge, 0, lines) + line)
            return Mux(charge, lines, 0)

        prefetched = for_next_task("prefetched", activity.prefetch_line)
        loaded_early = for_next_task("loaded_early", activity.early_line)
        return {
            _CYCLES: 1,
            **{counter: activity.phase == phase for phase, counter in _PHASE_CYCLES.items()},
            _DESCRIPTOR_LINES: self.descriptor_line,
            _KERNEL_LINES: activity.kernel_line + prefetched,
            _SOURCE_LINES: activity.source_line + loaded_early,
            _EARLY_LINES: prefetched + loaded_early,
            _RESULT_LINES: activity.result_line,
            _PLANAR_BUSY: activity.planar,
            **dict(zip(_CORE_BUSY, activity.cores, strict=True)),
        }

    def _answer_from(self, m: Module, host: Any, entry: Value, slots: Iterable[int]) -> None:
        """`entry` holds the totals of `slots`, in that order."""
        address, slot_bits = host.read_address, exact_log2(COUNTER_BYTES)
        value = Signal(Doc(8 * COUNTER_BYTES, "the total that the host reads"))
        with m.Switch(address[slot_bits:_ENTRY_BITS]):
            for index, slot in enumerate(slots):
                with m.Case(slot):
                    m.d.comb += value.eq(entry.word_select(index, COUNTER_BITS))
        m.d.comb += host.read_data.eq(value.word_select(address[slot_bits - 1], WORD_BITS))
