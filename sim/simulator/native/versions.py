"""Copies of a long loop, each for one setting of the uniform conditions inside it.

Such a copy has no tests and no logic for the modes that are off. Most enables and modes are off
most of the time, so only the settings with few conditions set get one.
"""

from collections import Counter
from typing import NamedTuple

from .graph import Graph
from .nodes import Node, literals
from .simplify import with_new_roots
from .unit import Effect, cone

__all__ = ["Versions", "loops", "versions"]

_MOST_SET = 3
_MOST_GROWTH = 16  # of the code; beyond it, one condition fewer may be set
_MOST_CONDITIONS = 12  # further ones stay in the loop


class Fork(NamedTuple):
    bit: Node
    on: "Versions"
    off: "Versions"


Versions = Fork | list[Effect] | None  # None where a setting has no version


def loops(effects: list[Effect]) -> list[list[Effect]]:
    """Effects that can run first in a loop of their own, so that modes do not multiply; the rest.

    They are those that share no work with the largest effect, and write nothing that others use.
    """

    def work(some: list[Effect]) -> set[Node]:
        return {node for node in cone(some) if node.varying and node.op != "load"}

    rest = [max(effects, key=lambda effect: len(work([effect])))]
    while True:
        logic = work(rest)
        words = {w for node in cone(rest) for w in node.words} | {w for e in rest for w in e.writes}
        tied = [e for e in effects if e in rest or logic & work([e]) or words & set(e.writes)]
        if len(tied) == len(rest):
            return [each for each in ([e for e in effects if e not in tied], tied) if each]
        rest = tied


def versions(graph: Graph, effects: list[Effect]) -> Versions:
    """A tree of tests, with what is left of the effects at each of its leaves."""
    tree = _tree(graph, effects, _MOST_SET)
    if _size(tree) > _MOST_GROWTH * _size(effects):
        return _tree(graph, effects, _MOST_SET - 1)
    return tree


def _size(tree: Versions) -> int:
    return _size(tree.on) + _size(tree.off) if isinstance(tree, Fork) else len(cone(tree or []))


def _tree(graph: Graph, effects: list[Effect], most: int, known: tuple[bool, ...] = ()) -> Versions:
    if sum(known) > most:
        return None
    conditions = _conditions(effects)
    if not conditions or len(known) == _MOST_CONDITIONS:
        return effects
    [(bit, _)] = conditions.most_common(1)

    def side(value: bool) -> Versions:
        new = {bit: graph.const(value)}
        for node in cone(effects):
            if node not in new:
                new[node] = graph.rebuilt(node, tuple(new[arg] for arg in node.args))
        left = [kept for effect in effects if (kept := with_new_roots(effect, new))]
        return _tree(graph, left, most, (*known, value))

    return Fork(bit, side(True), side(False))


def _conditions(effects: list[Effect]) -> Counter[Node]:
    """The uniform bits that the loop tests, with how often."""
    tests = [test for effect in effects if effect.varying for test in effect.guard]
    for node in cone(effects):
        if node.op == "mux" and node.varying:
            longer = max(literals(node.args[0], True), literals(node.args[0], False), key=len)
            tests += longer
    return Counter(bit for bit, _ in tests if not bit.varying)
