"""Builds the word-level graph. Nodes are shared and simplified as they are made."""

from typing import Any

from .nodes import Node
from .storage import NARROW, WORD, Word, ones

__all__ = ["Graph"]


class Graph:
    """Equal requests give the same node, and constants fold.

    A graph `across` the copies of a unit loads their varying words as vectors. No
    simplification makes an operation on words of `size` bits wider than that.
    """

    def __init__(self, *, across: bool = False, size: int = NARROW) -> None:
        self.across = across
        self.size = size
        self.nodes: list[Node] = []
        self.origins: dict[Node, tuple[int, ...]] = {}  # the bits of those that only gather some
        self._known: dict[tuple[Any, ...], Node] = {}
        self.zero = self.const(0)
        self.one = self.const(1)

    def node(self, op: str, args: tuple[Node, ...], width: int, detail: Any = None) -> Node:
        if width == 0 and op != "const":
            return self.zero
        key = (op, args, width, detail)
        if key not in self._known:
            self._known[key] = Node(len(self.nodes), *key)
            self.nodes.append(self._known[key])
            self.nodes[-1].varying |= op == "load" and self.across and detail.varying
        return self._known[key]

    def rebuilt(self, node: Node, args: tuple[Node, ...]) -> Node:
        """The operation of a node, which may be another graph's, on other operands."""
        match node.op:
            case "slice":
                return self.slice(args[0], node.detail, node.width)
            case "add" | "sub" | "mul" | "shl" | "fill":
                return getattr(self, node.op)(*args, node.width)
            case "and" | "or" | "not":
                return getattr(self, f"{node.op}_")(*args)
            case "xor" | "shr" | "eq" | "lt" | "mux":
                return getattr(self, node.op)(*args)
        return self.node(node.op, args, node.width, node.detail)

    def const(self, value: int) -> Node:
        return self.node("const", (), value.bit_length(), int(value))

    def load(self, word: Word, row: Node | None = None) -> Node:
        return self.node("load", () if row is None else (row,), word.width, word)

    def window(self, loads: list[Node]) -> Node:
        return self.node("window", loads[0].args, WORD, tuple(load.detail for load in loads))

    def slice(self, a: Node, low: int, width: int) -> Node:
        width = max(0, min(width, a.width - low))
        if a.op == "const":
            return self.const(a.detail >> low & ones(width))
        if width == a.width:
            return a
        if a.op == "slice":
            a, low = a.args[0], low + a.detail
        return _at_most(self.node("slice", (a,), width, low), a.limit >> low)

    def fill(self, bit: Node, width: int) -> Node:
        if bit.op == "const":
            return self.const(ones(width) * bit.detail)
        return bit if width == 1 else self.node("fill", (bit,), width)

    def not_(self, bit: Node) -> Node:
        if bit.op == "const":
            return self.const(1 - bit.detail)
        return bit.args[0] if bit.op == "not" else self.node("not", (bit,), 1)

    def and_(self, a: Node, b: Node) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail & b.detail)
        if a is b or (b.op == "const" and not ones(a.width) & ~b.detail):
            return a
        if _opposite(a, b):
            return self.zero
        if a.width == b.width == 1 and a.varying != b.varying:
            # As a multiplexer, the uniform bit can switch off the logic behind the other.
            return self.mux(b, a, self.zero) if a.varying else self.mux(a, b, self.zero)
        return self.node("and", (a, b), min(a.width, b.width))

    def or_(self, a: Node, b: Node) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail | b.detail)
        if a is b or b is self.zero:
            return a
        if _opposite(a, b) or (b is self.one and a.width == 1):
            return self.one
        return self.node("or", (a, b), max(a.width, b.width))

    def xor(self, a: Node, b: Node) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail ^ b.detail)
        if b is self.zero:
            return a
        if b is self.one and a.width == 1:
            return self.not_(a)
        return self.node("xor", (a, b), max(a.width, b.width))

    def either(self, bit: Node, a: Node, b: Node) -> Node:
        """`mux` for bits, in plain logic where that is simpler."""
        if a is self.one or b is self.one:
            return self.or_(bit, b) if a is self.one else self.or_(self.not_(bit), a)
        return self.mux(bit, a, b)

    def add(self, a: Node, b: Node, width: int) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const((a.detail + b.detail) & ones(width))
        if b is self.zero:
            return self.slice(a, 0, width)
        return self._wrapping("add", a, b, a.limit + b.limit, width)

    def sub(self, a: Node, b: Node, width: int) -> Node:
        if b.op == "const" and a.op == "const":
            return self.const((a.detail - b.detail) & ones(width))
        if b is self.zero:
            return self.slice(a, 0, width)
        return self._wrapping("sub", a, b, 1 << WORD, width)

    def mul(self, a: Node, b: Node, width: int) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail * b.detail & ones(width))
        if b is self.zero:
            return b
        return self._wrapping("mul", a, b, a.limit * b.limit, width)

    def shl(self, a: Node, amount: Node, width: int) -> Node:
        """`amount` must stay under 64."""
        if a is self.zero or amount is self.zero:
            return self.slice(a, 0, width)
        if a.op == "const" and amount.op == "const":
            return self.const(a.detail << amount.detail & ones(width))
        return self._wrapping("shl", a, amount, a.limit << amount.limit, width)

    def shr(self, a: Node, amount: Node) -> Node:
        """`amount` must stay under 64."""
        if amount.op == "const":
            return self.slice(a, amount.detail, WORD)
        return self.node("shr", (a, amount), a.width)

    def _wrapping(self, op: str, a: Node, b: Node, limit: int, width: int) -> Node:
        """`limit` is the largest result, were it not cut to `width`."""
        natural = limit.bit_length()
        if natural > width and op != "shl":
            a, b = _uncut(a, width, self.size), _uncut(b, width, self.size)
        return _at_most(self.node(op, (a, b), min(natural, width), natural > width), limit)

    def eq(self, a: Node, b: Node) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail == b.detail)
        if b.op == "const" and b.detail > a.limit:
            return self.zero
        if a.width == 1 and b.width <= 1:
            return self.xor(a, self.not_(b))
        return self.node("eq", (a, b), 1)

    def lt(self, a: Node, b: Node) -> Node:
        if b.op == "const" and a.limit < b.detail:
            return self.one
        if a.op == "const" and a.detail >= b.limit:
            return self.zero
        return self.zero if b is self.zero else self.node("lt", (a, b), 1)

    def mux(self, bit: Node, a: Node, b: Node) -> Node:
        if bit.op == "const":
            return a if bit.detail else b
        if bit.op == "not":
            bit, a, b = bit.args[0], b, a
        if a.op == "mux" and a.args[0] is bit:
            a = a.args[1]
        if b.op == "mux" and b.args[0] is bit:
            b = b.args[2]
        if a is b:
            return a
        if {a, b} == {self.zero, self.one}:
            return bit if a is self.one else self.not_(bit)
        if bit.op == "mux" and bit.varying and not bit.args[0].varying:
            uniform, then, otherwise = bit.args
            if otherwise is self.zero:
                return self.mux(uniform, self.mux(then, a, b), b)
        for outer, inner, other in (bit, a, b), (self.not_(bit), b, a):
            if inner.op == "mux" and inner.args[0].varying == bit.varying:
                test, then, otherwise = inner.args
                if otherwise is other:
                    return self.mux(self.and_(outer, test), then, other)
                if then is other:
                    return self.mux(self.and_(outer, self.not_(test)), otherwise, other)
        return _at_most(self.node("mux", (bit, a, b), max(a.width, b.width)), max(a.limit, b.limit))


def _constant_last(a: Node, b: Node) -> tuple[Node, Node]:
    return (b, a) if a.op == "const" else (a, b)


def _opposite(a: Node, b: Node) -> bool:
    return (a.op == "not" and a.args[0] is b) or (b.op == "not" and b.args[0] is a)


def _at_most(node: Node, limit: int) -> Node:
    node.limit = min(node.limit, limit)
    return node


def _uncut(a: Node, width: int, size: int) -> Node:
    """An operand whose bits from `width` up do not matter need not have them cleared."""
    is_cut = a.op == "slice" and a.detail == 0 and a.width >= width
    return a.args[0] if is_cut and a.args[0].width <= size else a
