"""Runs a bench's coroutines against an engine, one cycle after another."""

from collections.abc import Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ..sim.simulator.engines import Engine

__all__ = [
    "BenchTask",
    "BenchTimeout",
    "Deadline",
    "Debt",
    "Level",
    "Scheduler",
    "Wait",
    "raise_failure",
]

MAX_ROUNDS = 100_000  # in which tasks take turns without a clock edge
Result = TypeVar("Result")
# Says what is still to come, if anything. It is told whether the whole bench is ending, or a run.
Debt = Callable[[bool], str | None]


class BenchTimeout(AssertionError):
    """A wait, or the whole bench, used up its cycles."""


class Deadline(NamedTuple):
    cycle: int
    message: str


class Level(NamedTuple):
    """A signal has a value or, without `equal`, any other."""

    name: str
    value: int
    equal: bool = True


@dataclass(frozen=True)
class Wait:
    """What a task sleeps on. One field is set, and `tasks` may go with `signalled` or `last`."""

    cycle: int | None = None
    level: Level | None = None
    condition: Callable[[], object] | None = None
    tasks: "Sequence[BenchTask] | None" = None  # until all are done, or one has failed
    signalled: Callable[[], object] | None = None  # a condition that only a task can change
    last: bool = False  # until no other task can go on
    settled: bool = False

    def __await__(self) -> Generator["Wait", None, None]:
        yield self


class BenchTask(Generic[Result]):
    """A coroutine that runs beside the others. Awaiting it gives its result or its exception."""

    def __init__(self, coroutine: Coroutine[Any, Any, Result], *, background: bool) -> None:
        self.done = False
        self.background = background
        self.deadline: Deadline | None = None
        self.wait = Wait(cycle=0)
        self.coroutine = coroutine
        self.result: Any = None
        self.error: Exception | None = None
        self.unheard = False  # it has failed, and no task has been told

    @property
    def name(self) -> str:
        return getattr(self.coroutine, "__qualname__", "a task").rpartition("<locals>.")[2]

    def cancel(self) -> None:
        """Stops the task where it waits. Its result is None."""
        self.done = True
        self.coroutine.close()

    def __await__(self) -> Generator[Wait, None, Result]:
        if not self.done:
            yield Wait(tasks=[self])
        raise_failure([self])
        return self.result


def raise_failure(tasks: Sequence[BenchTask]) -> None:
    """Hands the caller the first failure among some tasks, which then stands for them all."""
    for task in tasks:
        task.unheard = False
    for task in tasks:
        if task.error is not None:
            raise task.error


