"""How to read the bits of a signal: its fields, their signs, and the names of their values."""

from collections.abc import Iterator
from enum import EnumMeta
from operator import index
from typing import Any, NamedTuple

import numpy as np
from amaranth.hdl import Format, Module, ShapeLike, Signal, Value
from amaranth.lib import data

from ....hdl.doc import meaning_of, undocumented
from ....hdl.errors import InputError
from ....hdl.fp16 import Float16
from .internals import Slice, format_of, formatted_fields, formatted_value, formatted_variants

__all__ = ["Probe", "fields_of", "is_fsm", "meanings"]

_FLOAT16 = [(name, field.width) for name, field in Float16.as_shape()]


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

    def encode(self, value: int | float | str) -> int:
        """The bits of an integer, signed or not, of a Float16's number, or of a state's name."""
        if isinstance(value, str):
            value = self._named(value)
        elif isinstance(value, float):
            value = self._half(value)
        value = index(value)
        if not -(1 << self.width >> 1) <= value < 1 << self.width:
            raise InputError(f"{value} does not fit the {self.width} bits of {self.name}")
        return value & ((1 << self.width) - 1)

    def _named(self, name: str) -> int:
        values = {label: value for value, label in self.labels}
        if name not in values:
            known = f"choose from {', '.join(values)}" if values else "give a number"
            raise InputError(f"no value of {self.name} is named {name!r}; {known}")
        return values[name]

    def _half(self, number: float) -> int:
        if self.kind != "float16":
            raise InputError(f"{self.name} is not a Float16, so it cannot be {number}")
        return int(np.float16(number).view(np.uint16))


def is_fsm(value: Value) -> bool:
    """Whether it is the state of an `FSM`, which Amaranth marks only by the decoder it gives it."""
    decoder = value.decoder if isinstance(value, Signal) else None
    return getattr(decoder, "__module__", None) == Module.__module__


def fields_of(signal: Signal, shape: ShapeLike | None) -> Iterator[Probe]:
    """A signal and its fields, named relative to it. `shape` is as declared, if that is known."""
    if is_fsm(signal):
        yield Probe("", 0, 0, len(signal), labels=tuple(_states(signal)))
    else:
        yield from (probe for probe, _ in _walk("", format_of(signal), signal, shape))


def meanings(signal: Signal) -> dict[str, str]:
    """What `Doc` says of a signal and of its fields, by the names that `fields` gives."""
    return {probe.name: meaning for probe, meaning in _walk("", format_of(signal), signal, None)}


def _walk(
    name: str, form: Any, value: Value, shape: Any, meaning: str = ""
) -> Iterator[tuple[Probe, str]]:
    """A signal remembers its layout only as a format, which omits plain enumerations' names."""
    probe = Probe(name, 0, _offset(value), len(value), value.shape().signed)
    meaning, shape = meaning_of(form) or meaning, undocumented(shape)
    if isinstance(form, Format.Enum):
        yield probe._replace(labels=tuple(formatted_variants(form).items())), meaning
    elif isinstance(shape, EnumMeta):
        variants: list[Any] = list(shape)
        labels = tuple((int(each.value), each.name) for each in variants)
        yield probe._replace(labels=labels), meaning
    elif isinstance(form, Format.Struct | Format.Array):
        members = formatted_fields(form)
        if [(key, len(formatted_value(field))) for key, field in members] == _FLOAT16:
            yield probe._replace(kind="float16"), meaning
            return
        yield probe._replace(kind="aggregate"), meaning
        shapes = {} if shape is None else {str(key): f.shape for key, f in data.Layout.cast(shape)}
        shared = meaning if isinstance(form, Format.Array) else ""  # by the elements
        for key, field in members:
            yield from _walk(
                f"{name}.{key}", field, formatted_value(field), shapes.get(str(key)), shared
            )
    else:
        yield probe, meaning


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
