"""The nodes of the word-level graph, which are operations of at most 64 bits."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from .storage import Word, ones

__all__ = ["Literal", "Node", "adjacent", "literals", "stretches", "walk"]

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

    A `varying` node is a vector, with an element for each copy of its unit. All others are
    uniform. No value of the node is above `limit`. A divisor of zero counts as one, since a node
    may be computed where its value is not used.
    """

    __slots__ = ("args", "detail", "id", "limit", "op", "varying", "width")

    def __init__(self, id: int, op: str, args: tuple["Node", ...], width: int, detail: Any) -> None:
        self.id = id
        self.op = op
        self.args = args
        self.width = width
        self.detail = detail
        self.varying: bool = any(arg.varying for arg in args)
        self.limit: int = detail if op == "const" else ones(width)

    @property
    def constant(self) -> int | None:
        return self.detail if self.op == "const" else None

    @property
    def reach(self) -> int:
        """The bits that a vector's elements need for this operation."""
        operands = self.args[self.op == "field" :]
        shifts = self.args[1].limit + 1 if self.op in ("shl", "shr") else 0
        return max(self.width, shifts, *(arg.width for arg in operands))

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
