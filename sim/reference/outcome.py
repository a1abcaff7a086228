"""What a job leaves besides its results: event counts, or a fault."""

from dataclasses import dataclass

from ...hdl.interface import Cause

__all__ = ["ReferenceFault", "TaskCounters"]


@dataclass
class TaskCounters:
    """The chip's counters that do not depend on timing."""

    macs: int = 0  # useful ones: no biases, padding taps or skipped zeros
    saturated: int = 0  # accumulators that overflowed
    vanished: int = 0  # products of non-zero operands that rounded to zero
    overflowed: int = 0  # planar results that are infinite
    infinities: int = 0  # results of the cores that are infinite


class ReferenceFault(Exception):
    """The job stopped, as it does on the chip."""

    def __init__(self, cause: Cause, field: str = "", task: int = 0) -> None:
        super().__init__(cause, field)
        self.cause = cause
        self.field = field  # the one to blame, if there is one
        self.task = task  # its position in the job
        self.finished: list[TaskCounters] = []  # the tasks before it

    def __str__(self) -> str:
        return f"task {self.task}: {self.cause.name} {self.field}".rstrip()
