"""What the chip did when, from samples of its counter registers."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ...hdl.config import Config
from ...hdl.control.manager import JobState
from ...hdl.errors import InputError
from ...toolchain.formats.descriptor import Descriptor
from ..report import CAUSES
from ..simulator.engines import Engine
from .follower import table_delay

__all__ = ["MAX_FRAMES", "Frames"]

MAX_FRAMES = 4096

# The driver resets the counters for the next job, but takes longer than this to read them first.
_BETWEEN_JOBS = 64

_COUNTERS = "chip.control.counters"
_CHOSEN, _STATE = f"{_COUNTERS}.chosen", f"{_COUNTERS}.state"
_PARSED = [f"chip.control.dma.counter.{name}_counter" for name in ("descriptor", "word")]

# Each column is the sum of some registers. Lines for the next task wait in one of their own.
_COLUMNS = {
    "cycles": ["Cycles"],
    **{cause: [f"{cause.title()}Cycles"] for cause in CAUSES},
    "kernel_lines": ["KernelLines", "prefetched"],
    "source_lines": ["SourceLines", "loaded_early"],
    "result_lines": ["ResultLines"],
    "l2_granules": ["L2Granules"],
    "planar": ["PlanarBusy"],
    "lookups": ["Lookups"],
    "macs": ["Macs"],
    "saturated": ["Saturated"],
}

Totals = list[int]  # one for each column, and the descriptors' words


class Frames:
    """Cuts the jobs into frames of `stride` cycles, and counts in each. A job's last is shorter.

    The stride starts at one cycle and doubles whenever there are more than `MAX_FRAMES`, so a long
    run costs little more to record than a short one. `progress` gets the cycles recorded so far.
    """

    def __init__(
        self, jobs: Sequence[Sequence[Descriptor]], config: Config, progress: Callable[[int], None]
    ) -> None:
        columns = _COLUMNS | {f"core{k}": [f"Core{k}Busy"] for k in range(config.cores)}
        self._registers = {
            column: [f"{_COUNTERS}.{name}" for name in names] for column, names in columns.items()
        }
        counters = (name for names in self._registers.values() for name in names)
        self.signals = [_CHOSEN, _STATE, *_PARSED, *counters]
        self.stride = 1
        self.doorbells: list[int] = []  # the cycle of each, from power-up as in a waveform
        self.cycles = 0  # of the jobs that have ended
        self._words_before = [[0, *accumulate(len(task.words) for task in job)] for job in jobs]
        self._progress, self._table_delay = progress, table_delay(config)
        self._samples: list[list[Totals]] = []  # of each job, at the start of each frame
        self._ends: list[Totals] = []

    def attach(self, engine: Engine) -> None:
        if self.doorbells:
            raise InputError("a Recorder records one run, so make another for this one")
        self._engine = engine
        engine.call_at(engine.cycle, self._await_doorbell)
        engine.closing.callback(self._end_job)

    def columns(self) -> dict[str, list[int]]:
        """The count of each kind of event in each frame."""
        jobs = zip(self._samples, self._ends, strict=True)
        counts = np.vstack([np.diff(np.maximum.accumulate([*s, e]), axis=0) for s, e in jobs])
        columns = dict(zip([*self._registers, "words"], counts[counts[:, 0] > 0].T, strict=True))
        if self.stride == 1:
            # The word counter follows an event by one cycle, the others by two. A lookup is
            # counted when its sum is read out, ahead of the table.
            for name, late in ("words", 1), ("lookups", self._table_delay):
                columns[name] = np.roll(columns[name], late)
        return {name: column.tolist() for name, column in columns.items()}

    def _await_doorbell(self) -> None:
        if self._engine.get(_CHOSEN):
            self.doorbells.append(self._engine.cycle - 1)
            self._samples.append([])
            self._look()
        else:
            self._engine.call_at(self._engine.cycle + 1, self._await_doorbell)

    def _look(self) -> None:
        engine, is_last = self._engine, len(self.doorbells) == len(self._words_before)
        if JobState(engine.get(_STATE)) == JobState.IDLE and not engine.get(_CHOSEN):
            self._end_job()
            if not is_last:
                self._await_doorbell()
            return
        if engine.cycle == self._next_frame():
            self._samples[-1].append(totals := self._totals())
            self._progress(self.cycles + totals[0])
            if sum(len(job) - 1 for job in self._samples) >= MAX_FRAMES:
                self._samples = [job[::2] for job in self._samples]
                self.stride *= 2
        due = self._next_frame()
        engine.call_at(due if is_last else min(due, engine.cycle + _BETWEEN_JOBS), self._look)

    def _next_frame(self) -> int:
        return self.doorbells[-1] + 1 + len(self._samples[-1]) * self.stride

    def _end_job(self) -> None:
        if len(self._ends) < len(self._samples):
            *totals, _ = self._totals()  # ControlDMA has cleared its counters by now
            self._ends.append([*totals, self._words_before[len(self._ends)][-1]])
            self.cycles += totals[0]

    def _totals(self) -> Totals:
        get = self._engine.get
        descriptors, words = map(get, _PARSED)
        words += self._words_before[len(self._ends)][descriptors]
        return [*(sum(map(get, names)) for names in self._registers.values()), words]
