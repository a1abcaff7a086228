"""The simulators that run the RTL, behind one interface."""

from collections.abc import Iterable
from pathlib import Path

from amaranth.lib import wiring

from ....hdl.errors import InputError
from ..design.catalogue import Catalogue
from .amaranth import AmaranthEngine
from .base import Engine, Factory, RtlAssertionError
from .cache import cached
from .compiled import CompiledEngine
from .native import NativeEngine
from .snapshot import Snapshot
from .verilator import VerilatorEngine
from .windows import Trigger, While

__all__ = [
    "ENGINES",
    "Engine",
    "Factory",
    "RtlAssertionError",
    "Snapshot",
    "Trigger",
    "While",
    "available_engines",
    "catalogue_of",
    "simulate",
]

_COMPILED: dict[str, type[CompiledEngine]] = {"native": NativeEngine, "verilator": VerilatorEngine}
_NEEDS = {"native": "a C compiler", "verilator": "Verilator 5, make and a C++ compiler"}
ENGINES = (*_COMPILED, "amaranth")  # the fastest first


def available_engines() -> list[str]:
    """The RTL engines that this machine can run, the fastest first."""
    return [name for name in ENGINES if name not in _COMPILED or _COMPILED[name].available()]


def simulate(
    name: str,
    factory: Factory,
    *,
    watch: Iterable[str] = (),
    key: str | None = None,
    sharing: bool = False,
) -> Engine:
    """Starts the component that `factory` makes on the named engine, or on the fastest: "auto".

    `key` stands for all that the design is built from, so that a cached build needs no
    elaboration. With `sharing`, `amaranth` compiles each replicated unit once.
    """
    if name == "auto":
        name = available_engines()[0]
    if name not in ENGINES:
        raise InputError(f"unknown RTL engine {name!r}; choose from auto, {', '.join(ENGINES)}")
    if isinstance(factory, wiring.Component):
        raise InputError("an engine takes a function that makes the component, not the component")
    watch = [watch] if isinstance(watch, str) else list(watch)
    if name not in _COMPILED:
        return AmaranthEngine(factory, watch, sharing=sharing)
    if not _COMPILED[name].available():
        raise InputError(f"the {name} engine needs {_NEEDS[name]} on PATH")
    return _COMPILED[name](factory, watch, key=key)


def catalogue_of(factory: Factory, *, key: str | None = None) -> Catalogue:
    """The signals and memories of a design, without building it. With a `key` they are cached."""
    if key is None:
        return Catalogue.of(factory())
    if built := NativeEngine.built_catalogue(key):
        return built

    def write(folder: Path) -> None:
        (folder / "catalogue.json").write_text(Catalogue.of(factory()).to_json())

    return Catalogue.from_json((cached(["catalogue", key], write) / "catalogue.json").read_text())
