"""Benches in the manner of cocotb, which run unchanged on every RTL engine."""

import enum
import operator
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from amaranth.lib import data

from ..hdl.errors import InputError
from ..sim.simulator.design.signals import Probe
from ..sim.simulator.engines import Engine
from .scheduler import BenchTask, Deadline, Scheduler, Wait

__all__ = ["Bench", "Handle", "to_bits"]

Result = TypeVar("Result")


class Handle:
    """A signal or a scope: `dut.step.weight`, `dut.lanes.x[3]` or `dut["step.weight"]`.

    `value` reads as an integer. An input takes an integer, a member of an enumeration, a
    constant of its layout, a float if it is a `Float16`, or a list if it is an array. `dir` gives
    the names below it, watched or not.
    """

    __slots__ = ("_bench", "_name")

    def __init__(self, bench: "Bench", name: str) -> None:
        self._bench = bench
        self._name = name

    def __getitem__(self, key: str | int) -> "Handle":
        return Handle(self._bench, f"{self._name}.{key}" if self._name else str(key))

    def __getattr__(self, name: str) -> "Handle":
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        scope = f"{self._name}." if self._name else ""
        below = self._bench.engine.catalogue.children(scope)
        return [*below, "value"] if self._name in self._bench.engine.probes else [*below]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("value", *self.__slots__):
            raise AttributeError(f"to drive {self[name]}, assign to its `value`")
        object.__setattr__(self, name, value)

    def __bool__(self) -> bool:
        raise TypeError(f"to test {self}, read its `value`")

    def __eq__(self, other: object) -> bool:
        return bool(self)  # which refuses: `dut.x != 1` would otherwise always hold

    __iter__ = None  # indexing never runs out

    def __repr__(self) -> str:
        return self._name

    @property
    def value(self) -> Any:
        return self._bench.engine.get(self._name)

    @value.setter
    def value(self, value: Any) -> None:
        self._bench.drive(self._name, value)


def to_bits(engine: Engine, name: str, value: Any) -> int:
    """A value as `Engine.get` would report it for the named signal."""
    probe = engine.probe(name)
    if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
        return _scalar_bits(probe, value)
    if f"{name}.{len(value) - 1}" not in engine.probes or f"{name}.{len(value)}" in engine.probes:
        raise InputError(f"{name} is not an array of {len(value)} elements")
    elements = [engine.probe(f"{name}.{index}") for index in range(len(value))]
    pairs = zip(elements, value, strict=True)
    return probe.extract(sum(e.encode(to_bits(engine, e.name, v)) << e.lsb for e, v in pairs))


def _scalar_bits(probe: Probe, value: Any) -> int:
    if isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, data.Const):
        value = value.as_bits()
    elif isinstance(value, np.bool_):
        value = bool(value)
    elif isinstance(value, float | np.floating):
        if probe.kind != "float16":
            raise InputError(f"{probe.name} is not a Float16, so it cannot be {value}")
        value = np.float16(value).view(np.uint16)
    return probe.extract(probe.encode(value) << probe.lsb)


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
        self._scheduler = Scheduler(engine)

    @property
    def cycle(self) -> int:
        return self.engine.cycle

    def run(self, main: Coroutine[Any, Any, Result]) -> Result:
        """Runs until `main` returns. Any task's failure ends it.

        Background tasks, such as monitors, go on in the next run. All others are cancelled.
        """
        message = f"the bench did not finish within {self.max_cycles} cycles"
        limit = Deadline(self.cycle + self.max_cycles, message)
        return self._scheduler.run(self.start(main), limit)

    def start(
        self, coroutine: Coroutine[Any, Any, Result], *, background: bool = False
    ) -> BenchTask[Result]:
        """Starts a task in this cycle. The waits of a `background` task have no budget."""
        if not isinstance(coroutine, Coroutine):
            raise TypeError(f"a task is the result of calling an async function, not {coroutine!r}")
        task = BenchTask(coroutine, background=background)
        self._scheduler.tasks.append(task)
        return task

    async def gather(self, *coroutines: Coroutine[Any, Any, Any]) -> list[Any]:
        """Runs coroutines side by side, under the caller's timeout, and gives their results."""
        parent = self._task()
        tasks = [self.start(each, background=parent.background) for each in coroutines]
        for task in tasks:
            task.deadline = parent.deadline
        try:
            await Wait(tasks=tasks)
            for task in tasks:
                if task.error is not None:
                    raise task.error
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
        self.engine.deposit(name, _scalar_bits(probe, value), row=row)

    async def tick(self, cycles: int = 1) -> None:
        """Waits for a number of rising clock edges."""
        await Wait(cycle=self.cycle + operator.index(cycles))

    async def settled(self) -> None:
        """Waits until no task will drive anything more in this cycle."""
        await Wait(settled=True)

    async def until(self, what: Handle | Callable[[], object], value: Any = 1) -> None:
        """Waits until a signal has a value or a function returns true, which may be now."""
        if isinstance(what, Handle):
            wait = Wait(level=(str(what), to_bits(self.engine, str(what), value)))
            goal = f"{what} to be {value}"
        else:
            wait, goal = Wait(condition=what), "a condition"
        with self.timeout(goal=goal):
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
