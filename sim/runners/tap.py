"""Follows a job on the RTL through the signals that the chip's counters see."""

from collections.abc import Sequence
from difflib import get_close_matches

from ...hdl.errors import InputError
from ..simulator.engines import Engine, While
from ..system.timeline import Timeline

__all__ = ["TAPPED_SIGNALS", "ActivityTap", "tasks_of", "window_of"]

_COUNTERS = "chip.control.counters"
TAPPED_SIGNALS = (f"{_COUNTERS}.activity", f"{_COUNTERS}.chosen", "irq")


class ActivityTap:
    """Feeds a `Timeline`, from the job's first cycle to its interrupt."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._doorbell: int | None = None

    @classmethod
    def attach(cls, engine: Engine, timeline: Timeline) -> None:
        engine.listen(TAPPED_SIGNALS, cls(timeline)._changed)

    def _changed(self, cycle: int, activity: int, chosen: int, irq: int) -> None:
        if self._doorbell is None and chosen:
            self._doorbell = cycle
        if self._doorbell is not None and not irq:
            self._timeline.record(cycle - self._doorbell, activity)


def tasks_of(part: int | str, task_count: int, layers: Sequence[str]) -> list[int]:
    """A task, given by its number, or those of a named layer."""
    if isinstance(part, int):
        if not 0 <= part < task_count:
            raise InputError(f"there is no task {part}; the program has 0 to {task_count - 1}")
        return [part]
    if not (tasks := [task for task, layer in enumerate(layers) if layer == part]):
        near = " or ".join(map(repr, get_close_matches(part, set(filter(None, layers)))))
        raise InputError(f"no layer is named {part!r}" + f"; did you mean {near}?" * bool(near))
    return tasks


def window_of(part: int | str, task_count: int, layers: Sequence[str]) -> While:
    """The cycles from the first of `tasks_of` the part to the last."""
    tasks = tasks_of(part, task_count, layers)
    return While(f"{_COUNTERS}.retired", range(tasks[0], tasks[-1] + 1))
