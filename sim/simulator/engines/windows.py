"""Windows for a waveform that the design's own signals open."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ....hdl.errors import InputError
from ..design.probes import Probe
from ..waves.vcd import VcdWriter
from .recording import History

__all__ = ["Match", "Peek", "Trigger", "TriggerGate", "While", "WhileGate"]

Peek = Callable[[int], int]  # gives the bits of a slot


class Match(NamedTuple):
    """What ends a run early: a signal has these bits or, without `equal`, any others."""

    probe: Probe
    bits: int  # in their place in the slot
    equal: bool = True

    @classmethod
    def of(cls, probe: Probe, value: int | float | str, *, equal: bool = True) -> "Match":
        return cls(probe, probe.encode(value) << probe.lsb, equal)

    def holds(self, peek: Peek) -> bool:
        return (peek(self.probe.slot) & self.probe.mask == self.bits) == self.equal


_NEVER = Match(Probe("", 0, 0, 0), 0, equal=False)  # no bits of the reset's slot differ


class While(NamedTuple):
    """The first stretch of cycles in which a signal is among some values."""

    name: str
    values: range


@dataclass
class Trigger:
    """The cycles round the first in which all the named signals have their `values`.

    The engine notes that one in `cycle`. If there is none, the window is the end of the run,
    with a warning. A trigger without signals asks for just that, and gets no warning.
    """

    values: Mapping[str, int | float | str]
    before: int = 500
    after: int = 500
    cycle: int | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if min(self.before, self.after) < 0:
            raise InputError("a trigger cannot have a negative number of cycles before or after it")

    def __str__(self) -> str:
        return " and ".join(f"{name}={value}" for name, value in self.values.items())


class WhileGate:
    history = None

    def __init__(self, window: While, probe: Callable[[str], Probe]) -> None:
        self._probe, self._values = probe(window.name), window.values

    def follow(self, vcd: VcdWriter, cycle: int, peek: Peek) -> Match | None:
        """Opens or shuts the window, and tells when to look again. None means never."""
        bits = peek(self._probe.slot) & self._probe.mask
        if self._probe.extract(bits) in self._values:
            vcd.open_window(cycle)
        elif vcd.shut_window(cycle):
            return None
        return Match(self._probe, bits, equal=False)

    def finish(self, vcd: VcdWriter, cycle: int) -> None:
        pass


class TriggerGate:
    def __init__(self, trigger: Trigger, probe: Callable[[str], Probe], shown: list[Probe]) -> None:
        self._trigger, trigger.cycle = trigger, None
        self._matches = [Match.of(probe(name), value) for name, value in trigger.values.items()]
        self.history = History(shown, trigger.before + trigger.after)

    def follow(self, vcd: VcdWriter, cycle: int, peek: Peek) -> Match | None:
        """As `WhileGate.follow`."""
        if not self._matches:
            return _NEVER
        if awaited := next((match for match in self._matches if not match.holds(peek)), None):
            return awaited
        self._trigger.cycle = cycle
        self._write(vcd, cycle - self._trigger.before, cycle + self._trigger.after + 1)
        return None

    def finish(self, vcd: VcdWriter, cycle: int) -> None:
        """The run has ended, perhaps in a fault, and the trigger has not held."""
        self._write(vcd, 0, cycle + 1)
        if self._matches:
            message = f"{self._trigger} never held, so {vcd.path} has the last cycles of the run"
            warnings.warn(message, stacklevel=2)

    def _write(self, vcd: VcdWriter, first: int, stop: int) -> None:
        vcd.open_window(max(first, 0))
        vcd.shut_window(stop)
        self.history.write(vcd, first)
