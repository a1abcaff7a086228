"""A definition as the back end sees it: storage, and the effects of a cycle on that storage."""

import enum
from dataclasses import dataclass, field

from ...hdl.replicate import Replicated
from .graph import Literal, Node, walk
from .storage import WORD, Array, Port, Word

__all__ = ["Check", "Effect", "Phase", "Unit", "Write", "cone"]


class Phase(enum.Enum):
    EDGE = "edge"  # at the clock edge: registers, memories, checks, and the inputs of children
    OUTPUT = "output"  # after the edge, from the new state
    WATCH = "watch"  # when someone asks for a watched signal


@dataclass(eq=False, kw_only=True)
class Effect:
    """Something that happens if the uniform conditions in `guard` all hold."""

    phase: Phase
    group: str  # effects in one group are always evaluated together
    guard: list[Literal] = field(default_factory=list)

    @property
    def args(self) -> tuple[Node, ...]:
        raise NotImplementedError

    @property
    def varying(self) -> bool:
        return False


@dataclass(eq=False, kw_only=True)
class Write(Effect):
    """Stores a value in a word, or in those of its bits that are set in `mask`."""

    word: Word
    value: Node
    row: Node | None = None
    mask: Node | None = None

    @property
    def args(self) -> tuple[Node, ...]:
        return tuple(node for node in (self.value, self.row, self.mask) if node is not None)

    @property
    def varying(self) -> bool:
        return self.word.varying


@dataclass(eq=False, kw_only=True)
class Check(Effect):
    """A failed assertion: a `printf` format, and the words for it."""

    message: str
    values: tuple[Node, ...]

    @property
    def args(self) -> tuple[Node, ...]:
        return self.values


@dataclass(eq=False)
class Unit:
    """`count` copies of a definition. Those of a `vector` unit are the lanes of a loop."""

    name: str
    count: int
    vector: bool
    origin: Replicated | None = None
    ports: dict[str, Port] = field(default_factory=dict)
    watched: dict[int, Port] = field(default_factory=dict)  # by the `id` of the signal
    shared: set[Array] = field(default_factory=set)  # ports with one value for all copies
    arrays: list[Array] = field(default_factory=list)
    children: list["Unit"] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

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
    roots = (node for e in effects for node in (*(bit for bit, _ in e.guard), *e.args))
    return walk(roots, lambda node: node.args)
