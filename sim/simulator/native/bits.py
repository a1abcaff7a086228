"""Values as lists of bits, and their translation to and from words.

Slices and concatenations are list operations, so they cost nothing until an operator needs a word.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from .graph import Graph
from .nodes import Node
from .storage import WORD, chunks, ones

__all__ = ["Bits", "Wiring", "constant_bits", "resized"]

# Lowest bit first. Bit k of node n is `n.id * WORD + k`; 0 and 1 stand for themselves.
Bits = list[int]

_BYTE = 8


def constant_bits(value: int, width: int) -> Bits:
    return [value >> bit & 1 for bit in range(width)]


def resized(bits: Bits, width: int, *, signed: bool = False) -> Bits:
    return bits[:width] + [bits[-1] if signed else 0] * (width - len(bits))


class Wiring:
    """Gathers bits into the words of a graph, and takes words apart again."""

    def __init__(self, graph: Graph, size: int = WORD) -> None:
        self.graph = graph
        self.size = size  # of the words into which it cuts long values
        self._gathered: dict[tuple[int, ...], Node] = {}

    def bits(self, node: Node, width: int) -> Bits:
        if node.op == "const":
            return constant_bits(node.detail, width)
        if origins := self.graph.origins.get(node):
            return resized(list(origins), width)
        first = node.args[0].id * WORD + node.detail if node.op == "slice" else node.id * WORD
        return resized(list(range(first, first + node.width)), width)

    def join(self, words: Iterable[Node], width: int) -> Bits:
        return resized([bit for word in words for bit in self.bits(word, self.size)], width)

    def words(self, bits: Bits) -> list[Node]:
        return [self.word(bits[span.start : span.stop]) for span in chunks(len(bits), self.size)]

    def word(self, bits: Sequence[int]) -> Node:
        key = tuple(bits)
        if key not in self._gathered:
            node = self._gathered[key] = self._byte_mask(key) or self._gather(key)
            if node.op == "or" and node.id > max(key) // WORD:
                self.graph.origins.setdefault(node, key)
        return self._gathered[key]

    def matches(self, bits: Bits, wanted: Bits) -> Node:
        """Whether bits have constant values. Scattered ones are compared where they are."""
        g = self.graph
        pairs = dict.fromkeys(zip(bits, wanted, strict=True))
        if any((bit, 1 - value) in pairs or bit == 1 - value for bit, value in pairs):
            return g.zero
        ordered = sorted(pair for pair in pairs if pair[0] > 1)
        result = g.one
        for at, run in self._runs([bit for bit, _ in ordered]):
            values = [value for _, value in ordered[at : at + run.width]]
            result = g.and_(result, g.eq(run, self.word(values)))
        return result

    def any(self, bits: Bits) -> Node:
        g = self.graph
        if 1 in bits:
            return g.one
        # The same field of many words is tested once, in their union.
        fields: dict[tuple[int, int], Node] = {}
        for _, run in self._runs(sorted(set(bits))):
            source, low = (run.args[0], run.detail) if run.op == "slice" else (run, 0)
            fields[low, run.width] = g.or_(fields.get((low, run.width), g.zero), source)
        runs = (g.slice(union, *field) for field, union in fields.items())
        return g.not_(g.eq(reduce(g.or_, runs, g.zero), g.zero))

    def _gather(self, bits: Sequence[int]) -> Node:
        g = self.graph
        result = g.const(sum(1 << at for at, bit in enumerate(bits) if bit == 1))
        parts: list[tuple[int, Node]] = []
        for at, run in self._runs(bits):
            if at and bits[at - 1] == bits[at]:  # the sign of the part before
                start, part = parts.pop()
                sign = g.const(1 << part.width - 1)
                at, run = start, g.sub(g.xor(part, sign), sign, part.width + run.width)
            parts.append((at, run))
        for at, run in parts:
            result = g.or_(result, g.shl(run, g.const(at), at + run.width))
        return result

    def _runs(self, bits: Sequence[int]) -> Iterator[tuple[int, Node]]:
        """Each stretch of adjacent or repeated bits of one node, with the place where it starts."""
        g = self.graph
        at = 0
        while at < len(bits):
            first, length = bits[at], 1
            if first > 1:
                node, low = g.nodes[first // WORD], first % WORD
                rest = bits[at : at + WORD]
                step = int(len(rest) > 1 and rest[1] != first)
                while (
                    length < len(rest)
                    and rest[length] == first + step * length
                    and low + step * length < WORD
                ):
                    length += 1
                run = g.slice(node, low, length if step else 1)
                yield at, run if step else g.fill(run, length)
            at += length

    def _byte_mask(self, bits: Sequence[int]) -> Node | None:
        """Strobes, each repeated over a byte or two, spread by multiplying: not one at a time."""
        g = self.graph
        for size in _BYTE, 2 * _BYTE:
            strobes = bits[::size]
            if len(bits) != WORD or list(bits) != [bit for bit in strobes for _ in range(size)]:
                continue
            if len(set(strobes)) < len(strobes) or min(strobes) <= 1:
                continue
            # Copies of the strobes, `size - 1` apart, put strobe k at the bottom of element k.
            # The top one goes apart, so that neighbouring copies do not overlap.
            comb = sum(1 << (size - 1) * index for index in range(len(strobes) - 1))
            spread = g.mul(self.word(strobes[:-1]), g.const(comb), WORD)
            lowest = g.and_(spread, g.const(ones(WORD - size) // ones(size)))
            top = g.shl(self.word(strobes[-1:]), g.const(WORD - size), WORD)
            return g.mul(g.or_(lowest, top), g.const(ones(size)), WORD)
        return None
