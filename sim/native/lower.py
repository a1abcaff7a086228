"""Turns a definition into a unit: ports, state, children, and the effects of a cycle on them."""

from collections.abc import Collection, Sequence
from typing import Any

from amaranth.hdl import _nir

from ...hdl.replicate import Replicated
from ..harness.signals import RESET, Slot
from .checks import checks
from .logic import Logic
from .netlist import Definition, nets_of
from .state import State, split
from .storage import Port, Word, identifier
from .unit import Phase, Unit, Write, cone
from .wires import cut_wires

__all__ = ["lower"]

_FEWEST_LANES = 4  # fewer copies are faster one at a time
_PROPERTIES = (_nir.SyncProperty, _nir.AsyncProperty)
_SINKS = (_nir.FlipFlop, _nir.SyncReadPort, _nir.SyncWritePort, _nir.Instance, *_PROPERTIES)


def lower(
    definition: Definition,
    watched: Sequence[Slot],
    array: Replicated | None = None,
    name: str = "top",
) -> Unit:
    """The unit for the top of a design, or for the copies in `array`."""
    if array is not None and array.count >= _FEWEST_LANES and not definition.units:
        # State is uniform until something varying is found to be written to it.
        varying: set[str] = set()
        while True:
            unit = Unit(name, array, vector=True)
            _Lowering(unit, definition, watched).run(varying)
            writers = (e for e in unit.effects if any(arg.varying for arg in e.args))
            found = {word.array.name for effect in writers for word in effect.writes}
            if found <= varying:
                break
            varying |= found
        if _fits_lanes(unit):
            return unit
    unit = Unit(name, array, vector=False)
    _Lowering(unit, definition, watched).run(varying=())
    cut_wires(unit)
    return unit


def _fits_lanes(unit: Unit) -> bool:
    """Lanes move in step: they share their memory addresses, and pass or fail checks together."""
    shared = [row for node in cone(unit.effects) if node.words for row in node.args]
    for effect in unit.effects:
        if not isinstance(effect, Write):
            shared += effect.roots
        elif effect.row:
            shared.append(effect.row)
    return not any(node.varying for node in shared)


class _Lowering:
    def __init__(self, unit: Unit, definition: Definition, watched: Sequence[Slot]) -> None:
        self.unit = unit
        self.definition = definition
        self.watched = watched
        self.logic = Logic(definition, unit.graph)

    def run(self, varying: Collection[str]) -> None:
        unit, logic = self.unit, self.logic
        cells = list(enumerate(self.definition.cells))
        state = State(unit, logic, varying)
        outputs = self._declare_ports()
        instances = [(index, cell) for index, cell in cells if isinstance(cell, _nir.Instance)]
        unit.children = [self._declare_child(index, cell) for index, cell in instances]
        for index, _ in cells:
            state.declare(index)

        roots = [net for _, cell in cells if isinstance(cell, _SINKS) for net in cell.input_nets()]
        for piece in self.definition.needed(roots + [n for _, nets, _ in outputs for n in nets]):
            logic.translate(piece)

        for index, cell in cells:
            state.update(index)
            if isinstance(cell, _PROPERTIES):
                unit.effects += checks(logic, cell)
        for child, (_, cell) in zip(unit.children, instances, strict=True):
            self._feed(child, cell)
        for port, nets, phase in outputs:
            for word, bits in split(port.inner, logic.bits(nets)):
                self._write(phase, word, bits)

    def _declare_ports(self) -> list[tuple[Port, list[int], Phase]]:
        """Returns the ports that the unit must write, with their nets."""
        unit, outputs = self.unit, []

        def add(name: str, width: int, *, shared: bool = False) -> Port:
            name = identifier(f"p{len(unit.ports) + len(unit.watched)}_{name}")
            count, vector = (1, False) if shared else (unit.count, unit.vector)
            return Port(unit.name, name, width, count, vector=vector)

        for name, signal, inward in self.definition.ports:
            shared = unit.origin is None or name == RESET or name in unit.origin.shared
            port = unit.ports[name] = add(name, len(signal), shared=shared)
            nets = self.definition.nets(signal)
            if inward:
                self.logic.drive(nets, [b for word in port.inner for b in self.logic.load(word)])
            else:
                outputs.append((port, nets, Phase.OUTPUT))
        for slot in self.watched:
            if not slot.copies and id(slot.signal) not in unit.watched:
                port = unit.watched[id(slot.signal)] = add(slot.signal.name, len(slot.signal))
                outputs.append((port, self.definition.nets(slot.signal), Phase.WATCH))
        return outputs

    def _declare_child(self, index: int, cell: Any) -> Unit:
        number = cell.parameters["unit"]
        array, definition = list(self.definition.units.items())[number]
        inside = [
            slot._replace(copies=slot.copies[1:])
            for slot in self.watched
            if slot.copies and slot.copies[0][0] is array
        ]
        child = lower(
            definition, inside, array, f"{self.unit.name}_{number}{identifier(array.name)}"
        )
        for port, (start, width) in cell.ports_o.items():
            nets = nets_of(index, start, start + width)
            for word, places in child.ports[port].outer:
                bits = zip(places, self.logic.load(word), strict=False)
                driven = {nets[at]: bit for at, bit in bits if at is not None}
                self.logic.drive(driven, list(driven.values()))
        return child

    def _feed(self, child: Unit, cell: Any) -> None:
        inputs = {RESET: self.definition.nets(self.definition.reset), **cell.ports_i}
        for name, nets in inputs.items():
            bits = self.logic.bits(nets)
            for phase in [Phase.EDGE] + [Phase.WATCH] * child.observed:
                for word, places in child.ports[name].outer:
                    self._write(phase, word, [0 if at is None else bits[at] for at in places])

    def _write(self, phase: Phase, word: Word, bits: list[int]) -> None:
        group, value = f"{word.child}.{word.array.name}", self.logic.operators.word(bits)
        self.unit.effects.append(Write(phase=phase, group=group, word=word, value=value))
