"""Feeds a `Timeline` from an engine, through the hook that writes waveforms."""

from collections.abc import Callable, Iterable
from typing import Any

from ..engines import Engine
from ..waves.timeline import Timeline

__all__ = ["TAPPED_SIGNALS", "ActivityTap"]

TAPPED_SIGNALS = ("chip.control.counters.activity", "chip.control.counters.chosen", "irq")


class ActivityTap:
    """Stands in for the engine's `VcdWriter`, and passes the cycles on to it if there is one.

    It records what the counters see, from the job's first cycle to its interrupt.
    """

    full = False

    def __init__(self, engine: Engine, timeline: Timeline) -> None:
        self._activity, self._chosen, self._irq = (engine.probe(n).slot for n in TAPPED_SIGNALS)
        self._timeline, self._vcd = timeline, engine.vcd
        own = self._activity, self._chosen, self._irq
        self.slots = sorted({*own, *(self._vcd.slots if self._vcd else ())})
        self._bits = dict.fromkeys(self.slots, 0)
        self._doorbell: int | None = None

    @classmethod
    def attach(cls, engine: Engine, timeline: Timeline) -> None:
        tap: Any = cls(engine, timeline)
        engine.vcd = tap

    def stretch(self, cycle: int, end: int) -> tuple[int, bool]:
        return end, True

    def write(self, cycle: int, values: Iterable[tuple[int, int]]) -> None:
        bits = self._bits
        bits.update(values)
        if self._doorbell is None and bits[self._chosen]:
            self._doorbell = cycle
        if self._doorbell is not None and not bits[self._irq]:
            self._timeline.record(cycle - self._doorbell, bits[self._activity])
        if self._vcd:
            self._vcd.write(cycle, bits.items())

    def close(self, cycle: int, peek: Callable[[int], int]) -> None:
        if self._vcd:
            self._vcd.close(cycle, peek)
