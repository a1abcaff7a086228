"""Runs a bench's coroutines against an engine, one cycle after another."""

from collections.abc import Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ..sim.simulator.engines import Engine

__all__ = ["BenchTask", "BenchTimeout", "Deadline", "Scheduler", "Wait"]

Result = TypeVar("Result")


class BenchTimeout(AssertionError):
    """A wait, or the whole bench, used up its cycles."""


class Deadline(NamedTuple):
    cycle: int
    message: str


@dataclass(frozen=True)
class Wait:
    """What a task sleeps on. Exactly one field is set."""

    cycle: int | None = None
    level: tuple[str, int] | None = None  # a signal's name and value
    condition: Callable[[], object] | None = None
    tasks: "Sequence[BenchTask] | None" = None  # until all are done, or one has failed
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

    def cancel(self) -> None:
        """Stops the task where it waits. Its result is None."""
        self.done = True
        self.coroutine.close()

    def __await__(self) -> Generator[Wait, None, Result]:
        if not self.done:
            yield Wait(tasks=[self])
        if self.error is not None:
            raise self.error
        return self.result


Task = BenchTask  # its name in release 0.1


class Scheduler:
    """In each cycle, tasks first drive inputs, and then those that wait to look at them look.

    Tasks take turns in the order in which they were started, so a bench is deterministic.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.tasks: list[BenchTask] = []
        self.current: BenchTask | None = None
        self.read_only = False
        engine.closing.callback(self._cancel_all)

    def run(self, main: BenchTask[Result], limit: Deadline) -> Result:
        """Background tasks outlive a run that ends well."""
        survivors = []
        try:
            while True:
                self.read_only = False
                while not main.done and self._resume_ready():
                    pass
                self.read_only = True
                while not main.done and self._resume_ready():
                    pass
                if main.done:
                    survivors = [task for task in self.tasks if task.background]
                    return main.result
                if self.engine.cycle >= limit.cycle:
                    self._resume(main, BenchTimeout(limit.message))
                    raise BenchTimeout(limit.message)
                self._advance(limit.cycle)
        finally:
            self.read_only = False
            self.tasks = [task for task in self.tasks if task not in survivors]
            self._cancel_all()
            self.tasks = survivors

    def _cancel_all(self) -> None:
        while self.tasks:
            self.tasks.pop().cancel()

    def _resume_ready(self) -> bool:
        resumed = False
        for task in list(self.tasks):
            if task.done:
                self.tasks.remove(task)
            elif self._is_over(task.wait):
                self._resume(task, None)
                resumed = True
        if resumed or self.read_only:
            return resumed
        for task in self.tasks:
            if task.deadline and self.engine.cycle >= task.deadline.cycle and not task.wait.settled:
                self._resume(task, BenchTimeout(task.deadline.message))
                return True
        return False

    def _is_over(self, wait: Wait) -> bool:
        if wait.cycle is not None:
            return self.engine.cycle >= wait.cycle
        if wait.level is not None:
            return self.engine.get(wait.level[0]) == wait.level[1]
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
            task.done, task.error = True, failure
            if not any(task in (other.wait.tasks or ()) and not other.done for other in self.tasks):
                raise
        finally:
            self.current = None

    def _advance(self, limit: int) -> None:
        """Lets the engine run alone for as long as no task can wake."""
        waits = [task.wait for task in self.tasks]
        levels = {wait.level for wait in waits if wait.level is not None}
        if len(levels) > 1 or any(wait.condition for wait in waits):
            self.engine.step()
            return
        alarms = [wait.cycle for wait in waits if wait.cycle is not None]
        alarms += [task.deadline.cycle for task in self.tasks if task.deadline]
        cycles = max(1, min([limit, *alarms]) - self.engine.cycle)
        if levels:
            self.engine.run_until(*levels.pop(), budget=cycles)
        else:
            self.engine.step(cycles)
