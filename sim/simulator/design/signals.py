"""The names of a design's signals, which are the same on every engine and in every waveform.

A port is named after its component: `chip.s_axil.awvalid`. Any other signal is named after the
module that drives it. Fields and array elements add a level: `step.weight`, `lanes.x.3`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from amaranth.hdl import Fragment, MemoryData, ShapeLike, Signal, Value
from amaranth.lib import wiring

from ....hdl.errors import InputError
from ....hdl.replicate import Replicated
from ....hdl.sram import Sram
from .globs import globs_of, match, rows_named
from .internals import MemoryInstance, assigned, memory_data, read_signals
from .probes import Probe, fields_of

__all__ = [
    "MAX_VISIBLE",
    "RESET",
    "Selection",
    "Slot",
    "arrays",
    "fields",
    "memories",
    "named_signals",
    "origin",
    "ports",
    "reset_name",
    "row_slot",
    "select",
]

RESET = "sync.rst"  # the clock domain's, which is plain `rst` unless a port has that name
MAX_VISIBLE = 50_000  # signals and fields

Kind = TypeVar("Kind")
Copies = tuple[tuple[Replicated, int], ...]


class Slot(NamedTuple):
    """A visible signal. `copies` leads to it through shared definitions, from the outside in."""

    name: str
    signal: Signal
    copies: Copies = ()
    writable: bool = False
    shape: ShapeLike | None = None  # as a port declares it
    kind: str = "wire"  # or "register", "input" or "output"
    owner: type | None = None  # the class of the component that it belongs to
    local: str = ""  # its name there
    row: tuple[MemoryInstance, int] | None = None  # of a memory, for which `signal` only stands


@dataclass(frozen=True)
class Selection:
    """What an engine makes visible: the reset, the ports, and then the watched signals."""

    slots: list[Slot]
    probes: dict[str, Probe]

    def inputs(self) -> dict[int, int]:
        """The bits of each input's slot at power-up."""
        return {
            number: slot.signal.init & ((1 << len(slot.signal)) - 1)
            for number, slot in enumerate(self.slots)
            if slot.writable
        }


def select(
    component: wiring.Component,
    fragment: Fragment,
    watch: Iterable[str],
    *,
    reset: Signal,
    inside: Callable[[Replicated], Fragment] | None = None,
) -> Selection:
    """Finds the signals of an elaborated component that match the globs in `watch`.

    If its platform kept one definition for each `Replicated`, `inside` gives that fragment.
    """
    selection = Selection([], {})

    def show(slot: Slot, parts: list[Probe]) -> None:
        for field in parts:
            name = slot.name + field.name
            probe = field._replace(name=name, slot=len(selection.slots), writable=slot.writable)
            selection.probes.setdefault(name, probe)
        selection.slots.append(slot)

    for slot in Slot(reset_name(component), reset, writable=True), *_port_slots(component):
        show(slot, list(fields(slot)))

    if watch := list(watch):
        inner = [s for s in named_signals(fragment, inside) if s.name not in selection.probes]
        inner += _rows(fragment, watch, inside)
        distinct = {id(slot.signal): slot for slot in inner}  # copies may share their signals
        parts = {key: list(fields(slot)) for key, slot in distinct.items()}
        names = [slot.name + field.name for slot in inner for field in parts[id(slot.signal)]]
        wanted = set(match([*selection.probes, *names], watch))
        if len(wanted) > MAX_VISIBLE:
            raise InputError(f"too many signals match; at most {MAX_VISIBLE} can be watched")
        for slot in inner:
            if chosen := [f for f in parts[id(slot.signal)] if slot.name + f.name in wanted]:
                show(slot, chosen)
    return selection


def reset_name(component: wiring.Component) -> str:
    return RESET if "rst" in component.signature.members else "rst"


def ports(component: wiring.Component) -> Iterator[tuple[str, Signal, bool]]:
    """Each port's dotted name, its signal and whether it is an input. Constants are left out."""
    return ((slot.name, slot.signal, slot.writable) for slot in _port_slots(component))


def origin(fragment: Fragment, kind: type[Kind]) -> Kind | None:
    """The object of a kind that elaborated to a fragment, if there is one."""
    return next((each for each in fragment.origins or () if isinstance(each, kind)), None)


def _port_slots(component: wiring.Component) -> Iterator[Slot]:
    for path, member, value in component.signature.flatten(component):
        if isinstance(signal := Value.cast(value), Signal):
            name = ".".join(map(str, path))
            kind = "input" if member.flow == wiring.In else "output"
            yield Slot(name, signal, writable=kind == "input", shape=member.shape, kind=kind)


