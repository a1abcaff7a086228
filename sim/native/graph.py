"""The word-level graph: operations of at most 64 bits, shared and simplified as they are built."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from .storage import WORD, Word, ones

__all__ = ["Graph", "Literal", "Node", "adjacent", "literals", "stretches", "walk"]

T = TypeVar("T", bound=Hashable)


class Node:
    """One operation on unsigned words. Its value has zeros from bit `width` up.

    | `op`            | `args`                 | `detail`                          |
    |-----------------|------------------------|-----------------------------------|
    | const           |                        | the value                         |
    | load            | a row, for a memory    | the `Word`                        |
    | table           | words and windows      |                                   |
    | window          | a row, for a memory    | adjacent `Word`s, read in place   |
    | field           | a table, a bit offset  | words to skip; byte-aligned or no |
    | slice           | a value                | its lowest bit                    |
    | fill            | a bit to repeat        |                                   |
    | not             | a bit                  |                                   |
    | add sub mul shl | two values             | whether the result can wrap       |
    | and or xor shr div eq lt | two values    |                                   |
    | mux             | condition, then, else  |                                   |

    A `varying` node differs between the lanes of a vector unit. All others are uniform.
    """

    __slots__ = ("args", "detail", "id", "op", "varying", "width")

    def __init__(self, id: int, op: str, args: tuple["Node", ...], width: int, detail: Any) -> None:
        self.id = id
        self.op = op
        self.args = args
        self.width = width
        self.detail = detail
        self.varying: bool = any(a.varying for a in args) or (op == "load" and detail.varying)

    @property
    def constant(self) -> int | None:
        return self.detail if self.op == "const" else None

    @property
    def words(self) -> tuple[Word, ...]:
        """The storage that this node reads."""
        return (self.detail,) if self.op == "load" else self.detail if self.op == "window" else ()


Literal = tuple[Node, bool]  # a bit, and the value that it must have


def walk(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` reach, children first. Graphs are too deep for recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def stretches(items: Iterable[T], continues: Callable[[T, T], bool]) -> list[list[T]]:
    """Cuts a sequence wherever an item does not continue the one before it."""
    found: list[list[T]] = []
    for item in items:
        if not found or not continues(found[-1][-1], item):
            found.append([])
        found[-1].append(item)
    return found


def adjacent(a: Node, b: Node) -> bool:
    """Whether two nodes load words that lie end to end."""
    return a.op == b.op == "load" and a.args == b.args and b.detail.follows(a.detail)


def literals(bit: Node, value: bool = True) -> list[Literal]:
    """Conditions that all hold exactly when `bit` has `value`."""

    def parts(literal: Literal) -> list[Literal]:
        node, wanted = literal
        if node.op == "not":
            return [(node.args[0], not wanted)]
        if node.op == ("and" if wanted else "or") and all(a.width == 1 for a in node.args):
            return [(arg, wanted) for arg in node.args]
        if node.op == "mux" and node.args[2].constant == (not wanted):
            return [(node.args[0], True), (node.args[1], wanted)]
        if node.op == "mux" and node.args[1].constant == (not wanted):
            return [(node.args[0], False), (node.args[2], wanted)]
        return []

    leaves = [literal for literal in walk([(bit, value)], parts) if not parts(literal)]
    return [(node, wanted) for node, wanted in leaves if node.constant != wanted]


class Graph:
    """Builds nodes. Equal requests give the same node, and constants fold."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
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
        return self._known[key]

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
        return a if width == a.width else self.node("slice", (a,), width, low)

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
        return self._wrapping("add", a, b, max(a.width, b.width) + 1, width)

    def sub(self, a: Node, b: Node, width: int) -> Node:
        if b.op == "const" and a.op == "const":
            return self.const((a.detail - b.detail) & ones(width))
        if b is self.zero:
            return self.slice(a, 0, width)
        return self._wrapping("sub", a, b, WORD + 1, width)

    def mul(self, a: Node, b: Node, width: int) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail * b.detail & ones(width))
        if b is self.zero:
            return b
        return self._wrapping("mul", a, b, a.width + b.width, width)

    def shl(self, a: Node, amount: Node, width: int) -> Node:
        """`amount` must stay under 64, and under 32 if `width` is at most 32."""
        if a is self.zero or amount is self.zero:
            return self.slice(a, 0, width)
        if a.op == "const" and amount.op == "const":
            return self.const(a.detail << amount.detail & ones(width))
        return self._wrapping("shl", a, amount, a.width + _largest(amount), width)

    def shr(self, a: Node, amount: Node) -> Node:
        """`amount` must stay under 64, and under 32 if `a` has at most 32 bits."""
        if amount.op == "const":
            return self.slice(a, amount.detail, WORD)
        return self.node("shr", (a, amount), a.width)

    def _wrapping(self, op: str, a: Node, b: Node, natural: int, width: int) -> Node:
        return self.node(op, (a, b), min(natural, width), natural > width)

    def eq(self, a: Node, b: Node) -> Node:
        a, b = _constant_last(a, b)
        if b.op == "const" and a.op == "const":
            return self.const(a.detail == b.detail)
        if b.op == "const" and b.width > a.width:
            return self.zero
        if a.width == 1 and b.width <= 1:
            return self.xor(a, self.not_(b))
        return self.node("eq", (a, b), 1)

    def lt(self, a: Node, b: Node) -> Node:
        if b.op == "const" and _largest(a) < b.detail:
            return self.one
        if a.op == "const" and a.detail >= _largest(b):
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
        return self.node("mux", (bit, a, b), max(a.width, b.width))


def _constant_last(a: Node, b: Node) -> tuple[Node, Node]:
    return (b, a) if a.op == "const" else (a, b)


def _opposite(a: Node, b: Node) -> bool:
    return (a.op == "not" and a.args[0] is b) or (b.op == "not" and b.args[0] is a)


def _largest(a: Node) -> int:
    return a.detail if a.op == "const" else ones(a.width)
