"""Removes the tests whose outcome is known wherever their result is used.

A signal that is assigned under an `If` is a multiplexer between its value and its default. Its
users mostly stand under the same `If`, and to them it is just the value.
"""

from collections import Counter
from dataclasses import replace
from functools import cache

from .nodes import Literal, Node, literals
from .storage import Word
from .unit import Effect, Unit, Write, cone

__all__ = ["Uses", "simplify", "split_writes", "with_new_roots"]

_MANY = 8  # words

Context = frozenset[Literal]


class Uses:
    """For each node behind some effects, the conditions that hold wherever its value matters."""

    def __init__(self, unit: Unit, effects: list[Effect]) -> None:
        self.contexts: dict[Node, Context] = {}
        self.args: dict[Node, tuple[Node, ...]] = {}  # its operands, less the needless tests
        self._graph = unit.graph
        self._parts = cache(lambda bit, value: frozenset(literals(bit, value)))
        self.effects = [self._effect(effect) for effect in effects]
        for node in reversed(cone(effects)):
            if (context := self.contexts.get(node)) is None:
                continue
            if node.op == "mux":
                bit = self._use(node.args[0], context)
                then, otherwise = (context | self._parts(node.args[0], x) for x in (True, False))
                self.args[node] = (
                    bit,
                    self._use(node.args[1], then),
                    self._use(node.args[2], otherwise),
                )
            else:
                self.args[node] = tuple(self._use(arg, context) for arg in node.args)

    def _effect(self, effect: Effect) -> Effect:
        context: Context = frozenset()
        guard = []
        for bit, value in effect.guard:
            guard.append((self._use(bit, context), value))
            context |= self._parts(bit, value)
        new = {bit: bit for bit, _ in effect.guard}
        return effect.rewired(new | {a: self._use(a, context) for a in effect.args}, guard=guard)

    def _use(self, node: Node, context: Context) -> Node:
        """The simplest node that equals `node` in a context."""
        while node.op == "mux" and (side := self._known(node.args[0], context)) is not None:
            node = node.args[1 if side else 2]
        if node.width == 1 and (value := self._known(node, context)) is not None:
            node = self._graph.const(value)
        known = self.contexts.get(node, context)
        self.contexts[node] = known if known <= context else known & context
        return node

    def _known(self, bit: Node, context: Context) -> bool | None:
        if not context:
            return None
        return next((value for value in (True, False) if self._parts(bit, value) <= context), None)


def simplify(unit: Unit) -> None:
    graph, uses = unit.graph, Uses(unit, unit.effects)
    new = {graph.zero: graph.zero, graph.one: graph.one}
    for node, args in reversed(uses.args.items()):
        operands = tuple(new.get(arg, arg) for arg in args)
        new[node] = node if operands == node.args else graph.rebuilt(node, operands)
    unit.effects = [kept for effect in uses.effects if (kept := with_new_roots(effect, new))]


def with_new_roots(effect: Effect, new: dict[Node, Node]) -> Effect | None:
    """The effect with its guard taken apart again, or None if it can never happen."""
    parts = [literals(new[bit], value) for bit, value in effect.guard]
    guard = list(dict.fromkeys(literal for part in parts for literal in part))
    if any(bit.op == "const" for bit, _ in guard):
        return None
    resets = len({literal for part in parts[: effect.resets] for literal in part})
    return effect.rewired(new, guard=guard, resets=resets)


def split_writes(unit: Unit) -> None:
    """Turns a multiplexer that many writes share into a branch around them.

    Each value then goes straight to its word, and does not wait on the stack for the others.
    """

    def choice(effect: Effect) -> object:
        if isinstance(effect, Write) and effect.value.op == "mux" and not effect.row:
            return effect.group, effect.phase, effect.value.args[0], *effect.guard
        return None

    counts, effects = Counter(map(choice, unit.effects)), []
    for effect in unit.effects:
        if not isinstance(effect, Write) or not choice(effect) or counts[choice(effect)] < _MANY:
            effects.append(effect)
            continue
        bit, *arms = effect.value.args
        sides = zip((True, False), arms, strict=True)
        # A write must follow the reads of its word, so the side that may read it comes first.
        for side, arm in sorted(sides, key=lambda each: effect.word not in _near(each[1])):
            effects.append(replace(effect, value=arm, guard=effect.guard + literals(bit, side)))
    unit.effects = effects


def _near(node: Node) -> list[Word]:
    return [word for each in (node, *node.args) for word in each.words]