def named_signals(
    top: Fragment, inside: Callable[[Replicated], Fragment] | None = None
) -> Iterator[Slot]:
    """Every named signal, the top's ports included. `inside` is as for `select`."""
    modules = dict(_modules(top, ""))
    components = {prefix: origin(module, wiring.Component) for prefix, module in modules.items()}
    owned = {
        prefix: {slot.name: slot for slot in _port_slots(component)}
        for prefix, component in components.items()
        if component is not None
    }
    named = {id(slot.signal) for slots in owned.values() for slot in slots.values()}
    driven = {prefix: list(_driven(module)) for prefix, module in modules.items()}
    registers = {id(signal) for each in driven.values() for signal, clocked in each if clocked}

    for prefix, fragment in modules.items():
        slots = owned.get(prefix, {})
        for signal, _ in driven[prefix]:
            if id(signal) not in named and signal.name[:1] not in ("", "$"):
                named.add(id(signal))
                name = _unique(signal.name.replace("__", "."), slots)
                slots[name] = Slot(name, signal)
        owner = type(components[prefix]) if prefix in owned else None
        for name, slot in slots.items():
            kind = "register" if id(slot.signal) in registers else slot.kind
            yield slot._replace(
                name=prefix + name, writable=False, kind=kind, owner=owner, local=name
            )

        if inside and (array := origin(fragment, Replicated)) is not None:
            unit = list(named_signals(inside(array), inside))
            for copy in range(array.count):
                for slot in unit:
                    name = f"{prefix}{array.name}{copy}.{slot.name}"
                    yield slot._replace(name=name, copies=((array, copy), *slot.copies))


def arrays(top: Fragment) -> Iterator[tuple[str, Replicated]]:
    """Each `Replicated` whose copies its platform kept out, with their name less their numbers."""
    for prefix, fragment in _modules(top, ""):
        array = origin(fragment, Replicated)
        if array and not any(type(child) is Fragment for child, _, _ in fragment.subfragments):
            yield prefix + array.name, array


def memories(top: Fragment) -> Iterator[tuple[str, MemoryData]]:
    return ((name, memory_data(memory)) for name, memory in _memories(top))


def row_slot(name: str, memory: MemoryData) -> Slot:
    """A slot with the shape of a memory's rows."""
    return Slot(name, Value.cast(Signal(memory.shape, name="")), shape=memory.shape, kind="memory")


def _memories(top: Fragment) -> Iterator[tuple[str, MemoryInstance]]:
    for prefix, fragment in _modules(top, ""):
        for position, (child, name, _) in enumerate(fragment.subfragments):
            if isinstance(child, MemoryInstance) and memory_data(child).depth:
                yield f"{prefix}{name or f'unnamed{position}'}", child


def _rows(
    top: Fragment, watch: list[str], inside: Callable[[Replicated], Fragment] | None
) -> Iterator[Slot]:
    """The rows of the memories that the globs name."""
    globs = globs_of(watch)
    shared: dict[tuple[MemoryInstance, int], Slot] = {}

    def below(fragment: Fragment, prefix: str, copies: Copies) -> Iterator[Slot]:
        for name, memory in _memories(fragment):
            for row in rows_named(globs, prefix + name, memory_data(memory).depth):
                if (key := (memory, row)) not in shared:
                    shared[key] = row_slot("", memory_data(memory))
                yield shared[key]._replace(name=f"{prefix}{name}.{row}", copies=copies, row=key)
        for stem, array in arrays(fragment):
            for copy in range(array.count):
                scope = f"{prefix}{stem}{copy}."
                if inside and any(glob.may_match_below(scope) for glob in globs):
                    yield from below(inside(array), scope, (*copies, (array, copy)))

    return islice(below(top, "", ()), MAX_VISIBLE + 1)


def _modules(fragment: Fragment, prefix: str) -> Iterator[tuple[str, Fragment]]:
    yield prefix, fragment
    if origin(fragment, Sram) is None:
        for position, (child, name, _) in enumerate(fragment.subfragments):
            if type(child) is Fragment:
                yield from _modules(child, f"{prefix}{name or f'unnamed{position}'}.")


def _driven(fragment: Fragment) -> Iterator[tuple[Signal, bool]]:
    """Each signal that a module drives, and whether it does so at the clock edge."""
    if origin(fragment, Sram) is not None:
        return  # its inside depends on the platform
    for domain, statements in fragment.statements.items():
        yield from ((s, domain != "comb") for s in assigned(statements) if isinstance(s, Signal))
    for child, _, _ in fragment.subfragments:
        if isinstance(child, MemoryInstance):
            yield from ((signal, domain != "comb") for signal, domain in read_signals(child))


def _unique(name: str, taken: Mapping[str, Any]) -> str:
    candidate, repeats = name, 0
    while candidate in taken:
        repeats += 1
        candidate = f"{name}${repeats}"
    return candidate


def fields(slot: Slot) -> Iterator[Probe]:
    """A signal and its fields, named relative to it."""
    return fields_of(slot.signal, slot.shape)
