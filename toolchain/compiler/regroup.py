"""Transposes a tensor ahead of a reshape that merges its axes, as only a merge can need a copy.

    transpose(reshape(x))  ->  reshape(transpose(x, with its axes split))

A network that cuts an image into patches takes several such steps, and this leaves one merge.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from operator import mul

from ..network import Builder, Network, Node, Value, rewrite
from ..network import operators as op

__all__ = ["regroup"]

_MOST_AXES = 12


def regroup(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    readers = network.readers()

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        reshape = operands[0].node
        if not (isinstance(node.operator, op.Transpose) and readers[node.inputs[0]] == 1):
            return None
        if not (reshape and isinstance(reshape.operator, op.Reshape)):
            return None
        x, merged = reshape.inputs[0], operands[0]
        edges = [1, *accumulate(merged.shape, mul)]
        cuts = sorted({*edges, *accumulate(x.shape, mul)})
        if len(cuts) == len(set(edges)) or len(cuts) > _MOST_AXES or not x.size:
            return None
        if any(high % low for low, high in pairwise(cuts)):
            return None
        order = [
            part
            for axis in node.operator.axes
            for part in range(cuts.index(edges[axis]), cuts.index(edges[axis + 1]))
        ]
        split = b.reshape(x, [high // low for low, high in pairwise(cuts)])
        return b.reshape(b.transpose(split, order), node.output.shape)

    return rewrite(network, rule)
