"""Registers that a chip with `short_paths` has, and another does without."""

from collections.abc import Callable
from typing import Any

from amaranth.hdl import Const, Module, Mux, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import data, stream

from .config import Config
from .doc import Doc
from .logic import named, registered
from .streams import Relay, Skid, Stage, forward

__all__ = ["Cuts", "buffered", "delayed", "onward", "stage_for"]


class Cuts:
    """Cuts logic whose inputs hold still, so that its result takes several cycles to settle.

    Such logic needs no pipeline: a value that skips a register is the same a cycle later. Each
    call is one rank of registers, and no path can cross more ranks than there were calls. Unless
    they are `enabled`, the cuts are wires.
    """

    def __init__(self, m: Module, name: str, *, enabled: bool) -> None:
        self._m, self._name, self._enabled = m, name, enabled
        self._ranks = 0

    def __call__(self, prefix: str = "", /, **values: Any) -> Any:
        """The values, none of which may depend on another, as signals; one comes back alone."""
        self._ranks += 1
        signals = []
        for name, value in values.items():
            signal = Signal(value.shape(), name=prefix + name, reset_less=self._enabled)
            self._m.d["sync" if self._enabled else "comb"] += signal.eq(value)
            signals.append(signal)
        return signals if signals[1:] else signals[0]

    def rank(self) -> Callable[..., Signal]:
        """One more rank, as a stand-in for `named`, so that each value keeps its meaning."""
        self._ranks += 1
        return registered if self._enabled else named

    def settled(self, steady: Value) -> Value:
        """Whether the cuts so far have caught up. `steady` promises the same inputs next cycle."""
        if not self._enabled:
            return Const(1)
        ages = Doc(range(self._ranks + 1), "cycles for which the inputs have held still")
        age = Signal(ages, name=f"{self._name}_age")
        settled = age == self._ranks
        self._m.d.sync += age.eq(Mux(steady, age + ~settled, 0))
        return settled


def delayed(m: Module, name: str, value: Any, meaning: str, config: Config) -> Signal:
    """`value` as a named signal, which is a register if the chip has short paths."""
    return (registered if config.short_paths else named)(m, name, value, meaning)


def onward(
    m: Module, name: str, i: Any, *, staged: bool = True, when: ValueLike = 1, **values: Any
) -> Any:
    """The stream `i` with `values` as its payload, behind a `Stage` if it is `staged`.

    A transfer waits until `when` holds.
    """
    layout = data.StructLayout({key: value.shape() for key, value in values.items()})
    if staged:
        m.submodules[name] = stage = Stage(layout)
        entry, o = stage.i, stage.o
    else:
        entry = o = stream.Signature(layout).create(path=(name,))
    m.d.comb += [entry.valid.eq(i.valid & when), i.ready.eq(entry.ready & when)]
    m.d.comb += [entry.payload[key].eq(value) for key, value in values.items()]
    return o


def buffered(m: Module, name: str, i: Any, kind: type[Stage | Relay | Skid], config: Config) -> Any:
    """The stream `i`, behind a buffer of that `kind` if the chip has short paths."""
    if not config.short_paths:
        return i
    m.submodules[name] = buffer = kind(i.payload.shape())
    forward(m, i, buffer.i)
    return buffer.o


def stage_for(config: Config, shape: ShapeLike) -> Stage | Relay:
    """The register for a stream that can give up half its throughput for short paths."""
    return Relay(shape) if config.short_paths else Stage(shape)
