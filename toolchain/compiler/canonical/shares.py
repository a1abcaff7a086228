"""Moves a factor on one share of a linear layer's outputs into that layer's task.

q, k, v = split(matmul(x, w));  q * a  ->  split(matmul(x, w) * [a, ..., 1, ..., 1, ...])
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ...network import Builder, Network, Node, Value, rewrite
from ...network import operators as op
from ...network.folding import number
from ..sharpness import sharp_values
from .affines import Readers, channel_axis, readers_of

__all__ = ["scale_shares"]

_MOST_MOVES = 8
_MOST_ELEMENTS = 1 << 24  # each is followed through the moves
_FACTORS = (2.0**-8, 2.0**8)


def scale_shares(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    readers, sharp = readers_of(network), sharp_values(network)
    factors: dict[Value, np.ndarray] = {}
    absorbed: set[Node] = set()
    for node in network.nodes:
        if node.operator != op.Binary("mul") or node.origins[0] in network.on_host:
            continue
        x, factor = node.inputs[0], number(node.inputs[1]) or 0
        if x.shape != node.output.shape or not _FACTORS[0] <= abs(factor) <= _FACTORS[1]:
            continue
        whole = _source(x)
        if whole is x or whole in sharp or whole.size > _MOST_ELEMENTS:
            continue
        if whole.node and whole.node.origins[0] in network.on_host:
            continue
        if (axis := channel_axis(whole, set())) is not None:
            own = _sole_channels(whole, axis, node, readers)
            if own is not None and not own.all():
                factors[whole] = factors.get(whole, 1.0) * np.where(own, factor, 1.0)
                absorbed.add(node)

    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if node.output in factors:
            return b.mul(b.apply(node.operator, *operands), factors[node.output])
        return operands[0] if node in absorbed else None

    scaled, new = rewrite(network, rule)  # in which nothing stands for a layer that is half scaled
    return scaled, {old: value for old, value in new.items() if _source(old) not in factors}


def _picks(node: Node) -> bool:
    moves = isinstance(node.operator, op.Reshape | op.Transpose | op.Slice | op.Gather)
    return moves and all(value.is_constant for value in node.inputs[1:])


def _source(x: Value) -> Value:
    for _ in range(_MOST_MOVES):
        x = x.node.inputs[0] if x.node and _picks(x.node) else x
    return x


def _sole_channels(whole: Value, axis: int, node: Node, readers: Readers) -> np.ndarray | None:
    """Which channels of `whole` reach `node`, if they reach nothing else."""

    def reached(x: Value, channels: np.ndarray, depth: int) -> Iterator[tuple[bool, np.ndarray]]:
        for reader in readers[x]:
            if reader and depth and _picks(reader):
                moved = reader.operator.evaluate(channels, *(v.data for v in reader.inputs[1:]))
                yield from reached(reader.output, moved, depth - 1)
            else:
                yield reader is node, channels

    column = np.arange(whole.shape[axis], dtype=np.int32).reshape(
        -1, *[1] * (whole.rank - 1 - axis)
    )
    used = np.zeros((2, column.size), bool)
    for mine, channels in reached(whole, np.broadcast_to(column, whole.shape), _MOST_MOVES):
        used[int(mine), channels] = True
    return None if used.all(axis=0).any() else used[1].reshape(column.shape)
