"""What the chip did when, from samples of its counter registers."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ...hdl.config import Config
from ...sim.report import CAUSES
from ...sim.simulator.engines import Engine
from ...toolchain.formats.descriptor import Descriptor

__all__ = ["MAX_FRAMES", "Frames"]

MAX_FRAMES = 4096

_COUNTERS = "chip.control.counters"
_CHOSEN = f"{_COUNTERS}.chosen"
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
    "macs": ["Macs"],
    "saturated": ["Saturated"],
}


class Frames:
    """Cuts a job into at most `MAX_FRAMES` frames of `stride` cycles, and counts in each.

    The stride starts at one cycle and doubles whenever there are too many frames, so a long job
    costs little more to record than a short one. `progress` gets the cycles recorded so far.
    """

    def __init__(
        self, tasks: Sequence[Descriptor], config: Config, progress: Callable[[int], None]
    ) -> None:
        columns = _COLUMNS | {f"core{k}": [f"Core{k}Busy"] for k in range(config.cores)}
        self._registers = {
            column: [f"{_COUNTERS}.{name}" for name in names] for column, names in columns.items()
        }
        self.signals = [_CHOSEN, *_PARSED, *(n for each in self._registers.values() for n in each)]
        self.stride = 1
        self.first_cycle = 0  # the doorbell's, counted from power-up as in a waveform
        self._words_before = [0, *accumulate(len(task.words) for task in tasks)]
        self._progress = progress
        self._totals: list[list[int]] = []

    def attach(self, engine: Engine) -> None:
        self._engine = engine
        engine.call_at(engine.cycle, self._await_doorbell)
        engine.closing.callback(self._sample)

    def columns(self) -> dict[str, list[int]]:
        """The count of each kind of event in each frame."""
        # ControlDMA's counters are cleared at the end of the job.
        counts = np.diff(np.maximum.accumulate(self._totals), axis=0)
        counts = counts[counts[:, 0] > 0]
        if self.stride == 1:  # the word counter follows an event by one cycle, the others by two
            counts[:, -1] = np.roll(counts[:, -1], 1)
        return dict(zip([*self._registers, "words"], counts.T.tolist(), strict=True))

    def _await_doorbell(self) -> None:
        if self._engine.get(_CHOSEN):
            self.first_cycle = self._engine.cycle - 1
            self._record()
        else:
            self._engine.call_at(self._engine.cycle + 1, self._await_doorbell)

    def _record(self) -> None:
        expected = len(self._totals) * self.stride
        cycles = self._sample()
        if cycles < expected:  # the job has ended
            return
        if len(self._totals) > MAX_FRAMES:
            del self._totals[1::2]
            self.stride *= 2
        self._progress(cycles)
        self._engine.call_at(self._engine.cycle + self.stride, self._record)

    def _sample(self) -> int:
        get = self._engine.get
        totals = [sum(map(get, names)) for names in self._registers.values()]
        descriptors, words = map(get, _PARSED)
        self._totals.append([*totals, self._words_before[descriptors] + words])
        return totals[0]
