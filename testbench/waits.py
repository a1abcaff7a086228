"""The waits that involve other tasks: for the first of several things, and for an event."""

from collections.abc import Awaitable, Generator
from typing import Any, NamedTuple

from ..hdl.errors import InputError
from .bench import running_bench
from .scheduler import BenchTask, Wait, raise_failure

__all__ = ["Event", "First", "Winner"]


class Winner(NamedTuple):
    position: int  # among the arguments of `First`
    result: Any


class First:
    """`await First(a(), b())` ends with whichever ends first, and gives a `Winner`.

    The others are cancelled, but for tasks from `Bench.start`, which go on. Of those that end in
    one cycle, the earlier argument wins.
    """

    def __init__(self, *awaitables: Awaitable[Any]) -> None:
        if not awaitables:
            raise InputError("First needs something to wait for")
        self._awaitables = awaitables

    def __await__(self) -> Generator[Any, None, Winner]:
        return self._race().__await__()

    async def _race(self) -> Winner:
        bench = running_bench()
        tasks = [
            each if isinstance(each, BenchTask) else bench.start_child(_coroutine(each))
            for each in self._awaitables
        ]
        try:
            await Wait(tasks=tasks, signalled=lambda: any(task.done for task in tasks))
            raise_failure(tasks)
            await Wait(tasks=tasks, last=True)  # an earlier one may need more turns to end
            raise_failure(tasks)
            return next(Winner(at, task.result) for at, task in enumerate(tasks) if task.done)
        finally:
            for task in tasks:
                if task not in self._awaitables:
                    task.cancel()


class Event:
    """A flag that one task sets and others wait for. They wake in the same cycle."""

    def __init__(self) -> None:
        self._is_set = False
        self._times_set = 0

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        """Wakes the tasks that wait now, even if `clear` follows at once."""
        self._is_set = True
        self._times_set += 1

    def clear(self) -> None:
        self._is_set = False

    async def wait(self) -> None:
        """Returns in this cycle if it is set."""
        seen = None if self._is_set else self._times_set
        with running_bench().timeout(goal="an event"):
            await Wait(signalled=lambda: self._times_set != seen)


def _coroutine(awaitable: Awaitable[Any]) -> Any:
    return awaitable._race() if isinstance(awaitable, First) else awaitable