class Scheduler:
    """In each cycle, tasks first drive inputs, and then those that wait to look at them look.

    Tasks take turns in the order in which they were started, so a bench is deterministic.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.tasks: list[BenchTask] = []
        self.current: BenchTask | None = None
        self.read_only = False
        self.debts: list[Debt] = []
        engine.closing.callback(self._cancel_all)

    def run(self, main: BenchTask[Result], limit: Deadline, budget: int) -> Result:
        """Once `main` has returned, the other tasks and the `debts` have `budget` more cycles.

        Background tasks are not waited for, and outlive the run, however it ends.
        """
        returned = None
        try:
            while True:
                for self.read_only in False, True:
                    self._take_turns(main)
                if main.done and not self.unfinished():
                    return main.result
                if main.done and returned is None:
                    returned = self.engine.cycle
                    limit = limit._replace(cycle=min(limit.cycle, returned + budget))
                if self.engine.cycle >= limit.cycle:
                    if returned is None:
                        self._resume(main, BenchTimeout(limit.message))
                        raise BenchTimeout(limit.message)
                    raise BenchTimeout(
                        f"the bench returned in cycle {returned}, and in cycle "
                        f"{self.engine.cycle} still waits for {self.unfinished()}"
                    )
                self._advance(limit.cycle)
        finally:
            self.read_only = False
            survivors = [task for task in self.tasks if task.background and not task.done]
            self.tasks = [task for task in self.tasks if task not in survivors]
            self._cancel_all()
            self.tasks = survivors

    def shift(self, cycles: int) -> None:
        """Follows a jump in the engine's time, so that each task has as long to wait as before."""
        for task in self.tasks:
            if task.wait.cycle is not None:
                task.wait = Wait(cycle=task.wait.cycle + cycles)
            if task.deadline:
                task.deadline = task.deadline._replace(cycle=task.deadline.cycle + cycles)

    def unfinished(self, *, last_chance: bool = False) -> str | None:
        """Something that must not be dropped at the end of a run, or of the whole bench."""
        for task in self.tasks:
            if task.unheard or not (task.done or task.background):
                return f"the task {task.name}; cancel it, or start it with background=True"
        return next(filter(None, (debt(last_chance) for debt in self.debts)), None)

    def _cancel_all(self) -> None:
        while self.tasks:
            self.tasks.pop().cancel()

    def _take_turns(self, main: BenchTask) -> None:
        for _ in range(MAX_ROUNDS):
            if main.done and not self.unfinished():
                return
            if (task := self._resume_ready()) is None:
                return
            busy = task
        raise BenchTimeout(
            f"time stands still in cycle {self.engine.cycle}: the waits of the task {busy.name} "
            "keep ending at once, so its loop needs a `tick`"
        )

    def _resume_ready(self) -> BenchTask | None:
        """Gives each task that can go on one turn, and returns the first of them."""
        first = None
        for task in list(self.tasks):
            if task.unheard:
                self._require_heard(task)
            elif task.done:
                self.tasks.remove(task)
            elif self._is_over(task.wait):
                self._resume(task, None)
                first = first or task
        if first:
            return first
        for task in reversed(self.tasks):  # a child before its parent
            if task.wait.last and not task.done:
                self._resume(task, None)
                return task
        for task in () if self.read_only else self.tasks:
            if task.deadline and self.engine.cycle >= task.deadline.cycle and not task.wait.settled:
                self._resume(task, BenchTimeout(task.deadline.message))
                return task
        return None

    def _require_heard(self, task: BenchTask) -> None:
        """A failure ends the run, unless a task is waiting to receive it."""
        if not any(task in (other.wait.tasks or ()) and not other.done for other in self.tasks):
            raise_failure([task])

    def _is_over(self, wait: Wait) -> bool:
        if wait.last:
            return False
        if wait.cycle is not None:
            return self.engine.cycle >= wait.cycle
        if wait.level is not None:
            return (self.engine.get(wait.level.name) == wait.level.value) == wait.level.equal
        if wait.signalled is not None:
            return bool(wait.signalled())
        if wait.condition is not None:
            return bool(wait.condition())
        if wait.tasks is not None:
            return all(task.done for task in wait.tasks) or any(task.error for task in wait.tasks)
        return self.read_only

    def _resume(self, task: BenchTask, error: Exception | None) -> None:
        self.current = task
        try:
            wait = task.coroutine.throw(error) if error else task.coroutine.send(None)
            if not isinstance(wait, Wait):
                raise TypeError(f"a bench can only await its own waits and tasks, not {wait!r}")
            task.wait = wait
        except StopIteration as finished:
            task.done, task.result = True, finished.value
        except Exception as failure:
            task.done, task.error, task.unheard = True, failure, True
            self._require_heard(task)
        except BaseException:  # Ctrl-C, or `pytest.fail`
            task.done = True
            raise
        finally:
            self.current = None

    def _advance(self, limit: int) -> None:
        """Lets the engine run alone for as long as no task can wake."""
        waits = [task.wait for task in self.tasks if not task.done]
        levels = {wait.level for wait in waits if wait.level is not None}
        if len(levels) > 1 or any(wait.condition for wait in waits):
            self.engine.step()
            return
        alarms = [wait.cycle for wait in waits if wait.cycle is not None]
        alarms += [task.deadline.cycle for task in self.tasks if task.deadline]
        cycles = max(1, min([limit, *alarms]) - self.engine.cycle)
        if levels:
            name, value, equal = levels.pop()
            self.engine.run_until(name, value, budget=cycles, equal=equal)
        else:
            self.engine.step(cycles)
