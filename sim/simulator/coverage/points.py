"""Finds the branches, states and ports of an elaborated module, each with its line of source."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import amaranth
from amaranth.hdl import Const, Format, Fragment, Signal, Value
from amaranth.lib import wiring

from ....hdl.replicate import Replicated
from ..design.internals import Switch, assigned, format_of
from ..design.probes import fields_of
from ..design.signals import origin, ports
from .counts import Point

__all__ = ["NOT_TAKEN", "branches", "port_points", "states"]

NOT_TAKEN = "not taken"  # ends the label of the `Else` that an `If` leaves unwritten
_LIBRARY = os.path.dirname(os.path.realpath(amaranth.__file__)) + os.sep

Location = tuple[str, int]


def branches(module: Fragment) -> Iterator[tuple[Point, Value]]:
    """Each arm of an `If`, a `Switch` or an `FSM`, with the condition under which it is taken."""
    # Amaranth repeats a statement in each domain that it assigns to, with the same `src_loc`.
    seen: set[int] = set()

    def below(statements: Any, outer: Value, lines: list[Location]) -> Iterator[Any]:
        for switch in (each for each in statements if isinstance(each, Switch)):
            is_new = id(switch.src_loc) not in seen
            seen.add(id(switch.src_loc))
            for location, kind, label, condition, body in _arms(switch, outer):
                if is_new and (place := _own(location)):
                    # `with m.If(a), m.If(b):` has two on one line.
                    yield Point(*place, kind, "inner " * lines.count(location) + label), condition
                yield from below(body, condition, [*lines, location])

    for domain in sorted(module.statements):  # `comb` first, which no inserter has wrapped
        yield from below(module.statements[domain], Const(1), [])


def _arms(switch: Any, remaining: Value) -> Iterator[tuple[Any, str, str, Value, Any]]:
    test = switch.test
    is_if = bool(switch.cases) and switch.cases[0][2] is switch.src_loc
    names = dict(next(fields_of(test, None)).labels) if isinstance(test, Signal) else {}
    is_fsm = isinstance(test, Signal) and _is_fsm(test)
    for number, (patterns, body, location) in enumerate(switch.cases):
        if patterns is None:
            yield location, "branch", "Else" if is_if else "Default", remaining, body
            return
        matches = test.matches(*patterns)
        label = ", ".join(_pattern_name(each, names) for each in patterns)
        label = (
            ("Elif" if number else "If") if is_if else f"{'State' if is_fsm else 'Case'} {label}"
        )
        yield location, "state" if is_fsm else "branch", label, remaining & matches, body
        remaining &= ~matches
    if is_if:
        yield location, "branch", f"{label} {NOT_TAKEN}", remaining, []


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


def _is_fsm(signal: Signal) -> bool:
    return signal.name.endswith("_state") and callable(signal.decoder)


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
