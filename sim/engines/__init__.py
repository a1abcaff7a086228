"""The simulators that run the RTL, behind one interface."""

from collections.abc import Iterable
from pathlib import Path

from amaranth.lib import wiring

from ... import hdl
from ...hdl.config import Config
from ...hdl.errors import InputError
from ..harness.catalogue import Catalogue
from .amaranth import AmaranthEngine
from .base import Engine, Factory, RtlAssertionError, While
from .cache import cached, edited_since_start, source_digest
from .compiled import CompiledEngine
from .native import NativeEngine
from .verilator import VerilatorEngine

__all__ = [
    "ENGINES",
    "Engine",
    "RtlAssertionError",
    "While",
    "available_engines",
    "list_signals",
    "open_engine",
]

_COMPILED: dict[str, type[CompiledEngine]] = {"native": NativeEngine, "verilator": VerilatorEngine}
_NEEDS = {"native": "a C compiler", "verilator": "Verilator 5, make and a C++ compiler"}
ENGINES = (*_COMPILED, "amaranth")  # the fastest first

_SIM = Path(__file__).parent.parent
_SYSTEM_SOURCES = (Path(hdl.__file__).parent, _SIM / "harness")


def available_engines() -> list[str]:
    """The RTL engines that this machine can run, the fastest first."""
    return [name for name in ENGINES if name not in _COMPILED or _COMPILED[name].available()]


def open_engine(name: str, design: Config | Factory, *, watch: Iterable[str] = ()) -> Engine:
    """Starts a simulation on the named engine, or with "auto" on the fastest available.

    `design` is a function that makes a component, or a `Config` for the chip in its memory
    system. Ports are always visible, and so are the inner signals that match a glob in `watch`.
    """
    if name == "auto":
        name = available_engines()[0]
    if name not in ENGINES:
        raise InputError(f"unknown RTL engine {name!r}; choose from auto, {', '.join(ENGINES)}")
    if isinstance(design, wiring.Component):
        raise InputError("an engine takes a function that makes the component, not the component")
    watch = [watch] if isinstance(watch, str) else list(watch)
    if name in _COMPILED and not _COMPILED[name].available():
        raise InputError(f"the {name} engine needs {_NEEDS[name]} on PATH")
    if not isinstance(design, Config):
        return _COMPILED.get(name, AmaranthEngine)(design, watch)

    if name not in _COMPILED:
        return AmaranthEngine(_system(design), watch, sharing=True)
    return _COMPILED[name](_system(design), watch, key=_key(design))


def list_signals(design: Config | Factory) -> Catalogue:
    """The signals and memories of a design, without building it. The cache keeps the chip's."""
    if not isinstance(design, Config):
        return Catalogue.of(design())
    if (key := _key(design)) is None:
        return list_signals(_system(design))
    if built := NativeEngine.built_catalogue(key):
        return built

    def write(folder: Path) -> None:
        (folder / "catalogue.json").write_text(list_signals(_system(design)).to_json())

    return Catalogue.from_json((cached(["catalogue", key], write) / "catalogue.json").read_text())


def _key(config: Config) -> str | None:
    """What the chip is built from, unless that may differ from what this process has imported."""
    if edited_since_start(*_SYSTEM_SOURCES):
        return None
    return f"{source_digest(*_SYSTEM_SOURCES)} {config.structure()}"


def _system(config: Config) -> Factory:
    def make() -> wiring.Component:
        from ..harness.system import System  # a cached start need not even import the chip

        return System(config)

    return make
