"""Amaranth's netlist of one unit, in which an instance stands for each `Replicated`."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import compress, pairwise
from typing import Any, NamedTuple

from amaranth.hdl import Fragment, Instance, MemoryData, Module, Signal
from amaranth.lib import wiring

from ....hdl.errors import InputError
from ....hdl.replicate import Replicated
from ..design.clocking import Clock
from ..design.internals import NetlistEmitter, PortDirection, Slice, memory_data, nir
from ..design.signals import RESET, ports
from .nodes import walk
from .storage import WORD

__all__ = ["Definition", "Piece", "fields", "nets_of", "place", "stand_in"]

_REPLICATED = "anesim$replicated"
_COMBINATIONAL = (
    nir.Operator,
    nir.Part,
    nir.Matches,
    nir.PriorityMatch,
    nir.AssignmentList,
    nir.AsyncReadPort,
)
_REFUSED = {
    nir.AsyncPrint: "Print",
    nir.SyncPrint: "Print",
    nir.AnyValue: "AnyConst or AnySeq",
    nir.Initial: "Initial",
    nir.IOBuffer: "an I/O buffer",
}
_BITWISE = ("~", "&", "|", "^", "m")
_UPWARD = ("+", "-", "*", "<<")  # high bits of their operands never affect low bits of the result


class Piece(NamedTuple):
    """Some adjacent output bits of a combinational cell, which are computed together."""

    cell: int
    start: int
    stop: int

    @property
    def nets(self) -> range:
        return nets_of(self.cell, self.start, self.stop)

    def words(self, size: int = WORD) -> list["Piece"]:
        starts = range(self.start, self.stop, size)
        return [Piece(self.cell, start, min(start + size, self.stop)) for start in starts]


def nets_of(cell: int, start: int, stop: int) -> range:
    """The numbers by which the netlist knows a cell's output bits."""
    return range((cell << 16) + start, (cell << 16) + stop)


def fields(cell: Any, width: int) -> list[tuple[int, int]]:
    """Cuts a value wherever an assignment to it starts or stops."""
    cuts = {0, width}
    for assignment in getattr(cell, "assignments", ()):
        cuts |= {assignment.start, min(assignment.start + len(assignment.value), width)}
    return list(pairwise(sorted(cuts)))


def place(origin: Any) -> str:
    """Where in the Python source a cell or a signal was made, as the end of a sentence."""
    return " at {}:{}".format(*origin.src_loc) if origin.src_loc else ""


class _Netlist(nir.Netlist):
    """A chip has a million nets, so none of this runs a line of Python for each."""

    def add_value_cell(self, width: int, cell: Any) -> Any:
        if width > 1 << 16:
            raise InputError(f"a value of {width} bits is too wide for a netlist{place(cell)}")
        return nir.Value(map(nir.Net, nets_of(self.add_cell(cell), 0, width)))

    def resolve_value(self, value: Any) -> Any:
        return tuple(map(self.connections.get, value, value))

    def resolve_net(self, net: Any) -> Any:
        return self.connections.get(net, net)

    def resolve_all_nets(self) -> None:
        """Follows wires to their drivers, twice as far in each round."""
        wires = list(self.connections)
        for _ in range(len(wires).bit_length() + 1):
            drivers = self.resolve_value(self.resolve_value(wires))
            self.connections.update(zip(wires, drivers, strict=True))
            wires = list(compress(wires, map((0).__gt__, drivers)))
        if wires:
            signal, _ = self.late_to_signal[self.connections[wires[0]]]
            raise InputError(f"the design has a combinational loop{place(signal)}")
        super().resolve_all_nets()


@contextmanager
def _unchecked_values() -> Iterator[None]:
    """Amaranth checks the type of each net whenever it copies a value, which takes seconds."""

    def new(cls: type, nets: Any = ()) -> Any:
        return tuple.__new__(cls, (nets,) if isinstance(nets, int) else nets)

    checked, nir.Value.__new__ = vars(nir.Value)["__new__"], staticmethod(new)
    try:
        yield
    finally:
        nir.Value.__new__ = checked


class _Emitter(NetlistEmitter):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.memory_cells: dict[MemoryData, int] = {}

    def emit_memory(self, module_idx: int, fragment: Any, name: str) -> int:
        cell = self.memory_cells[memory_data(fragment)] = super().emit_memory(
            module_idx, fragment, name
        )
        return cell

    def emit_signal_fields(self) -> None:
        """Only Amaranth's back ends need the fields of each signal, and they take long to list."""

    def emit_rhs(self, module_idx: int, value: Any) -> tuple[Any, bool]:
        """Takes a field straight from its signal, without copying the structures around it."""
        start, whole = 0, value
        while isinstance(whole, Slice):
            start, whole = start + whole.start, whole.value
        nets, signed = super().emit_rhs(module_idx, whole)
        return (nets, signed) if whole is value else (nets[start : start + len(value)], False)


def stand_in(array: Replicated, number: int) -> Module:
    """What takes the place of a unit's copies in the definition around them."""
    pins = [("i" if inward else "o", name, signal) for name, signal, inward in ports(array)]
    m = Module()
    m.submodules += Instance(_REPLICATED, ("p", "unit", number), *pins)
    return m


