"""Assertions on a waveform, in cycles."""

import copy
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self
from urllib.parse import unquote

import numpy as np
from vcdvcd import VCDVCD

from ..hdl.errors import InputError
from ..sim.simulator.waves.files import read_waveform
from ..sim.simulator.waves.vcd import MAX_VCD_BYTES, NAMES_NOTE, ROOT, TICKS_PER_CYCLE
from .wave import Wave

__all__ = ["Trace"]

_MAX_FILE_BYTES = 2 * MAX_VCD_BYTES
_NOTE = re.compile(rf"\$comment\s+{NAMES_NOTE} (\S+) (-?\d+) (\S+)")
_CONTEXT_CYCLES = 4  # printed on either side of a failure


class Trace:
    """A VCD or FST file that an engine wrote. `trace["name"]` is that signal's `Wave`.

    An assertion that has nothing to check, such as one whose trigger never occurs, fails.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        try:
            text = read_waveform(self.path, _MAX_FILE_BYTES)
            self._labels: dict[str, dict[str, int]] = defaultdict(dict)
            for name, value, label in _NOTE.findall(text.partition("$enddefinitions")[0]):
                self._labels[unquote(name)][unquote(label)] = int(value)
            self._vcd = VCDVCD(vcd_string=text)
            if f"{ROOT}.cycle" not in self._vcd.references_to_ids:
                raise InputError("it has no cycle counter, so no engine of ours wrote it")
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
        if signal.var_type == "string":
            return self[name.rstrip("_").removesuffix("_name")]
        history = [(time, text) for time, text in signal.tv if text != "x"]
        if not history:
            raise InputError(f"{name} has no numeric history in {self.path}")
        times, texts = zip(*history, strict=True)
        starts = np.arange(self.cycles.start, self.cycles.stop) * TICKS_PER_CYCLE
        latest = np.searchsorted(times, starts, side="right") - 1
        values, span = _decode(texts, signal.var_type, int(signal.size))
        labels, is_half = self._labels[name], signal.var_type == "real"
        return Wave(name, self.cycles, values[latest], span, labels, is_half=is_half)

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
        held = {cycle for cycle in true if cycle - 1 in true and cycle in signal.cycles[1:]}
        if not held:
            message = f"{during} never lasts two cycles, so nothing is checked"
            self._fail(message, min(true), signal, during)
        for cycle in signal.changes():
            if cycle in held:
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
        expected = [
            signal.constant(value) if isinstance(value, str | Enum) else value for value in values
        ]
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
            for name, signal in wave.signals.items():
                rows[name] = [_show(signal, at) for at in around]
        label = max(map(len, rows))
        cell = max((len(text) for row in rows.values() for text in row), default=0) + 2
        table = [
            name.ljust(label) + "".join(text.rjust(cell) for text in row)
            for name, row in rows.items()
        ]
        raise AssertionError("\n".join([f"cycle {cycle}: {message}; see {self.path}", *table]))


def _decode(texts: Iterable[str], kind: str, width: int) -> tuple[np.ndarray, range | None]:
    """The values, and all those that the signal could have."""
    if kind == "real":  # always an FP16 number, of which fst2vcd may print too few digits
        return np.array([float(text) for text in texts], np.float16).astype(float), None
    low = -(1 << width - 1) if kind == "integer" else 0
    numbers = [(int(text, 2) - low) % (1 << width) + low for text in texts]
    return np.array(numbers, np.int64 if width < 64 else object), range(low, low + (1 << width))


def _show(signal: Wave, cycle: int) -> str:
    if cycle not in signal.cycles:
        return "-"
    value = signal.at(cycle)
    number = f"{value:#x}" if isinstance(value, int) and value > 999 else str(value)
    return next((name for name, each in signal.labels.items() if each == value), number)
