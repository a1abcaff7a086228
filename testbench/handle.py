"""How a bench names a signal, and the values that it may give one."""

import enum
from typing import TYPE_CHECKING, Any

import numpy as np
from amaranth.lib import data

from ..hdl.errors import InputError
from ..sim.simulator.design.probes import Probe
from ..sim.simulator.engines import Engine

if TYPE_CHECKING:
    from .bench import Bench

__all__ = ["Handle", "scalar_bits", "to_bits"]


class Handle:
    """A signal or a scope: `dut.step.weight`, `dut.lanes.x[3]` or `dut["step.weight"]`.

    `value` reads as an integer. An input takes an integer, a member of an enumeration or its
    name, a constant of its layout, a float if it is a `Float16`, or a list if it is an array. `dir`
    gives the names below it, watched or not.
    """

    __slots__ = ("_bench", "_name")

    def __init__(self, bench: "Bench", name: str) -> None:
        self._bench = bench
        self._name = name

    def __getitem__(self, key: str | int) -> "Handle":
        return Handle(self._bench, f"{self._name}.{key}" if self._name else str(key))

    def __getattr__(self, name: str) -> "Handle":
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        scope = f"{self._name}." if self._name else ""
        below = self._bench.engine.catalogue.children(scope)
        return [*below, "value"] if self._name in self._bench.engine.probes else [*below]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("value", *self.__slots__):
            raise AttributeError(f"to drive {self[name]}, assign to its `value`")
        object.__setattr__(self, name, value)

    def __bool__(self) -> bool:
        raise TypeError(f"to test {self}, read its `value`")

    def __eq__(self, other: object) -> bool:
        return bool(self)  # which refuses: `dut.x != 1` would otherwise always hold

    __iter__ = None  # indexing never runs out

    def __repr__(self) -> str:
        return self._name

    @property
    def value(self) -> Any:
        return self._bench.engine.get(self._name)

    @value.setter
    def value(self, value: Any) -> None:
        self._bench.drive(self._name, value)


def to_bits(engine: Engine, name: str, value: Any) -> int:
    """A value as `Engine.get` would report it for the named signal."""
    probe = engine.probe(name)
    if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim):
        return scalar_bits(probe, value)
    if f"{name}.{len(value) - 1}" not in engine.probes or f"{name}.{len(value)}" in engine.probes:
        raise InputError(f"{name} is not an array of {len(value)} elements")
    elements = [engine.probe(f"{name}.{index}") for index in range(len(value))]
    pairs = zip(elements, value, strict=True)
    return probe.extract(sum(e.encode(to_bits(engine, e.name, v)) << e.lsb for e, v in pairs))


def scalar_bits(probe: Probe, value: Any) -> int:
    if isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, data.Const):
        value = value.as_bits()
    elif isinstance(value, np.bool_):
        value = bool(value)
    elif isinstance(value, np.floating):
        value = float(value)
    return probe.extract(probe.encode(value) << probe.lsb)
