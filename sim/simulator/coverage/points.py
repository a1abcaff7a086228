"""Finds the branches, states and ports of an elaborated module, each with its line of source."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import amaranth
from amaranth.hdl import Cat, Const, Format, Fragment, Signal, Value
from amaranth.lib import wiring

from ....hdl.replicate import Replicated
from ..design.internals import Switch, assigned, format_of
from ..design.probes import fields_of, is_fsm
from ..design.signals import origin, ports
from .counts import Point

__all__ = ["NOT_TAKEN", "branches", "port_points", "states"]

NOT_TAKEN = "not taken"  # ends the label of the `Else` that an `If` leaves unwritten
_LIBRARY = os.path.dirname(os.path.realpath(amaranth.__file__)) + os.sep

Location = tuple[str, int]


class _Arm(NamedTuple):
    patterns: tuple[str, ...] | None  # None matches anything
    body: Any
    location: Any  # a `Location`, or None
    kind: str
    label: str


def branches(module: Fragment) -> Iterator[tuple[Point, Value]]:
    """Each arm of an `If`, a `Switch` or an `FSM`, with the condition under which it is taken."""
    # Amaranth repeats a statement in each domain that it assigns to, with the same `src_loc`.
    seen: set[int] = set()

    def below(statements: Any, outer: Value, lines: list[Location]) -> Iterator[Any]:
        for switch in (each for each in statements if isinstance(each, Switch)):
            is_new = id(switch.src_loc) not in seen
            seen.add(id(switch.src_loc))
            for arm, chosen in _conditions(switch.test, _arms(switch)):
                taken = outer & chosen
                if is_new and (place := _own(arm.location)):
                    # `with m.If(a), m.If(b):` has two on one line.
                    label = "inner " * lines.count(arm.location) + arm.label
                    yield Point(*place, arm.kind, label), taken
                yield from below(arm.body, taken, [*lines, arm.location])

    for domain in sorted(module.statements):  # `comb` first, which no inserter has wrapped
        yield from below(module.statements[domain], Const(1), [])


def _arms(switch: Any) -> Iterator[_Arm]:
    test = switch.test
    is_if = bool(switch.cases) and switch.src_loc and switch.cases[0][2] is switch.src_loc
    names = dict(next(fields_of(test, None)).labels) if isinstance(test, Signal) else {}
    word, kind = ("State", "state") if is_fsm(test) else ("Case", "branch")
    for number, (patterns, body, location) in enumerate(switch.cases):
        if patterns is None:
            yield _Arm(None, body, location, kind, "Else" if is_if else "Default")
            return
        label = f"{word} {', '.join(_pattern_name(each, names) for each in patterns)}"
        label = ("Elif" if number else "If") if is_if else label
        yield _Arm(patterns, body, location, kind, label)
    if is_if:
        yield _Arm(None, [], location, kind, f"{label} {NOT_TAKEN}")


def _conditions(test: Value, arms: Iterator[_Arm]) -> Iterator[tuple[_Arm, Value]]:
    """An arm yields only to the earlier ones that overlap it, so a long table stays flat."""
    earlier: list[tuple[list[tuple[int, int]], Value]] = []
    for arm in arms:
        patterns = ("-" * len(test),) if arm.patterns is None else arm.patterns
        # Two patterns overlap unless one has a 0 where the other has a 1.
        cubes = [(_positions(each, "0"), _positions(each, "1")) for each in patterns]
        rivals = [
            rival
            for others, rival in earlier
            if any(not (a[0] & b[1] or a[1] & b[0]) for a in cubes for b in others)
        ]
        earlier.append((cubes, matches := test.matches(*patterns)))
        yield arm, matches & ~Cat(rivals).any()


def _positions(pattern: str, digit: str) -> int:
    return sum(1 << at for at, each in enumerate(pattern) if each == digit)


def _pattern_name(pattern: str, names: dict[int, str]) -> str:
    if "-" in pattern:
        return pattern
    value = int(pattern or "0", 2)
    return names.get(value, str(value) if value < 256 else hex(value))


def states(module: Fragment) -> Iterator[tuple[Point, Value]]:
    """Each member of an enumeration that a register has as its shape, and whether it holds it."""
    component = origin(module, wiring.Component)
    for signal in assigned(module.statements["sync"]) if "sync" in module.statements else ():
        is_enum = isinstance(signal, Signal) and isinstance(format_of(signal), Format.Enum)
        if is_enum and (place := _own(signal.src_loc) or (component and _home(component))):
            for value, name in next(fields_of(signal, None)).labels:
                yield Point(*place, "state", f"{signal.name} = {name}"), signal == value


def port_points(module: Fragment) -> Iterator[tuple[Point, Signal]]:
    """The ports of a component. Those of a `Replicated` count in its unit."""
    component = origin(module, wiring.Component)
    if component is None or isinstance(component, Replicated) or not (home := _home(component)):
        return
    for name, signal, _ in ports(component):
        member = component.signature.members[name.partition(".")[0]]
        if len(signal):
            label = f"{type(component).__name__}.{name}"
            yield Point(*(_own(member.src_loc) or home), "toggle", label), signal


def _home(component: wiring.Component) -> Location | None:
    """Where to report what Amaranth made on a component's behalf."""
    code = type(component).elaborate.__code__
    return _own((code.co_filename, code.co_firstlineno))


@cache
def _own(location: Location | None) -> Location | None:
    """A location with its real path, unless it lies in Amaranth itself."""
    if location is None or (file := os.path.realpath(location[0])).startswith(_LIBRARY):
        return None
    return file, location[1]
