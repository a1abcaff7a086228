"""Every signal and memory of a design, with each replicated unit listed once."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from amaranth.hdl import Fragment, Module
from amaranth.lib import wiring

from ....hdl.errors import InputError
from ....hdl.replicate import Replicated
from .clocking import elaborate, no_collection
from .globs import Glob, globs_of, no_match, rows_named
from .meanings import describe
from .probes import Probe
from .signals import (
    MAX_VISIBLE,
    Slot,
    arrays,
    fields,
    memories,
    named_signals,
    reset_name,
    row_slot,
)

__all__ = ["Catalogue", "Entry"]


class Entry(NamedTuple):
    """A signal, a memory, a row of a memory such as `sums.3`, or a field of a signal or a row."""

    name: str
    width: int
    kind: str  # "input", "output", "register", "wire" or "memory"
    meaning: str  # as the design declares it; it may be empty
    whole: str  # the signal that a field is part of, or `name` again
    rows: int  # of a whole memory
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
                parts = [("", *probe) for probe in fields(row_slot(name, memory))]
                signals[name] = ["memory", memory.depth, parts]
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
        wanted = globs_of(globs)
        found = list(islice(self._find(wanted, "", every_copy=True, by_row=True), MAX_VISIBLE + 1))
        if len(found) > MAX_VISIBLE:
            raise InputError(f"too many signals match; at most {MAX_VISIBLE} can be watched")
        for glob in wanted:
            if not any(glob.matches(entry.name) for entry in found):
                raise self._no_match(glob.text)
        return found

    def entry(self, name: str) -> Entry:
        """A signal, a memory, a row of a memory, or a field of one of these."""
        literal = [Glob(re.sub(r"[*?[]", r"[\g<0>]", name))]
        for by_row in False, True:
            for entry in self._find(literal, "", every_copy=True, by_row=by_row):
                if entry.name == name:
                    return entry
        if next(self._find(literal, "", every_copy=False), None):
            raise InputError(f"{name} is a module or an interface, not one signal")
        raise self._no_match(name)

    def state(self, name: str, row: int | None) -> Entry:
        """A register, a row of a memory, or a field of one. A memory's own name needs a `row`."""
        entry = self.entry(name)
        if entry.kind not in ("register", "memory"):
            raise InputError(f"{name} is neither a register nor a memory")
        if entry.rows and row not in range(entry.rows):
            raise InputError(f"{name} is a memory; give a row from 0 to {entry.rows - 1}")
        if row is not None and not entry.rows:
            raise InputError(f"{name} is a register, and has no rows")
        return entry if row is None else self.entry(f"{name}.{row}")

    def children(self, scope: str) -> set[str]:
        """The next part of each name that starts with `scope`, which is empty or ends in a dot."""
        names = [name + part[1] for name, (_, _, parts) in self.signals.items() for part in parts]
        if (memory := scope.removesuffix(".")) in self.signals and self.signals[memory][1]:
            return set(map(str, range(self.signals[memory][1])))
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

    def _find(
        self, globs: list[Glob], prefix: str, *, every_copy: bool, by_row: bool = False
    ) -> Iterator[Entry]:
        """With `by_row`, a memory's rows stand in for it, if a glob names it."""
        starts = tuple(glob.start for glob in globs)
        ahead = "\n".join(starts)
        for name, (kind, rows, parts) in self.signals.items():
            if not (prefix + name).startswith(starts) and prefix + name not in ahead:
                continue  # a quick test that rules most names out
            if not (near := [glob for glob in globs if glob.may_match_below(prefix + name)]):
                continue
            wholes = [prefix + name]
            if rows and by_row:
                wholes = [f"{wholes[0]}.{row}" for row in rows_named(near, wholes[0], rows)]
                rows = 0
            for whole in wholes:
                for meaning, suffix, *rest in parts[:1] if rows else parts:
                    if any(glob.matches(whole + suffix) for glob in near):
                        probe = Probe.from_json([whole + suffix, *rest])
                        yield Entry(probe.name, probe.width, kind, meaning, whole, rows, probe)
        for stem, (count, unit) in self.units.items():
            for copy in range(count):
                below, entry = f"{prefix}{stem}{copy}.", None
                if near := [glob for glob in globs if glob.may_match_below(below)]:
                    for entry in unit._find(near, below, every_copy=every_copy, by_row=by_row):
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
