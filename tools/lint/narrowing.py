"""Finds assignments that drop bits in silence: `python -m tools.lint.narrowing [KEY=VALUE]...`.

Amaranth cuts a value to the width of its target without a word. An assignment passes here if
every value that its expression can take fits the target, as a signed or an unsigned number. To
drop bits on purpose, slice the value or call `hdl.logic.wrap`. One case needs neither: a counter
that adds to itself, or subtracts, wraps around.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import amaranth
from amaranth.hdl import Const, Fragment, Module, Value

from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.sim.simulator.design.internals import Assign, Concat, Operator, Switch, SwitchValue

Span = tuple[int, int]  # the lowest and the highest value

_LIBRARY = str(Path(amaranth.__file__).parent)


def narrowings(design: Any) -> list[str]:
    """One line for each place in the source that drops bits."""
    platform = _OneCopy()
    found = {}
    for fragment in [Fragment.get(design, platform), *platform.units]:
        for assignment in _assignments(fragment):
            file, line = assignment.src_loc
            if not file.startswith(_LIBRARY) and not _fits(assignment.rhs, assignment.lhs):
                widths = f"{len(assignment.rhs)} bits into {len(assignment.lhs)}"
                found[file, line] = f"{file}:{line}: {widths}"
    return [found[place] for place in sorted(found)]


class _OneCopy:
    def __init__(self) -> None:
        self.units: list[Fragment] = []

    def replicate(self, array: Any) -> Module:
        self.units.append(Fragment.get(array.unit, self))
        return Module()


def _assignments(fragment: Fragment) -> Iterator[Assign]:
    def inside(statements: Any) -> Iterator[Assign]:
        for statement in statements:
            if isinstance(statement, Assign):
                yield statement
            elif isinstance(statement, Switch):
                for _, body, _ in statement.cases:
                    yield from inside(body)

    for statements in fragment.statements.values():
        yield from inside(statements)
    for child, _, _ in fragment.subfragments:
        yield from _assignments(child)


def _fits(value: Value, target: Value) -> bool:
    if len(value) <= len(target):
        return True
    if isinstance(value, SwitchValue):
        return all(_fits(choice, target) for _, choice in value.cases)
    if _steps(value, target):
        return True
    low, high = _span(value)
    size = 1 << len(target)
    return high < size if low >= 0 else -size <= 2 * low and 2 * high < size


def _steps(value: Value, counter: Value) -> bool:
    """Whether `value` is `counter`, or a choice that holds it, plus or minus what would fit it."""
    if isinstance(value, SwitchValue):
        return any(choice is counter for _, choice in value.cases) and len(value) == len(counter)
    if isinstance(value, Operator) and value.operator in "+-" and len(value.operands) == 2:
        first, step = value.operands
        return _steps(first, counter) and _fits(step, counter)
    return value is counter


def _span(value: Value) -> Span:
    if isinstance(value, Const):
        return value.value, value.value
    if isinstance(value, SwitchValue):
        lows, highs = zip(*(_span(choice) for _, choice in value.cases), strict=True)
        return min(lows), max(highs)
    if isinstance(value, Concat):
        offset = high = 0
        for part in value.parts:
            low, most = _span(part)
            high |= (most if low >= 0 else (1 << len(part)) - 1) << offset
            offset += len(part)
        return 0, high
    if isinstance(value, Operator) and len(value.operands) == 2:
        if value.operator in _MONOTONIC:
            first, second = map(_span, value.operands)
            corners = [_MONOTONIC[value.operator](a, b) for a in first for b in second]
            return min(corners), max(corners)
        if value.operator == "&":
            if highs := tuple(high for low, high in map(_span, value.operands) if low >= 0):
                return 0, min(highs)
        elif value.operator in ("|", "^"):
            lows, highs = zip(*map(_span, value.operands), strict=True)
            if min(lows) >= 0:
                return 0, (1 << max(highs).bit_length()) - 1
    size = 1 << len(value)
    return (-size // 2, size // 2 - 1) if value.shape().signed else (0, size - 1)


_MONOTONIC = {
    "+": int.__add__,
    "-": int.__sub__,
    "*": int.__mul__,
    "<<": int.__lshift__,
    ">>": int.__rshift__,
}

if __name__ == "__main__":
    sys.exit("\n".join(narrowings(Chip(Config().with_settings(sys.argv[1:])))) or 0)
