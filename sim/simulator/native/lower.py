"""Turns a definition into a unit: ports, state, children, and the effects of a cycle on them."""

from collections.abc import Collection, Sequence
from typing import Any

from ....hdl.replicate import Replicated
from ..design.internals import nir
from ..design.signals import RESET
from .checks import checks
from .gang import MOST_GANG_BITS, form_gang
from .graph import Graph
from .logic import Logic
from .netlist import Definition, nets_of
from .nodes import Node
from .simplify import simplify, split_writes
from .state import State, split
from .storage import HALF, NARROW, WORD, Port, Word, identifier
from .unit import Child, Face, Phase, Unit, Write, cone
from .wires import cut_input_wires, cut_wires

__all__ = ["lower"]

_FEWEST_COPIES = 4  # in a vector: fewer are faster one at a time
_WORTH_CUTTING = 0.8  # of the work, which narrower elements may leave
_PROPERTIES = (nir.SyncProperty, nir.AsyncProperty)
_SINKS = (nir.FlipFlop, nir.SyncReadPort, nir.SyncWritePort, nir.Instance, *_PROPERTIES)


def lower(
    definition: Definition,
    children: Sequence[tuple[Replicated, Face]] = (),
    array: Replicated | None = None,
    name: str = "top",
    parents: int = 1,
) -> Unit:
    """The unit for the top of a design, or for the copies in `array`."""

    def lowered(size: int, *, vector: bool, varying: Collection[str] = ()) -> Unit:
        """With values cut into words of `size` bits."""
        graph = Graph(across=vector, size=min(size, NARROW))
        logic = Logic(definition, graph, narrow_up_to=MOST_GANG_BITS * (size < WORD))
        unit = Unit(name, array, parents, vector, logic)
        _Lowering(unit, children).run(varying)
        return unit

    def vectors(size: int) -> Unit | None:
        """State is uniform until something varying is found to be written to it."""
        varying: set[str] = set()
        while True:
            unit = lowered(size, vector=True, varying=varying)
            if (found := _varying_arrays(unit)) <= varying:
                break
            varying |= found
        if not _shares_addresses(unit):
            return None
        simplify(unit)
        return unit

    many = array is not None and array.count >= _FEWEST_COPIES
    if many and not children and (unit := vectors(WORD)):
        # A few wide values should not make every vector hold half as many copies.
        while unit.element_bits > HALF:
            narrower = vectors(unit.element_bits // 2)
            if not narrower or _work(narrower) >= _WORTH_CUTTING * _work(unit):
                break
            unit = narrower
        if unit.is_long:
            cut_input_wires(unit)
        return unit
    ganged = many and parents == 1
    unit = lowered(HALF if ganged else WORD, vector=False)
    simplify(unit)
    if ganged:
        form_gang(unit)
    else:
        cut_wires(unit)
        split_writes(unit)
    return unit


def _varying_arrays(unit: Unit) -> set[str]:
    """Those that something varying is written to, directly or by way of other state."""
    nodes, found = cone(unit.effects), set[str]()
    while True:
        varying: set[Node] = set()
        for node in nodes:
            reads = any(word.array.name in found for word in node.words)
            if node.varying or reads or not varying.isdisjoint(node.args):
                varying.add(node)
        writers = (effect for effect in unit.effects if not varying.isdisjoint(effect.roots))
        if found >= (written := {word.array.name for each in writers for word in each.writes}):
            return found
        found |= written


def _work(unit: Unit) -> int:
    """The operations of a cycle, on vectors of 256 bits."""
    vectors = -(-unit.count * unit.element_bits // 256)
    return vectors * sum(node.varying for node in cone(unit.effects))


def _shares_addresses(unit: Unit) -> bool:
    """Whether every copy reads and writes the same rows of its memories."""
    rows = [row for node in cone(unit.effects) if node.words for row in node.args]
    rows += [effect.row for effect in unit.effects if isinstance(effect, Write) and effect.row]
    return not any(row.varying for row in rows)


class _Lowering:
    def __init__(self, unit: Unit, children: Sequence[tuple[Replicated, Face]]) -> None:
        self.unit = unit
        self.children = children
        self.logic = unit.logic
        self.definition = unit.logic.definition

    def run(self, varying: Collection[str]) -> None:
        unit, logic = self.unit, self.logic
        cells = list(enumerate(self.definition.cells))
        state = State(unit, logic, varying)
        outputs = self._declare_ports()
        instances = [(index, cell) for index, cell in cells if isinstance(cell, nir.Instance)]
        unit.children = [self._declare_child(index, cell) for index, cell in instances]
        for index, _ in cells:
            state.declare(index)

        roots = [net for _, cell in cells if isinstance(cell, _SINKS) for net in cell.input_nets()]
        for piece in self.definition.needed(roots + [n for _, nets in outputs for n in nets]):
            logic.translate(piece)

        for index, cell in cells:
            state.update(index)
            if isinstance(cell, _PROPERTIES):
                unit.effects += checks(logic, cell)
        for child, (_, cell) in zip(unit.children, instances, strict=True):
            self._feed(child, cell)
        for port, nets in outputs:
            for word, bits in split(port.inner, logic.bits(nets)):
                self._write(Phase.OUTPUT, word, bits)
        for effect in unit.effects:
            effect.across = unit.vector

    def _declare_ports(self) -> list[tuple[Port, list[int]]]:
        """Returns the outputs, with their nets."""
        unit, outputs = self.unit, []
        for name, signal, inward in self.definition.ports:
            shared = unit.origin is None or name == RESET or name in unit.origin.shared
            vector = not shared and (unit.vector or len(signal) <= self.logic.narrow_up_to)
            label, count = identifier(f"p{len(unit.ports)}_{name}"), 1 if shared else unit.count
            port = Port(unit.name, label, len(signal), count, vector, unit.graph.size)
            unit.ports[name] = port
            nets = self.definition.nets(signal)
            if inward:
                self.logic.drive(nets, [b for word in port.inner for b in self.logic.load(word)])
            else:
                outputs.append((port, nets))
        return outputs

    def _declare_child(self, index: int, cell: Any) -> Child:
        array, face = self.children[cell.parameters["unit"]]
        child = Child(face.name, array, self.unit.instances, face.vector, face)
        child.ports = {name: Port(face.name, *shape) for name, shape in face.ports.items()}
        for port, (start, width) in cell.ports_o.items():
            nets = nets_of(index, start, start + width)
            for word, places in child.ports[port].outer:
                bits = zip(places, self.logic.load(word), strict=False)
                driven = {nets[at]: bit for at, bit in bits if at is not None}
                self.logic.drive(driven, list(driven.values()))
        return child

    def _feed(self, child: Child, cell: Any) -> None:
        child.feeds = {RESET: self.definition.nets(self.definition.reset), **cell.ports_i}
        for name, nets in child.feeds.items():
            bits = self.logic.bits(nets)
            for word, places in child.ports[name].outer:
                self._write(Phase.EDGE, word, [0 if at is None else bits[at] for at in places])

    def _write(self, phase: Phase, word: Word, bits: list[int]) -> None:
        group, value = f"{word.child}.{word.array.name}", self.logic.operators.word(bits)
        self.unit.effects.append(Write(phase=phase, group=group, word=word, value=value))
