"""Performance counters, and the log that keeps their values from the end of each task."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ..config import LINE_BYTES
from ..interface import Activity, Phase
from ..registers.host import (
    COUNTER_BITS,
    COUNTER_NAMES,
    COUNTERS,
    LOG_ENTRIES,
    LOG_ENTRY_BYTES,
    LOG_WINDOW,
    MONITOR,
)
from ..sram import Sram
from .host_port import RegisterBus, answer, register, span, within
from .job import Slot
from .manager import JobState

__all__ = ["COUNTER_WINDOWS", "JobCounters"]

COUNTER_WINDOWS = (span(MONITOR), span(COUNTERS), LOG_WINDOW)

_ENTRY_BITS = exact_log2(LOG_ENTRY_BYTES)


class JobCounters(wiring.Component):
    """Sums the datapath's activity over a job, from the cycle after its doorbell to its interrupt.

    When a task ends the totals are copied into a ring, so that a task's own counts are the
    difference of two entries. The ring never holds the job up: it overwrites its oldest entry.
    Coefficients and sources count for the task that uses them, descriptors for the running one.

    Latency: an entry is readable two cycles after `task_ends`. A read of the log takes one cycle.
    """

    host: In(RegisterBus)
    activity: In(Activity)
    descriptor_line: In(1)
    parsing: In(1)

    chosen: In(1)
    state: In(JobState)
    current: In(Slot)
    retired: In(16)
    task_ends: In(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        activity, host = self.activity, self.host
        running = Signal()
        logging = Signal()  # the first cycle of the next task, when the totals are the last one's
        m.d.comb += running.eq(self.chosen | (self.state != JobState.IDLE))
        m.d.sync += logging.eq(self.task_ends)

        totals = {}
        increments = self._increments(m, logging)
        for name in COUNTER_NAMES:
            total = totals[name] = Signal(COUNTER_BITS, name=name)
            with m.If(running):
                m.d.sync += total.eq(Mux(self.chosen, 0, total) + increments[name])

        job = register("Counters.Job", name="job")
        m.d.comb += [
            job.Queue.eq(self.current.queue),
            job.Slot.eq(self.current.slot),
            job.Ended.eq(self.state == JobState.IDLE),
        ]
        totals["Job"] = Cat(job, Const(0, COUNTER_BITS))[:COUNTER_BITS]
        entry = Cat(totals[each.name] for each in COUNTERS.registers)

        log_count = Signal(32)
        m.submodules.log = log = Sram(width=len(entry), depth=LOG_ENTRIES)
        m.d.sync += log_count.eq(log_count + logging)
        m.d.comb += [
            log.write_enable.eq(logging),
            log.write_address.eq(log_count),
            log.write_data.eq(entry),
            log.read_address.eq(host.read_address[_ENTRY_BITS:]),
        ]

        stalled = Signal(32)
        lines = (
            activity.kernel_line,
            activity.prefetch_line,
            activity.source_line,
            activity.early_line,
        )
        moves = Cat(*lines, activity.result_line, activity.cores, activity.planar, self.parsing)
        m.d.sync += stalled.eq(Mux(moves.any() | self.task_ends | self.chosen, 0, stalled + 1))

        log_word_ready = Signal()
        m.d.sync += log_word_ready.eq(log.read_enable)
        m.d.comb += host.write_refused.eq(1)
        with m.If(within(host.read_address, LOG_WINDOW)):
            m.d.comb += [
                log.read_enable.eq(host.read & ~log_word_ready),
                host.read_done.eq(log_word_ready),
            ]
            with m.If(log.read_address < log_count):  # the others hold whatever power-up left
                self._answer_from(m, log.read_data)
        with m.Elif(within(host.read_address, span(COUNTERS))):
            m.d.comb += host.read_done.eq(1)
            self._answer_from(m, entry)
        with m.Else():
            monitor = {"TasksDone": self.retired, "Stalled": stalled, "LogCount": log_count}
            answer(m, host, {f"Monitor.{name}": value for name, value in monitor.items()})
        return m

    def _increments(self, m: Module, next_task_begins: Value) -> dict[str, ValueLike]:
        activity = self.activity
        charge = next_task_begins | (self.state == JobState.REPORT)

        def for_next_task(name: str, line: Value) -> Value:
            lines = Signal(20, name=name)  # at most the largest KMem of every core
            m.d.sync += lines.eq(Mux(charge, 0, lines) + line)
            return Mux(charge, lines, 0)

        return {
            "Cycles": 1,
            **{f"{phase.name.title()}Cycles": activity.phase == phase for phase in Phase},
            "Macs": activity.macs,
            "Saturated": activity.saturated,
            "Vanished": activity.vanished,
            "Overflowed": activity.overflowed,
            "DescriptorLines": self.descriptor_line,
            "KernelLines": activity.kernel_line
            + for_next_task("prefetched", activity.prefetch_line),
            "SourceLines": activity.source_line
            + for_next_task("loaded_early", activity.early_line),
            "ResultLines": activity.result_line,
            "PlanarBusy": activity.planar,
            **{f"Core{core}Busy": busy for core, busy in enumerate(activity.cores)},
            "ZeroMacs": activity.zero_macs,
            "L1Reads": activity.l1_reads,
            "KmemBytes": activity.kmem_lines * LINE_BYTES,
            "L2Granules": activity.l2_granules,
            "Lookups": activity.lookups,
            "BusBeats": activity.bus_beat,
            "PlanarElements": activity.planar_elements,
            "Infinities": activity.infinities,
        }

    def _answer_from(self, m: Module, entry: Value) -> None:
        address = self.host.read_address
        value = Signal(64)
        with m.Switch(address[3:_ENTRY_BITS]):
            for index, lsb in enumerate(range(0, len(entry), COUNTER_BITS)):
                with m.Case(index):
                    m.d.comb += value.eq(entry[lsb:][:COUNTER_BITS])
        m.d.comb += self.host.read_data.eq(value.word_select(address[2], 32))
