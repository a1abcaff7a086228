"""The chip's counters as Python sees them, and the reader of its task log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from ...hdl.config import LINE_BYTES, Config
from ...hdl.interface import Activity, Phase
from ...hdl.registers.host import (
    COUNTER_NAMES,
    COUNTERS,
    HOST_REGISTERS,
    LOG_ENTRIES,
    LOG_ENTRY_BYTES,
    LOG_WINDOW,
)
from ..errors import JobError
from .host_bus import HostBus, unpack

__all__ = ["Counters", "LogEntry", "TaskLog"]

_WORD = 1 << 32
# No counter can lap its low word in a task shorter than this, so the high words need no reading.
_SHORT_TASK = _WORD >> Activity.as_shape()["macs"].width

# Further events, each with its register. All but the last cost energy.
_ACTIVITY = {
    "zero_macs": "ZeroMacs",
    "l1_reads": "L1Reads",
    "kmem_bytes": "KmemBytes",
    "l2_granules": "L2Granules",
    "lookups": "Lookups",
    "bus_beats": "BusBeats",
    "planar_elements": "PlanarElements",
    "infinities": "Infinities",
}
_REPORTED = (
    *("cycles", "macs", "saturated", "vanished", "overflowed"),
    *("descriptor_bytes", "kernel_bytes", "source_bytes", "dram_write_bytes"),
)


@dataclass(frozen=True)
class Counters:
    """What the RTL counted during one task, or one job."""

    cycles: int
    phases: dict[str, int]  # cycles by what they went on; they add up to `cycles`
    macs: int
    saturated: int
    vanished: int
    overflowed: int
    descriptor_bytes: int
    kernel_bytes: int
    source_bytes: int
    result_bytes: int
    core_cycles: tuple[int, ...]  # in which each core took a step
    planar_cycles: int
    activity: dict[str, int] = field(default_factory=dict)

    @property
    def dram_read_bytes(self) -> int:
        return self.descriptor_bytes + self.kernel_bytes + self.source_bytes

    @property
    def dram_write_bytes(self) -> int:
        return self.result_bytes

    def as_counts(self) -> dict[str, int]:
        """The raw counts, as `report.summarise` takes them."""
        return {
            **{name: getattr(self, name) for name in _REPORTED},
            **{f"{cause}_cycles": cycles for cause, cycles in self.phases.items()},
            **self.activity,
            "core_steps": sum(self.core_cycles),
            "planar_steps": self.planar_cycles,
        }

    @classmethod
    def from_registers(cls, counts: Mapping[str, int]) -> Self:
        return cls(
            cycles=counts["Cycles"],
            phases={phase.name.lower(): counts[f"{phase.name.title()}Cycles"] for phase in Phase},
            macs=counts["Macs"],
            saturated=counts["Saturated"],
            vanished=counts["Vanished"],
            overflowed=counts["Overflowed"],
            descriptor_bytes=counts["DescriptorLines"] * LINE_BYTES,
            kernel_bytes=counts["KernelLines"] * LINE_BYTES,
            source_bytes=counts["SourceLines"] * LINE_BYTES,
            result_bytes=counts["ResultLines"] * LINE_BYTES,
            core_cycles=tuple(count for name, count in counts.items() if name.startswith("Core")),
            planar_cycles=counts["PlanarBusy"],
            activity={name: counts.get(register, 0) for name, register in _ACTIVITY.items()},
        )


@dataclass(frozen=True)
class LogEntry:
    queue: int
    slot: int
    task: Counters
    totals: Counters | None  # of the job, if this task ended it


class TaskLog:
    """Follows the ring in which the chip logs its totals, from entry number `first` on."""

    def __init__(self, registers: HostBus, config: Config, *, first: int = 0) -> None:
        self._registers = registers
        absent = {f"Core{core}Busy" for core in range(config.cores, Config().cores)}
        self._names = [name for name in COUNTER_NAMES if name not in absent]
        self._totals = dict.fromkeys(self._names, 0)
        self._entries_read = first

    def drain(self) -> Iterator[LogEntry]:
        """The entries that are new since the last call."""
        for _ in range(self._unread()):
            entry = self._read(LOG_WINDOW[self._entries_read % LOG_ENTRIES * LOG_ENTRY_BYTES])
            if self._unread() > LOG_ENTRIES:
                raise JobError(
                    f"the task log overflowed: over {LOG_ENTRIES} tasks ended while the driver "
                    "was not waiting for a job"
                )
            self._entries_read += 1
            yield entry

    def _unread(self) -> int:
        return (self._registers.read("Monitor.LogCount") - self._entries_read) % _WORD

    def _read(self, entry: int) -> LogEntry:
        def word(name: str) -> int:
            offset = HOST_REGISTERS[f"Counters.{name}"] - COUNTERS.address
            return self._registers.read(entry + offset)

        def count(name: str, *, short: bool) -> int:
            since = word(f"{name}[0]") - self._totals[name]
            return since % _WORD if short else since + word(f"{name}[1]") * _WORD

        cycles = count("Cycles", short=False)
        task = {
            name: cycles if name == "Cycles" else count(name, short=cycles < _SHORT_TASK)
            for name in self._names
        }
        totals = {name: self._totals[name] + task[name] for name in self._names}
        queue, slot, ended = unpack("Counters.Job", word("Job"), "Queue", "Slot", "Ended")
        self._totals = dict.fromkeys(self._names, 0) if ended else totals
        final = Counters.from_registers(totals) if ended else None
        return LogEntry(queue, slot, Counters.from_registers(task), final)
