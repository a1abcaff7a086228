"""Benches in the manner of cocotb, which run unchanged on every RTL engine."""

import operator
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from ..hdl.errors import InputError
from ..sim.simulator.engines import Engine, Snapshot
from .handle import Handle, scalar_bits, to_bits
from .scheduler import (
    BenchTask,
    BenchTimeout,
    Deadline,
    Debt,
    Level,
    Scheduler,
    Wait,
    raise_failure,
)

__all__ = ["Bench", "running_bench"]

Result = TypeVar("Result")

_RUNNING: ContextVar["Bench | None"] = ContextVar("bench", default=None)


class Bench:
    """Runs coroutines against an engine.

    After a wait, a task sees the values that follow the clock edge and may drive inputs, which
    take effect at once. A wait on the design fails after `budget` cycles, unless a `timeout`
    around it says otherwise, and a `run` fails after `max_cycles`.
    """

    def __init__(
        self, engine: Engine, *, budget: int = 10_000, max_cycles: int = 1_000_000
    ) -> None:
        self.engine = engine
        self.budget = budget
        self.max_cycles = max_cycles
        self.dut = Handle(self, "")
        # The clock domain's reset, which is `dut.rst` unless the design has a port of that name.
        self.rst = self.dut[next(iter(engine.probes))]
        self.failed = False  # whether any run has
        self.waves_on_failure: Path | None = None  # where the pytest plugin puts the last cycles
        self._scheduler = Scheduler(engine)
        engine.closing.callback(self.check_finished)

    @property
    def cycle(self) -> int:
        return self.engine.cycle

    def run(self, main: Coroutine[Any, Any, Result]) -> Result:
        """Runs until `main`, the tasks that were started and the expected transfers are done.

        Any task's failure ends it, and so does anything that is unfinished `budget` cycles after
        `main`. Background tasks, such as monitors, are not waited for, and go on in the next run.
        """
        message = f"the bench did not finish within {self.max_cycles} cycles"
        limit = Deadline(self.cycle + self.max_cycles, message)
        outer = _RUNNING.set(self)
        try:
            return self._scheduler.run(self.start(main), limit, self.budget)
        except BaseException:
            self.failed = True
            raise
        finally:
            _RUNNING.reset(outer)

    @property
    def running(self) -> bool:
        return _RUNNING.get() is self

    def outlast(self, debt: Debt) -> None:
        """Keeps each run going for as long as `debt` names something that it waits for."""
        self._scheduler.debts.append(debt)

    def check_finished(self) -> None:
        """Fails if anything is still expected, unless another failure came first."""
        missing = self._scheduler.unfinished(last_chance=True)
        if missing and not self.failed and not sys.exception():
            self.failed = True
            raise BenchTimeout(f"the bench ended in cycle {self.cycle}, still expecting {missing}")

    def start(
        self, coroutine: Coroutine[Any, Any, Result], *, background: bool = False
    ) -> BenchTask[Result]:
        """Starts a task in this cycle. The waits of a `background` task have no budget."""
        if not isinstance(coroutine, Coroutine):
            raise TypeError(f"a task is the result of calling an async function, not {coroutine!r}")
        task = BenchTask(coroutine, background=background)
        self._scheduler.tasks.append(task)
        return task

    def start_child(self, coroutine: Coroutine[Any, Any, Result]) -> BenchTask[Result]:
        """Starts a task that is part of the calling one, and so shares its timeout."""
        parent = self._task()
        task = self.start(coroutine, background=parent.background)
        task.deadline = parent.deadline
        return task

    async def gather(self, *coroutines: Coroutine[Any, Any, Any]) -> list[Any]:
        """Runs coroutines side by side, under the caller's timeout, and gives their results."""
        tasks = [self.start_child(each) for each in coroutines]
        try:
            await Wait(tasks=tasks)
            raise_failure(tasks)
            return [task.result for task in tasks]
        finally:
            for task in tasks:
                task.cancel()

    def drive(self, name: str, value: Any) -> None:
        self._require_unsettled(name)
        self.engine.set(name, to_bits(self.engine, name, value))

    def deposit(self, signal: Handle | str, value: Any, *, row: int | None = None) -> None:
        """Overwrites an inner register, or a `row` of a memory, to inject a fault."""
        self._require_unsettled(name := str(signal))
        probe = self.engine.catalogue.state(name, row).probe
        self.engine.deposit(name, scalar_bits(probe, value), row=row)

    def force(self, signal: Handle | str, value: Any) -> None:
        """Holds an input, a register or a row of a memory at a value, until `release`.

        On the `amaranth` engine, a wire can be forced too.
        """
        self._require_unsettled(name := str(signal))
        self.engine.force(name, scalar_bits(self.engine.catalogue.entry(name).probe, value))

    def release(self, signal: Handle | str) -> None:
        """Ends a `force`. A register keeps the value until the design next writes it."""
        self._require_unsettled(name := str(signal))
        self.engine.release(name)

    def checkpoint(self, path: str | PathLike[str]) -> None:
        """Saves the design's state, its inputs and the engine's memory. Tasks are not saved."""
        self.engine.snapshot().save(path)

    def resume(self, path: str | PathLike[str]) -> None:
        """Goes to a checkpoint of the same design on the same engine, between two runs."""
        if self.running:
            raise InputError("a bench can resume only between its runs")
        snapshot, before = Snapshot.load(path), self.cycle
        self.engine.restore(snapshot)
        self._scheduler.shift(self.cycle - before)

    async def tick(self, cycles: int = 1) -> None:
        """Waits for a number of rising clock edges."""
        if (cycles := operator.index(cycles)) < 0:
            raise InputError(f"cannot wait for {cycles} cycles")
        await Wait(cycle=self.cycle + cycles)

    async def settled(self) -> None:
        """Waits until no task will drive anything more in this cycle."""
        await Wait(settled=True)

    async def until(self, what: Handle | Callable[[], object], value: Any = None) -> None:
        """Waits until a signal or a function has a value, which may be now.

        Without one, a signal must be 1, and a function true.
        """
        if isinstance(what, Handle):
            value = 1 if value is None else value
            wait = Wait(level=Level(str(what), to_bits(self.engine, str(what), value)))
            goal = f"{what} to be {value}"
        elif not callable(what):
            raise TypeError(f"`until` takes a signal or a function, not {what!r}")
        else:
            wait = Wait(condition=what if value is None else lambda: what() == value)
            goal = "a condition"
        with self.timeout(goal=goal):
            await wait

    async def change(self, signal: Handle, *others: Handle) -> None:
        """Waits until any of the signals differs from its present value."""
        signals = signal, *others
        values = [each.value for each in signals]
        wait = Wait(level=Level(str(signal), values[0], equal=False))
        if others:
            wait = Wait(condition=lambda: [each.value for each in signals] != values)
        with self.timeout(goal=f"{' or '.join(map(str, signals))} to change"):
            await wait

    async def rising_edge(self, signal: Handle) -> None:
        """Waits for a one-bit signal's next change from 0 to 1."""
        await self._edge(signal, 1, "rise")

    async def falling_edge(self, signal: Handle) -> None:
        """Waits for a one-bit signal's next change from 1 to 0."""
        await self._edge(signal, 0, "fall")

    async def reset(self) -> None:
        """Holds the design in reset for one cycle."""
        self.rst.value = 1
        await self.tick()
        self.rst.value = 0

    @contextmanager
    def timeout(self, cycles: int | None = None, *, goal: str = "a block to end") -> Iterator[None]:
        """Raises `BenchTimeout` in the block if it takes more than `cycles`.

        Without `cycles`, the block keeps the timeout around it, or else gets the budget.
        """
        task = self._task()
        outer = task.deadline
        if cycles is None and outer is None and not task.background:
            cycles = self.budget
        if cycles is not None:
            message = f"waited {cycles} cycles from cycle {self.cycle} for {goal}"
            inner = Deadline(self.cycle + cycles, message)
            task.deadline = min(inner, outer or inner)
        try:
            yield
        finally:
            task.deadline = outer

    async def _edge(self, signal: Handle, level: int, verb: str) -> None:
        if (width := self.engine.probe(str(signal)).width) != 1:
            raise InputError(f"{signal} has {width} bits, so it cannot {verb}")
        with self.timeout(goal=f"{signal} to {verb}"):
            await self.until(signal, 1 - level)
            await self.until(signal, level)

    def _require_unsettled(self, name: str) -> None:
        if self._scheduler.read_only:
            raise InputError(f"{name} is driven after `settled`; wait for the next cycle first")

    def _task(self) -> BenchTask:
        if self._scheduler.current is None:
            raise InputError("only a task of a running bench can wait")
        return self._scheduler.current


def running_bench() -> Bench:
    if (bench := _RUNNING.get()) is None:
        raise InputError("only a task of a running bench can wait")
    return bench
