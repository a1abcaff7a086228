"""Groups a unit's effects into blocks, each of which runs only after a word that it reads changed.

Blocks share no intermediate values. Logic that two of them need is in both, or they are merged.
"""

from dataclasses import dataclass, field
from itertools import combinations

from .graph import Node
from .storage import WORD, Word
from .unit import Effect, Phase, Unit, Write, cone

__all__ = ["CHILDREN_AWAKE", "Block", "partition"]

CHILDREN_AWAKE = 1 << WORD - 1  # the other bits of a unit's `awake` word are for its blocks

_MAX_BLOCKS = {Phase.EDGE: WORD - 18, Phase.OUTPUT: 16, Phase.WATCH: 1}
_ALIKE = 0.5  # blocks with this share of their logic in common are better as one


@dataclass(eq=False)
class Block:
    phase: Phase
    effects: list[Effect]
    bit: int = 0  # in the unit's `awake` word
    deferred: set[Word] = field(default_factory=set)  # later blocks need their old values

    def __post_init__(self) -> None:
        nodes = cone(self.effects)
        self.reads = {word for node in nodes for word in node.words}
        self.writes = {effect.word for effect in self.effects if isinstance(effect, Write)}
        self.logic = _bitset(nodes)


def partition(unit: Unit) -> list[Block]:
    """The blocks of a unit, in the order in which they run."""
    blocks = []
    for phase, limit in _MAX_BLOCKS.items():
        groups: dict[str, list[Effect]] = {}
        single = phase is Phase.WATCH or (unit.vector and phase is Phase.EDGE)
        for effect in unit.effects:
            if effect.phase is phase:
                groups.setdefault("" if single else effect.group, []).append(effect)
        blocks += _ordered(_merged([Block(phase, each) for each in groups.values()], limit))
    for index, block in enumerate(blocks):
        block.bit = 1 << index
    return blocks


def _bitset(nodes: list[Node]) -> int:
    flags = bytearray(max((node.id for node in nodes), default=0) // 8 + 1)
    for node in nodes:
        flags[node.id // 8] |= (node.op != "const") << node.id % 8
    return int.from_bytes(flags, "little")


def _merged(blocks: list[Block], limit: int) -> list[Block]:
    def likeness(a: Block, b: Block) -> float:
        """The 1 makes the smallest go first, among blocks with nothing in common."""
        return (1 + (a.logic & b.logic).bit_count()) / (3 + (a.logic | b.logic).bit_count())

    scores = {pair: likeness(*pair) for pair in combinations(blocks, 2)}
    while scores:
        a, b = max(scores, key=scores.__getitem__)
        if scores[a, b] < _ALIKE and len(blocks) <= limit:
            break
        both = Block(a.phase, a.effects + b.effects)
        blocks = [block for block in blocks if block not in (a, b)]
        scores = {pair: score for pair, score in scores.items() if a not in pair and b not in pair}
        scores |= {(block, both): likeness(block, both) for block in blocks}
        blocks.append(both)
    return blocks


def _ordered(blocks: list[Block]) -> list[Block]:
    """Readers before writers, as far as possible, so that few writes have to wait."""
    order = []
    while blocks:
        needed = {
            a: set().union(*(a.writes & b.reads for b in blocks if b is not a)) for a in blocks
        }
        first = min(blocks, key=lambda block: len(needed[block]))
        first.deferred = needed[first]
        order.append(first)
        blocks = [block for block in blocks if block is not first]
    return order
