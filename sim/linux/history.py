"""The report on all the jobs of a command."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ...hdl.config import Config
from ...toolchain.analysis.review import Review
from ..report import Counters, Report, TaskReport, summarise, task_operators, task_reports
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
        first, review = len(self._tasks), Review(job.program)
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
        operators = task_operators(review) if len(review.tasks) == len(job.tasks) else []
        for task in task_reports(job.tasks, (), self._config, operators):
            self._tasks.append(replace(task, index=first + task.index))
        for text, tasks in review.assumptions().items():
            self._assumptions[text] += [first + task for task in tasks]
        for bits, tasks in review.unknown_bits().items():
            self._unknown_bits[bits] += [first + task for task in tasks]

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

    def _totals(self, tasks: Sequence[Mapping[str, int]]) -> dict[str, Any]:
        if not tasks:
            return dict.fromkeys(("macs", "saturated", "vanished", "overflowed"), 0)
        return summarise(tasks, self._config)
