"""Adds registers to a design that note what it does, and reads them.

The top and each replicated unit get a submodule, `SCOPE`, whose wires show those registers side by
side. A wire's meaning lists the points that it shows, so the list is cached with the build.

A counter stops at `MOST_HITS`, or at 1 in a copy of a unit, and a toggle is noted once. The
registers then hold still, so the `native` engine lets idle logic sleep as it does without them.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from amaranth.hdl import Cat, Const, Fragment, Module, Signal, Value
from amaranth.lib import wiring

from ....hdl.doc import Doc
from ....hdl.replicate import Replicated
from ..design.internals import Assign, Switch, assigned
from ..engines.base import Factory
from .counts import Counts, Point, Toggles
from .points import branches, port_points, states

__all__ = ["MOST_HITS", "SCOPE", "metered", "tally"]

SCOPE = "coverage$"
MOST_HITS = 255  # of one instance of a point, in one simulation
_WIRE_BYTES = 4096  # Amaranth refuses a value of more than 65,536 bits
_WIDE = 128  # bits of a port that wakes its own meter, and no other
_PIECE = 4096  # the most bits of a port in one meter


class _Meter(NamedTuple):
    points: list[Point]
    low: int  # the first bit of the port that it notes
    width: int  # of those bits, or 0 for a counter
    reading: Value  # whole bytes


def metered(factory: Factory, *, toggles: bool, most_hits: int = MOST_HITS) -> Factory:
    """Makes the same component, with meters in it and in the units that it replicates."""

    def make() -> wiring.Component:
        component = factory()

        def elaborate(platform: Any) -> Fragment:
            del component.elaborate
            inner = platform if isinstance(platform, _Platform) else _Platform(platform, toggles)
            fragment = Fragment.get(component, inner)
            _add_meters(fragment, toggles, most_hits)
            fragment.origins = fragment.origins[1:]  # the caller names the component again
            return fragment

        if isinstance(component, wiring.Component):  # the engine refuses anything else
            component.elaborate = elaborate
        return component

    return make


class _Platform:
    def __init__(self, platform: Any, toggles: bool) -> None:
        self._platform, self._toggles = platform, toggles

    def replicate(self, array: Replicated) -> Any:
        array.factory = metered(array.factory, toggles=self._toggles, most_hits=1)
        return self._platform.replicate(array)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._platform, name)


def _modules(fragment: Fragment) -> Iterator[Fragment]:
    """All but those that have their meters."""
    if type(fragment) is Fragment and SCOPE not in (name for _, name, _ in fragment.subfragments):
        yield fragment
        for child, _, _ in fragment.subfragments:
            yield from _modules(child)


def _add_meters(top: Fragment, toggles: bool, most_hits: int) -> None:
    modules, m = list(_modules(top)), Module()
    meters = [*_counters(m, modules, most_hits), *(_port_meters(m, modules) if toggles else ())]
    for number, batch in enumerate(_batches(meters)):
        readings = Cat(meter.reading for meter in batch)
        listed = json.dumps([meter[:3] for meter in batch])
        m.d.comb += Signal(Doc(len(readings), listed), name=str(number)).eq(readings)
    fragment = Fragment.get(m, None)
    if meters:
        top.add_subfragment(fragment, SCOPE)


def _group(m: Module) -> Module:
    """The engine runs or skips the meters of one group together."""
    m.submodules += (group := Module())
    return group


def _counters(m: Module, modules: list[Fragment], most: int) -> Iterator[_Meter]:
    for module in modules:
        group = _group(m)
        for point, condition in *branches(module), *states(module):
            count = _register(most.bit_length())
            # Not under an `If`: the engine takes any write with an enable for a change.
            following = count + (condition & (count != most)) if most > 1 else count | condition
            group.d.sync += count.eq(following)
            yield _Meter([point], 0, 0, _whole_bytes(count))


def _port_meters(m: Module, modules: list[Fragment]) -> Iterator[_Meter]:
    started = _register(1)
    m.d.sync += started.eq(1)
    sources, watched = _sources(modules), dict[int, list[Point]]()
    for module in modules:
        narrow = _group(m)
        for point, port in port_points(module):
            if id(signal := _first_source(port, sources)) not in watched:
                points = watched[id(signal)] = []
                for low in range(0, len(signal), _PIECE):
                    bits = signal[low : low + _PIECE]
                    group = narrow if len(bits) < _WIDE else _group(m)
                    yield _Meter(points, low, len(bits), _toggles(group, bits, started))
            watched[id(signal)].append(point)


def _toggles(m: Module, bits: Value, started: Signal) -> Value:
    """Notes each bit's first level, whether it has left that, and whether it has come back."""
    first, left, back = (_register(len(bits)) for _ in range(3))
    away = bits ^ first
    m.d.sync += [left.eq(left | away), back.eq(back | left & ~away)]
    with m.If(~started):
        m.d.sync += [first.eq(bits), left.eq(0)]
    return _whole_bytes(Cat(first, left, back))


def _register(width: int) -> Signal:
    return Signal(width, name="", reset_less=True)


def _whole_bytes(value: Value) -> Value:
    return Cat(value, Const(0, -len(value) % 8))


def _first_source(signal: Signal, sources: dict[int, Signal]) -> Signal:
    passed = set()
    while id(signal) in sources and id(signal) not in passed:  # the engine reports a loop
        passed.add(id(signal))
        signal = sources[id(signal)]
    return signal


def _sources(modules: list[Fragment]) -> dict[int, Signal]:
    """For each signal that only repeats another, that one. The two can share a meter."""
    sources: dict[int, Signal | None] = {}
    for statement in (each for module in modules for each in module.statements.get("comb", ())):
        if isinstance(statement, Assign) and isinstance(statement.lhs, Signal):
            source = statement.rhs
            repeats = isinstance(source, Signal) and len(source) == len(statement.lhs)
            sources[id(statement.lhs)] = source if repeats else None
        elif isinstance(statement, Assign | Switch):
            sources |= dict.fromkeys(map(id, assigned(statement)))
    return {key: source for key, source in sources.items() if source is not None}


def _batches(meters: list[_Meter]) -> Iterator[list[_Meter]]:
    batch, size = [], 0
    for meter in meters:
        batch.append(meter)
        if (size := size + len(meter.reading) // 8) > _WIRE_BYTES or meter is meters[-1]:
            yield batch
            batch, size = [], 0


def tally(counts: Counts, meaning: str, now: np.ndarray, before: np.ndarray | None) -> None:
    """Adds what has happened between two readings of a wire: a row of bytes for each copy."""
    sums = (now.sum(0, int) - (0 if before is None else before.sum(0, int))).tolist()
    at = 0
    for points, low, width in json.loads(meaning):
        size = -(-3 * width // 8) or 1
        if width:
            bits = np.unpackbits(now[:, at : at + size], 1, 3 * width, "little")
            first, left, back = np.hsplit(bits, 3)
            rose, fell = (_in_any(left & (first == level) | back) << low for level in (0, 1))
        for point in map(Point._make, points):
            if width:
                counts.toggle(point, Toggles(low + width, rose, fell))
            else:
                # A counter that was full at a checkpoint cannot show the hits that followed.
                inherited = not counts.hits.get(point) and now[:, at].any()
                counts.hit(point, sums[at] or int(inherited))
        at += size


def _in_any(bits: np.ndarray) -> int:
    return int.from_bytes(np.packbits(bits.any(0), bitorder="little").tobytes(), "little")
