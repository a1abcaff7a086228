"""Runs jobs on an RTL engine with the register sequence of the Linux driver (eiln/ane)."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...hdl.config import LINE_BYTES, Config
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from ...hdl.registers import field
from ...hdl.registers.host import (
    BARS,
    EVENT_LINES,
    KMEM_WINDOW,
    L2_WINDOW,
    LOG_ENTRIES,
    QUEUES,
    SLOTS,
)
from ...toolchain.formats.chain import MAX_TASKS
from ...toolchain.formats.descriptor import MAX_DESCRIPTOR_BYTES
from ...toolchain.formats.program import Program
from ..errors import JobError, JobFault, JobTimeout
from ..simulator.engines.base import Engine
from ..system.memory_timing import STALL_SCALE, timing_inputs
from .buffers import AddressSpace, Buffer
from .counters import TaskLog
from .host_bus import HostBus, pack, unpack
from .jobs import Job, JobResult, Progress, blamed_field
from .loaded import LoadedProgram

__all__ = ["PRIORITIES", "Driver"]

PRIORITIES = (0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x1E, 0x1F)

_NID = 0x40
_POLL_CYCLES = 2048  # too few for the shortest tasks to lap the log
_HUNG_CYCLES = 1 << 20
_WATCH_CYCLES = 1 << 15  # from one look for a hang to the next


class Driver:
    """Owns one engine's registers and memory, while no job of another driver runs.

    `config` gives the memory's timing and the DMA limits, and must have the engine's structure.
    With `stall_rate`, every AXI channel pauses at random in that share of the cycles.
    """

    def __init__(
        self, engine: Engine, config: Config, *, stall_rate: float = 0.0, seed: int = 0
    ) -> None:
        if not 0 <= stall_rate < 1:
            raise InputError(f"stall_rate must be at least 0 and below 1, not {stall_rate}")
        self.engine = engine
        self.registers = HostBus(engine)
        self.memory = AddressSpace(engine)
        self._jobs: dict[tuple[int, int], Job] = {}
        engine.set("stall_rate", int(stall_rate * STALL_SCALE))
        engine.set("stall_seed", seed % (1 << 32))
        self.config = config
        self._initialise()

    def allocate(self, contents: int | bytes | bytearray | memoryview) -> Buffer:
        """A new buffer that holds the given bytes, or the given number of zeros."""
        if isinstance(contents, int):
            return self.memory.allocate(contents)
        buffer = self.memory.allocate(memoryview(contents).nbytes)
        buffer.write(contents)
        return buffer

    def free(self, buffer: Buffer) -> None:
        self.memory.free(buffer)

    def load(self, program: Program, inputs: Sequence[np.ndarray]) -> LoadedProgram:
        """Puts a program in memory, with an array for each of its input tensors."""
        return LoadedProgram(self, program, program.buffers(inputs))

    def submit(
        self,
        bars: Mapping[int, int],
        *,
        size: int,
        count: int,
        queue: int = 4,
        slot: int = 0,
        address: int | None = None,
    ) -> Job:
        """Rings the doorbell for `count` descriptors, of which the first has `size` bytes.

        The first is at `address`. By default it is at BAR 0 and runs from a copy, as under Linux.
        """
        self._check(bars, size, count, queue, slot)
        first = bars.get(0, 0) if address is None else address
        if first % 4 or not 0 <= first <= (1 << 32) - size:
            raise InputError(f"a descriptor cannot start at {first:#x}")
        bootstrap = self._bootstrap(first, size, count) if address is None else None
        number = slot + 1
        settings = {
            "Status": 1,
            **{f"BAR{number}[{index}]": bars.get(index, 0) for index in range(BARS)},
            f"Size{number}": pack("TQ.Size1", LastWord=size // 4 - 1),
            f"Addr{number}": bootstrap.address if bootstrap else first,
            f"NID{number}": pack("TQ.NID1", NID=_NID, Valid=1),
        }
        registers = self.registers
        for name, word in settings.items():
            registers.write(f"TQ.{name}", word, queue=queue)
        registers.write("TM.Addr", registers.read(f"TQ.Addr{number}", queue=queue))
        registers.write("TM.Info", registers.read(f"TQ.Size{number}", queue=queue) | count)
        registers.write(
            "TM.Push", pack("TM.Push", Priority=PRIORITIES[queue], Queue=queue, Slot=slot)
        )
        job = self._jobs[queue, slot] = Job(queue, slot, bootstrap, count, self.engine.cycle)
        return job

    def wait(
        self,
        job: Job,
        *,
        max_cycles: int | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> JobResult:
        """Runs the chip until `job` has ended, and raises `JobFault` if it faulted.

        After `max_cycles` from now, or a million in which nothing moved, it resets the chip, which
        drops every unfinished job, and raises `JobTimeout`. `progress` is called at every poll.
        """
        if not job.reported and job not in self._jobs.values():
            raise JobError("the job was dropped by a reset")
        engine = self.engine
        deadline = math.inf if max_cycles is None else engine.cycle + max_cycles
        looked = engine.cycle  # for a hang
        while not job.reported:
            left = deadline - engine.cycle
            if engine.run_until("irq", budget=int(max(0, min(left, _POLL_CYCLES)))):
                self._serve_interrupt()
                continue
            is_hung = False
            if engine.cycle - looked >= _WATCH_CYCLES:
                is_hung = self.registers.read("Monitor.Stalled") > _HUNG_CYCLES
                looked = engine.cycle
            if left <= _POLL_CYCLES or is_hung:
                done = self.registers.read("Monitor.TasksDone")
                self.reset()
                why = f"ran out of its {max_cycles} cycles" if left <= _POLL_CYCLES else "hung"
                raise JobTimeout(f"the job {why} in task {done}")
            self._drain_log()
            if progress is not None:
                progress(self._progress())

        if job.fault is not None:
            raise job.fault
        # The deadline, and then the job's end, may have passed while the log was being read.
        if job.totals and job.pushed + (job.totals.cycles or 0) > deadline:
            self.reset()
            raise JobTimeout(f"the job ran out of its {max_cycles} cycles")
        return job.result(self.config)

    def reset(self) -> None:
        """Resets the chip and sets it up again. Buffers stay, and unfinished jobs are dropped."""
        self.engine.reset()
        for job in list(self._jobs.values()):
            self._release(job)
        self._initialise()

    def read_l2(self, address: int, size: int) -> bytes:
        """Reads L2 through its debug window, at a few cycles a word."""
        return self._read_window("L2", L2_WINDOW[: self.config.l2_bytes], address, size)

    def read_kmem(self, core: int, address: int, size: int) -> bytes:
        """Reads one core's KMem through its debug window, at a few cycles a word."""
        if not 0 <= core < self.config.cores:
            raise InputError(f"core must be from 0 to {self.config.cores - 1}, not {core}")
        self.registers.write("Debug.Core", core)
        return self._read_window("KMem", KMEM_WINDOW[: self.config.kmem_bytes], address, size)

    def _initialise(self) -> None:
        for name, value in timing_inputs(self.config).items():
            self.engine.set(name, value)
        logged = self.registers.read("Monitor.LogCount")  # an earlier driver may have run jobs
        self._log = TaskLog(self.registers, self.config, first=logged)
        write = self.registers.write
        write("Tuning.KernelInFlight", self.config.kernel_in_flight)
        write("Tuning.TileInFlight", self.config.tile_in_flight)
        write("Tuning.BurstLines", self.config.burst_lines)
        write("TM.QueueEnable", pack("TM.QueueEnable", Enable=1))
        for queue, priority in enumerate(PRIORITIES):
            write("TQ.Priority", priority, queue=queue)
        write("TM.IrqEnable1", 0x4000000)
        write("TM.IrqEnable2", 0x6)

    def _check(self, bars: Mapping[int, int], size: int, count: int, queue: int, slot: int) -> None:
        if queue not in range(QUEUES) or slot not in range(SLOTS):
            raise InputError(f"there is no slot {slot} in queue {queue}")
        if (queue, slot) in self._jobs:
            raise InputError(f"slot {slot} of queue {queue} still holds a job; wait for it first")
        if size % 4 or not 0 < size <= MAX_DESCRIPTOR_BYTES:
            raise InputError(
                f"a descriptor is 4 to {MAX_DESCRIPTOR_BYTES} bytes in whole words, not {size}"
            )
        if not 0 <= count <= MAX_TASKS:
            raise InputError(f"a job has at most {MAX_TASKS} tasks, not {count}")
        for index, base in bars.items():
            if index not in range(BARS) or not 0 <= base < 1 << 32:
                raise InputError(f"BAR {index} cannot hold {base:#x}")

    def _bootstrap(self, address: int, size: int, count: int) -> Buffer | None:
        """A copy of the first descriptor with our NID, unless the second has to follow it."""
        first = self.engine.memory.read(address, size)
        link = field("Header.Bars.TBE")
        selectors = first[link.address - field("Header.Id.NID").address :][:4]
        if count > 1 and not link.extract(int.from_bytes(selectors, "little")):
            return None
        identity = field("Header.Id.NID").insert(int.from_bytes(first[:4], "little"), _NID)
        return self.allocate((identity & 0x0FFFFFFF).to_bytes(4, "little") + first[4:])

    def _serve_interrupt(self) -> None:
        read, ended = self.registers.read, []
        for _ in range(read("TM.EventCount")):
            queue, slot = unpack("TM.EventJob", read("TM.EventJob"), "Queue", "Slot")
            info, task, _time, where = self._take_event(0)
            [cause] = unpack("TM.EventInfo", info, "Cause")
            job = self._jobs[queue, slot]
            ended.append(job)
            if Cause(cause) != Cause.NONE:
                address, bit = unpack("TM.EventField", where, "Register", "Bit")
                job.fault = JobFault(Cause(cause), task, blamed_field(Cause(cause), address, bit))
        self.registers.write("TM.IrqAck", read("TM.IrqAck") | pack("TM.IrqAck", Done=1))
        for _ in range(read("TM.SecondEventCount")):
            self._take_event(1)
        self._drain_log()  # after the events, so that it covers every job that they report
        for job in ended:
            job.reported = True
            self._release(job)

    def _take_event(self, line: int) -> list[int]:
        words = "Info", "Task", "Time", "Field"
        return [self.registers.read(f"TM.{EVENT_LINES[line]}{word}") for word in words]

    def _drain_log(self) -> None:
        while True:
            try:
                for entry in self._log.drain():
                    job = self._jobs[entry.queue, entry.slot]
                    job.tasks.append(entry.task)
                    job.totals = entry.totals
                return
            except JobError:
                self._skip_overwritten_entries()

    def _skip_overwritten_entries(self) -> None:
        """Entries hold totals, so the next one that is read covers its job from the start."""
        running = not self.registers.read("TM.Status")
        kept = LOG_ENTRIES // 2 if running else LOG_ENTRIES  # a head start on the writer
        first = self.registers.read("Monitor.LogCount") - kept
        self._log = TaskLog(self.registers, self.config, first=first)
        for job in self._jobs.values():
            if job.totals is None:
                job.tasks.clear()

    def _release(self, job: Job) -> None:
        del self._jobs[job.queue, job.slot]
        if job.bootstrap is not None:
            self.free(job.bootstrap)
        if (job.queue, 1 - job.slot) not in self._jobs:
            self.registers.write("TQ.Status", 0, queue=job.queue)

    def _progress(self) -> Progress:
        def total(name: str) -> int:
            high = self.registers.read(f"Counters.{name}[1]")
            low = self.registers.read(f"Counters.{name}[0]")
            steady = high == self.registers.read(f"Counters.{name}[1]")
            return high << 32 | low if steady else total(name)

        return Progress(
            cycles=total("Cycles"),
            tasks_done=self.registers.read("Monitor.TasksDone"),
            macs=total("Macs"),
            result_bytes=total("ResultLines") * LINE_BYTES,
            stalled=self.registers.read("Monitor.Stalled"),
        )

    def _read_window(self, name: str, window: range, address: int, size: int) -> bytes:
        if not 0 <= address <= address + size <= len(window):
            raise InputError(f"{size} bytes at {address:#x} lie outside the window on {name}")
        skipped = address % 4
        words = window[address - skipped : address + size : 4]
        return np.array(self.registers.read_words(words), "<u4").tobytes()[skipped:][:size]
