"""Finds the words that a block reads only inside a branch, so that they wake it only then.

Such a branch is a gate. It is open if the block's last run entered it. While it is shut, the words
behind it can change freely: the block must wake for a condition before they matter again.
"""

from collections import Counter
from collections.abc import Iterator

from ..design.signals import RESET
from .blocks import Block
from .nodes import Literal, Node
from .schedule import Branch, Scope, Statement
from .storage import Word
from .unit import Phase, Unit

__all__ = ["MOST_GATES", "Gates", "find_gates"]

MOST_GATES = 3  # in a block
_WORTH_A_GATE = 0.4  # arrays that stop waking the block, on average

Gates = dict[Scope, list[Word]]  # by the conditions that lead into the branch


def find_gates(unit: Unit, block: Block) -> Gates:
    if block.across or block.phase is Phase.OUTPUT:
        return {}
    ungated = set(block.writes)
    if block.phase is Phase.WIRE:  # these change after the gates have been looked at
        ungated.update(w for e in unit.effects if e.phase is Phase.WIRE for w in e.writes)
    if unit.origin is None:  # interface.c knows no gates
        ungated.update(word for port in unit.ports.values() for word in port.inner)
    schedule, reset = block.schedule(unit.graph), tuple(unit.ports[RESET].inner)
    needs: dict[Word, set[Literal]] = {}
    for item, scope in schedule.scopes.items():
        for word in item.words if isinstance(item, Node) else ():
            needs[word] = needs.get(word, set(scope)).intersection(scope)
    words = [word for word in needs if needs[word] and word not in ungated]
    sizes = Counter(word.array for word in words)

    def chance(scope: Scope) -> float:
        """That the branch is entered. Nothing is known of a condition, unless it is the reset."""
        return 0.5 ** sum(bit.words != reset for bit, _ in scope)

    behind = {
        scope: [word for word in words if needs[word].issuperset(scope)]
        for scope in _branches(schedule.uniform, ())
    }
    chosen: dict[Word, Scope] = {}

    def gains(scope: Scope) -> dict[Word, float]:
        saved = {word: chance(chosen.get(word, ())) - chance(scope) for word in behind[scope]}
        return {word: each / sizes[word.array] for word, each in saved.items() if each > 0}

    for _ in range(MOST_GATES * bool(behind)):
        best = max(behind, key=lambda scope: sum(gains(scope).values()))
        if sum(gains(best).values()) >= _WORTH_A_GATE:
            chosen |= dict.fromkeys(gains(best), best)
    gates: Gates = {}
    for word, scope in chosen.items():
        gates.setdefault(scope, []).append(word)
    return gates


def _branches(steps: list[Statement], outer: Scope) -> Iterator[Scope]:
    for step in steps:
        if isinstance(step, Branch):
            yield (scope := (*outer, step.condition))
            yield from _branches(step.steps, scope)
