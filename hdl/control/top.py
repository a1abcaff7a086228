"""The control side of the chip, wired together."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..bus.axi import AxiLite
from ..bus.ports import read_port
from ..config import Config
from ..counters import counts_layout
from ..doc import Doc
from ..interface import Cause, DatapathPort
from ..registers.host import TM, TUNING
from .counters import COUNTER_WINDOWS, JobCounters
from .debug import DEBUG_WINDOWS, DebugWindows
from .dma import ControlDma
from .host_port import HostPort, connect_distant, span
from .manager import JobState, TaskManager
from .queues import QUEUE_WINDOW, TaskQueues
from .tuning import TuningRegisters

__all__ = ["Control"]

_WINDOWS = {
    "manager": [span(TM)],
    "queues": [QUEUE_WINDOW],
    "counters": COUNTER_WINDOWS,
    "tuning": [span(TUNING)],
    "debug": DEBUG_WINDOWS,
}


class Control(wiring.Component):
    """Takes jobs from the host on `s_axil`, feeds their tasks to `datapath`, and raises `irq`.

    Descriptors come through `read`. At the end of every job, faulty or not, `halt` stays high
    until `bus_idle`, and then the datapath is flushed.

    Latency: a first task of n words is offered n + 13 cycles after the doorbell, plus the time
    that `read` takes to answer, plus three with `short_paths`, which also adds a cycle to each
    read of a register.
    Throughput: a task every n + 7 cycles at best.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "s_axil": In(AxiLite),
                "irq": Out(Doc(1, "a job has ended, until the host acknowledges it")),
                "datapath": Out(DatapathPort),
                "read": Out(read_port(config.port_bytes)),
                "halt": Out(Doc(1, "the bus is to take nothing new")),
                "bus_idle": In(Doc(1, "everything that it took has been answered")),
                "counts": In(counts_layout()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        datapath = self.datapath
        m.submodules.host_port = host_port = HostPort(_WINDOWS)
        m.submodules.manager = manager = TaskManager(short_paths=self.config.short_paths)
        m.submodules.queues = queues = TaskQueues()
        m.submodules.counters = counters = JobCounters(self.config)
        m.submodules.tuning = tuning = TuningRegisters()
        m.submodules.debug = debug = DebugWindows(self.config)
        dma = ControlDma(port_bytes=self.config.port_bytes)
        m.submodules.dma = ResetInserter(manager.flush)(dma)

        connect(m, flipped(self.s_axil), host_port.s_axil)
        for name in _WINDOWS:
            join = connect_distant if self.config.short_paths else connect
            join(m, getattr(host_port, name), m.submodules[name].host)
        connect(m, dma.read, flipped(self.read))
        connect(m, dma.task, flipped(datapath.task))
        connect(m, debug.request, flipped(datapath.debug_read))
        connect(m, flipped(datapath.debug_word), debug.word)

        m.d.comb += [
            self.irq.eq(manager.irq),
            self.halt.eq(manager.halt),
            manager.bus_idle.eq(self.bus_idle),
            manager.priorities.eq(queues.priorities),
            manager.nid.eq(queues.nid),
            manager.retire.eq(datapath.retire),
            # The datapath only ever holds earlier tasks, so its fault comes first.
            manager.fault.eq(Mux(datapath.fault.cause != Cause.NONE, datapath.fault, dma.fault)),
            datapath.flush.eq(manager.flush),
            datapath.tuning.eq(tuning.tuning),
            tuning.running.eq(manager.state != JobState.IDLE),
            debug.flush.eq(manager.flush),
        ]
        m.d.comb += [
            queues.occupied.eq(manager.occupied),
            queues.current.eq(manager.current),
            queues.start.eq(manager.start),
            queues.bar_read.eq(dma.bar_read),
            queues.bar_index.eq(dma.bar_index),
            dma.bar.eq(queues.bar),
            dma.start.eq(manager.start),
            dma.launch.eq(manager.launch),
            dma.starved.eq(datapath.starved),
        ]
        m.d.comb += [
            counters.activity.eq(datapath.activity),
            counters.counts.eq(self.counts),
            counters.descriptor_line.eq(dma.moved),
            counters.parsing.eq(dma.parsing),
            counters.chosen.eq(manager.chosen),
            counters.state.eq(manager.state),
            counters.current.eq(manager.current),
            counters.retired.eq(manager.retired),
            counters.task_ends.eq(manager.task_ends),
        ]
        return m
