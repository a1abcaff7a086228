"""The names of a design's signals, which are the same on every engine and in every waveform.

A port is named after its component: `chip.s_axil.awvalid`. Any other signal is named after the
module that drives it. Fields and array elements add a level: `step.weight`, `lanes.x.3`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import EnumMeta
from operator import index
from typing import Any, NamedTuple, TypeVar

from amaranth.hdl import Format, Fragment, MemoryData, ShapeLike, Signal, Value
from amaranth.hdl._ast import Slice
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib import data, wiring

from ....hdl.doc import meaning_of, undocumented
from ....hdl.errors import InputError
from ....hdl.fp16 import Float16
from ....hdl.replicate import Replicated
from ....hdl.sram import Sram
from .globs import match

__all__ = [
    "MAX_VISIBLE",
    "RESET",
    "Probe",
    "Selection",
    "Slot",
    "arrays",
    "fields",
    "meanings",
    "memories",
    "named_signals",
    "origin",
    "ports",
    "reset_name",
    "select",
]

RESET = "sync.rst"  # the clock domain's, which is plain `rst` unless a port has that name
MAX_VISIBLE = 50_000  # signals and fields

_FLOAT16 = [(name, field.width) for name, field in Float16.as_shape()]

Kind = TypeVar("Kind")
Copies = tuple[tuple[Replicated, int], ...]


class Probe(NamedTuple):
    """A visible signal or one of its fields: some bits of an engine's slot."""

    name: str
    slot: int
    lsb: int
    width: int
    signed: bool = False
    writable: bool = False
    kind: str = "integer"  # or "float16", or "aggregate" if its fields are probes too
    labels: tuple[tuple[int, str], ...] = ()  # of an enumeration or a state machine

    @classmethod
    def from_json(cls, items: list[Any]) -> "Probe":
        *head, labels = items
        return cls._make([*head, tuple(map(tuple, labels))])

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.lsb

    def extract(self, bits: int) -> int:
        """This probe's value, given its whole slot."""
        value = (bits & self.mask) >> self.lsb
        return value - (1 << self.width) if self.signed and value >> (self.width - 1) else value

    def encode(self, value: int) -> int:
        """The bits of a value, which may be given as signed or unsigned."""
        value = index(value)
        if not -(1 << self.width >> 1) <= value < 1 << self.width:
            raise InputError(f"{value} does not fit the {self.width} bits of {self.name}")
        return value & ((1 << self.width) - 1)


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
    for prefix, fragment in _modules(top, ""):
        for position, (child, name, _) in enumerate(fragment.subfragments):
            if isinstance(child, MemoryInstance) and child._data.depth:
                yield f"{prefix}{name or f'unnamed{position}'}", child._data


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
        yield from ((signal, domain != "comb") for signal in statements._lhs_signals())
    for child, _, _ in fragment.subfragments:
        if isinstance(child, MemoryInstance):
            for port in child._read_ports:
                yield from ((s, port._domain != "comb") for s in port._data._lhs_signals())


def _unique(name: str, taken: Mapping[str, Any]) -> str:
    candidate, repeats = name, 0
    while candidate in taken:
        repeats += 1
        candidate = f"{name}${repeats}"
    return candidate


def fields(slot: Slot) -> Iterator[Probe]:
    """A signal and its fields, named relative to it."""
    signal = slot.signal
    if signal.name.endswith("_state") and callable(signal.decoder):
        yield Probe("", 0, 0, len(signal), labels=tuple(_states(signal)))
    else:
        yield from (probe for probe, _ in _walk("", signal._format, signal, slot.shape))


def meanings(signal: Signal) -> dict[str, str]:
    """What `Doc` says of a signal and of its fields, by the names that `fields` gives."""
    return {probe.name: meaning for probe, meaning in _walk("", signal._format, signal, None)}


def _walk(
    name: str, form: Any, value: Value, shape: Any, meaning: str = ""
) -> Iterator[tuple[Probe, str]]:
    """A signal remembers its layout only as a format, which omits plain enumerations' names."""
    probe = Probe(name, 0, _offset(value), len(value), value.shape().signed)
    meaning, shape = meaning_of(form) or meaning, undocumented(shape)
    if isinstance(form, Format.Enum):
        yield probe._replace(labels=tuple(form._variants.items())), meaning
    elif isinstance(shape, EnumMeta):
        members: list[Any] = list(shape)
        labels = tuple((int(each.value), each.name) for each in members)
        yield probe._replace(labels=labels), meaning
    elif isinstance(form, Format.Struct | Format.Array):
        parts = form._fields
        members = list(parts.items() if isinstance(parts, dict) else enumerate(parts))
        if [(key, len(_formatted(field))) for key, field in members] == _FLOAT16:
            yield probe._replace(kind="float16"), meaning
            return
        yield probe._replace(kind="aggregate"), meaning
        shapes = {} if shape is None else {str(key): f.shape for key, f in data.Layout.cast(shape)}
        shared = meaning if isinstance(form, Format.Array) else ""  # by the elements
        for key, field in members:
            yield from _walk(
                f"{name}.{key}", field, _formatted(field), shapes.get(str(key)), shared
            )
    else:
        yield probe, meaning


def _formatted(form: Any) -> Value:
    return form._chunks[0][0] if isinstance(form, Format) else form._value


def _offset(value: Value) -> int:
    if isinstance(value, Signal):
        return 0
    if isinstance(value, Slice):
        return value.start + _offset(value.value)
    return _offset(value.operands[0])  # a change of signedness


def _states(signal: Signal) -> Iterator[tuple[int, str]]:
    for code in range(1 << len(signal)):
        try:
            yield code, signal.decoder(code).rpartition("/")[0]
        except KeyError:
            return
