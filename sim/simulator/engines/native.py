"""The engine that runs C generated from the design's netlist."""

import ctypes
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ....hdl.errors import InputError
from ..design.catalogue import Catalogue, Entry
from ..design.clocking import no_collection
from ..design.probes import Probe
from .base import Factory
from .cache import cached, finished, source_digest
from .compiled import RUNNER, SHARED_RECIPE, THIS_MACHINE, CompiledEngine, manifest, run_tool

if TYPE_CHECKING:  # a plain start from the cache imports nothing of the compiler
    from ..native.observer import Observer

__all__ = ["NATIVE_FLAGS", "NativeEngine"]

NATIVE_FLAGS = ("-std=gnu11", "-O1", "-fstrict-aliasing", "-w")

_SOURCES = source_digest(Path(__file__), Path(__file__).parent.parent / "native")
_CATALOGUE, _DESCRIPTION = "catalogue.json", "description.json"


class NativeEngine(CompiledEngine):
    """Compiles with the command in the environment variable `CC`, or else with `cc`.

    One build of a design serves every watch list.
    """

    name = "native"

    @classmethod
    def available(cls) -> bool:
        return shutil.which(_command()[0]) is not None

    @classmethod
    def recipe(cls) -> list[str]:
        # The predefined macros tell the compiler's version and this machine's instruction set.
        return [_SOURCES, *_command(), _compile("-dM", "-E", "-x", "c", os.devnull)]

    @classmethod
    def fetch(cls, factory: Factory, watch: list[str], key: str | None) -> Path:
        def build(folder: Path) -> None:
            _link(_Parts.of(factory), folder)

        if key is not None:
            return cached(cls.cache_key(key), build)
        parts = _Parts.of(factory)
        return cached(cls.cache_key(repr(parts)), partial(_link, parts))

    @classmethod
    def built_catalogue(cls, key: str) -> Catalogue | None:
        """The catalogue of a design that is in the cache."""
        folder = finished(cls.cache_key(key)) if cls.available() else None
        return Catalogue.from_json((folder / _CATALOGUE).read_text()) if folder else None

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.from_json((self._folder / _CATALOGUE).read_text())

    @cached_property
    def _observer(self) -> "Observer":
        from ..native.observer import Observer

        return Observer(json.loads((self._folder / _DESCRIPTION).read_text()))

    @no_collection()
    def _add_slots(self, watch: list[str], probes: dict[str, Probe], widths: list[int]) -> None:
        slots: dict[str, int] = {}
        for entry in self.catalogue.watched(watch) if watch else ():
            if entry.name not in probes:
                slot = slots.setdefault(entry.whole, len(widths) + len(slots))
                probes[entry.name] = entry.probe._replace(slot=slot)
        if slots:
            self._program = self._observer.program(list(slots))
            widths += self._program.watched[:, 1].tolist()
            arrays = (array.ctypes for array in self._program)
            self._library.model_watch(ctypes.c_void_p(self._runner.model), *arrays)

    def _deposit(self, entry: Entry, bits: int) -> None:
        low = entry.probe.lsb
        addresses = self._observer.addresses(entry.whole, range(low, low + entry.width))
        pairs = ((at, bits >> k & 1) for k, each in enumerate(addresses) for at in each)
        changes = np.array([2 * at + bit for at, bit in pairs], np.uint64)
        model = ctypes.c_void_p(self._runner.model)
        self._library.model_deposit(model, changes.ctypes, len(changes))

    def _build_hash(self) -> str:
        return self._folder.name

    def _save_state(self) -> bytes:
        self._peek(0)  # which settles the model
        return ctypes.string_at(*self._state())

    def _load_state(self, state: bytes) -> None:
        address, size = self._state()
        if len(state) != size:
            raise InputError("the checkpoint is damaged")
        ctypes.memmove(address, state, size)
        self._runner.settled, self._audience = 0, []

    def _state(self) -> tuple[int, int]:
        size, function = ctypes.c_uint64(), self._library.model_state
        function.restype = ctypes.c_void_p
        return function(ctypes.c_void_p(self._runner.model), ctypes.byref(size)), size.value


class _Parts(NamedTuple):
    files: dict[str, str]  # with "model.c", unless that is among the objects
    objects: list[Path]

    @classmethod
    @no_collection()
    def of(cls, factory: Factory) -> Self:
        """Translates the units that the cache lacks, and compiles each while the next is made."""
        from ..native import translate

        recipe, pool = NativeEngine.cache_key(), ThreadPoolExecutor(thread_count())

        @cache
        def compile_soon(source: str) -> Future[Path]:
            return pool.submit(cached, [*recipe, source], partial(_object, source))

        try:
            translation = translate(factory(), remembered=_remembered, compile_soon=compile_soon)
            glue, others = translation.glue, translation.files
            objects = list(map(compile_soon, [*others, glue] if others else []))
            files = {} if others else {"model.c": glue}
            files["signals.json"] = manifest(translation.ports)
            files[_CATALOGUE] = translation.catalogue.to_json()
            files[_DESCRIPTION] = translation.description
            return cls(files, [each.result() / "part.o" for each in objects])
        finally:
            pool.shutdown(cancel_futures=True)


def _remembered(key: str, make: Callable[[], str]) -> str:
    def write(folder: Path) -> None:
        (folder / "unit.json").write_text(make())

    return (cached([_SOURCES, *SHARED_RECIPE, key], write) / "unit.json").read_text()


def _object(text: str, folder: Path) -> None:
    (source := folder / "part.c").write_text(text)
    _compile("-c", "-fPIC", "-I", RUNNER.parent, "-o", folder / "part.o", source)
    source.unlink()


def _link(parts: _Parts, folder: Path) -> None:
    for name, text in parts.files.items():
        (folder / name).write_text(text)
    inputs = parts.objects or [folder / "model.c"]
    _compile("-shared", "-fPIC", "-I", RUNNER.parent, "-o", folder / "model.so", *inputs, RUNNER)
    (folder / "model.c").unlink(missing_ok=True)


def thread_count() -> int:
    """The number in ANESIM_THREADS, or else that of the cores which this process may use."""
    if not (text := os.environ.get("ANESIM_THREADS")):
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not re.fullmatch("[1-9][0-9]{0,2}", text):
        raise InputError(f"ANESIM_THREADS must be a number from 1 to 999, not {text!r}")
    return int(text)


def _command() -> list[str]:
    """Flags in `CC` come last, so that they win."""
    try:
        program, *flags = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise InputError(f"CC is not a command: {error}") from None
    return [program, *NATIVE_FLAGS, *THIS_MACHINE, *flags]


def _compile(*arguments: str | Path) -> str:
    command = _command()
    return run_tool(f"the C compiler ({command[0]})", *command, *arguments)
