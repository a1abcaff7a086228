"""Branches and loops whose conditions depend on the data."""

from collections.abc import Callable, Sequence
from typing import Any

from ....network import Value
from ....network.operators import require
from .graph import Graph, Shape

__all__ = ["branch", "loop"]

Block = Callable[..., Sequence[Any]]  # adds its nodes to the graph, and returns its results


def _common(one: Shape, other: Shape) -> Shape:
    require(len(one) == len(other), "the number of its result's axes depends on the data")
    return tuple(n if n == m else None for n, m in zip(one, other, strict=True))


def _truth(g: Graph, condition: Any) -> Value:
    return g.Squeeze(g.Reshape(g.cast(condition, "bool"), [1]))


def branch(g: Graph, condition: Value, taken: Block, other: Block) -> list[Value]:
    graphs, sides = {}, []
    for name, block in {"then_branch": taken, "else_branch": other}.items():
        with g.inner([]) as graph_of:
            sides.append([g.tensor(y) for y in block()])
            graphs[name] = graph_of(sides[-1])
    require(len(sides[0]) == len(sides[1]), "its branches differ in their number of results")
    results = [g.new(_common(x.shape, y.shape), x.dtype) for x, y in zip(*sides, strict=True)]
    g.add("If", [_truth(g, condition)], results, **graphs)
    return results


def loop(g: Graph, variables: Sequence[Value], test: Block, body: Block) -> list[Value]:
    """An axis of a variable keeps its size, unless a turn of the body may change it."""
    first = [g.tensor(x) for x in variables]
    shapes: list[Shape] = [x.shape for x in first]
    while True:
        before = [g.new(shape, x.dtype) for shape, x in zip(shapes, first, strict=True)]
        with g.inner([g.new((), "int64"), g.new((), "bool"), *before]) as graph_of:
            after = [g.tensor(y) for y in body(*before)]
            require(len(after) == len(before), "its body gives other variables than it takes")
            graph = graph_of([_truth(g, *test(*after)), *after])
        settled = [_common(shape, y.shape) for shape, y in zip(shapes, after, strict=True)]
        if settled == shapes:
            break
        shapes = settled
    results = [g.new(x.shape, x.dtype) for x in before]
    g.add("Loop", [None, _truth(g, *test(*first)), *first], results, body=graph)
    return results
