"""The task manager: the doorbell, the life of a job, its event and its interrupt."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, enum, memory, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..interface import Cause, Fault
from ..logic import wrap
from ..registers.host import EVENT_LINES, HOST_FIELDS, HOST_REGISTERS, JOB_ENDED, QUEUES, SLOTS
from ..widths import DRAM_ADDRESS_BITS, TASK_INDEX_BITS, WORD_BITS
from .events import Event, EventLine
from .host_port import RegisterBus, answer, register, writes
from .job import NID_BITS, PRIORITY_BITS, Launch, Slot
from .scheduler import Scheduler

__all__ = ["JobState", "TaskManager"]


class JobState(enum.Enum, shape=3):
    IDLE = 0
    START = 1
    RUN = 2
    HALT = 3  # waiting for the bus to fall quiet
    FLUSH = 4
    REPORT = 5  # the first cycle of the interrupt


class TaskManager(wiring.Component):
    """Runs the pushed jobs one at a time, in the scheduler's order.

    A job ends when its count of tasks has retired, or at the first `fault`. Either way the manager
    raises `halt`, waits for `bus_idle`, pulses `flush`, posts an event on both lines and raises
    `irq`. A push to an occupied slot is refused. Reading an event's last word removes it.

    Line 0 loses no event: no job starts while it is full, and an acknowledgement lowers `irq` only
    if it is empty. Software may ignore line 1, which drops its oldest event to make room.

    Latency: `start` comes two cycles after the doorbell, and `irq` three after the last `retire`.
    With `short_paths` the first is five.
    """

    host: In(RegisterBus)
    irq: Out(Doc(1, "a job has ended, until the host acknowledges it"))

    priorities: In(data.ArrayLayout(PRIORITY_BITS, QUEUES))
    occupied: Out(Doc(QUEUES * SLOTS, "a bit for each slot whose job has not ended"))
    current: Out(Slot)
    nid: In(Doc(NID_BITS, "the current job's network id"))

    chosen: Out(Doc(1, "a job's first cycle"))
    state: Out(Doc(JobState, "of the current job"))
    start: Out(Doc(1, "ControlDMA is to begin"))
    launch: Out(Doc(Launch, "holds from `start` until the job ends"))
    retire: In(Doc(1, "a task has finished"))
    retired: Out(Doc(TASK_INDEX_BITS, "tasks of the job that have"))
    fault: In(Fault)
    task_ends: Out(Doc(1, "a task retires or, instead for the last one, the job is reported"))

    halt: Out(Doc(1, "the bus is to take nothing new"))
    bus_idle: In(Doc(1, "everything that it took has been answered"))
    flush: Out(Doc(1, "resets ControlDMA and the datapath"))

    def __init__(self, *, short_paths: bool = False) -> None:
        self._short_paths = short_paths
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        host = self.host
        m.submodules.scheduler = scheduler = Scheduler(short_paths=self._short_paths)

        tm_addr = Signal(Doc(DRAM_ADDRESS_BITS, "the next job's first descriptor"))
        tm_info = register("TM.Info", name="tm_info")
        queue_enable = register("TM.QueueEnable", name="queue_enable")
        irq_enable1 = Signal(Doc(WORD_BITS, "kept for the driver, and without effect"))
        irq_enable2 = register("TM.IrqEnable2", name="irq_enable2")
        settings = {
            "TM.Addr": tm_addr,
            "TM.Info": tm_info,
            "TM.QueueEnable": queue_enable,
            "TM.IrqEnable1": irq_enable1,
            "TM.IrqEnable2": irq_enable2,
        }
        for path, setting in settings.items():
            with m.If(writes(host, path)):
                m.d.sync += setting.eq(host.write_data)

        self._doorbell(m, scheduler, tm_addr, tm_info)
        first_fault = self._run(m, scheduler)
        reports, event_room, interrupting = self._report(m, first_fault)
        m.d.comb += [
            scheduler.next.ready.eq(
                (self.state == JobState.IDLE) & queue_enable.Enable & event_room
            ),
            self.irq.eq(interrupting & irq_enable2.Done),
        ]

        committed = register("TM.Committed", name="committed")
        m.d.comb += committed.NID.eq(self.nid)
        status = {"TM.Status": self.occupied == 0, "TM.Committed": committed}
        answer(m, host, settings | reports | status)
        return m

    def _doorbell(self, m: Module, scheduler: Scheduler, tm_addr: Signal, tm_info: Any) -> None:
        tm_push = register("TM.Push", name="tm_push")
        push = Signal(Doc(1, "the doorbell rings for a free slot"))
        pushed = scheduler.push.payload
        rung = writes(self.host, "TM.Push")
        m.d.comb += [
            tm_push.eq(self.host.write_data),
            pushed.queue.eq(tm_push.Queue),
            pushed.slot.eq(tm_push.Slot),
            self.host.write_refused.eq(rung & self.occupied.bit_select(pushed.as_value(), 1)),
            push.eq(rung & ~self.host.write_refused),
            scheduler.push.valid.eq(push),
            scheduler.priorities.eq(self.priorities),
            self.occupied.eq(scheduler.occupied),
        ]

        m.submodules.launches = launches = memory.Memory(
            shape=Launch, depth=QUEUES * SLOTS, init=[]
        )
        write, read = launches.write_port(), launches.read_port()
        m.d.comb += [
            write.en.eq(push),
            write.addr.eq(pushed),
            write.data.address.eq(tm_addr),
            write.data.last_word.eq(tm_info.LastWord),
            write.data.count.eq(tm_info.Count),
            read.en.eq(self.chosen),
            read.addr.eq(scheduler.next.payload),
            self.launch.eq(read.data),
        ]

    def _run(self, m: Module, scheduler: Scheduler) -> Any:
        """The state machine. Returns the fault of the running or last job."""
        first_fault = Signal(Fault)
        left = Signal(Doc(TASK_INDEX_BITS, "tasks of the job that have yet to finish"))
        faults = self.fault.cause != Cause.NONE
        m.d.comb += [
            self.chosen.eq(scheduler.next.valid & scheduler.next.ready),
            scheduler.release.payload.eq(self.current),
        ]
        with m.Switch(self.state):
            with m.Case(JobState.IDLE), m.If(self.chosen):
                m.d.sync += [
                    self.state.eq(JobState.START),
                    self.current.eq(scheduler.next.payload),
                    self.retired.eq(0),
                    first_fault.as_value().eq(0),
                ]
            with m.Case(JobState.START):
                m.d.comb += self.start.eq(1)
                m.d.sync += [self.state.eq(JobState.RUN), left.eq(self.launch.count)]
            with m.Case(JobState.RUN):
                m.d.sync += [
                    self.retired.eq(self.retired + self.retire),
                    left.eq(left - self.retire),
                ]
                with m.If(faults):
                    m.d.sync += [self.state.eq(JobState.HALT), first_fault.eq(self.fault)]
                with m.If(self.retire):
                    with m.If(left == 1):
                        m.d.sync += self.state.eq(JobState.HALT)
                    with m.Else():
                        m.d.comb += self.task_ends.eq(1)
            with m.Case(JobState.HALT):
                m.d.comb += self.halt.eq(1)
                with m.If(self.bus_idle):
                    m.d.sync += [self.state.eq(JobState.FLUSH), self.flush.eq(1)]
            with m.Case(JobState.FLUSH):
                m.d.comb += self.halt.eq(1)
                m.d.sync += [self.state.eq(JobState.REPORT), self.flush.eq(0)]
            with m.Case(JobState.REPORT):
                m.d.comb += [self.task_ends.eq(1), scheduler.release.valid.eq(1)]
                m.d.sync += self.state.eq(JobState.IDLE)
        return first_fault

    def _report(self, m: Module, fault: Any) -> tuple[dict[str, Any], Signal, Signal]:
        """Returns the readable registers, whether an event would fit, and the interrupt."""
        host = self.host
        error1, error2, error3 = (register(f"TM.Error{n}", name=f"error{n}") for n in (1, 2, 3))
        with m.If(fault.cause != Cause.NONE):
            m.d.comb += [
                error1.Cause.eq(fault.cause),
                error1.Queue.eq(self.current.queue),
                error1.Slot.eq(self.current.slot),
                error2.Task.eq(fault.task),
                error3.Register.eq(fault.register),
                error3.Bit.eq(fault.bit),
            ]

        time = Signal(Doc(WORD_BITS, "cycles since reset"))
        info = register("TM.EventInfo", name="event_info")
        event = Signal(Event)
        m.d.sync += time.eq(time + 1)
        m.d.comb += [
            wrap(info.LastTask, self.launch.count - 1),
            info.NID.eq(self.nid),
            info.Kind.eq(JOB_ENDED),
            info.Cause.eq(fault.cause),
            event.info.eq(info),
            event.task.eq(error2),
            event.time.eq(time),
            event.field.eq(error3),
            event.job.eq(self.current),
        ]

        readable = {"TM.Error1": error1, "TM.Error2": error2, "TM.Error3": error3}
        m.submodules.line0 = line0 = EventLine()
        m.submodules.line1 = line1 = EventLine()
        for name, line in zip(EVENT_LINES, (line0, line1), strict=True):
            last_word = HOST_REGISTERS[f"TM.{name}Field"]
            m.d.comb += [
                line.post.valid.eq(self.flush),
                line.post.payload.eq(event),
                line.remove.eq(host.read & (host.read_address == last_word)),
            ]
            readable[f"TM.{name}Count"] = line.count
            for word in "Info", "Task", "Time", "Field":
                readable[f"TM.{name}{word}"] = line.oldest[word.lower()]
        with m.If(self.start & ~line1.post.ready):
            m.d.comb += line1.remove.eq(1)

        readable["TM.EventJob"] = job = register("TM.EventJob", name="event_job")
        m.d.comb += [job.Queue.eq(line0.oldest.job.queue), job.Slot.eq(line0.oldest.job.slot)]

        interrupting = Signal(Doc(1, "a job has ended and was not acknowledged"))
        acknowledges = host.write_data[HOST_FIELDS["TM.IrqAck.Done"].lsb]
        with m.If(self.flush):
            m.d.sync += interrupting.eq(1)
        with m.Elif(writes(host, "TM.IrqAck") & acknowledges & (line0.count == 0)):
            m.d.sync += interrupting.eq(0)
        return readable, line0.post.ready, interrupting
