"""Cuts attention into tiles whose scores stay in L2.

    product -> pointwise... -> softmax -> pointwise... -> product

The chain is built once for each run of heads or of queries, and the results are joined. A tile
holds whole rows of scores, so no sum is split and no bit changes.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ...hdl.config import Config
from ..assembly.tasks import align
from ..network import Builder, Network, Node, Value, rewrite
from ..network.operators import Softmax
from .fused import POINTWISE, Product
from .layouts import MANY_ROWS
from .views import LINE, limit_tasks

__all__ = ["tile"]

_SHARE_OF_L2 = 3 / 8
_TASKS_IN_A_TILE = 7

Cuts = Mapping[int, range]  # by axis, counted from the end


def tile(network: Network, config: Config) -> tuple[Network, Mapping[Value, Value]]:
    readers, budget = network.readers(), int(config.l2_bytes * _SHARE_OF_L2) // 2

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        scores = node.inputs[0]
        if not isinstance(node.operator, Product) or scores.size <= budget:
            return None
        ahead = _path(scores)
        if not ahead or scores.shape[:-1] != node.output.shape[:-1]:
            return None
        if any(readers[link.output] > 1 for link in ahead):
            return None
        last = Node(node.operator, tuple(operands), node.output, node.origins)
        steps = _steps(scores.shape, budget, config.lanes)
        limit_tasks(_TASKS_IN_A_TILE * math.prod(scores.shape[a] // n for a, n in steps.items()))
        return _joined(b, [*_path(operands[0]), last], steps, {})

    return rewrite(network, rule)


def _path(scores: Value, normalized: bool = False, depth: int = 8) -> list[Node]:
    """The nodes from a product through a softmax to `scores`, if there are such."""
    node = scores.node
    if node is None or not depth:
        return []
    if isinstance(node.operator, Product):
        return [node] if normalized else []
    softmax = node.operator == Softmax(scores.rank - 1)
    for operand in node.inputs if softmax or isinstance(node.operator, POINTWISE) else ():
        if operand.shape == scores.shape and (
            path := _path(operand, normalized or softmax, depth - 1)
        ):
            return [*path, node]
    return []


def _steps(shape: Sequence[int], budget: int, lanes: int) -> dict[int, int]:
    """How much a tile takes of each axis that is cut, from the outermost in."""
    steps = {}
    for axis in range(-len(shape), -1):
        fitting = budget // math.prod(shape[axis + 1 :])
        if axis == -2:  # the queries fill the lanes, and must start on a line
            unit = align(lanes, LINE)
            steps[axis] = fitting // unit * unit or fitting // LINE * LINE or LINE
        elif fitting:
            return steps | {axis: -(-shape[axis] // -(-shape[axis] // fitting))}
        else:
            steps[axis] = 1
    return steps


def _joined(b: Builder, chain: list[Node], steps: Mapping[int, int], cuts: Cuts) -> Value:
    if len(cuts) == len(steps):
        return _one_tile(b, chain, cuts)
    axis, step = list(steps.items())[len(cuts)]
    whole = range(chain[-1].output.shape[axis])
    least = MANY_ROWS if axis == -2 else 1  # a smaller rest joins the tile before it
    edges = [*whole[: max(len(whole) - least + 1, 1) : step], len(whole)]
    parts = [_joined(b, chain, steps, {**cuts, axis: range(*ends)}) for ends in pairwise(edges)]
    return b.concat(parts, axis)


def _one_tile(b: Builder, chain: list[Node], cuts: Cuts) -> Value:
    carried: dict[Value, Value] = {}
    for node in chain:
        operands = [
            carried.get(value) or _cut(b, value, cuts, isinstance(node.operator, Product) and i > 0)
            for i, value in enumerate(node.inputs)
        ]
        carried[node.output] = result = b.apply(node.operator, *operands)
        if result.node:
            result.node.origins = node.origins
    return result


def _cut(b: Builder, x: Value, cuts: Cuts, whole_matrix: bool) -> Value:
    for axis, part in cuts.items():
        if -axis <= x.rank and x.shape[axis] > 1 and not (whole_matrix and axis == -2):
            x = b.slice(x, axis, part.start, part.stop)
    return x
