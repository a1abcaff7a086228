"""Reads the chip's task log, in which each entry holds the counters' totals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...hdl.config import Config
from ...hdl.counters import AMOUNT_BITS, declared
from ...hdl.register_map import COUNTERS
from ...hdl.registers.host import LOG_ENTRIES, LOG_ENTRY_BYTES, LOG_WINDOW
from ..errors import JobError
from ..report import Counters, summarise
from .host_bus import HostBus, unpack

__all__ = ["LogEntry", "TaskLog", "counters_of"]

_WORD = 1 << 32
# No counter can lap its low word in a task shorter than this, so the high words need no reading.
_SHORT_TASK = _WORD >> AMOUNT_BITS
_DECLARED = declared()
_OFFSETS = {
    name.removeprefix("Counters."): at - COUNTERS.address for name, at in COUNTERS.addresses.items()
}


def counters_of(registers: Mapping[str, int], config: Config) -> Counters:
    """From the counter registers by name. One that is left out reads as zero."""
    counts = {counter.key: 0 for counter in _DECLARED}
    for counter in _DECLARED:
        counts[counter.key] += counter.scale * registers.get(counter.name, 0)
    return Counters(**summarise([counts], config))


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
        self._config = config
        self._names = [counter.name for counter in _DECLARED if counter.cores <= config.cores]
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
        def words(*names: str) -> list[int]:
            return self._registers.read_words([entry + _OFFSETS[name] for name in names])

        job, high, *lows = words("Job", "Cycles[1]", *(f"{name}[0]" for name in self._names))
        task = {name: low - self._totals[name] for name, low in zip(self._names, lows, strict=True)}
        if task["Cycles"] + high * _WORD < _SHORT_TASK:
            task = {name: since % _WORD for name, since in task.items()}
        else:
            for name, high in zip(task, words(*(f"{name}[1]" for name in task)), strict=True):
                task[name] += high * _WORD
        totals = {name: self._totals[name] + task[name] for name in self._names}
        queue, slot, ended = unpack("Counters.Job", job, "Queue", "Slot", "Ended")
        self._totals = dict.fromkeys(self._names, 0) if ended else totals
        final = counters_of(totals, self._config) if ended else None
        return LogEntry(queue, slot, counters_of(task, self._config), final)
