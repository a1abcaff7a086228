"""Functional coverage: named bins for the values that a bench samples, and crosses of them."""

import atexit
import inspect
import itertools
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ...sim.simulator.coverage.counts import Counts, Point, chosen_folder, recording
from ..handle import Handle

__all__ = ["Covergroup", "record_groups"]

MAX_BINS = 100_000  # of one variable, or of one cross
_UNRECORDED: dict["Covergroup", Path] = {}


class Covergroup:
    """Counts samples by their bins.

        steps = Covergroup("steps", clear=[0, 1], weight={"zero": 0, "tiny": range(1, 0x400)})
        steps.cross("clear", "weight")
        steps.sample(clear=dut.step.clear, weight=dut.step.weight)

    Each keyword is a variable. Its bins are a list of values, an enumeration, or a dictionary that
    gives each bin's name a value, a collection of values, or a function that accepts a value. A
    sample counts in every bin that holds it, which may be none.
    """

    def __init__(self, name: str, /, **variables: Iterable[Any]) -> None:
        if not variables:
            raise InputError(f"the covergroup {name} has no variables")
        self.name = name
        self._bins = {key: _named_bins(key, bins) for key, bins in variables.items()}
        self._hits: dict[tuple[str, ...], dict[tuple[str, ...], int]] = {
            (key,): {(label,): 0 for label in bins} for key, bins in self._bins.items()
        }
        caller = inspect.stack(context=0)[1]
        self._place = os.path.realpath(caller.filename), caller.lineno
        if folder := chosen_folder():
            _UNRECORDED[self] = folder

    def cross(self, *variables: str, ignore: Callable[..., object] | None = None) -> None:
        """Adds a bin for each combination of the variables' bins, but those that it may `ignore`.

        `ignore` gets the bins' names, in the order of `variables`.
        """
        self._require_known(variables)
        if len(set(variables)) < max(len(variables), 2) or variables in self._hits:
            raise InputError("a cross needs two or more different variables, and is declared once")
        labels = [self._bins[variable] for variable in variables]
        if math.prod(map(len, labels)) > MAX_BINS:
            raise InputError(f"the cross of {', '.join(variables)} has over {MAX_BINS} bins")
        wanted = (each for each in itertools.product(*labels) if not (ignore and ignore(*each)))
        self._hits[variables] = dict.fromkeys(wanted, 0)

    def sample(self, **values: Any) -> None:
        """Takes values or signals. A cross counts only if all of its variables are given."""
        self._require_known(values)
        found = {}
        for variable, given in values.items():
            value = given.value if isinstance(given, Handle | Enum) else given
            value = value.item() if isinstance(value, np.generic) else value
            found[variable] = [
                label for label, holds in self._bins[variable].items() if holds(value)
            ]
        for variables, hits in self._hits.items():
            for labels in itertools.product(*(found.get(variable, ()) for variable in variables)):
                if labels in hits:
                    hits[labels] += 1

    @property
    def hits(self) -> dict[str, int]:
        """The number of samples in each bin, by names such as "clear=1, weight=zero"."""
        return {
            ", ".join(map("=".join, zip(variables, labels, strict=True))): count
            for variables, hits in self._hits.items()
            for labels, count in hits.items()
        }

    def holes(self) -> list[str]:
        return [label for label, count in self.hits.items() if not count]

    def assert_covered(self) -> None:
        __tracebackhide__ = True
        if holes := self.holes():
            raise AssertionError(f"{self.name} has no sample in: {'; '.join(holes)}")

    def counts(self) -> Counts:
        hits = self.hits.items()
        return Counts({Point(*self._place, "bin", f"{self.name}: {k}"): n for k, n in hits})

    def _require_known(self, variables: Iterable[str]) -> None:
        for variable in (each for each in variables if each not in self._bins):
            raise InputError(
                f"{self.name} has no variable {variable}, only {', '.join(self._bins)}"
            )


def _named_bins(variable: str, bins: Iterable[Any]) -> dict[str, Callable[[Any], object]]:
    if isinstance(bins, str) or not isinstance(bins, Iterable):
        raise InputError(f"the bins of {variable} must be a list, an enumeration or a dictionary")
    if not isinstance(bins, Mapping):
        values = itertools.islice(bins, MAX_BINS + 1)
        bins = {value.name if isinstance(value, Enum) else value: value for value in values}
    if not 0 < len(bins) <= MAX_BINS:
        raise InputError(f"{variable} must have from 1 to {MAX_BINS} bins")
    return {str(label): _test(contents) for label, contents in bins.items()}


def _test(contents: Any) -> Callable[[Any], object]:
    if callable(contents):
        return contents
    if isinstance(contents, range):
        return contents.__contains__
    many = isinstance(contents, Collection) and not isinstance(contents, str | Enum)
    members = contents if many else [contents]
    return {each.value if isinstance(each, Enum) else each for each in members}.__contains__


@atexit.register
def record_groups() -> None:
    """Adds the groups that were declared while coverage was on to its counts."""
    for folder in set(_UNRECORDED.values()):
        with recording(folder) as counts:
            for group in (group for group, its in _UNRECORDED.items() if its == folder):
                counts.add(group.counts())
    _UNRECORDED.clear()