class Definition:
    """One component, elaborated once, however many copies of it there are."""

    def __init__(self, component: wiring.Component, fragment: Fragment, domain: Clock) -> None:
        self.fragment = fragment
        self.reset = domain.rst
        self.ports = [(RESET, self.reset, True), *ports(component)]

        direction = {True: PortDirection.Input, False: PortDirection.Output}
        pins = [(f"port {name}", signal, direction[inward]) for name, signal, inward in self.ports]
        design = self.fragment.prepare([*pins, ("clk", domain.clk, direction[True])])
        self.netlist = _Netlist()
        emitter = _Emitter(self.netlist, design)
        with _unchecked_values():
            emitter.emit_fragment(design.fragment, None)
        self.memories = emitter.memory_cells
        self.cells = self.netlist.cells
        self._inputs: dict[Piece, list[int]] = {}
        self.widths: dict[int, int] = {}  # of the combinational cells
        self._owner: dict[int, Piece] = {}
        self.netlist.resolve_all_nets()
        [self.clock] = self.nets(domain.clk)
        self._refuse_unknown_cells()
        self.pieces = self._sorted_pieces()

    def nets(self, signal: Signal) -> list[int]:
        if signal in self.netlist.signals:
            return list(self.netlist.signals[signal])
        return [signal.init >> bit & 1 for bit in range(len(signal))]  # nothing uses or drives it

    def module_of(self, cell: Any) -> str:
        return ".".join(self.netlist.modules[cell.module_idx].name)

    def needed(self, roots: list[int]) -> list[Piece]:
        """The pieces behind some nets, in order, less any high bits that nothing uses."""
        used, kept = set(roots), []
        for piece in reversed(self.pieces):
            top = next((net for net in reversed(piece.nets) if net in used), None)
            if top is None:
                continue
            cell = self.cells[piece.cell]
            narrow = piece._replace(stop=piece.start + top - piece.nets.start + 1)
            if not isinstance(cell, nir.Operator) or cell.operator in _BITWISE + _UPWARD:
                piece = narrow
            used.update(self.inputs(piece))
            kept.append(piece)
        return kept[::-1]

    def operands(self, piece: Piece) -> list[Any]:
        """The parts of an operator's inputs that a piece of it reads."""
        cell = self.cells[piece.cell]
        if cell.operator not in _BITWISE + _UPWARD:
            return list(cell.inputs)
        whole = {"m": 0, "<<": 1}.get(cell.operator)  # a condition or an amount
        return [
            value if index == whole else value[piece.start : piece.stop]
            for index, value in enumerate(cell.inputs)
        ]

    def assignments(self, piece: Piece) -> list[tuple[int, tuple[int, ...]]]:
        """The condition and the value of each assignment to a piece, the default first."""
        cell = self.cells[piece.cell]
        whole = [(1, 0, cell.default), *((a.cond, a.start, a.value) for a in cell.assignments)]
        return [
            (condition, value[piece.start - start : piece.stop - start])
            for condition, start, value in whole
            if start <= piece.start < start + len(value)
        ]

    def inputs(self, piece: Piece) -> list[int]:
        if piece not in self._inputs:
            cell = self.cells[piece.cell]
            if isinstance(cell, nir.Operator):
                nets = [net for value in self.operands(piece) for net in value]
            elif isinstance(cell, nir.AssignmentList):
                nets = [net for when, value in self.assignments(piece) for net in (when, *value)]
            elif isinstance(cell, nir.PriorityMatch):
                nets = [cell.en, *cell.inputs[: piece.stop]]
            else:
                nets = list(cell.input_nets())
            self._inputs[piece] = nets
        return self._inputs[piece]

    def _sources(self, nets: list[int]) -> list[Piece]:
        return sorted(set(filter(None, map(self._owner.get, nets))))

    def _sorted_pieces(self) -> list[Piece]:
        pieces = [piece for index in range(len(self.cells)) for piece in self._cut(index)]
        while True:
            self._owner = {net: piece for piece in pieces for net in piece.nets}
            graph = {piece: self._sources(self.inputs(piece)) for piece in pieces}
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                # Words can depend on each other though their bits do not, as in a carry chain.
                loop = {p for p in error.args[1] if len(p.nets) > 1 and self._bitwise(p.cell)}
                if not loop:
                    where = place(self.cells[error.args[1][0].cell])
                    raise InputError(f"the design has a combinational loop{where}") from None
                bits = (Piece(c, bit, bit + 1) for c, *span in sorted(loop) for bit in range(*span))
                pieces = [*(piece for piece in pieces if piece not in loop), *bits]

    def _bitwise(self, index: int) -> bool:
        cell = self.cells[index]
        return isinstance(cell, nir.AssignmentList) or getattr(cell, "operator", "") in _BITWISE

    def _cut(self, index: int) -> list[Piece]:
        cell = self.cells[index]
        if not isinstance(cell, _COMBINATIONAL):
            return []
        width = self.widths[index] = len(cell.output_nets(index))
        if isinstance(cell, nir.PriorityMatch):
            return [Piece(index, bit, bit + 1) for bit in range(width)]
        if self._bitwise(index):
            return [piece for span in fields(cell, width) for piece in Piece(index, *span).words()]
        return [Piece(index, 0, width)] if width else []

    def combinational_output(self) -> str | None:
        """The name of an output that an input reaches without passing a register."""
        inputs = {net for _, signal, inward in self.ports if inward for net in self.nets(signal)}
        for name, signal, inward in self.ports:
            if not inward:
                nets = self.nets(signal)
                cone = walk(self._sources(nets), lambda piece: self._sources(self.inputs(piece)))
                if any(not inputs.isdisjoint(each) for each in (nets, *map(self.inputs, cone))):
                    return name
        return None

    def _refuse_unknown_cells(self) -> None:
        for cell in self.cells:
            construct = _REFUSED.get(type(cell))
            if isinstance(cell, nir.Instance) and cell.type != _REPLICATED:
                construct = f"an Instance of {cell.type!r}"
            if getattr(cell, "clk", self.clock) != self.clock:
                construct = "a second clock domain"
            if construct:
                raise InputError(f"the native engine cannot translate {construct}{place(cell)}")
