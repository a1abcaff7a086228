"""Matrix products. Each is a 1×1 convolution: the summed axis becomes the input channels."""

import numpy as np

from ...assembly.tasks import NeuralTask
from ..graph import Node, Unsupported
from ..layout import LINE, View, default_lane, loops, split
from ..schedule import Schedule, Value
from ..step import MAX_CHANNELS, MAX_EXTENT, MAX_GROUPS
from .convolution import folded_weights, weighted_task
from .pointwise import factors
from .registry import operator

__all__: list[str] = []


def _check_depth(left: int, right: int) -> None:
    if left != right:
        raise Unsupported(f"it multiplies {left} columns by {right} rows")


@operator("linear")
def _linear(schedule: Schedule, node: Node, x: Value) -> Value:
    weights, depth = folded_weights(node), len(x.shape) - 1
    _check_depth(x.shape[depth], weights.shape[1])
    lane = x.lane if isinstance(x, View) else None
    if lane in (None, depth):
        lane = default_lane(x.shape, avoid=depth)
    source, result = schedule.place(x, lane), View.dense([*x.shape[:-1], len(weights)], lane)
    for first in range(0, len(weights), MAX_CHANNELS):
        rows = weights[first : first + MAX_CHANNELS, :, None, None]
        bias = node.attributes["bias"][first : first + MAX_CHANNELS]
        make = weighted_task(rows, node.attributes | {"bias": bias}, schedule.config)
        views = [source, result.slice(depth, first, len(rows))]
        for piece in loops(views, [depth, lane], [MAX_EXTENT]):
            for part in split(piece, 2, MAX_EXTENT):
                pixels, sums = (view.transpose([None, 1, 0, 2]) for view in part)
                schedule.add(make, [pixels], sums)
    return result


@operator("MatMul")
def _matmul(schedule: Schedule, node: Node, a: Value, b: Value) -> Value:
    a = schedule.reshape(a, a.shape if len(a.shape) > 1 else (1, *a.shape))
    b = schedule.reshape(b, b.shape if len(b.shape) > 1 else (*b.shape, 1))
    return schedule.reshape(_product(schedule, a, b), schedule.graph.shapes[node.outputs[0]])


@operator("Gemm")
def _gemm(schedule: Schedule, node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    settings = node.attributes
    a = _swapped(schedule, a) if settings.get("transA") else a
    b = _swapped(schedule, b) if settings.get("transB") else b
    result = _matmul(schedule, node, a, b)
    if (alpha := settings.get("alpha", 1.0)) != 1:
        result = schedule.planar(result, **factors(alpha))
    if c is not None and (beta := settings.get("beta", 1.0)) != 1:
        c = schedule.planar(c, **factors(beta))
    return result if c is None else schedule.planar(result, c)


def _swapped(schedule: Schedule, value: Value) -> Value:
    axes = range(len(value.shape))
    return schedule.transpose(value, [*axes[:-2], *reversed(axes[-2:])])


def _product(schedule: Schedule, a: Value, b: Value) -> Value:
    """`a @ b`. The operand that becomes the kernel must be contiguous along the summed axis."""
    _check_depth(a.shape[-1], b.shape[-2])
    a_fits = isinstance(a, np.ndarray) or (isinstance(a, View) and a.lane == len(a.shape) - 1)
    b_fits = not isinstance(b, View) or b.lane == len(b.shape) - 2
    if a_fits and not b_fits:
        return _apply_kernel(schedule, a, b)
    return _swapped(schedule, _apply_kernel(schedule, _swapped(schedule, b), _swapped(schedule, a)))


def _apply_kernel(schedule: Schedule, kernel: Value, x: Value) -> View:
    """`kernel @ x`, with coefficients that the program writes itself.

    With one channel in a block, a block is a row of `kernel`, and a copy can deal the rows to the
    cores. A stream has no padding between the rounds of a group, while a copy starts each row on
    a line. So unless rows fill whole lines, each round is a group of its own.
    """
    (channels, depth), width = kernel.shape[-2:], x.shape[-1]
    batch = np.broadcast_shapes(kernel.shape[:-2], x.shape[:-2])
    rows = schedule.place(kernel, -1).broadcast([*batch, channels, depth])
    source = schedule.place(x, -1).transpose([*range(len(x.shape) - 2), None, -2, -1])
    result = View.dense([*batch, channels, width], len(batch) + 1)

    full, left = divmod(channels, schedule.config.cores)
    for start, rounds, cores in ((0, full, schedule.config.cores), (channels - left, 1, left)):
        if not rounds * cores:
            continue
        groups = rounds if depth % LINE else 1
        outer = [*batch, groups]
        weights, sums = (
            schedule.fold(
                view.slice(-2, start, rounds * cores),
                [*outer, rounds // groups * cores, view.shape[-1]],
            )
            for view in (rows, result)
        )
        views = [weights, source.broadcast([*outer, depth, width]), sums]
        for piece in loops(views, [len(outer), len(outer) + 1], [MAX_GROUPS]):
            _deal_and_sum(schedule, cores, *piece)
    return result


def _deal_and_sum(schedule: Schedule, cores: int, weights: View, source: View, sums: View) -> None:
    groups, channels, depth = weights.shape
    dealt = schedule.fold(weights, [groups, channels // cores, cores, depth])
    streams = schedule.compact(dealt.transpose([2, 0, 1, 3]), 3)
    streams.buffer.coefficients = True
    for part in split([source, sums], 2, MAX_EXTENT):
        pixels, result = (view.transpose([0, 1, None, 2]) for view in part)
        schedule.add(NeuralTask, [pixels], result, weights=streams)
