"""Assertions on a VCD file, in cycles."""

import copy
import enum
from bisect import bisect_left
from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from vcdvcd import VCDVCD

from ..hdl.errors import InputError
from ..sim.simulator.waves.vcd import MAX_VCD_BYTES, ROOT, TICKS_PER_CYCLE
from .wave import Wave

__all__ = ["Trace"]

_MAX_FILE_BYTES = 2 * MAX_VCD_BYTES
_CONTEXT_CYCLES = 4  # printed on either side of a failure


class Trace:
    """A VCD file that an engine wrote. `trace["name"]` is that signal's `Wave`.

    An assertion that has nothing to check, such as one whose trigger never occurs, fails.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        try:
            if self.path.stat().st_size > _MAX_FILE_BYTES:
                raise InputError(f"it is larger than {_MAX_FILE_BYTES} bytes")
            self._vcd = VCDVCD(vcd_string=self.path.read_text(encoding="utf-8-sig"))
            if f"{ROOT}.cycle" not in self._vcd.references_to_ids:
                raise InputError(
                    "it has no cycle counter: its engine is still open, or is not ours"
                )
            counted = [int(bits, 2) for _, bits in self._vcd[f"{ROOT}.cycle"].tv if bits != "x"]
            if not counted or counted != list(range(counted[0], counted[0] + len(counted))):
                raise InputError("it does not hold an unbroken run of cycles")
        except (OSError, ValueError, LookupError) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None
        self.cycles = range(counted[0], counted[-1] + 1)
        self.names = [name.removeprefix(f"{ROOT}.") for name in self._vcd.signals]

    def __getitem__(self, name: str) -> Wave:
        if name not in self.names:
            near = "".join(f"; did you mean {x!r}?" for x in get_close_matches(name, self.names, 1))
            raise InputError(f"{self.path} has no signal {name!r}{near}")
        signal = self._vcd[f"{ROOT}.{name}"]
        history = [(time, text) for time, text in signal.tv if text != "x"]
        if not history:
            raise InputError(f"{name} has no numeric history in {self.path}")
        times, texts = zip(*history, strict=True)
        starts = np.arange(self.cycles.start, self.cycles.stop) * TICKS_PER_CYCLE
        latest = np.searchsorted(times, starts, side="right") - 1
        return Wave(name, self.cycles, _decode(texts, signal.var_type, int(signal.size))[latest])

    def between(self, first: int, last: int) -> Self:
        """The same trace, from cycle `first` to cycle `last` inclusive."""
        if not self.cycles.start <= first <= last < self.cycles.stop:
            raise InputError(f"{self.path} holds {self.cycles}, not cycles {first} to {last}")
        part = copy.copy(self)
        part.cycles = range(first, last + 1)
        return part

    def assert_rises_at(self, condition: Wave, *cycles: int) -> None:
        """The condition becomes true in these cycles and in no others."""
        __tracebackhide__ = True
        if (rises := condition.rises()) != list(cycles):
            wrong = min(set(rises) ^ set(cycles), default=self.cycles.start)
            self._fail(f"{condition} rises at {rises[:8]}, not {list(cycles)}", wrong, condition)

    def assert_within(self, condition: Wave, cycles: int, *, of: Wave) -> None:
        """Each time `of` rises, the condition is true then or at most `cycles` later."""
        __tracebackhide__ = True
        true = condition.when()
        for start in of.rises() or self._vacuous(of):
            found = bisect_left(true, start)
            if found == len(true) or true[found] > start + cycles:
                message = f"{condition} is not true within {cycles} cycles of {of}"
                self._fail(message, start, of, condition)

    def assert_stable(self, signal: Wave, *, during: Wave) -> None:
        """The signal does not change from one cycle of `during` to the next."""
        __tracebackhide__ = True
        true = set(during.when() or self._vacuous(during))
        for cycle in signal.changes():
            if cycle in true and cycle - 1 in true:
                self._fail(f"{signal} changes during {during}", cycle, signal, during)

    def assert_never(self, condition: Wave) -> None:
        __tracebackhide__ = True
        if true := condition.when():
            self._fail(f"{condition} is true", true[0], condition)

    def assert_count(self, condition: Wave, count: int) -> None:
        """The condition is true in exactly `count` cycles."""
        __tracebackhide__ = True
        if len(true := condition.when()) != count:
            cycle = true[min(count, len(true) - 1)] if true else self.cycles.start
            self._fail(f"{condition} is true in {len(true)} cycles, not {count}", cycle, condition)

    def assert_sequence(
        self, signal: Wave, values: Iterable[Any], *, when: Wave | None = None
    ) -> None:
        """The signal takes exactly these values: in the cycles of `when`, or else one by one."""
        __tracebackhide__ = True
        expected = [value.value if isinstance(value, enum.Enum) else value for value in values]
        cycles = [signal.cycles.start, *signal.changes()] if when is None else when.when()
        shown = [signal] if when is None else [signal, when]
        for position, (cycle, wanted) in enumerate(zip(cycles, expected, strict=False)):
            if signal.at(cycle) != wanted:
                message = f"value {position} of {signal} is {signal.at(cycle)}, not {wanted}"
                self._fail(message, cycle, *shown)
        if len(cycles) != len(expected):
            cycle = cycles[min(len(expected), len(cycles) - 1)] if cycles else self.cycles.start
            self._fail(f"{signal} takes {len(cycles)} values, not {len(expected)}", cycle, *shown)

    def _vacuous(self, condition: Wave) -> NoReturn:
        __tracebackhide__ = True
        self._fail(f"{condition} is never true, so nothing is checked", self.cycles[0], condition)

    def _fail(self, message: str, cycle: int, *waves: Wave) -> NoReturn:
        __tracebackhide__ = True
        cycles = waves[0].cycles
        around = [at for at in cycles if abs(at - cycle) <= _CONTEXT_CYCLES]
        rows = {"cycle": [f"[{at}]" if at == cycle else str(at) for at in around]}
        for wave in waves:
            for name, values in wave.sources.items():
                rows[name] = [_show(values.item(at - cycles.start)) for at in around]
        label = max(map(len, rows))
        cell = max((len(text) for row in rows.values() for text in row), default=0) + 2
        table = [
            name.ljust(label) + "".join(text.rjust(cell) for text in row)
            for name, row in rows.items()
        ]
        raise AssertionError("\n".join([f"cycle {cycle}: {message}; see {self.path}", *table]))


def _decode(texts: Iterable[str], kind: str, width: int) -> np.ndarray:
    if kind == "real":
        return np.array([float(text) for text in texts])
    numbers = [int(text, 2) for text in texts]
    if kind == "integer":
        numbers = [number - (number >> (width - 1) << width) for number in numbers]
    return np.array(numbers, np.int64 if width < 64 else object)


def _show(value: float) -> str:
    return f"{value:#x}" if isinstance(value, int) and value > 999 else str(value)
