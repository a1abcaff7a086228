"""The report on all the jobs of a command."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.analysis.review import Review
from ...toolchain.formats.program import KERNEL_BAR, Program
from ...toolchain.formats.tensor import SCRATCH_BAR
from ..report import Counters, Report, TaskReport, summarise, task_operators, task_reports
from .accelerators import Submission
from .device import FinishedJob

__all__ = ["History"]


class History:
    """Reports the tasks of all jobs as if they were one job's, and adds a list of the `jobs`."""

    def __init__(self, engine: str, config: Config) -> None:
        self._engine, self._config = engine, config
        self._jobs: list[dict[str, Any]] = []
        self._tasks: list[TaskReport] = []
        self._assumptions: dict[str, list[int]] = defaultdict(list)
        self._unknown_bits: dict[tuple[str, int], list[int]] = defaultdict(list)

    def record(self, job: FinishedJob) -> None:
        first = len(self._tasks)
        self._jobs.append(
            {
                "index": job.number,
                "error": job.error and str(job.error),
                "first_task": first,
                "task_count": len(job.tasks),
                "sim_seconds": job.sim_seconds,
                **asdict(Counters(**self._totals(job.tasks))),
            }
        )
        if job.error:
            return
        try:
            operators = self._review(job, first)
        except InputError as error:
            warnings.warn(f"the report only counts job {job.number}: {error}", stacklevel=1)
            operators = []
        for task in task_reports(job.tasks, (), self._config, operators):
            self._tasks.append(replace(task, index=first + task.index))

    def as_json(self) -> dict[str, Any]:
        report = Report(
            engine=self._engine,
            config=self._config,
            sim_seconds=sum(job["sim_seconds"] for job in self._jobs),
            tasks=tuple(self._tasks),
            host_steps=(),
            assumptions=self._assumptions,
            unknown_bits=self._unknown_bits,
            **self._totals([task.as_counts() for task in self._tasks]),
        )
        return report.as_json() | {"jobs": self._jobs}

    def _review(self, job: FinishedJob, first: int) -> list[str]:
        """Notes the job's assumptions and unknown bits, and returns its tasks' operators."""
        review = Review(_program(job.submitted))
        for text, tasks in review.assumptions(job.tasks).items():
            self._assumptions[text] += [first + task for task in tasks]
        for bits, tasks in review.unknown_bits().items():
            self._unknown_bits[bits] += [first + task for task in tasks]
        return task_operators(review) if len(review.tasks) == len(job.tasks) else []

    def _totals(self, tasks: Sequence[Mapping[str, int]]) -> dict[str, Any]:
        if not tasks:
            return dict.fromkeys(("macs", "saturated", "vanished", "overflowed"), 0)
        return summarise(tasks, self._config)


def _program(job: Submission) -> Program:
    """A job names no tensors, so its inputs count as constants."""
    behind = {bar: job.buffers[buffer][offset:] for bar, (buffer, offset) in job.bars.items()}
    return Program(
        descriptors=behind[0].tobytes(),  # all of it, since a chain may go on behind the kernel
        kernel=behind[KERNEL_BAR].tobytes(),
        constants={bar: data.tobytes() for bar, data in behind.items() if bar > SCRATCH_BAR},
        first_size=job.first_size,
        task_count=job.task_count,
    )
