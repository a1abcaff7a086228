"""A trace for Perfetto, with a row for each engine and core, from the RTL's `activity` signal."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ...hdl.config import Config
from ...hdl.interface import Activity, Phase
from ...toolchain.formats.files import replacing
from ..report import TaskReport

__all__ = ["MAX_SLICES", "Timeline"]

MAX_SLICES = 200_000  # a longer story is told at a coarser resolution
_BATCH = 1 << 16
_LAYOUT: Any = Activity.as_shape()


class _Row(NamedTuple):
    """A row is busy while `activity & mask` equals `value` or, without a value, is not zero."""

    name: str
    label: str
    mask: int
    value: int | None = None


def _mask(*names: str) -> int:
    return sum(((1 << _LAYOUT[name].width) - 1) << _LAYOUT[name].offset for name in names)


def _phase_row(name: str, label: str, phase: Phase) -> _Row:
    return _Row(name, label, _mask("phase"), phase.value << _LAYOUT["phase"].offset)


def _rows(cores: int) -> list[_Row]:
    stalls = [phase for phase in Phase if phase not in (Phase.DESCRIPTOR, Phase.COMPUTE)]
    return [
        _phase_row("ControlDMA", "descriptor", Phase.DESCRIPTOR),
        _Row("KernelDMA", "read", _mask("kernel_line", "prefetch_line")),
        _Row("TileDMASrc", "read", _mask("source_line")),
        _Row("TileDMADst", "write", _mask("result_line")),
        _Row("Planar engine", "compute", _mask("planar")),
        *(_Row(f"Core {k}", "compute", 1 << _LAYOUT["cores"].offset + k) for k in range(cores)),
        *(_phase_row(f"Stall: {p.name.lower()}", p.name.lower(), p) for p in stalls),
    ]


class Timeline:
    """Turns the values of `activity` into busy slices, in bounded memory.

    A slice is [first cycle, cycle after the last, busy cycles]. Gaps of up to `gap` cycles are
    bridged; `gap` starts at 0, which is exact, and doubles whenever there are too many slices.
    """

    def __init__(self, config: Config, *, max_slices: int = MAX_SLICES) -> None:
        self.gap = 0
        self._config, self._max_slices = config, max_slices
        self._slices = {row: np.empty((0, 3), np.int64) for row in _rows(config.cores)}
        self._relevant = int(np.bitwise_or.reduce([row.mask for row in self._slices]))
        self._cycles: list[int] = []
        self._values: list[int] = []

    def record(self, cycle: int, activity: int) -> None:
        """`activity` has this value from `cycle` on, which counts from the doorbell."""
        activity &= self._relevant
        if not self._values or activity != self._values[-1]:
            if len(self._values) == _BATCH:
                self._slice(cycle)
            self._cycles.append(cycle)
            self._values.append(activity)

    def _slice(self, end: int) -> None:
        """Cuts what has been recorded, up to cycle `end`, into slices."""
        edges, values = np.minimum([*self._cycles, end], end), np.array(self._values, np.uint64)
        spans = np.stack([edges[:-1], edges[1:], np.diff(edges)], axis=1)
        self._cycles, self._values = [], []
        for row, old in self._slices.items():
            busy = values & row.mask != 0 if row.value is None else values & row.mask == row.value
            self._slices[row] = _bridge(np.vstack([old, spans[busy & (spans[:, 2] > 0)]]), self.gap)
        while sum(map(len, self._slices.values())) > self._max_slices:
            self.gap = 2 * self.gap + 1
            self._slices = {row: _bridge(old, self.gap) for row, old in self._slices.items()}

    def write(self, path: str | PathLike[str], tasks: Sequence[TaskReport]) -> None:
        """Writes Chrome's trace event format, in which times are microseconds."""
        self._slice(sum(task.cycles or 0 for task in tasks))
        trace = {
            "displayTimeUnit": "ns",
            "otherData": {"clock_ghz": self._config.clock_ghz, "bridged_gap_cycles": self.gap},
            "traceEvents": list(self._events(tasks)),
        }
        with replacing(path) as file:
            file.write(json.dumps(trace, separators=(",", ":")).encode())

    def _events(self, tasks: Sequence[TaskReport]) -> Iterator[dict[str, Any]]:
        yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "Neural Engine"}}
        edges = np.cumsum([0, *(task.cycles or 0 for task in tasks)]).tolist()
        rows: dict[str, Iterable[tuple[str, int, int, Mapping[str, int]]]] = {
            "Tasks": [
                (task.layer or f"task {task.index}", first, end, {"task": task.index})
                for task, (first, end) in zip(tasks, pairwise(edges), strict=True)
            ]
        }
        for row, slices in self._slices.items():
            rows[row.name] = [(row.label, a, b, {"busy_cycles": n}) for a, b, n in slices.tolist()]
        for number, (name, spans) in enumerate(rows.items(), 2):
            where = {"pid": 1, "tid": number}
            yield {"ph": "M", **where, "name": "thread_name", "args": {"name": name}}
            yield {"ph": "M", **where, "name": "thread_sort_index", "args": {"sort_index": number}}
            for label, first, end, details in spans:
                # Perfetto keeps whole nanoseconds, and drops a slice that overlaps its neighbour.
                # A tenth more keeps a start in its nanosecond where the reader truncates a float.
                start, stop = (round(cycle / self._config.clock_ghz) for cycle in (first, end))
                times = {"ts": (10 * start + 1) / 10_000, "dur": (stop - start) / 1000}
                arguments = {"first_cycle": first, "cycles": end - first, **details}
                yield {"ph": "X", **where, "name": label, **times, "args": arguments}


def _bridge(slices: np.ndarray, gap: int) -> np.ndarray:
    if not len(slices):
        return slices
    firsts = np.flatnonzero(np.r_[True, slices[1:, 0] - slices[:-1, 1] > gap])
    ends = slices[np.r_[firsts[1:] - 1, -1], 1]
    return np.stack([slices[firsts, 0], ends, np.add.reduceat(slices[:, 2], firsts)], axis=1)
