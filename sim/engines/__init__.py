"""The simulators that run the RTL, behind one interface."""

from collections.abc import Callable, Iterable
from pathlib import Path

from amaranth.lib import wiring

from ... import hdl
from ...hdl.config import Config
from ...hdl.errors import InputError
from .amaranth import AmaranthEngine
from .base import Engine, RtlAssertionError
from .cache import edited_since_start, source_digest
from .compiled import CompiledEngine
from .native import NativeEngine
from .verilator import VerilatorEngine

__all__ = ["ENGINES", "Engine", "RtlAssertionError", "available_engines", "open_engine"]

_COMPILED: dict[str, type[CompiledEngine]] = {"native": NativeEngine, "verilator": VerilatorEngine}
_NEEDS = {"native": "a C compiler", "verilator": "Verilator 5, make and a C++ compiler"}
ENGINES = (*_COMPILED, "amaranth")  # the fastest first

_SIM = Path(__file__).parent.parent
_SYSTEM_SOURCES = (Path(hdl.__file__).parent, _SIM / "harness")


def available_engines() -> list[str]:
    """The RTL engines that this machine can run, the fastest first."""
    return [name for name in ENGINES if name not in _COMPILED or _COMPILED[name].available()]


def open_engine(
    name: str, design: Config | Callable[[], wiring.Component], *, watch: Iterable[str] = ()
) -> Engine:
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
    factory = _system(design) if isinstance(design, Config) else design
    if name not in _COMPILED:
        return AmaranthEngine(factory, watch)
    if not _COMPILED[name].available():
        raise InputError(f"the {name} engine needs {_NEEDS[name]} on PATH")

    key = None
    if isinstance(design, Config) and not edited_since_start(*_SYSTEM_SOURCES):
        key = f"{source_digest(*_SYSTEM_SOURCES)} {design.structure()}"
    return _COMPILED[name](factory, watch, key=key)


def _system(config: Config) -> Callable[[], wiring.Component]:
    def make() -> wiring.Component:
        from ..harness.system import System  # a cached start need not even import the chip

        return System(config)

    return make
