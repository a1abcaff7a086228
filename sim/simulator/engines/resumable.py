"""Checkpoints at any cycle, of an engine and of the program that drives it.

That program's state is a Python stack, which no file can hold. But it follows from what the program
has read from the engine, so a checkpoint keeps those answers. To resume, the program runs again
from its start, and gets each answer at once, with no simulation. When they run out it is where it
was, and the engine takes over from its snapshot. A checksum of everything that the program has
asked and written goes with each answer, so another program, or other data, is refused.
"""

import json
import sys
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NoReturn, cast

from ....hdl.errors import InputError
from ....toolchain.formats.files import check_writable, naming
from .base import Engine
from .snapshot import Snapshot

__all__ = ["resumable"]

File = str | PathLike[str]


def resumable(
    engine: Engine, *, checkpoints: Mapping[int, File] | None = None, resume: File | None = None
) -> Engine:
    """A new engine's stand-in, for a `Driver` or a `Bench`. Trace and close the engine itself.

    It saves `checkpoints`, each at its cycle. With `resume`, it skips to that checkpoint.
    """
    return cast(Engine, _Resumable(engine, dict(checkpoints or {}), resume))


class _Resumable:
    def __init__(self, engine: Engine, checkpoints: dict[int, File], resume: File | None) -> None:
        self._engine, self._checkpoints, self._resume = engine, checkpoints, resume
        self.memory = _Memory(self, engine)
        self._checksum = 0
        self._answers: list[tuple[int, str]] = []  # each with the checksum up to its question
        self._asked = 0
        self.ended = False
        self._cycle = engine.cycle  # while it skips
        self._target = self._load(resume) if resume is not None else None
        first = self._target.cycle if self._target else engine.cycle
        if checkpoints:
            _ = engine.build  # so that an engine without snapshots says so at once
        for cycle, path in checkpoints.items():
            check_writable(path)
            if cycle < first:
                raise InputError(
                    f"the run starts at cycle {first}, so it cannot save cycle {cycle}"
                )
        engine.closing.callback(self._check_end)

    def __getattr__(self, name: str) -> Any:
        if name in ("deposit", "force", "release", "snapshot", "restore") and self._target:
            raise InputError(f"`{name}` cannot be skipped on the way to {self._resume}")
        return getattr(self._engine, name)

    @property
    def cycle(self) -> int:
        return self._cycle if self._target else self._engine.cycle

    def get(self, name: str) -> int:
        return int(self.ask(name, lambda: hex(self._engine.get(name))), 16)

    def set(self, name: str, value: int) -> None:
        self.note(f"{name}={value:x}")
        if not self._target:  # the snapshot has the inputs
            self._engine.set(name, value)

    def step(self, cycles: int = 1) -> None:
        def run(budget: int) -> bool:
            self._engine.step(budget)
            return False

        self._run("step", cycles, run)

    def run_until(self, name: str, value: int = 1, *, budget: int, equal: bool = True) -> bool:
        def run(budget: int) -> bool:
            return self._engine.run_until(name, value, budget=budget, equal=equal)

        return self._run(f"until {name} {equal} {value:x}", budget, run)

    def exchange(self, name: str, steps: Callable[[], int]) -> int:
        """Once it has ended, one answer stands for all those that its steps have had."""
        self.note(name)
        checksum, first = self._checksum, self._asked if self._target else len(self._answers)
        if self._target and self._answers[first][0] == checksum:
            self._cycle, result = map(int, self._recall().split())
            return result
        result = steps()
        self._answers[first:] = [(checksum, f"{self.cycle} {result}")]
        self._checksum = checksum
        return result

    def reset(self) -> None:
        Engine.reset(cast(Engine, self))

    def note(self, what: str | bytes | bytearray | memoryview) -> None:
        self._checksum = zlib.crc32(
            what.encode() if isinstance(what, str) else what, self._checksum
        )

    def ask(self, question: str, answer: Callable[[], str]) -> str:
        self.note(question)
        if self._target:
            return self._recall()
        self._answers.append((self._checksum, answer()))
        return self._answers[-1][1]

    def _recall(self) -> str:
        if self._answers[self._asked][0] != self._checksum:
            self._refuse()
        self._asked += 1
        return self._answers[self._asked - 1][1]

    def _run(self, question: str, budget: int, run: Callable[[int], bool]) -> bool:
        """Its answer is the cycle at which it ended, and whether it met its goal."""
        self.note(f"{question} {budget}")
        end, engine = self.cycle + budget, self._engine
        if self._target:
            if answer := self._recall():
                self._cycle, met = map(int, answer.split())
                return bool(met)
            engine.restore(self._target)  # it was taken during this run, which has no answer yet
            self._target = None
            self._answers.pop()
        while True:
            due = min((cycle for cycle in self._checkpoints if cycle < end), default=end)
            if (met := run(due - engine.cycle)) or due == end:
                self._answers.append((self._checksum, f"{engine.cycle} {met:d}"))
                return met
            answers = json.dumps([*self._answers, (self._checksum, "")]).encode()
            replace(engine.snapshot(), host=answers).save(self._checkpoints.pop(due))

    def _load(self, path: File) -> Snapshot:
        snapshot = Snapshot.load(path)
        with naming(path):
            self._engine.check_build(snapshot)
            try:
                self._answers = [(int(key), str(text)) for key, text in json.loads(snapshot.host)]
                if self._answers[-1][1]:  # the last question is that of the interrupted run
                    raise ValueError
            except (LookupError, TypeError, ValueError):
                raise InputError("it holds a design's state, but not its driver's") from None
        return snapshot

    def _refuse(self) -> NoReturn:
        raise InputError(f"{self._resume}: it is from another program, input or configuration")

    def _check_end(self) -> None:
        self.ended = True
        if sys.exception():
            return
        if self._target:
            self._refuse()
        for cycle, path in self._checkpoints.items():
            message = (
                f"the run ended in cycle {self.cycle}, so {path} of cycle {cycle} is not saved"
            )
            warnings.warn(message, stacklevel=1)


class _Memory:
    def __init__(self, owner: _Resumable, engine: Engine) -> None:
        self._owner, self._store = owner, engine.memory

    def read(self, address: int, size: int) -> bytes:
        if self._owner.ended:  # memory outlives its engine
            return self._store.read(address, size)

        def answer() -> str:
            return self._store.read(address, size).rstrip(b"\0").hex()

        return bytes.fromhex(self._owner.ask(f"read {address} {size}", answer)).ljust(size, b"\0")

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        self._owner.note(f"write {address}")
        self._owner.note(data)
        self._store.write(address, data)  # even while skipping, in case the checkpoint is refused
