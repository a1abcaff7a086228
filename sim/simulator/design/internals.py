"""Every private name of Amaranth that the simulator uses. A new Amaranth needs changes here first.

Amaranth 0.5 has no public way to reach a netlist, the processes of its simulator or the inside of
an elaborated design. No other module may import or touch a name of Amaranth's that starts with `_`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amaranth.hdl import Const, Elaboratable, Format, MemoryData, Signal, Value
from amaranth.hdl import _nir as nir
from amaranth.hdl._ast import (
    Assign,
    Concat,
    Operator,
    Part,
    Property,
    Slice,
    Switch,
    SwitchValue,
)
from amaranth.hdl._ir import NetlistEmitter, PortDirection, build_netlist
from amaranth.hdl._mem import MemoryInstance
from amaranth.sim._pyeval import eval_assign, eval_value
from amaranth.sim._pyrtl import _FragmentCompiler, _RHSValueCompiler
from amaranth.sim.pysim import _PyEngineState as EngineState
from amaranth.utils import ceil_log2

__all__ = [
    "Assign",
    "Concat",
    "EngineState",
    "FragmentCompiler",
    "MemoryInstance",
    "NetlistEmitter",
    "Operator",
    "Part",
    "PortDirection",
    "Property",
    "Slice",
    "Switch",
    "SwitchValue",
    "assigned",
    "build_netlist",
    "eval_assign",
    "eval_value",
    "exempt_from_reset",
    "format_of",
    "formatted_fields",
    "formatted_value",
    "formatted_variants",
    "initial_rows",
    "mark_used",
    "memory_data",
    "memory_parts",
    "message_chunks",
    "nir",
    "read_signals",
    "tap_row",
]


class FragmentCompiler(_FragmentCompiler):
    """Amaranth's, but a `bit_select` past the top reads zeros or the sign, as its netlist does.

    Amaranth's own reads whatever Python holds there: ones above `~x` or `x.as_unsigned()`.
    """

    def __call__(self, fragment: Any) -> Any:
        leaky = _RHSValueCompiler.on_Part

        def on_part(compiler: Any, part: Part) -> str:
            base = part.value
            exact = base if isinstance(base, Signal) else base | Const(0, 0)  # operands are trimmed
            return leaky(compiler, Part(exact, part.offset, part.width, part.stride))

        _RHSValueCompiler.on_Part = on_part  # it makes its own compilers, so no subclass would do
        try:
            return super().__call__(fragment)
        finally:
            _RHSValueCompiler.on_Part = leaky


def assigned(statements: Any) -> list[Value]:
    """The signals that statements assign to, with any `ClockSignal` or `ResetSignal`."""
    return list(statements._lhs_signals())


def mark_used(part: Elaboratable) -> None:
    """Spares a part that is never elaborated Amaranth's warning."""
    part._MustUse__used = True


def exempt_from_reset(signal: Signal) -> None:
    signal._reset_less = True


def memory_data(memory: MemoryInstance) -> MemoryData:
    return memory._data


class MemoryPort(NamedTuple):
    domain: str
    address: Value
    data: Value
    enable: Value
    transparent_for: tuple[int, ...]  # the write ports whose data a read port sees at once


def memory_parts(memory: MemoryInstance) -> tuple[dict, list[MemoryPort], list[MemoryPort]]:
    """A memory's attributes, its write ports and its read ports."""
    writes = [MemoryPort(p._domain, p._addr, p._data, p._en, ()) for p in memory._write_ports]
    reads = [
        MemoryPort(p._domain, p._addr, p._data, p._en, p._transparent_for)
        for p in memory._read_ports
    ]
    return memory._attrs, writes, reads


def message_chunks(message: Format | None) -> Iterator[str | tuple[Value, dict[str, Any]]]:
    """The text of a `Print` or an `Assert`, and its values with their parsed formats."""
    for chunk in () if message is None else message._chunks:
        if isinstance(chunk, str):
            yield chunk
        else:
            yield chunk[0], Format._parse_format_spec(chunk[1], chunk[0].shape())


def initial_rows(memory: MemoryData) -> list[int]:
    return list(map(int, memory.init._raw))


def read_signals(memory: MemoryInstance) -> Iterator[tuple[Signal, str]]:
    """The signals that a memory's read ports drive, each with its domain."""
    for port in memory._read_ports:
        yield from ((signal, port._domain) for signal in port._data._lhs_signals())


def tap_row(memory: MemoryInstance, row: int, signal: Signal) -> None:
    """Adds a read port through which `signal` always shows one row."""
    address = Const(row, ceil_log2(memory._data.depth))
    memory.read_port(domain="comb", addr=address, data=signal, en=Const(1), transparent_for=())


def format_of(signal: Signal) -> Any:
    """All that a signal remembers of its layout: a `Format`, or one of its nested classes."""
    return signal._format


def formatted_value(form: Any) -> Value:
    return form._chunks[0][0] if isinstance(form, Format) else form._value


def formatted_fields(form: Format.Struct | Format.Array) -> list[tuple[str | int, Any]]:
    parts = form._fields
    return list(parts.items() if isinstance(parts, dict) else enumerate(parts))


def formatted_variants(form: Format.Enum) -> dict[int, str]:
    return form._variants
