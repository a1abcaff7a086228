"""Spares the chip copies that a product can do without.

matmul(q, repeated heads of k)  ->  one product for each of k's own heads
gather(computed, run-time i)    ->  one_hot(i) @ computed
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...network import Builder, Network, Node, Value, rewrite
from ...network import operators as op
from ...network.precision import in_full_range

__all__ = ["share_repeats"]

_FEW_ROWS = 64
_LARGEST_ONE_HOT = 1 << 22


class _Repeat(NamedTuple):
    """`core`, with each entry along `axis` there so many `times` in a row."""

    core: Value
    axis: int
    times: int

    def build(self, b: Builder) -> Value:
        head, tail = self.core.shape[: self.axis + 1], self.core.shape[self.axis + 1 :]
        copies = b.expand(b.reshape(self.core, (*head, 1, *tail)), (*head, self.times, *tail))
        return b.reshape(copies, (*head[:-1], -1, *tail))


def share_repeats(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if isinstance(node.operator, op.Gather):
            return _one_hot(b, node.operator.axis, *operands)
        return _past_repeat(b, node.operator, operands)

    return rewrite(network, rule)


def _one_hot(b: Builder, axis: int, table: Value, indices: Value) -> Value | None:
    """The host cannot look into a tensor in the middle of a job, but it can say where to look."""
    source = table
    while source.node and isinstance(source.node.operator, op.Reshape | op.Transpose):
        source = source.node.inputs[0]
    if source.node is None or table.dtype != op.FLOAT or indices.is_constant:
        return None
    if indices.size * table.shape[axis] > _LARGEST_ONE_HOT:
        return None
    rows = np.arange(table.shape[axis])
    chosen = b.binary("equal", b.reshape(b.gather(rows, indices, 0), (-1, 1)), rows)
    head, tail = table.shape[:axis], table.shape[axis + 1 :]
    matrix = b.reshape(table, (*head, len(rows), math.prod(tail)))
    picked = in_full_range(b, matrix, lambda gain: b.matmul(b.select(chosen, gain, 0.0), matrix), 1)
    return b.reshape(picked, (*head, *indices.shape, *tail))


def _as_repeat(b: Builder, value: Value) -> _Repeat | None:
    """Exporters repeat an axis by an Expand and a Reshape."""
    if not (value.node and isinstance(value.node.operator, op.Reshape)):
        return None
    (copies,) = value.node.inputs
    if not (copies.node and isinstance(copies.node.operator, op.Expand)):
        return None
    (core,) = copies.node.inputs
    grown = [a for a in range(-copies.rank, 0) if a < -core.rank or core.shape[a] < copies.shape[a]]
    if len(grown) != 1:
        return None
    count, block = copies.shape[grown[0]], math.prod(copies.shape[grown[0] :][1:])
    for axis, size in enumerate(value.shape):
        if size % count == 0 and math.prod(value.shape[axis + 1 :]) == block:
            shape = (*value.shape[:axis], size // count, *value.shape[axis + 1 :])
            return _Repeat(b.reshape(core, shape), axis, count)
    return None


def _is_shared(x: Value, y: Value) -> bool:
    """Whether the few rows of several heads all multiply one computed matrix."""
    heads = x.rank > 2 and x.shape[-3] > 1 and x.shape[-2] <= _FEW_ROWS
    return heads and math.prod(y.shape[-3:-2]) == 1 and not (x.is_constant or y.is_constant)


def _past_repeat(b: Builder, operator: op.Operator, operands: list[Value]) -> Value | None:
    """Moves a repeat toward the product that reads it, and there makes rows of it."""
    match operator, operands:
        case op.Transpose(axes), [x] if repeat := _as_repeat(b, x):
            moved = _Repeat(b.transpose(repeat.core, axes), axes.index(repeat.axis), repeat.times)
            return moved.build(b)
        case op.Binary("mul" | "div"), [x, y] if y.size == 1 and (repeat := _as_repeat(b, x)):
            if y.rank <= x.rank:
                return repeat._replace(core=b.apply(operator, repeat.core, y)).build(b)
        case op.MatMul(), [x, y] if _is_shared(x, y):
            rows = b.reshape(x, (*x.shape[:-3], 1, -1, x.shape[-1]))
            return b.reshape(b.matmul(rows, y), operator.result_shape(x.shape, y.shape))
        case op.MatMul(), [x, y] if (repeat := _as_repeat(b, y)) and repeat.axis == y.rank - 3:
            if x.shape[:-2] == y.shape[:-2] and x.shape[-2] <= _FEW_ROWS:
                rows = b.reshape(x, (*repeat.core.shape[:-2], -1, x.shape[-1]))
                return b.reshape(b.matmul(rows, repeat.core), (*x.shape[:-1], y.shape[-1]))
    return None
