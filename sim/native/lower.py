"""Turns a definition into a unit: its ports, registers and memories, and the writes to them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from amaranth.hdl import _nir

from ...hdl.errors import InputError
from ...hdl.replicate import Replicated
from ..signals import RESET, Slot
from .bits import Bits, resized
from .graph import Literal, Node, literals, walk
from .logic import Logic
from .netlist import Definition, nets_of, place, segments
from .storage import WORD, Array, Port, Word, chunks, ones
from .unit import Check, Phase, Unit, Write, cone

__all__ = ["lower"]

_FEWEST_LANES = 4  # fewer copies are faster one at a time
_STATEFUL = (
    _nir.FlipFlop,
    _nir.SyncReadPort,
    _nir.SyncWritePort,
    _nir.Instance,
    _nir.SyncProperty,
    _nir.AsyncProperty,
)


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
            unit = _Lowering(definition, watched, array, name, varying).unit
            writes = [effect for effect in unit.effects if isinstance(effect, Write)]
            found = {w.word.array.name for w in writes if any(arg.varying for arg in w.args)}
            if found <= varying:
                break
            varying |= found
        if _fits_lanes(unit):
            return unit
    return _Lowering(definition, watched, array, name, None).unit


def _fits_lanes(unit: Unit) -> bool:
    """Lanes move in step: they share their memory addresses, and pass or fail checks together."""
    per_lane = [node.args[0] for node in cone(unit.effects) if node.op == "load" and node.args]
    for effect in unit.effects:
        if isinstance(effect, Write):
            per_lane += [effect.row] if effect.row else []
        else:
            per_lane += [*effect.args, *(bit for bit, _ in effect.guard)]
    return not any(node.varying for node in per_lane)


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:40]


class _Lowering:
    """`varying` names the arrays with a value for each lane, or is None for a scalar unit."""

    def __init__(
        self,
        definition: Definition,
        watched: Sequence[Slot],
        array: Replicated | None,
        name: str,
        varying: set[str] | None,
    ) -> None:
        self.definition = definition
        self.unit = Unit(name, array.count if array else 1, varying is not None, array)
        self.logic = Logic(definition)
        self.graph, self.operators = self.logic.graph, self.logic.operators
        self._varying = varying or set()
        self._registers: dict[int, list[Word]] = {}
        self._children: dict[int, Unit] = {}
        self._names = {nets[0]: s.name for s, nets in definition.netlist.signals.items() if nets}

        outputs = self._declare_ports(array, watched)
        for index, cell in enumerate(definition.cells):
            self._declare(index, cell, watched)

        stateful = [(i, c) for i, c in enumerate(definition.cells) if isinstance(c, _STATEFUL)]
        roots = [net for _, cell in stateful for net in cell.input_nets()]
        try:
            for piece in definition.needed(roots + [n for _, nets, _ in outputs for n in nets]):
                self.logic.translate(piece)
            for index, cell in stateful:
                self._update(index, cell)
            for port, nets, phase in outputs:
                self._write_words(port.inner, self.logic.bits(nets), phase)
        except KeyError as error:
            if error.args != (definition.clock,):
                raise
            raise InputError("the native engine cannot translate a clock used as data") from None

    def _declare_ports(
        self, array: Replicated | None, watched: Sequence[Slot]
    ) -> list[tuple[Port, list[int], Phase]]:
        """Returns what the unit must write to its outputs."""
        unit, outputs = self.unit, []

        def add(name: str, width: int, *, shared: bool = False) -> Port:
            name = f"p{len(unit.ports) + len(unit.watched)}_{_identifier(name)}"
            count, vector = (1, False) if shared else (unit.count, unit.vector)
            port = Port(unit.name, name, width, count, vector=vector)
            unit.shared.update(port.arrays if shared else ())
            return port

        for name, signal, inward in self.definition.ports:
            shared = array is None or name == RESET or name in array.shared
            port = unit.ports[name] = add(name, len(signal), shared=shared)
            nets = self.definition.nets(signal)
            if inward:
                self.logic.drive(nets, [b for word in port.inner for b in self.logic.load(word)])
            else:
                outputs.append((port, nets, Phase.OUTPUT))
        for slot in watched:
            if not slot.copies and id(slot.signal) not in unit.watched:
                port = unit.watched[id(slot.signal)] = add(slot.signal.name, len(slot.signal))
                outputs.append((port, self.definition.nets(slot.signal), Phase.WATCH))
        return outputs

    def _declare(self, index: int, cell: Any, watched: Sequence[Slot]) -> None:
        """Makes room for a cell's state, and drives its outputs from there."""
        match cell:
            case _nir.FlipFlop() if cell.data:
                # Fields that are assigned apart are stored apart, each with its own enable.
                source = self.definition.cells[cell.data[0] >> 16]
                whole = tuple(nets_of(cell.data[0] >> 16, 0, len(cell.data))) == cell.data
                self._declare_register(index, segments(whole and source, len(cell.data)), cell.init)
            case _nir.SyncReadPort():
                self._declare_register(index, segments(None, cell.width), 0)
            case _nir.Memory():
                rows = 1 << max(cell.depth - 1, 0).bit_length()  # addresses past the end read 0
                spans = chunks(cell.width)
                array = self._array(f"m{index}_{cell.name}", rows, cell.width, cell.init)
                self.logic.memories[index] = [Word(array, i, len(s)) for i, s in enumerate(spans)]
            case _nir.Instance():
                self._declare_child(index, cell, watched)

    def _array(self, name: str, rows: int, width: int, init: Sequence[int]) -> Array:
        name = _identifier(name)
        array = Array(name, rows, width, init, varying=name in self._varying)
        self.unit.arrays += [array] if width else []
        return array

    def _declare_register(self, index: int, spans: list[tuple[int, int]], init: int) -> None:
        self._registers[index] = []
        label = self._names.get(nets_of(index, 0, 1)[0], "")
        for start, stop in spans:
            value = init >> start & ones(stop - start)
            array = self._array(f"r{index}_{start}_{label}", 1, stop - start, [value])
            word = Word(array, 0, array.width)
            self._registers[index].append(word)
            self.logic.drive(nets_of(index, start, stop), self.logic.load(word))

    def _declare_child(self, index: int, cell: Any, watched: Sequence[Slot]) -> None:
        array, definition = list(self.definition.units.items())[cell.parameters["unit"]]
        inside = [slot for slot in watched if slot.copies and slot.copies[0][0] is array]
        inside = [slot._replace(copies=slot.copies[1:]) for slot in inside]
        name = f"{self.unit.name}_{_identifier(array.name)}{cell.parameters['unit']}"
        child = self._children[index] = lower(definition, inside, array, name)
        self.unit.children.append(child)
        for port, (start, width) in cell.ports_o.items():
            nets = nets_of(index, start, start + width)
            for word, places in child.ports[port].outer:
                pairs = [
                    p for p in zip(places, self.logic.load(word), strict=False) if p[0] is not None
                ]
                self.logic.drive((nets[at] for at, _ in pairs), [bit for _, bit in pairs])

    def _update(self, index: int, cell: Any) -> None:
        """Adds what a cell does at the clock edge."""
        group = ".".join(self.definition.netlist.modules[cell.module_idx].name)
        match cell:
            case _nir.FlipFlop():
                words = self._registers.get(index, [])
                for word, bits in _split(words, self.logic.bits(cell.data)):
                    self._update_register(word, self.operators.word(bits), group)
            case _nir.SyncReadPort():
                self._read_memory(index, cell, group)
            case _nir.SyncWritePort():
                self._write_memory(cell, group)
            case _nir.Instance():
                self._feed(self._children[index], cell)
            case _ if cell.kind != "cover":
                self._check(cell, group)

    def _update_register(self, word: Word, value: Node, group: str) -> None:
        """Finds the register's enable: the paths through its multiplexers that do not hold it."""
        g, old = self.graph, self.graph.load(word)
        enables: dict[Node, Node] = {}
        values: dict[Node, Node] = {}

        def arms(node: Node) -> tuple[Node, ...]:
            return node.args[1:] if node.op == "mux" and not node.args[0].varying else ()

        for node in walk([value], arms):
            enables[node], values[node] = g.zero if node is old else g.one, node
            if arms(node) and not all(enables[arm] is g.one for arm in arms(node)):
                bit, a, b = node.args
                enables[node] = g.either(bit, enables[a], enables[b])
                changing = [values[arm] for arm in (a, b) if enables[arm] is not g.zero] or [old]
                values[node] = g.mux(bit, changing[0], changing[-1])
        guard = literals(enables[value])
        write = Write(phase=Phase.EDGE, group=group, guard=guard, word=word, value=values[value])
        self.unit.effects.append(write)

    def _read_memory(self, index: int, cell: Any, group: str) -> None:
        g, ops, logic = self.graph, self.operators, self.logic
        row = logic.word(cell.addr)
        data = [bit for word in logic.memories[cell.memory] for bit in logic.load(word, row)]
        for write in (self.definition.cells[port] for port in cell.transparent_for):
            hit = g.eq(row, logic.word(write.addr))
            changed = ops.bitwise(g.xor, data, logic.bits(write.data))
            merged = ops.bitwise(g.xor, data, ops.bitwise(g.and_, changed, logic.bits(write.en)))
            data = ops.select(hit, merged, data)
        for word, bits in _split(self._registers[index], data):
            value = g.mux(logic.word([cell.en]), ops.word(bits), g.load(word))
            self._update_register(word, value, group)

    def _in_range(self, port: Any) -> Node:
        depth = self.definition.cells[port.memory].depth
        return self.graph.lt(self.logic.word(port.addr), self.graph.const(depth))

    def _write_memory(self, cell: Any, group: str) -> None:
        g, ops, logic = self.graph, self.operators, self.logic
        words, row = logic.memories[cell.memory], logic.word(cell.addr)
        enables = logic.bits(cell.en)
        conditions = literals(ops.any(enables)) + literals(self._in_range(cell))
        guard: list[Literal] = [literal for literal in conditions if not literal[0].varying]
        pairs = zip(_split(words, logic.bits(cell.data)), _split(words, enables), strict=True)
        for (word, data), (_, strobes) in pairs:
            whole = len(set(enables)) == 1 and guard == conditions
            write = Write(
                phase=Phase.EDGE, group=group, guard=guard, word=word, value=ops.word(data)
            )
            write.row, write.mask = row, None if whole else ops.word(strobes)
            self.unit.effects.append(write)

    def _feed(self, child: Unit, cell: Any) -> None:
        inputs = {RESET: self.definition.nets(self.definition.reset), **cell.ports_i}
        for name, nets in inputs.items():
            bits = self.logic.bits(nets)
            for word, places in child.ports[name].outer:
                value = self.operators.word([0 if at is None else bits[at] for at in places])
                for phase in [Phase.EDGE] + [Phase.WATCH] * child.observed:
                    write = Write(phase=phase, group=f"{child.name}.{name}", word=word, value=value)
                    self.unit.effects.append(write)

    def _write_words(self, words: list[Word], bits: Bits, phase: Phase) -> None:
        for word, part in _split(words, bits):
            value = self.operators.word(part)
            self.unit.effects.append(
                Write(phase=phase, group=word.array.name, word=word, value=value)
            )

    def _check(self, cell: Any, group: str) -> None:
        kind = {"assert": "Assertion", "assume": "Assumption"}[cell.kind]
        texts, values = [f"{kind} violated{place(cell)}".replace("%", "%%")], []
        for chunk in (": ", *cell.format.chunks) if cell.format else ():
            if isinstance(chunk, str):
                texts.append(chunk.replace("%", "%%"))
                continue
            width = max(len(chunks(len(chunk.value))), 1) * WORD
            bits = resized(self.logic.bits(chunk.value), width, signed=chunk.signed)
            values += reversed(self.operators.words(bits))
            if width > WORD or chunk.format_desc.lower().endswith("x"):
                texts.append("0x%llx" + "%016llx" * (width // WORD - 1))
            else:
                texts.append("%lld" if chunk.signed else "%llu")
        guard = literals(self.logic.word([cell.en])) + literals(self.logic.word([cell.test]), False)
        self.unit.effects.append(
            Check(
                phase=Phase.EDGE,
                group=group,
                guard=guard,
                message="".join(texts),
                values=tuple(values),
            )
        )


def _split(words: list[Word], bits: Bits) -> Iterator[tuple[Word, Bits]]:
    start = 0
    for word in words:
        yield word, bits[start : start + word.width]
        start += word.width
