"""Reductions, and the normalisations built on them. All of their sums run on the planar engine."""

import math
from collections.abc import Sequence

import numpy as np

from ....hdl.registers import Reduction
from ...formats import tables
from ..activations import EXP, Activation
from ..graph import Node, Unsupported
from ..layout import View
from ..schedule import Schedule, Value
from .registry import operator

__all__ = ["mean"]


def mean(schedule: Schedule, x: Value, axes: Sequence[int], squared: bool = False) -> View:
    count = math.prod(x.shape[axis] for axis in axes)
    return schedule.reduce(x, axes, squared=squared, final_scale=1 / count)


def _axes(axes: Sequence[int], rank: int) -> list[int]:
    if not all(-rank <= axis < rank for axis in axes):
        raise Unsupported(f"the axes {list(axes)} do not fit {rank} dimensions")
    return sorted({axis % rank for axis in axes})


@operator("ReduceMean", "ReduceSum", "ReduceMax", constant=(1,))
def _reduce(schedule: Schedule, node: Node, x: Value, chosen: np.ndarray | None = None) -> Value:
    axes = _axes([] if chosen is None else chosen.ravel().tolist(), len(x.shape))
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(len(x.shape)))
    squared = node.attributes.get("squared", False)
    if node.operator == "ReduceMean":
        result = mean(schedule, x, axes, squared)
    else:
        kind = Reduction.MAX if node.operator == "ReduceMax" else Reduction.SUM
        result = schedule.reduce(x, axes, squared=squared, reduction=kind)
    return schedule.fold(result, schedule.graph.shapes[node.outputs[0]])


@operator("GlobalAveragePool")
def _global_average(schedule: Schedule, _: Node, x: Value) -> Value:
    return mean(schedule, x, range(2, len(x.shape)))


@operator("GlobalMaxPool")
def _global_maximum(schedule: Schedule, _: Node, x: Value) -> Value:
    return schedule.reduce(x, range(2, len(x.shape)), reduction=Reduction.MAX)


@operator("Softmax")
def _softmax(schedule: Schedule, node: Node, x: Value) -> Value:
    """The five tasks of Apple's softmax: maximum, difference, 2^x, reciprocal sum, product."""
    axes = _axes([node.attributes.get("axis", -1)], len(x.shape))
    x = schedule.reducible(x, axes)
    peak = schedule.reduce(x, axes, reduction=Reduction.MAX)
    powers = schedule.activate(schedule.planar(x, peak, negate_second=True), EXP)
    return schedule.multiply(powers, schedule.reduce(powers, axes, reciprocal=True))


@operator("LayerNormalization")
def _layer_normalization(
    schedule: Schedule, node: Node, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    (first,) = _axes([node.attributes.get("axis", -1)], len(x.shape))
    axes = range(first, len(x.shape))
    x = schedule.reducible(x, axes)
    average = mean(schedule, x, axes)
    centred = schedule.planar(x, average, negate_second=True)
    variance = mean(schedule, centred, axes, squared=True)
    padded = schedule.planar(variance, bias=node.attributes.get("epsilon", 1e-5))
    inverse = schedule.activate(padded, Activation(tables.RSQRT))
    result = schedule.multiply(schedule.multiply(centred, inverse), scale)
    return [result if bias is None else schedule.planar(result, bias), average, inverse]
