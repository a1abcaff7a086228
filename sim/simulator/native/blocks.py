"""Groups a unit's effects into blocks, each of which runs only after a word that it reads changed.

Blocks share values only through storage. Other logic that two of them need is in both.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

from .graph import Graph
from .moves import with_moves
from .nodes import Node
from .schedule import Ordering
from .storage import Word
from .unit import Effect, Phase, Unit, cone

__all__ = ["Block", "merge_groups", "partition"]

_ALIKE = 0.3  # blocks with this share of their logic in common are better as one


@dataclass(eq=False)
class Block:
    phase: Phase
    effects: list[Effect]
    deferred: set[Word] = field(default_factory=set)  # later blocks need their old values

    def __post_init__(self) -> None:
        nodes = cone(self.effects)
        self.across = self.effects[0].across
        self.reads = {word for node in nodes for word in node.words}
        self.writes = {word for effect in self.effects for word in effect.writes}
        self.logic = _bitset(nodes)
        self.size = self.logic.bit_count()
        self._schedule: Ordering | None = None

    def schedule(self, graph: Graph) -> Ordering:
        """The order of its work. `deferred` must be final."""
        self._schedule = self._schedule or Ordering(with_moves(graph, self.effects, self.deferred))
        return self._schedule


def partition(unit: Unit) -> list[Block]:
    """The blocks of a unit, in the order in which they run."""
    blocks: list[Block] = []
    for phase in Phase:
        groups: dict[tuple[bool, str], list[Effect]] = {}
        for effect in unit.effects:
            if effect.phase is phase:
                single = effect.across and phase is not Phase.OUTPUT
                key = effect.across, "" if single else effect.group
                groups.setdefault(key, []).append(effect)
        found = [Block(phase, effects) for effects in groups.values()]
        blocks += found if phase is Phase.WIRE else _ordered(found)
    return blocks


def merge_groups(effects: list[Effect]) -> None:
    """Gives one name to groups that have much of their logic in common."""
    groups: dict[str, list[Effect]] = {}
    for effect in effects:
        groups.setdefault(effect.group, []).append(effect)
    for block in _merged([Block(Phase.EDGE, members) for members in groups.values()]):
        name = "+".join(dict.fromkeys(effect.group for effect in block.effects))
        for effect in block.effects:
            effect.group = name


def _bitset(nodes: list[Node]) -> int:
    flags = bytearray(max((node.id for node in nodes), default=0) // 8 + 1)
    for node in nodes:
        flags[node.id // 8] |= bool(node.args) << node.id % 8
    return int.from_bytes(flags, "little")


def _merged(blocks: list[Block]) -> list[Block]:
    def likeness(a: Block, b: Block) -> float:
        common = (a.logic & b.logic).bit_count()
        return common / (1 + a.size + b.size - common)

    scores = {pair: likeness(*pair) for pair in combinations(blocks, 2)}
    while scores := {pair: score for pair, score in scores.items() if score >= _ALIKE}:
        a, b = max(scores, key=scores.__getitem__)
        both = Block(a.phase, a.effects + b.effects)
        blocks = [block for block in blocks if block not in (a, b)]
        scores = {pair: score for pair, score in scores.items() if a not in pair and b not in pair}
        scores |= {(block, both): likeness(block, both) for block in blocks}
        blocks.append(both)
    return blocks


def _ordered(blocks: list[Block]) -> list[Block]:
    """Readers before writers, as far as possible, so that few writes have to wait."""
    readers = Counter(word for block in blocks for word in block.reads - block.writes)
    for block in blocks:
        block.deferred = {word for word in block.writes if readers[word]}
    order, waiting = [], list(blocks)
    while waiting:
        order.append(min(waiting, key=lambda block: len(block.deferred)))
        waiting.remove(order[-1])
        readers.subtract(order[-1].reads - order[-1].writes)
        free = {word for word in order[-1].reads if not readers[word]}
        for block in waiting:
            block.deferred -= free
    return order
