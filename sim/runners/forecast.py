"""How many cycles a running job will take, for progress bars and never for a report."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from ...hdl.config import Config
from ...toolchain.analysis.review import Review
from ...toolchain.cost import Work, job_costs
from ..device.jobs import Progress
from ..report import Counters

__all__ = ["Forecast"]


class Forecast:
    """Takes the driver's progress, and calls `report` with the cycles so far and in all.

    `finished` is the job's growing list of tasks. The cost model stands in for the others.
    """

    def __init__(
        self,
        review: Review,
        config: Config,
        finished: Sequence[Counters],
        report: Callable[[int, int], None],
    ) -> None:
        costs = job_costs(map(Work.of_descriptor, review.tasks), config)
        self._ends = [0, *accumulate(cost.cycles for cost in costs)]
        self._finished, self._report = finished, report
        self._seen = self._spent = 0

    def __call__(self, progress: Progress) -> None:
        self._spent += sum(task.cycles or 0 for task in self._finished[self._seen :])
        self._seen, last = len(self._finished), len(self._ends) - 1
        begun, ended = (self._ends[min(self._seen + ahead, last)] for ahead in (0, 1))
        running_until = max(self._spent + ended - begun, progress.cycles + 1)
        self._report(progress.cycles, running_until + self._ends[last] - ended)
