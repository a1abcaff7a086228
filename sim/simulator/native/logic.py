"""Translates the combinational cells of a netlist to the word-level graph."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any

from ....hdl.errors import InputError
from ..design.internals import nir
from .bits import Bits, constant_bits, resized
from .graph import Graph
from .netlist import Definition, Piece
from .nodes import Literal, Node
from .operators import Operators
from .storage import Word

__all__ = ["Choice", "Logic"]

Choice = tuple[Sequence[Literal], Node]  # a value, and the conditions for assigning it


class Logic:
    """The value of each net of a definition. Those of ports and registers are given by `drive`.

    Values of up to `narrow_up_to` bits are computed and stored in words of the graph's `size`.
    """

    def __init__(self, definition: Definition, graph: Graph, *, narrow_up_to: int = 0) -> None:
        self.definition = definition
        self.graph = graph
        self.operators = Operators(self.graph)
        self.narrow_up_to = narrow_up_to
        self._narrow = Operators(self.graph, graph.size)
        self.memories: dict[int, list[Word]] = {}  # the columns of each, by its cell
        self._bits = {0: 0, 1: 1}
        self._translated: set[Piece] = set()
        self._paths: dict[int, tuple[Literal, ...]] = {1: ()}  # into the branches of If and Switch

    def drive(self, nets: Iterable[int], bits: Bits) -> None:
        self._bits.update(zip(nets, bits, strict=True))

    def bits(self, nets: Iterable[int]) -> Bits:
        try:
            return [self._bits[net] for net in nets]
        except KeyError as error:
            if error.args != (self.definition.clock,):
                raise
            raise InputError("the native engine cannot translate a clock used as data") from None

    def word(self, nets: Iterable[int]) -> Node:
        return self.operators.word(self.bits(nets))

    def load(self, word: Word, row: Node | None = None) -> Bits:
        return self.operators.bits(self.graph.load(word, row), word.width)

    def translate_the_rest(self) -> None:
        """Gives values to the nets that only a watcher could need."""
        for piece in self.definition.pieces:
            if piece not in self._translated:
                self.translate(piece)

    def translate(self, piece: Piece) -> None:
        """Gives a piece its value. Its inputs must have theirs."""
        cell, width = self.definition.cells[piece.cell], len(piece.nets)
        operands = getattr(cell, "inputs", ()) if isinstance(cell, nir.Operator) else ()
        operands = [cell.value] if isinstance(cell, nir.Part) else operands
        widest = max([self.definition.widths[piece.cell], *map(len, operands)])
        ops = self._narrow if widest <= self.narrow_up_to else self.operators
        self._translated.add(piece)
        match cell:
            case nir.Operator(operator="m"):
                condition, a, b = map(self.bits, self.definition.operands(piece))
                bits = ops.select(ops.word(condition), a, b)
            case nir.Operator():
                a, b, *_ = *map(self.bits, self.definition.operands(piece)), []
                bits = ops.apply(cell.operator, a, b)
            case nir.Part():
                bits = self._part(ops, cell, width)
            case nir.Matches():
                bits = ops.bits(self._matches(cell), 1)
            case nir.PriorityMatch():
                self._paths[piece.nets[0]] = self._paths[cell.en] + self._branch(cell, piece.start)
                return
            case nir.AssignmentList():
                bits = ops.join(
                    (self.decide(self.choices(p)) for p in piece.words(ops.size)), width
                )
            case _:
                row = self.word(cell.addr)
                bits = [bit for word in self.memories[cell.memory] for bit in self.load(word, row)]
        self.drive(piece.nets, bits[:width])

    def choices(self, piece: Piece) -> list[Choice]:
        """What is assigned to a piece, in order. The first has no conditions."""
        assignments = self.definition.assignments(piece)
        return [(self._paths[when], self.word(value)) for when, value in assignments]

    def decide(self, choices: list[Choice]) -> Node:
        return self._decide(choices, self.graph.zero)

    def _part(self, ops: Operators, cell: Any, width: int) -> Bits:
        size = len(cell.offset) + cell.stride.bit_length()
        index = resized(self.bits(cell.offset), size)
        offset = ops.multiply(index, constant_bits(cell.stride, size))
        value = self.bits(cell.value)
        return ops.shift_right(value, offset, width, signed=cell.value_signed)

    def _matches(self, cell: Any) -> Node:
        bits, found = self.bits(cell.value), []
        for pattern in cell.patterns:
            cared = [at for at, digit in enumerate(reversed(pattern)) if digit != "-"]
            wanted = [int(pattern[~at]) for at in cared]
            found.append(self.operators.matches([bits[at] for at in cared], wanted))
        return reduce(self.graph.or_, found, self.graph.zero)

    def _branch(self, cell: Any, index: int) -> tuple[Literal, ...]:
        """The conditions for taking one branch: it matches, and no earlier one does."""
        *earlier, own = nets = cell.inputs[: index + 1]
        taken = () if own == 1 else ((self.word([own]), True),)
        if not self._exclusive([net for net in nets if net != 1]) or 1 in earlier:
            return (*((self.word([net]), False) for net in earlier), *taken)
        if own != 1 or not earlier:
            return taken
        return ((reduce(self.graph.or_, (self.word([net]) for net in earlier)), False),)

    def _exclusive(self, nets: list[int]) -> bool:
        """Whether these are the cases of a plain Switch, of which at most one can match."""
        patterns = [p for net in nets for p in self.definition.cells[net >> 16].patterns]
        return len(set(patterns)) == len(patterns) and "-" not in "".join(patterns)

    def _decide(self, choices: list[Choice], result: Node) -> Node:
        """The last value whose conditions hold, as a tree of the shape that the source had."""
        for bit, grouped in groupby(choices, lambda choice: choice[0][0][0] if choice[0] else None):
            group = list(grouped)
            if bit is None:
                result = group[-1][1]
                continue
            then, otherwise = (
                self._decide(
                    [(path[1:], value) for path, value in group if path[0][1] == side], result
                )
                for side in (True, False)
            )
            result = self.graph.mux(bit, then, otherwise)
        return result
