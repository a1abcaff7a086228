"""Compares the design with a model, and stops at the first difference."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from .bench import Bench
from .handle import Handle, to_bits
from .mismatch import failure
from .stream import Monitor, Transfer

__all__ = ["Scoreboard"]


class Scoreboard:
    """A difference raises `Mismatch` with the cycle, the signal, both values and the VCD file."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._expected: dict[Monitor, deque[Any]] = {}
        self._may_remain: dict[Monitor, int] = {}  # at the end of a run, of those expected
        bench.outlast(self._missing)

    def check(self, signal: Handle, expected: Any) -> None:
        """Compares a signal's present value, bit for bit."""
        __tracebackhide__ = True
        name = str(signal)
        actual, wanted = signal.value, to_bits(self.bench.engine, name, expected)
        if actual != wanted:
            shown = f"{self._show(name, actual)}, expected {self._show(name, wanted)}"
            raise failure(self.bench, f"{name} is {shown}")

    def expect(self, monitor: Monitor, payloads: Iterable[Any]) -> None:
        """The next transfers must be these, in order. Fields left out may be anything.

        They must come within the run that expects them. Those expected outside any run must come
        before the test ends or the engine is closed.
        """
        if monitor not in self._expected:
            self._expected[monitor] = deque()
            monitor.listeners.append(lambda transfer: self._compare(monitor, transfer))
        payloads = list(payloads)
        self._expected[monitor].extend(payloads)
        later = self._may_remain.get(monitor, 0) + len(payloads)
        self._may_remain[monitor] = 0 if self.bench.running else later

    async def drained(self) -> None:
        """Waits until every expected transfer has happened."""
        for monitor, queue in self._expected.items():
            while left := len(queue):
                with self.bench.timeout(goal=f"{left} more transfers on {monitor.name}"):
                    await self.bench.tick()
                    while len(queue) == left:
                        await self.bench.tick()

    def _missing(self, last_chance: bool) -> str | None:
        for monitor, queue in self._expected.items():
            if len(queue) > (0 if last_chance else self._may_remain[monitor]):
                return f"{len(queue)} more transfers on {monitor.name}, the first being {queue[0]}"
        return None

    def _compare(self, monitor: Monitor, transfer: Transfer) -> None:
        if not self._expected[monitor]:
            raise failure(
                self.bench, f"{monitor.name} carries {transfer.payload}, expected nothing"
            )
        for name, value in monitor.signals(self._expected[monitor].popleft()).items():
            self.check(self.bench.dut[name], value)

    def _show(self, name: str, value: int) -> str:
        probe = self.bench.engine.probe(name)
        meaning: str | float = dict(probe.labels).get(value, value)
        if probe.kind == "float16":
            meaning = float(np.uint16(value).view(np.float16))
        return f"{probe.encode(value):#x} ({meaning})"
