"""What one module calls its nets, their fields and their values, and how it declares them."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Const

from ....hdl.doc import meaning_of
from ..design.internals import format_of
from ..design.probes import Probe, fields_of
from .names import Namespace, comment, escaped, quoted
from .scopes import Memory, Scope
from .statements import Net

__all__ = ["Symbols", "attributes", "is_named", "literal", "parameter", "selected", "vector"]


def vector(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def selected(name: str, whole: int, lsb: int, width: int) -> str:
    if width == whole:
        return name
    return f"{name}[{lsb}]" if width == 1 else f"{name}[{lsb + width - 1}:{lsb}]"


def literal(value: int, width: int) -> str:
    value &= (1 << width) - 1
    if width == 1:
        return f"1'b{value}"
    return f"{width}'d{value}" if value < 200 else f"{width}'h{value:x}"


def parameter(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 31:  # tools may cut a bare one to 32 bits
        value = Const(value)
    if isinstance(value, Const):
        bits = literal(value.value, len(value))
        return bits.replace("'", "'s") if value.shape().signed else bits
    return quoted(value) if isinstance(value, str) else str(value + 0)


def attributes(given: Mapping[str, Any]) -> str:
    return "".join(f"(* {escaped(key)} = {parameter(value)} *) " for key, value in given.items())


def is_named(net: Net) -> bool:
    return net.signal.name[:1] not in ("", "$")


class Symbols:
    """The names in one module. One that is first asked for late adds a line to `declarations`.

    `pins` are names that must be kept, and `inner` has the symbols of the scope's children.
    """

    def __init__(self, scope: Scope, pins: Mapping[str, Net], inner: Mapping[Scope, "Symbols"]):
        self.space = Namespace(outer=scope.name)
        self.declarations: list[str] = []
        self.names: dict[Net, str] = {}
        for name, net in pins.items():
            self.names.setdefault(net, self.space.keep(name))
        parts: list[Any] = [*scope.children, *scope.memories]
        self.parts: dict[Scope | Memory, str] = {p: self.space.claim(p.name) for p in parts}
        self.cells = [self.space.claim(cell.name) for cell in scope.cells]
        self._hints = dict(scope.memory_pins)
        for child in reversed(scope.children):
            leaving = {net: inner[child].names[net] for net, ins in child.ports.items() if not ins}
            named = {net: name for net, name in leaving.items() if is_named(net)} | child.declared
            self._hints |= {net: f"{child.name}_{name}" for net, name in named.items()}
        self._hints |= scope.declared
        self._fields: dict[Net, list[Probe]] = {}
        self._aliases: dict[tuple[Any, ...], str] = {}

    def add(self, net: Net) -> str:
        """Names a net that the caller will declare."""
        if net not in self.names:
            hint = self._hints.get(net) or (is_named(net) and net.signal.name)
            self.names[net] = self.space.claim(hint) if hint else self.space.invent()
        return self.names[net]

    def declaration(self, net: Net, kind: str, end: str = ";") -> str:
        meaning = " ".join(meaning_of(format_of(net.signal)).split())
        line = f"{attributes(net.signal.attrs)}{kind} {vector(net.width)}{self.add(net)}{end}"
        return "  ".join([line, *comment(meaning)])

    def name(self, net: Net) -> str:
        """Any net that has not been added is one that nothing drives."""
        if net not in self.names:
            value = literal(net.init, net.width)
            self.declarations.append(self.declaration(net, "wire", f" = {value};"))
        return self.names[net]

    def read(self, net: Net, lsb: int, width: int) -> str:
        """Some bits of a net, through a wire for the field that holds them if there is one."""
        name = self.name(net)
        field = self.field(net, lsb, width) if width < net.width else None
        if field is None or field.width == net.width:
            return selected(name, net.width, lsb, width)
        if (key := (net, field.name)) not in self._aliases:
            self._aliases[key] = alias = self.space.claim(name + field.name)
            bits = selected(name, net.width, field.lsb, field.width)
            self.declarations.append(f"wire {vector(field.width)}{alias} = {bits};")
        return selected(self._aliases[key], field.width, lsb - field.lsb, width)

    def field(self, net: Net, lsb: int, width: int) -> Probe | None:
        """The innermost part of a net that holds some bits, but for the elements of arrays."""
        if net not in self._fields:
            found = reversed(list(fields_of(net.signal, None)))
            self._fields[net] = [f for f in found if not f.name.rpartition(".")[2].isdigit()]
        stop = lsb + width
        return next(
            (f for f in self._fields[net] if f.lsb <= lsb and stop <= f.lsb + f.width), None
        )

    def constant(self, value: int, width: int, like: tuple[Net, int] | None) -> str:
        """A number, by its name if the bits of a net that it is `like` are an enumeration."""
        field = like and self.field(*like, width)
        if not (like and field and field.width == width and value in dict(field.labels)):
            return literal(value, width)
        stem = field.name.rpartition(".")[2] or like[0].signal.name.rpartition("__")[2]
        hint = f"{stem}_{dict(field.labels)[value]}".upper()
        if (key := (hint, value, width)) not in self._aliases:
            self._aliases[key] = name = self.space.claim(hint)
            self.declarations.append(f"localparam {vector(width)}{name} = {literal(value, width)};")
        return self._aliases[key]
