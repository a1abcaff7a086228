"""Hands the changes of a run to the waveform and to listeners."""

from collections.abc import Callable

from ..design.signals import Probe
from ..waves.vcd import VcdWriter

__all__ = ["Changes", "Listener", "Recording"]

Changes = list[tuple[int, int]]  # slots, with their bits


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


class Recording:
    """`slots` are those whose changes it needs. A new `audience` first needs all their values."""

    def __init__(self, vcd: VcdWriter | None, listeners: list[Listener]) -> None:
        self.vcd, self._listeners = vcd, listeners
        self.audience: list[object] = [vcd, *listeners] if vcd else [*listeners]
        heard = (slot for listener in listeners for slot in listener.bits)
        self.slots = list(dict.fromkeys([*(vcd.slots if vcd else ()), *heard]))

    def record(self, cycles: range, changes: dict[int, Changes]) -> None:
        """`changes` has those of the cycles in which something may have changed."""
        for listener in self._listeners:
            for cycle, each in changes.items():
                listener.hear(cycle, each)
        if self.vcd:
            for cycle in cycles:
                self.vcd.write(cycle, changes.get(cycle, ()))
