"""Finds the writes that only copy adjacent words, so that they can go a vector at a time."""

from .graph import Graph
from .nodes import adjacent, stretches
from .storage import Word
from .unit import Effect, Move, Write

__all__ = ["with_moves"]

_SHORTEST = 4  # words


def with_moves(graph: Graph, plain: list[Effect], deferred: set[Word]) -> list[Effect]:
    """A block's effects, with each long enough stretch of such writes replaced by a `Move`."""

    def continues(a: Effect, b: Effect) -> bool:
        return (
            isinstance(a, Write)
            and isinstance(b, Write)
            and all(_movable(write) and write.word not in deferred for write in (a, b))
            and (a.guard, a.row) == (b.guard, b.row)
            and b.word.follows(a.word)
            and adjacent(a.value, b.value)
        )

    effects: list[Effect] = []
    for stretch in stretches(plain, continues):
        writes = [effect for effect in stretch if isinstance(effect, Write)]
        if len(writes) < _SHORTEST:
            effects += stretch
            continue
        first, words = writes[0], tuple(write.word for write in writes)
        source = graph.window([write.value for write in writes])
        effects.append(
            Move(
                phase=first.phase,
                group=first.group,
                guard=first.guard,
                resets=first.resets,
                across=first.across,
                words=words,
                row=first.row,
                source=source,
            )
        )
    return effects


def _movable(write: Write) -> bool:
    """A move reads as it writes, so two must never need each other's old values.

    None can, if each has a port at one end or goes from a memory to a register.
    """
    if write.value.op != "load" or write.mask or write.varying or write.value.varying:
        return False
    from_memory = write.value.args and not write.row
    return bool(write.value.detail.peers or write.word.peers or from_memory)
