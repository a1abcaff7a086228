"""Copies of a long loop, each for one setting of the uniform conditions inside it.

Such a copy has no tests and no logic for the modes that are off. Most enables and modes are off
most of the time, so only the settings with few conditions set get one.
"""

from collections import Counter
from collections.abc import Iterator

from .graph import Graph
from .nodes import Literal, Node, literals
from .simplify import with_new_roots
from .unit import Effect, cone

__all__ = ["versions"]

_MOST_SET = 2
_MOST_CONDITIONS = 12  # further ones stay in the loop


def versions(
    graph: Graph, effects: list[Effect], known: tuple[Literal, ...] = ()
) -> Iterator[tuple[tuple[Literal, ...], list[Effect]]]:
    """Settings that exclude each other, and what is left of the effects under each."""
    conditions = _conditions(effects)
    if not conditions or len(known) == _MOST_CONDITIONS:
        yield known, effects
        return
    [(bit, _)] = conditions.most_common(1)
    for value in (False, True)[: 1 + (sum(value for _, value in known) < _MOST_SET)]:
        new = {bit: graph.const(value)}
        for node in cone(effects):
            if node not in new:
                new[node] = graph.rebuilt(node, tuple(new[arg] for arg in node.args))
        left = [kept for effect in effects if (kept := with_new_roots(effect, new))]
        yield from versions(graph, left, (*known, (bit, value)))


def _conditions(effects: list[Effect]) -> Counter[Node]:
    """The uniform bits that the loop tests, with how often."""
    tests = [test for effect in effects if effect.varying for test in effect.guard]
    for node in cone(effects):
        if node.op == "mux" and node.varying:
            longer = max(literals(node.args[0], True), literals(node.args[0], False), key=len)
            tests += longer
    return Counter(bit for bit, _ in tests if not bit.varying)
