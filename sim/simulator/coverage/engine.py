"""The `native` engine on a design with meters, which adds their readings to a folder."""

import atexit
import ctypes
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....hdl.errors import InputError
from ..design.catalogue import Catalogue
from ..design.clocking import no_collection
from ..engines.base import Factory
from ..engines.cache import cached, source_digest
from ..engines.native import NativeEngine
from ..native.observer import Program
from .counts import Counts, recording, wants_toggles
from .meters import SCOPE, metered, tally

__all__ = ["CoveredEngine", "close_all"]

_HERE = Path(__file__).resolve().parent
_SOURCES = f"{source_digest(_HERE)} {_HERE}"  # a build lists its points by their files' paths
_OPEN: dict["CoveredEngine", None] = {}


class _Wire(NamedTuple):
    meaning: str
    width: int
    names: list[str]  # one in each copy of its unit


class CoveredEngine(NativeEngine):
    """It has the values, the cycles and the signals of `native`. Closing it records its counts."""

    def __init__(
        self, factory: Factory, watch: Iterable[str] = (), *, key: str | None = None, folder: Path
    ) -> None:
        if not self.available():
            raise InputError("coverage needs the native engine, and so a C compiler on PATH")
        if not callable(factory):
            raise InputError("an engine takes a function that makes the component")
        with recording(folder):  # a folder that cannot take counts is refused before the run
            pass
        watch = [watch] if isinstance(watch, str) else watch
        toggles = wants_toggles()
        key = key and f"{key} {_SOURCES} {toggles}"
        super().__init__(metered(factory, toggles=toggles), watch, key=key)
        self._counts, self._counts_folder = Counts(), folder
        self._baseline: Sequence[np.ndarray | None] = [None] * len(self._wires)
        _OPEN[self] = None

    @cached_property
    def catalogue(self) -> Catalogue:
        return _without_meters(self._whole_catalogue)

    @cached_property
    def _whole_catalogue(self) -> Catalogue:
        return vars(NativeEngine)["catalogue"].func(self)

    @cached_property
    def _wires(self) -> list[_Wire]:
        return list(_wires(self._whole_catalogue, [""]))

    @no_collection()
    def _read(self) -> list[np.ndarray]:
        """Watches the meters for a moment, in place of the signals that the user watches."""

        def write(folder: Path) -> None:
            names = [name for wire in self._wires for name in wire.names]
            np.savez(folder / "program.npz", *self._observer.program(names))

        if not self._wires:
            return []
        with np.load(cached([SCOPE, self._folder.name], write) / "program.npz") as arrays:
            program = Program(*arrays.values())
        users = getattr(self, "_program", None)
        slot = len(self._bytes) - (len(users.watched) if users else 0)
        model, readings = ctypes.c_void_p(self._runner.model), []
        self._library.model_watch(model, *(array.ctypes for array in program))
        for wire in self._wires:
            words = np.zeros((len(wire.names), -(-wire.width // 32)), np.uint32)
            for row in words:
                self._library.model_get(model, slot, row.ctypes)
                slot += 1
            readings.append(words.view(np.uint8))
        if users:
            self._library.model_watch(model, *(array.ctypes for array in users))
        return readings

    def _collect(self) -> None:
        for wire, now, before in zip(self._wires, self._read(), self._baseline, strict=True):
            tally(self._counts, wire.meaning, now, before)

    def _load_state(self, state: bytes) -> None:
        """The meters are part of the state, but a cycle counts in the run that simulated it."""
        self._collect()
        try:
            super()._load_state(state)
        finally:
            self._baseline = self._read()

    def _release(self) -> None:
        del _OPEN[self]
        try:
            self._collect()
            with recording(self._counts_folder) as counts:
                counts.add(self._counts)
        finally:
            super()._release()


@atexit.register
def close_all() -> None:
    """Records the counts of the engines that nobody has closed."""
    for engine in list(_OPEN):
        engine.close()


def _wires(unit: Catalogue, scopes: list[str]) -> Iterator[_Wire]:
    for name, (_, _, [(meaning, _, _, _, width, *_), *_]) in unit.signals.items():
        if SCOPE in name:
            yield _Wire(meaning, width, [scope + name for scope in scopes])
    for stem, (count, inner) in unit.units.items():
        yield from _wires(inner, [f"{s}{stem}{copy}." for s in scopes for copy in range(count)])


def _without_meters(unit: Catalogue) -> Catalogue:
    return Catalogue(
        {name: signal for name, signal in unit.signals.items() if SCOPE not in name},
        {stem: (count, _without_meters(inner)) for stem, (count, inner) in unit.units.items()},
    )
