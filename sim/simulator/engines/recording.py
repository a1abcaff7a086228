"""Hands the changes of a run to the waveform, to listeners and to histories."""

from collections import deque
from collections.abc import Callable, Iterable
from os import PathLike

from ..design.probes import Probe
from ..waves.vcd import VcdWriter

__all__ = ["Changes", "History", "Listener", "Log", "Recording"]

Changes = list[tuple[int, int]]  # slots, with their bits
# Gives the changes of those cycles that may have any. Decoding them is most of a trace's cost.
Log = Callable[[], dict[int, Changes]]


class Listener:
    def __init__(self, probes: list[Probe], changed: Callable[..., None]) -> None:
        self.bits = {probe.slot: 0 for probe in probes}
        self._probes, self._changed = probes, changed
        self._values: list[int] | None = None

    def hear(self, cycle: int, changes: Changes) -> None:
        bits = self.bits
        bits.update(change for change in changes if change[0] in bits)
        values = [probe.extract(bits[probe.slot]) for probe in self._probes]
        if values != self._values:
            self._values = values
            self._changed(cycle, *values)


class History:
    """The latest `length` cycles of some signals, kept as raw logs until someone wants them.

    Each log must start with all the slots' values, so that the older ones can be dropped.
    """

    def __init__(self, probes: Iterable[Probe], length: int) -> None:
        self._probes, self._length = list(probes), length
        self.slots = list(dict.fromkeys(probe.slot for probe in self._probes))
        self._logs: deque[tuple[range, Log]] = deque()

    @property
    def cycles(self) -> range:
        if not self._logs:
            return range(0)
        stop = self._logs[-1][0].stop
        return range(max(self._logs[0][0].start, stop - self._length), stop)

    def keep(self, cycles: range, log: Log) -> None:
        logs = self._logs
        if not cycles:
            return
        if logs and logs[-1][0].stop != cycles.start:  # time has jumped
            logs.clear()
        logs.append((cycles, log))
        while logs and logs[0][0].stop <= cycles.stop - self._length:
            logs.popleft()

    def write(self, vcd: VcdWriter, first: int = 0) -> None:
        """Writes the cycles from `first` on."""
        first = max(first, self.cycles.start)
        unwritten: dict[int, int] = {}
        for cycles, log in self._logs:
            changes = log()
            for cycle in cycles:
                unwritten.update(changes.get(cycle, ()))
                if cycle >= first:
                    vcd.write(cycle, unwritten.items())
                    unwritten.clear()

    def save(self, path: str | PathLike[str]) -> None:
        """Writes it as a waveform."""
        vcd = VcdWriter(path, self._probes)
        try:
            self.write(vcd)
        finally:
            vcd.close()


class Recording:
    """`slots` are those whose changes it needs. A new `audience` first needs all their values."""

    def __init__(
        self, vcd: VcdWriter | None, listeners: list[Listener], histories: list[History]
    ) -> None:
        self.vcd, self._listeners, self.histories = vcd, listeners, histories
        self.audience: list[object] = [*([vcd] if vcd else []), *listeners, *histories]
        heard = (slot for listener in listeners for slot in listener.bits)
        kept = (slot for history in histories for slot in history.slots)
        self.slots = list(dict.fromkeys([*(vcd.slots if vcd else ()), *heard, *kept]))

    def record(self, cycles: range, log: Log) -> None:
        for history in self.histories:
            history.keep(cycles, log)
        changes = log() if self._listeners or self.vcd else {}
        for listener in self._listeners:
            for cycle, each in changes.items():
                listener.hear(cycle, each)
        if self.vcd:
            for cycle in cycles:
                self.vcd.write(cycle, changes.get(cycle, ()))
