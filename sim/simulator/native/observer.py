"""Reaches inside a built model, so that watching other signals needs no other build.

From the model's description it makes a short program that computes the chosen signals from the
state, and interface.c interprets that whenever one of them is read.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from ....hdl.errors import InputError
from .bits import Bits, Wiring
from .graph import Graph
from .nodes import Node, walk
from .storage import WORD

__all__ = ["Observer", "Program"]

# `enum operation` in interface.c.
_OPERATIONS = ("load", "field", "add", "sub", "mul", "div", "shl", "shr")
_CODES = {op: at for at, op in enumerate((*_OPERATIONS, "and", "or", "xor", "eq", "lt", "mux"))}


class Program(NamedTuple):
    """The arguments of `model_watch`."""

    steps: np.ndarray
    watched: np.ndarray
    values: np.ndarray


class _Copy:
    """One copy of a unit. Its logic joins that of all the others in a single flat graph."""

    def __init__(
        self, unit: dict[str, Any], wiring: Wiring, parent: "_Copy | None" = None, number: int = 0
    ) -> None:
        self.unit, self.parent, self.number = unit, parent, number
        self.wiring, self.graph = wiring, wiring.graph
        outer = parent.instance if parent else 0
        self.instance: int = outer if unit["vector"] else outer * unit["count"] + number
        self._steps = {"start": 1, "instance": self.instance, "parent": outer, "copy": number}
        self._steps |= {area: WORD * unit[area] for area in ("face", "body")}
        self._children: dict[tuple[str, int], _Copy] = {}
        self._nodes: dict[int, Node] = {}
        self._bits: dict[int, Bits] = {0: [0, 1]}

    def find(self, name: str, kind: str) -> tuple["_Copy", Any]:
        """The copy that holds one of the "signals" or "memories", and its entry there."""
        if name in self.unit[kind]:
            return self, self.unit[kind][name]
        for stem, unit in self.unit["children"].items():
            if found := re.fullmatch(rf"{re.escape(stem)}(\d+)\.(.*)", name, re.DOTALL):
                if (key := (stem, int(found[1]))) not in self._children:
                    self._children[key] = _Copy(unit, self.wiring, self, key[1])
                return self._children[key].find(found[2], kind)
        raise KeyError(name)

    def flat(self, bits: Bits) -> Bits:
        """Bits of the unit's graph, as bits of the flat one."""
        for number in {bit // WORD for bit in bits} - self._bits.keys():
            self._bits[number] = self.wiring.bits(self._node(number), WORD)
        return [self._bits[bit // WORD][bit % WORD] for bit in bits]

    def row(self, columns: list[dict[str, Any]], number: int) -> Bits:
        """A row of a memory, as bits of the flat graph."""
        words = ((self._load(place, self.graph.const(number)), place["width"]) for place in columns)
        return [bit for word, width in words for bit in self.wiring.bits(word, width)]

    def entry(self, number: int) -> list[Any]:
        return self.unit["nodes"][str(number)]

    def address(self, place: dict[str, Any]) -> int:
        return sum(place.get(name, 0) * step for name, step in self._steps.items())

    def _node(self, root: int) -> Node:
        g, nodes = self.graph, self._nodes
        for number in walk([root], lambda at: () if at in nodes else self.entry(at)[1]):
            if number not in nodes:
                op, operands, width, detail = self.entry(number)
                args = tuple(nodes[at] for at in operands)
                if op == "load":
                    nodes[number] = self._load(detail[0], *args)
                elif op in ("window", "table"):
                    loads = [self._load(place, *args) for place in detail or ()]
                    words = (w for a in args for w in (a.args if a.op == "table" else [a]))
                    nodes[number] = g.node("table", tuple(loads or words), WORD)
                else:
                    detail = detail[0] if op == "field" else detail
                    nodes[number] = g.rebuilt(Node(number, op, (), width, detail), args)
        return nodes[root]

    def _load(self, place: dict[str, Any], row: Node | None = None) -> Node:
        g = self.graph
        if self.parent and "port" in place:
            feed, width = self.unit["feeds"][place["port"]], self.unit["widths"][place["port"]]
            low = place["low"] + (self.number * width if len(feed) > width else 0)
            return self.wiring.word(self.parent.flat(feed[low : low + place["width"]]))
        offset = g.mul(row or g.zero, g.const(place["row"]), WORD)
        return g.node("load", (g.add(offset, g.const(self.address(place)), WORD),), place["width"])


class Observer:
    def __init__(self, description: list[Any]) -> None:
        units = {name: unit | areas for name, areas, unit in description}
        for unit in units.values():
            for child in unit["children"].values():
                child |= units[child["name"]]
        self._wiring = Wiring(Graph())
        self._top = _Copy(units["top"], self._wiring)

    def program(self, names: list[str]) -> Program:
        """A signal takes all the steps up to its own. Registers come first, so they are cheap."""
        g = self._wiring.graph
        values: list[int] = []
        places: dict[Node, int] = {}
        steps: list[tuple[int, ...]] = []

        def add(op: str, width: int, a: int, b: int, c: int = 0) -> int:
            steps.append((_CODES[op], width, len(values), a, b, c))
            values.append(0)
            return len(values) - 1

        def constant(value: int) -> int:
            if (node := g.const(value)) not in places:
                places[node] = len(values)
                values.append(value)
            return places[node]

        def side_by_side(words: list[int]) -> int:
            first = len(values)
            for word in words:
                add("or", WORD, word, word)
            values.extend([0, 0])  # a read at a bit offset may touch them
            return first

        def compute(node: Node) -> int:
            args = [places[arg] for arg in node.args]
            match node.op:
                case "const":
                    return constant(node.detail)
                case "table":
                    return side_by_side(args)
                case "field":
                    return add("field", node.width, args[0] + node.detail, args[1])
                case "slice":
                    return add("shr", node.width, args[0], constant(node.detail))
                case "fill":
                    return add("sub", node.width, constant(0), args[0])
                case "not":
                    return add("xor", 1, args[0], constant(1))
            return add(node.op, node.width, *(args * 2)[: max(len(args), 2)])

        signals = [(self._wiring.words(bits), len(bits)) for bits in map(self._bits, names)]
        watched = np.zeros((len(names), 3), np.uint32)
        for at in sorted(range(len(names)), key=lambda at: _is_logic(signals[at][0])):
            words, width = signals[at]
            for node in walk(words, lambda each: () if each in places else each.args):
                places[node] = places[node] if node in places else compute(node)
            results = [places[word] for word in words]
            first = results[0] if len(results) == 1 else side_by_side(results)
            watched[at] = first, width, len(steps)
        return Program(np.array(steps, np.uint32), watched, np.array(values, np.uint64))

    def _bits(self, name: str) -> Bits:
        copy, entry, row = self._locate(name)
        return copy.flat(entry) if row is None else copy.row(entry, row)

    def _locate(self, name: str) -> tuple[_Copy, Any, int | None]:
        """The copy and the entry of a signal, or those of a memory and the number of its row."""
        try:
            return *self._top.find(name, "signals"), None
        except KeyError:
            memory, _, row = name.rpartition(".")
            return *self._top.find(memory, "memories"), int(row)

    def addresses(self, name: str, bits: range) -> list[range]:
        """The bits of the state that hold each of some bits of a register or of a memory's row."""
        copy, signal, row = self._locate(name)
        if row is None:
            entries = [(copy.entry(signal[at] // WORD), signal[at] % WORD) for at in bits]
            if any(op != "load" or args or "port" in what[0] for (op, args, _, what), _ in entries):
                raise InputError(f"only some bits of {name} are a register")
            places = [(entry[3][0], at) for entry, at in entries]
        else:
            places = [(place, at) for place in signal for at in range(place["width"])]
            places = places[bits.start : bits.stop]
        if copy.unit["vector"] and not all(place["copy"] for place, _ in places):
            raise InputError(
                f"the native engine keeps one {name} for all the copies, in which it is always "
                "equal; the amaranth engine can deposit there"
            )
        starts = ((copy.address(p) + (row or 0) * p["row"] + at, p) for p, at in places)
        return [range(at, at + (place["copy"] if "mask" in place else 1)) for at, place in starts]


def _is_logic(words: list[Node]) -> bool:
    return any(word.op != "load" for word in words)
