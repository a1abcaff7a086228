"""Chooses, over the whole network, which axis of each tensor is best made the inner one.

Pointwise nodes and views hand a layout on, so they tie axes of different tensors into classes.
Each node that needs a certain inner axis, or cannot take one, votes on its class with the size of
the transpose that it would otherwise cost. Lowering follows the votes wherever it has a choice:
the cores, for one, can store a result either way round.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from ..network import Network, Node, Value
from ..network import operators as op
from ..network.windows import Pool
from .fused import POINTWISE, Fold, Product, Standardize, Weighted
from .integers import Blend, Recode
from .views import LINE, matching_runs

__all__ = ["MANY_ROWS", "Preference", "choose_layouts"]

Axis = tuple[Value, int]
Preference = Callable[[Value], list[int]]  # the votes for each axis of a tensor

MANY_ROWS = 16  # from here on, an axis fills enough lanes to be left as the inner one


def choose_layouts(network: Network) -> Preference:
    parents: dict[Axis, Axis] = {}

    def find(axis: Axis) -> Axis:
        while (parent := parents.get(axis, axis)) != axis:
            parents[axis] = axis = parents.get(parent, parent)
        return axis

    ports = [terminal.value for terminal in (*network.inputs, *network.outputs)]
    ports += [state.before for state in network.states]
    votes = {(value, value.rank - 1, 1) for value in ports}
    for node in network.nodes:
        votes.update(_votes(node))
        for operand, result in _ties(node):
            if not operand[0].is_constant:
                parents[find(operand)] = find(result)
    totals: Counter[Axis] = Counter()
    for value, axis, sign in votes:
        totals[find((value, axis))] += sign * value.size

    return lambda value: [totals[find((value, a))] * (n > 1) for a, n in enumerate(value.shape)]


def _kept(x: Value, y: Value, old: list[int], new: list[int]) -> bool:
    """Whether a reshape between these runs of axes is a view, if their last is the inner one."""
    return len(old) == len(new) == 1 or not (x.shape[old[-1]] % LINE or y.shape[new[-1]] % LINE)


def _ties(node: Node) -> Iterator[tuple[Axis, Axis]]:
    operator, x, y = node.operator, node.inputs[0], node.output
    if isinstance(operator, op.Transpose):
        yield from (((x, old), (y, new)) for new, old in enumerate(operator.axes))
    elif isinstance(operator, op.Reshape):
        for old, new in matching_runs(x.shape, y.shape):
            if _kept(x, y, old, new):
                yield (x, old[-1]), (y, new[-1])
    elif isinstance(operator, op.Slice | op.Concat | op.Pad | op.Update | op.Softmax):
        parts = (part for part in node.inputs if part.rank == y.rank)
        yield from (((part, axis), (y, axis)) for part in parts for axis in range(y.rank))
    elif isinstance(operator, (*POINTWISE, Standardize, Blend, Recode)):
        for whole in (operand for operand in node.inputs if operand.size == y.size):
            yield from (((whole, a), (y, a + y.rank - whole.rank)) for a in range(whole.rank))


def _votes(node: Node) -> Iterator[tuple[Value, int, int]]:
    """A tensor, an axis of it, and 1 if that should be the inner one or -1 if it should not."""
    x, y = node.inputs[0], node.output
    match node.operator:
        case Weighted(conv=None):
            yield x, x.rank - 1, -1
        case Weighted():
            yield x, x.rank - 1, 1
        case Pool():
            yield from ((image, image.rank - 1, 1) for image in (x, y))
        case Fold(axes=axes):
            yield from ((x, axis, 1) for axis in axes)
        case Product():  # one operand is the kernel, and the other's free axis fills the lanes
            other = node.inputs[1]
            back = 2 if x.shape[-2] >= min(MANY_ROWS, other.shape[-1]) else 1
            yield from ((operand, operand.rank - back, 1) for operand in (x, other))
        case op.Slice(axis, start, _, step) if start % LINE or step != 1:
            yield x, axis, -1
        case op.Concat(axis) if any(part.shape[axis] % LINE for part in node.inputs[:-1]):
            yield y, axis, -1
        case op.Reshape():
            for old, new in matching_runs(x.shape, y.shape):
                spared = -1 if _kept(x, y, old, new) else None
                yield from ((x, axis, -1) for axis in old[:spared])
                yield from ((y, axis, -1) for axis in new[:spared])
