"""Finds the words that a block reads only inside a branch, so that they wake it only then.

Such a branch is a gate. It is open if the block's last run entered it. While the gates around all
the uses of a word are shut, it can change freely: the block must wake for a condition before the
word matters again.
"""

from collections import Counter
from collections.abc import Iterator

from ..design.signals import RESET
from .blocks import Block
from .schedule import Branch, Scope, Statement
from .storage import Word
from .unit import Phase, Unit

__all__ = ["MOST_GATES", "Gates", "find_gates"]

MOST_GATES = 6  # in a block
_WORTH_A_GATE = 0.2  # writers that stop waking the block, on average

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
    uses: dict[Word, set[Scope]] = {}
    for node, scopes in schedule.uses.items():
        for word in node.words:
            uses.setdefault(word, set()).update(scopes)
    uses = {word: each for word, each in uses.items() if all(each) and word not in ungated}

    # One busy writer is enough to keep a block awake, however few of its words the block reads.
    writers = {word: unit.writers.get(word, word.array) for word in uses}
    counts = Counter(writers[word] for word in uses for _ in uses[word])
    weights: dict[Scope, float] = {}
    for word, scopes in uses.items():
        for scope in sorted(scopes, key=_in_order):
            weights[scope] = weights.get(scope, 0) + 1 / counts[writers[word]]

    def chance(scope: Scope) -> float:
        """That the branch is entered. Nothing is known of a condition, unless it is the reset."""
        return 0.5 ** sum(bit.words != reset for bit, _ in scope)

    branches = list(_branches(schedule.uniform, ()))
    chances = {scope: chance(scope) for scope in [(), *branches]}
    sets = {scope: set(scope) for scope in weights}
    behind = {gate: [use for use in weights if sets[use].issuperset(gate)] for gate in branches}
    chosen: dict[Scope, Scope] = {}  # the gate for each use

    def gains(gate: Scope) -> dict[Scope, float]:
        saved = {use: chances[chosen.get(use, ())] - chances[gate] for use in behind[gate]}
        return {use: each * weights[use] for use, each in saved.items() if each > 0}

    for _ in range(MOST_GATES * bool(behind)):
        best = max(behind, key=lambda gate: sum(gains(gate).values()))
        if sum(gains(best).values()) < _WORTH_A_GATE:
            break
        chosen |= dict.fromkeys(gains(best), best)
    gates: Gates = {gate: [] for gate in chosen.values()}
    for word, scopes in uses.items():
        for gate in {chosen[use] for use in scopes} if scopes <= chosen.keys() else ():
            gates[gate].append(word)
    return {gate: words for gate, words in gates.items() if words}


def _in_order(scope: Scope) -> list[tuple[int, bool]]:
    """A checkpoint holds the gates' flags, so every build of a design must number them alike."""
    return [(bit.id, value) for bit, value in scope]


def _branches(steps: list[Statement], outer: Scope) -> Iterator[Scope]:
    for step in steps:
        if isinstance(step, Branch):
            yield (scope := (*outer, step.condition))
            yield from _branches(step.steps, scope)
