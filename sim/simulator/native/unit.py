"""A definition as the back end sees it: storage, and the effects of a cycle on that storage."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from ....hdl.replicate import Replicated
from .graph import Graph
from .logic import Logic
from .nodes import Literal, Node, walk
from .storage import GROUP, HALF, NARROW, WORD, Array, Port, Word

__all__ = ["Check", "Child", "Copies", "Effect", "Face", "Move", "Phase", "Unit", "Write", "cone"]


class Phase(enum.Enum):
    WIRE = "wire"  # before the clock edge: results of logic that are worth keeping
    GANG = "gang"  # at the edge: the narrow state of all the copies at once; see gang.py
    EDGE = "edge"  # at the edge: registers, memories, checks, and the inputs of children
    OUTPUT = "output"  # after the edge, from the new state


@dataclass(eq=False, kw_only=True)
class Effect:
    """Something that happens if the conditions in `guard` all hold."""

    phase: Phase
    group: str  # effects in one group are always evaluated together
    guard: list[Literal] = field(default_factory=list)
    resets: int = 0  # how many conditions, from the first, are only about resets
    across: bool = False  # its nodes are those of a graph across the copies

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
        parts: tuple[Word | Node, ...] = (*self.writes, *self.roots)
        return self.across and any(each.varying for each in parts)

    def rewired(self, new: Mapping[Node, Node], **changes: Any) -> Self:
        """A copy with each of its roots replaced."""
        operands: dict[str, Any] = {name: new[node] for name, node in self._operands().items()}
        guard = [(new[bit], value) for bit, value in self.guard]
        return replace(self, **{"guard": guard, **operands, **changes})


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
    """A failed assertion: a `printf` format, and the words for it."""

    message: str
    values: tuple[Node, ...]
    signs: tuple[int, ...]  # for each word, its sign bit as a mask, or 0

    @property
    def args(self) -> tuple[Node, ...]:
        return self.values

    def rewired(self, new: Mapping[Node, Node], **changes: Any) -> Self:
        return super().rewired(new, values=tuple(new[node] for node in self.values), **changes)


class Face(NamedTuple):
    """All that the translation of a unit knows of a unit inside it, as plain data."""

    name: str
    vector: bool
    flag_words: int
    ports: dict[str, tuple[str, int, int, bool, int]]  # the arguments of each `Port`
    readers: dict[str, list[list[tuple[int, int]]]]  # for each word of a port, the flags it wakes


@dataclass(eq=False)
class Copies:
    """The copies of a definition. Those of a `vector` unit are all computed at once."""

    name: str
    origin: Replicated | None  # None for the top
    parents: int  # how many copies there are of the unit around it
    vector: bool
    ports: dict[str, Port] = field(default_factory=dict, kw_only=True)

    @property
    def count(self) -> int:
        return 1 if self.origin is None else self.origin.count

    @property
    def instances(self) -> int:
        """How many of it wake and sleep apart. The copies of a vector unit count as one."""
        return self.parents * (1 if self.vector else self.count)

    @property
    def port_arrays(self) -> list[Array]:
        return [array for port in self.ports.values() for array in port.arrays]


@dataclass(eq=False)
class Child(Copies):
    """A unit as its parent sees it."""

    face: Face
    feeds: dict[str, list[int]] = field(default_factory=dict)  # its inputs, as the parent's nets


@dataclass(eq=False)
class Unit(Copies):
    logic: Logic
    arrays: list[Array] = field(default_factory=list)
    children: list[Child] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    @property
    def graph(self) -> Graph:
        return self.logic.graph

    @property
    def is_long(self) -> bool:
        """Whether its copies fill enough vectors to repay special care of their loop."""
        return self.vector and self.count >= 4 * GROUP

    @cached_property
    def element_bits(self) -> int:
        """The narrowest vector element that holds every varying value."""
        stored = [array.width for array in self.arrays if array.varying]
        stored += [w.width for port in self.ports.values() if port.vector for w in port.inner]
        reaches = [node.reach for node in cone(self.effects) if node.varying]
        widest = max([0, *stored, *reaches])
        return next((bits for bits in (HALF, NARROW) if bits >= widest), WORD)

    @cached_property
    def writers(self) -> dict[Word, str]:
        """The group that writes each word."""
        return {word: effect.group for effect in self.effects for word in effect.writes}

    def pitch(self, array: Array) -> int:
        """The bits from one copy's value to the next in a varying array."""
        return array.pitch or self.element_bits


def cone(effects: list[Effect]) -> list[Node]:
    """Every node that some effects need, operands first."""
    return walk((root for effect in effects for root in effect.roots), lambda node: node.args)
