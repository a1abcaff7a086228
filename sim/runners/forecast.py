"""Guesses how many cycles a running job will take, for progress bars and never for a report."""

from collections import Counter
from collections.abc import Callable, Sequence

from ...hdl.config import Config
from ...hdl.registers import Placement, TaskType
from ...toolchain.analysis.review import Review
from ...toolchain.formats.descriptor import Descriptor
from ..device.jobs import Progress
from ..report import Counters, task_operators

__all__ = ["Forecast"]

_TRUSTED_SHARE = 0.02  # of a task's work, after which its own pace says more than any guess


class Forecast:
    """Takes the driver's progress, and calls `report` with the cycles so far and a guess at all.

    `finished` is the job's growing list of tasks. A task yet to run is taken to last as long as
    its finished twins, or failing those to miss its first guess as its operator has so far.
    """

    def __init__(
        self,
        review: Review,
        config: Config,
        finished: Sequence[Counters],
        report: Callable[[int, int], None],
    ) -> None:
        self._tasks, self._finished, self._report = review.tasks, finished, report
        self._kinds = list(zip(task_operators(review), review.rough_cycles(config), strict=True))
        self._waiting = Counter(self._kinds)
        self._seen = 0
        self._guessed: Counter[object] = Counter()  # by kind and by operator, for finished tasks
        self._took: Counter[object] = Counter()
        self._spent: Counter[str] = Counter()
        self._first_sign: tuple[int, float] | None = None  # of the running task: cycle and share

    def __call__(self, progress: Progress) -> None:
        self._learn()
        total = self._spent["cycles"] + sum(n * self._guess(k) for k, n in self._waiting.items())
        if self._seen < len(self._kinds):
            guess = self._guess(self._kinds[self._seen])
            total += self._running(progress, guess) - guess
        self._report(progress.cycles, max(round(total), progress.cycles + 1))

    def _learn(self) -> None:
        for kind, task in zip(
            self._kinds[self._seen :], self._finished[self._seen :], strict=False
        ):
            operator, guess = kind
            for key in (kind, operator):
                self._guessed[key] += guess
                self._took[key] += task.cycles
            self._waiting[kind] -= 1
            self._spent.update(cycles=task.cycles, macs=task.macs, written=task.dram_write_bytes)
            self._seen, self._first_sign = self._seen + 1, None

    def _guess(self, kind: tuple[str, int]) -> float:
        operator, guess = kind
        if kind in self._guessed:
            return guess * self._took[kind] / self._guessed[kind]
        # The guess counts as one more sample, so that a short task says little about a long one.
        return guess * (self._took[operator] + guess) / (self._guessed[operator] + guess)

    def _running(self, progress: Progress, guess: float) -> float:
        """The length of the running task, from the share of its MACs or results that is done."""
        elapsed = progress.cycles - self._spent["cycles"]
        done = progress.macs - self._spent["macs"], progress.result_bytes - self._spent["written"]
        work = _work(self._tasks[self._seen])
        share = max((n / whole for n, whole in zip(done, work, strict=True) if whole), default=0)
        if share and self._first_sign is None:
            self._first_sign = elapsed, share
        since, before = self._first_sign or (0, 0)
        if before + _TRUSTED_SHARE < share <= 1:
            return elapsed + (1 - share) * (elapsed - since) / (share - before)
        return max(guess, 1.1 * elapsed)


def _work(task: Descriptor) -> tuple[int, int]:
    """About the MACs of a task, and the bytes that it writes to DRAM."""
    channels = task["Common.GroupConvCfg.NumGroups"] * task["Common.Cout.Cout"]
    results = channels * task["Common.OutDim.Hout"] * task["Common.OutDim.Wout"]
    if task["Common.Cfg.TaskType"] != TaskType.NEURAL:
        return 0, 2 * results * (task["L2.ResultCfg.ResultType"] == Placement.DMA)
    unicast = task["Common.GroupConvCfg.UnicastEn"]
    inputs = task["Common.GroupConvCfg.UnicastCin" if unicast else "Common.Cin.Cin"]
    return results * inputs * task["Common.ConvCfg.Kw"] * task["Common.ConvCfg.Kh"], 0
