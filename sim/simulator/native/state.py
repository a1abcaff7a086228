"""Registers and memories: their storage, and the writes that update it."""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any

from ..design.internals import nir
from .bits import Bits
from .gang import MOST_GANG_ROWS
from .logic import Logic
from .netlist import Piece, fields, nets_of
from .nodes import Literal, Node, literals, walk
from .storage import WORD, Array, Word, chunks, identifier, ones
from .unit import Phase, Unit, Write

__all__ = ["State", "split"]


def split(words: Sequence[Word], bits: Bits) -> Iterator[tuple[Word, Bits]]:
    start = 0
    for word in words:
        yield word, bits[start : start + word.width]
        start += word.width


class State:
    """Adds a definition's state to a unit. `varying` names the arrays that differ by lane."""

    def __init__(self, unit: Unit, logic: Logic, varying: Collection[str]) -> None:
        self.unit = unit
        self.logic = logic
        self.graph, self.operators = logic.graph, logic.operators
        self._cells = logic.definition.cells
        self._varying = varying
        self._registers: dict[int, list[Word]] = {}
        signals = logic.definition.netlist.signals.items()
        self._names = {nets[0]: signal.name for signal, nets in signals if nets}

    def declare(self, index: int) -> None:
        """Makes room for a cell's state, if it has any, and drives its outputs from there."""
        match cell := self._cells[index]:
            case nir.FlipFlop():
                # Fields that are assigned apart are stored apart, each with its own enable.
                source = self._assignment_list(cell)
                spans = fields(source and self._cells[source], len(cell.data))
                self._declare_register(index, spans, cell.init)
            case nir.SyncReadPort():
                self._declare_register(index, [(0, cell.width)], 0)
            case nir.Memory():
                rows = 1 << max(cell.depth - 1, 0).bit_length()  # addresses past the end read 0
                name = f"m{index}_{cell.name}"
                self.logic.memories[index] = self._allocate(name, rows, cell.width, cell.init)

    def update(self, index: int) -> None:
        """Adds the writes that a cell makes at the clock edge, if any."""
        match cell := self._cells[index]:
            case nir.FlipFlop():
                self._update_flip_flop(index, cell)
            case nir.SyncReadPort():
                self._read_memory(index, cell)
            case nir.SyncWritePort():
                self._write_memory(cell)

    def _allocate(self, name: str, rows: int, width: int, init: Sequence[int]) -> list[Word]:
        if self.graph.size < width <= self.logic.narrow_up_to and rows <= MOST_GANG_ROWS:
            return [
                word
                for bits in chunks(width, self.graph.size)
                for word in self._allocate(
                    f"x{bits.start}_{name}", rows, len(bits), [row >> bits.start for row in init]
                )
            ]
        array = Array(identifier(name), rows, width, [row & ones(width) for row in init])
        array.varying = array.name in self._varying
        self.unit.arrays += [array] if width else []
        return [Word(array, column, len(bits)) for column, bits in enumerate(chunks(width))]

    def _declare_register(self, index: int, spans: list[tuple[int, int]], init: int) -> None:
        label = self._names.get(nets_of(index, 0, 1)[0], "")
        words = self._registers[index] = []
        for start, stop in spans:
            words += self._allocate(f"r{index}_{start}_{label}", 1, stop - start, [init >> start])
        bits = [bit for word in words for bit in self.logic.load(word)]
        self.logic.drive(nets_of(index, 0, len(bits)), bits)

    def _assignment_list(self, flip_flop: Any) -> int:
        """The cell that holds the statements for a register, or 0 if there was only one."""
        index = flip_flop.data[0] >> 16 if flip_flop.data else 0
        whole = flip_flop.data == tuple(nets_of(index, 0, len(flip_flop.data)))
        return index if whole and isinstance(self._cells[index], nir.AssignmentList) else 0

    def _update_flip_flop(self, index: int, cell: Any) -> None:
        """Resets become writes of their own, so that all else is skipped while one is held."""
        g, source, start = self.graph, self._assignment_list(cell), 0
        for word, bits in split(self._registers[index], self.logic.bits(cell.data)):
            if source:
                choices = self.logic.choices(Piece(source, start, start + word.width))
            else:
                choices = [((), self.operators.word(bits))]
            init = g.const(word.array.init[0] >> WORD * word.column & ones(word.width))
            resets: list[Node] = []
            while choices[-1][1] is init and len(choices[-1][0]) == 1:
                [(bit, value)], _ = choices[-1]
                if bit.varying:
                    break
                resets.append(bit if value else g.not_(bit))
                choices.pop()
            calm = [_literal(reset, False) for reset in resets]
            following, first = self.logic.decide(choices), len(self.unit.effects)
            self._update_register(cell, word, following, calm)
            if resets:
                self._write(cell, word, init, [_literal(reduce(g.or_, resets), True)], resets=1)
            if following.op == "add" and following.args == (g.load(word), g.one):
                for effect in self.unit.effects[first:]:  # a clock would keep its neighbours awake
                    effect.group = word.array.name
            start += word.width

    def _update_register(self, cell: Any, word: Word, value: Node, calm: list[Literal]) -> None:
        """Finds the register's enable: the paths through its multiplexers that do not hold it."""
        g, old = self.graph, self.graph.load(word)
        enables: dict[Node, Node] = {}
        values: dict[Node, Node] = {}

        def arms(node: Node) -> tuple[Node, ...]:
            return node.args[1:] if node.op == "mux" and not node.args[0].varying else ()

        for node in walk([value], arms):
            enables[node], values[node] = g.zero if node is old else g.one, node
            if not all(enables[arm] is g.one for arm in arms(node)):
                bit, a, b = node.args
                enables[node] = g.either(bit, enables[a], enables[b])
                changing = [values[arm] for arm in (a, b) if enables[arm] is not g.zero] or [old]
                values[node] = g.mux(bit, changing[0], changing[-1])
        self._write(cell, word, values[value], calm + literals(enables[value]), resets=len(calm))

    def _read_memory(self, index: int, cell: Any) -> None:
        g, ops, logic = self.graph, self.operators, self.logic
        row = logic.word(cell.addr)
        data = [bit for word in logic.memories[cell.memory] for bit in logic.load(word, row)]
        for write in (self._cells[port] for port in cell.transparent_for):
            changed = ops.bitwise(g.xor, data, logic.bits(write.data))
            merged = ops.bitwise(g.xor, data, ops.bitwise(g.and_, changed, logic.bits(write.en)))
            data = ops.select(g.eq(row, logic.word(write.addr)), merged, data)
        for word, bits in split(self._registers[index], data):
            value = g.mux(logic.word([cell.en]), ops.word(bits), g.load(word))
            self._update_register(cell, word, value, [])

    def _write_memory(self, cell: Any) -> None:
        g, ops, logic = self.graph, self.operators, self.logic
        words, row = logic.memories[cell.memory], logic.word(cell.addr)
        enables = logic.bits(cell.en)
        in_range = g.lt(row, g.const(self._cells[cell.memory].depth))
        guard = literals(ops.any(enables)) + literals(in_range)
        whole = len(set(enables)) == 1
        pairs = zip(split(words, logic.bits(cell.data)), split(words, enables), strict=True)
        for (word, data), (_, strobes) in pairs:
            mask = None if whole else ops.word(strobes)
            self._write(cell, word, ops.word(data), guard, row=row, mask=mask)

    def _write(self, cell: Any, word: Word, value: Node, guard: list[Literal], **more: Any) -> None:
        group = self.logic.definition.module_of(cell)
        write = Write(phase=Phase.EDGE, group=group, guard=guard, word=word, value=value, **more)
        self.unit.effects.append(write)


def _literal(bit: Node, value: bool) -> Literal:
    return (bit.args[0], not value) if bit.op == "not" else (bit, value)
