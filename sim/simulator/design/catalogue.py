"""Every signal and memory of a design, with each replicated unit listed once."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from amaranth.hdl import Fragment, Module, Shape
from amaranth.lib import wiring

from ....hdl.errors import InputError
from ....hdl.replicate import Replicated
from .clocking import elaborate, no_collection
from .globs import Glob, globs_of, no_match
from .meanings import describe
from .signals import (
    MAX_VISIBLE,
    Probe,
    Slot,
    arrays,
    fields,
    memories,
    named_signals,
    reset_name,
)

__all__ = ["Catalogue", "Entry"]


class Entry(NamedTuple):
    """A signal, one of its fields, or a memory."""

    name: str
    width: int
    kind: str  # "input", "output", "register", "wire" or "memory"
    meaning: str  # as the design declares it; it may be empty
    whole: str  # the signal that a field is part of, or `name` again
    rows: int  # of a memory
    probe: Probe  # relative to `whole`


@dataclass
class Catalogue:
    """Plain data, so that the cache can keep it."""

    signals: dict[str, Any]  # each has a kind, its rows, and each field's meaning and `Probe`
    units: dict[str, tuple[int, "Catalogue"]]  # by the copies' name, less their numbers

    @classmethod
    @no_collection()
    def of(cls, component: wiring.Component) -> "Catalogue":
        platform = _OneCopy()
        fragment, _ = elaborate(component, platform)
        return cls.of_top(component, fragment, platform.fragments.__getitem__)

    @classmethod
    def of_top(
        cls, top: wiring.Component, fragment: Fragment, inside: Callable[[Replicated], Fragment]
    ) -> "Catalogue":
        """For a design whose platform kept one definition of each unit, which `inside` gives."""

        def listed(fragment: Fragment) -> Catalogue:
            signals = {slot.name: _describe(slot) for slot in named_signals(fragment)}
            for name, memory in memories(fragment):
                row = Probe("", 0, 0, Shape.cast(memory.shape).width)
                signals[name] = ["memory", memory.depth, [("", *row)]]
            units = {stem: (each.count, listed(inside(each))) for stem, each in arrays(fragment)}
            return cls(signals, units)

        catalogue = listed(fragment)
        reset = ["input", 0, [("the synchronous reset", *Probe("", 0, 0, 1))]]
        catalogue.signals.setdefault(reset_name(top), reset)
        return catalogue

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> "Catalogue":
        def restored(signals: dict[str, Any], units: dict[str, Any]) -> Catalogue:
            return cls(signals, {s: (count, restored(**u)) for s, (count, u) in units.items()})

        return restored(**json.loads(text))

    def find(self, globs: Iterable[str] = ("*",), *, every_copy: bool = True) -> Iterator[Entry]:
        """What matches a glob or lies below a match. A glob that matches nothing is an error.

        Without `every_copy`, only the first copy of a unit that has any match is listed.
        """
        wanted = globs_of(globs)
        for glob in wanted:
            if not next(self._find([glob], "", every_copy=False), None):
                raise self._no_match(glob.text)
        return self._find(wanted, "", every_copy=every_copy)

    def watched(self, globs: Iterable[str]) -> list[Entry]:
        """The signals and fields that an engine shows for some globs."""
        wanted, found = globs_of(globs), []
        for glob in wanted:
            if all(entry.rows for entry in self._find([glob], "", every_copy=False)):
                raise self._no_match(glob.text)
        for entry in self._find(wanted, "", every_copy=True):
            found += [entry] * (not entry.rows)
            if len(found) > MAX_VISIBLE:
                raise InputError(f"too many signals match; at most {MAX_VISIBLE} can be watched")
        return found

    def state(self, name: str, row: int | None) -> Entry:
        """A register or one of its fields or, with a `row`, a memory."""
        literal = re.sub(r"[*?[]", r"[\g<0>]", name)
        entry = next((entry for entry in self.find(literal) if entry.name == name), None)
        if entry is None or entry.kind not in ("register", "memory"):
            raise InputError(f"{name} is neither a register nor a memory")
        if entry.rows and row not in range(entry.rows):
            raise InputError(f"{name} is a memory; give a row from 0 to {entry.rows - 1}")
        if row is not None and not entry.rows:
            raise InputError(f"{name} is a register, and has no rows")
        return entry

    def children(self, scope: str) -> set[str]:
        """The next part of each name that starts with `scope`, which is empty or ends in a dot."""
        names = [name + part[1] for name, (_, _, parts) in self.signals.items() for part in parts]
        for stem, (count, unit) in self.units.items():
            for copy in (f"{stem}{number}." for number in range(count)):
                if scope.startswith(copy):
                    return unit.children(scope.removeprefix(copy))
                names.append(copy)
        return {name.removeprefix(scope).split(".")[0] for name in names if name.startswith(scope)}

    def _no_match(self, glob: str) -> InputError:
        def names(unit: Catalogue, prefix: str) -> Iterator[str]:
            for name, (_, rows, parts) in unit.signals.items():
                yield from (prefix + name + part[1] for part in parts if not rows)
            for stem, (count, inner) in unit.units.items():
                numbers = re.findall(rf"{re.escape(stem.rpartition('.')[2])}(\d+)", glob)
                copy = min(int(numbers[0]), count - 1) if numbers else 0
                yield from names(inner, f"{prefix}{stem}{copy}.")

        return no_match(glob, names(self, ""))

    def _find(self, globs: list[Glob], prefix: str, *, every_copy: bool) -> Iterator[Entry]:
        for name, (kind, rows, parts) in self.signals.items():
            whole = prefix + name
            if near := [glob for glob in globs if glob.may_match_below(whole)]:
                for meaning, suffix, *rest in parts:
                    if any(glob.matches(whole + suffix) for glob in near):
                        probe = Probe.from_json([whole + suffix, *rest])
                        yield Entry(probe.name, probe.width, kind, meaning, whole, rows, probe)
        for stem, (count, unit) in self.units.items():
            for copy in range(count):
                below, entry = f"{prefix}{stem}{copy}.", None
                if near := [glob for glob in globs if glob.may_match_below(below)]:
                    for entry in unit._find(near, below, every_copy=every_copy):
                        yield entry
                if entry and not every_copy:
                    break


class _OneCopy:
    """A platform that elaborates each replicated unit once."""

    def __init__(self) -> None:
        self.fragments: dict[Replicated, Fragment] = {}

    def replicate(self, array: Replicated) -> Module:
        self.fragments[array] = Fragment.get(array.unit, self)
        return Module()


def _describe(slot: Slot) -> list[Any]:
    said = describe(slot)
    return [slot.kind, 0, [(said.get(probe.name, ""), *probe) for probe in fields(slot)]]
