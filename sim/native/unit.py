"""A definition as the back end sees it: storage, and the effects of a cycle on that storage."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...hdl.replicate import Replicated
from .graph import Graph, Literal, Node, walk
from .storage import WORD, Array, Port, Word

__all__ = ["Check", "Effect", "Move", "Phase", "Unit", "Write", "cone"]


class Phase(enum.Enum):
    WIRE = "wire"  # before the clock edge: results of logic that are worth keeping
    EDGE = "edge"  # at the edge: registers, memories, checks, and the inputs of children
    OUTPUT = "output"  # after the edge, from the new state
    WATCH = "watch"  # when someone asks for a watched signal


@dataclass(eq=False, kw_only=True)
class Effect:
    """Something that happens if the uniform conditions in `guard` all hold."""

    phase: Phase
    group: str  # effects in one group are always evaluated together
    guard: list[Literal] = field(default_factory=list)
    resets: int = 0  # how many conditions, from the first, are only about resets

    def _operands(self) -> dict[str, Node]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Node)}

    @property
    def args(self) -> tuple[Node, ...]:
        return tuple(self._operands().values())

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*(bit for bit, _ in self.guard), *self.args)

    @property
    def writes(self) -> tuple[Word, ...]:
        return ()

    @property
    def varying(self) -> bool:
        return any(word.varying for word in self.writes)

    def rewired(self, new: Mapping[Node, Node]) -> Self:
        """A copy with each of its roots replaced."""
        operands: dict[str, Any] = {name: new[node] for name, node in self._operands().items()}
        return replace(self, guard=[(new[bit], value) for bit, value in self.guard], **operands)


@dataclass(eq=False, kw_only=True)
class Write(Effect):
    """Stores a value in a word, or in those of its bits that are set in `mask`."""

    word: Word
    value: Node
    row: Node | None = None
    mask: Node | None = None

    @property
    def writes(self) -> tuple[Word, ...]:
        return (self.word,)


@dataclass(eq=False, kw_only=True)
class Move(Effect):
    """Copies a window to adjacent words."""

    words: tuple[Word, ...]
    source: Node
    row: Node | None

    @property
    def writes(self) -> tuple[Word, ...]:
        return self.words


@dataclass(eq=False, kw_only=True)
class Check(Effect):
    """A failed assertion: a `printf` format, and a table of the words for it."""

    message: str
    values: Node


@dataclass(eq=False)
class Unit:
    """The copies of a definition. Those of a `vector` unit are the lanes of a loop."""

    name: str
    origin: Replicated | None  # None for the top
    vector: bool
    graph: Graph = field(default_factory=Graph)
    ports: dict[str, Port] = field(default_factory=dict)
    watched: dict[int, Port] = field(default_factory=dict)  # by the `id` of the signal
    arrays: list[Array] = field(default_factory=list)
    children: list["Unit"] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    @property
    def count(self) -> int:
        return 1 if self.origin is None else self.origin.count

    @property
    def port_arrays(self) -> list[Array]:
        ports = (*self.ports.values(), *self.watched.values())
        return [array for port in ports for array in port.arrays]

    @property
    def observed(self) -> bool:
        """Whether it or a unit inside it has watched signals."""
        return bool(self.watched) or any(child.observed for child in self.children)

    def lane_bits(self) -> int:
        """The narrowest vector element that holds every varying value."""
        nodes = [node for node in cone(self.effects) if node.varying]
        operands = [arg for node in nodes for arg in node.args[node.op == "field" :]]
        stored = [e.word.width for e in self.effects if isinstance(e, Write) and e.varying]
        widest = max([1, *stored, *(node.width for node in nodes + operands)])
        return WORD if widest > WORD // 2 else WORD // 2


def cone(effects: list[Effect]) -> list[Node]:
    """Every node that some effects need, operands first."""
    return walk((root for effect in effects for root in effect.roots), lambda node: node.args)
