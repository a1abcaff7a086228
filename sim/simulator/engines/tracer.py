"""Everything that follows a run: its waveform, its listeners and its histories."""

from collections.abc import Callable
from contextlib import suppress
from os import PathLike

from ..design.probes import Probe
from ..waves.vcd import VcdWriter
from .recording import History, Listener, Recording
from .windows import Match, Peek, Trigger, TriggerGate, While, WhileGate

__all__ = ["Tracer"]


class Tracer:
    def __init__(self, probe: Callable[[str], Probe], peek: Peek) -> None:
        self._probe, self._peek = probe, peek
        self.vcd: VcdWriter | None = None
        self.gate: WhileGate | TriggerGate | None = None  # while it may still move the window
        self.listeners: list[Listener] = []
        self.histories: list[History] = []

    @property
    def is_following(self) -> bool:
        return bool(self.vcd or self.listeners or self.histories)

    def open(
        self,
        path: str | PathLike[str],
        names: list[str],
        window: range | While | Trigger | None,
        max_bytes: int,
    ) -> None:
        names = [*names, *window.values] if isinstance(window, Trigger) else names
        probes = [self._probe(name) for name in dict.fromkeys(names)]
        gate: WhileGate | TriggerGate | None = None
        if isinstance(window, While):
            gate, window = WhileGate(window, self._probe), VcdWriter.NOT_YET
        elif isinstance(window, Trigger):
            gate, window = TriggerGate(window, self._probe, probes), VcdWriter.NOT_YET
        self.vcd, self.gate = VcdWriter(path, probes, window=window, max_bytes=max_bytes), gate

    def plan(self, cycle: int, end: int) -> tuple[int, Match | None, Recording]:
        """How far a run can go on unchanged, what ends that sooner, and who must hear of it."""
        # The inputs of a run's last cycle may yet change, so its gate waits for the next run.
        match = self._follow_gate(cycle) if cycle < end else None
        stop, traced = self.vcd.stretch(cycle, end) if self.vcd else (end, False)
        waiting = [self.gate.history] if self.gate and self.gate.history else []
        vcd = self.vcd if traced else None
        return stop, match, Recording(vcd, self.listeners, self.histories + waiting)

    def catch_up(self, cycle: int) -> None:
        """Adds the present cycle to the histories, unless the ones before it are lost."""
        for history in self.histories:
            if not history.cycles or history.cycles.stop == cycle:
                with suppress(AssertionError):  # one in `comb` fails again at every look
                    changes = {cycle: [(slot, self._peek(slot)) for slot in history.slots]}
                    history.keep(range(cycle, cycle + 1), changes.copy)

    def finish(self, cycle: int) -> None:
        self.catch_up(cycle)
        if (vcd := self.vcd) is None:
            return
        try:
            if vcd.abandoned:
                return
            with suppress(AssertionError):
                self._follow_gate(cycle)
            if self.gate:
                self.gate.finish(vcd, cycle)
            if vcd.takes_next(cycle):
                with suppress(AssertionError):
                    vcd.write(cycle, [(slot, self._peek(slot)) for slot in vcd.slots])
        finally:
            vcd.close()

    def _follow_gate(self, cycle: int) -> Match | None:
        match = self.gate.follow(self.vcd, cycle, self._peek) if self.gate and self.vcd else None
        if match is None:
            self.gate = None
        return match
