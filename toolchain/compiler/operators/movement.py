"""Operators that only move elements. Most become views, and cost no task."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..boundary import HostArray
from ..graph import Node, Unsupported
from ..layout import LINE, View, default_lane
from ..schedule import Schedule, Value
from .registry import operator

__all__: list[str] = []


@operator("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", constant=(1,), on_host=True)
def _reshape(schedule: Schedule, node: Node, x: Value, *_: Value) -> Value:
    return schedule.reshape(x, schedule.graph.shapes[node.outputs[0]])


@operator("Transpose", on_host=True)
def _transpose(schedule: Schedule, node: Node, x: Value) -> Value:
    axes = node.attributes.get("perm", range(len(x.shape))[::-1])
    if sorted(axes) != list(range(len(x.shape))):
        raise Unsupported(f"{axes} is no order of {len(x.shape)} axes")
    return schedule.transpose(x, axes)


@operator("Dropout", constant=(1, 2))
def _dropout(
    _: Schedule, node: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> Value:
    if np.any(training) and (ratio is None or np.any(ratio)):  # type: ignore[arg-type]
        raise Unsupported("training mode is not supported")
    return x


@operator("Cast", "CastLike", on_host=True)
def _cast(schedule: Schedule, node: Node, x: Value, *_: Value) -> Value:
    """The chip has one floating-point type, so there a cast does nothing."""
    if isinstance(x, HostArray):
        old, new = (schedule.graph.dtypes[names[0]] for names in (node.inputs, node.outputs))
        if old.kind == "f" != new.kind:
            raise Unsupported(f"floating-point inputs are FP16, and cannot become {new.name}")
        return schedule.boundary.apply("cast", [x], x.shape, dtype=new.name)
    return x


@operator("Expand", constant=(1,))
def _expand(schedule: Schedule, node: Node, x: Value, _: Value) -> Value:
    return schedule.planar(x, shape=schedule.graph.shapes[node.outputs[0]])


@operator("Slice", constant=(1, 2, 3, 4))
def _slice(
    schedule: Schedule,
    node: Node,
    x: Value,
    starts: np.ndarray,
    _: np.ndarray,
    axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> Value:
    shape = schedule.graph.shapes[node.outputs[0]]
    for index, start in enumerate(starts.tolist()):
        axis = index if axes is None else int(axes[index]) % len(shape)
        start = min(max(start + x.shape[axis] * (start < 0), 0), x.shape[axis] - 1)
        step = 1 if steps is None or shape[axis] == 1 else int(steps[index])
        x = schedule.slice(x, axis, start, shape[axis], step)
    return x


@operator("Split", constant=(1,))
def _split(schedule: Schedule, node: Node, x: Value, *_: Value) -> list[Value]:
    axis = node.attributes.get("axis", 0) % len(x.shape)
    sizes = [schedule.graph.shapes[name][axis] for name in node.outputs if name]
    if sum(sizes) != x.shape[axis]:
        raise Unsupported(f"parts of {sizes} do not make up {x.shape[axis]}")
    starts = accumulate(sizes, initial=0)
    return [
        schedule.slice(x, axis, start, size) for size, start in zip(sizes, starts, strict=False)
    ]


@operator("Concat")
def _concat(schedule: Schedule, node: Node, *parts: Value) -> Value:
    axis = node.attributes["axis"] % len(parts[0].shape)
    return _join(schedule, [part for part in parts if part.shape[axis]], axis)


def _join(schedule: Schedule, parts: Sequence[Value], axis: int) -> View:
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
    shape = (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :])
    lane = next((part.lane for part in parts if isinstance(part, View)), default_lane(shape))
    if lane == axis and any(start % LINE for start in starts):
        lane = default_lane(shape, avoid=axis)
    result = View.dense(shape, lane)
    for part, start in zip(parts, starts, strict=True):
        source = part if isinstance(part, View) else schedule.place(part, lane)
        schedule.copy(source, result.slice(axis, start, part.shape[axis]))
    return result


@operator("Gather", on_host=True)
def _gather(schedule: Schedule, node: Node, table: Value, indices: Value) -> Value:
    """The host looks embeddings up. The chip gathers at constant indices, slice by slice."""
    axis = node.attributes.get("axis", 0) % len(table.shape)
    shape, rows = schedule.graph.shapes[node.outputs[0]], table.shape[axis]
    if isinstance(table, np.ndarray) and isinstance(indices, HostArray):
        operands = [schedule.boundary.constant(node.inputs[0], table), indices]
        return schedule.boundary.apply("gather", operands, shape, axis=axis)
    if not isinstance(indices, np.ndarray) or schedule.graph.dtypes[node.inputs[0]].kind != "f":
        raise Unsupported("it needs a constant table, or constant indices into floating-point data")
    if indices.min() < -rows or indices.max() >= rows:
        raise Unsupported(f"an index lies outside a table of {rows} rows")
    parts = [schedule.slice(table, axis, index % rows, 1) for index in indices.ravel().tolist()]
    return schedule.fold(parts[0] if len(parts) == 1 else _join(schedule, parts, axis), shape)
