"""Operators that only move elements. Most become views, and cost no task."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ....hdl.registers import PlanarOpMode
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
    """The chip has one floating-point type, so there a cast to another does nothing."""
    old, new = (schedule.graph.dtypes[names[0]] for names in (node.inputs, node.outputs))
    if (old.kind, new.kind) == ("f", "b"):  # min(2^24 |x|, 1), as FP16 has nothing below 2^-24
        size, least = schedule.planar(x, absolute=True), np.array(2.0**-12)
        return schedule.planar(size, least, operation=PlanarOpMode.MIN, pre_scale=4096, scale=4096)
    if not isinstance(x, HostArray):
        return x
    if old.kind == "f" != new.kind:
        raise Unsupported(f"floating-point inputs are FP16, and cannot become {new.name}")
    return schedule.boundary.apply("cast", [x], x.shape, dtype=new.name)


def _integers(schedule: Schedule, node: Node) -> bool:
    """Token numbers and masks stay on the host, as FP16 cannot hold every integer."""
    return schedule.graph.dtypes[node.inputs[0]].kind in "iu"


@operator("Expand", constant=(1,), on_host=True)
def _expand(schedule: Schedule, node: Node, x: Value, _: Value) -> Value:
    shape = schedule.graph.shapes[node.outputs[0]]
    if not _integers(schedule, node):
        return schedule.planar(x, shape=shape)
    x = schedule.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in enumerate(shape):
        if isinstance(x, HostArray) and x.shape[axis] != size:
            x = schedule.boundary.gather(x, np.zeros(size, int), axis)
    return x


@operator("Slice", constant=(1, 2, 3, 4), on_host=True)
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
    if starts.ndim != 1 or any(a is not None and a.shape != starts.shape for a in (axes, steps)):
        raise Unsupported("its starts, axes and steps must be lists of one length")
    for index, start in enumerate(starts.tolist()):
        axis = index if axes is None else int(axes[index]) % len(shape)
        start = min(max(start + x.shape[axis] * (start < 0), 0), x.shape[axis] - 1)
        step = 1 if steps is None or shape[axis] == 1 else int(steps[index])
        if isinstance(x, HostArray) and _integers(schedule, node):
            x = schedule.boundary.gather(x, start + step * np.arange(shape[axis]), axis)
        else:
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
    return _join(schedule, parts, node.attributes["axis"] % len(parts[0].shape))


def _join(schedule: Schedule, parts: Sequence[Value], axis: int) -> View:
    parts = [part for part in parts if part.shape[axis]]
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


def _runs(schedule: Schedule, x: Value, axis: int, indices: np.ndarray) -> list[Value]:
    """The slices of `x` at `indices`, as few as they can be."""
    cuts = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return [schedule.slice(x, axis, int(indices[a]), b - a) for a, b in pairwise(cuts)]


@operator("Gather", on_host=True)
def _gather(schedule: Schedule, node: Node, table: Value, indices: Value) -> Value:
    """The host looks embeddings up. The chip gathers at constant indices, slice by slice."""
    axis = node.attributes.get("axis", 0) % len(table.shape)
    rows = table.shape[axis]
    if isinstance(indices, np.ndarray) and (indices.min() < -rows or indices.max() >= rows):
        raise Unsupported(f"an index lies outside a table of {rows} rows")
    if isinstance(indices, np.ndarray) and not _integers(schedule, node):
        parts = _runs(schedule, table, axis, indices.ravel() % rows)
        gathered = parts[0] if len(parts) == 1 else _join(schedule, parts, axis)
        return schedule.reshape(gathered, schedule.graph.shapes[node.outputs[0]])
    if isinstance(table, View) or isinstance(indices, View):
        raise Unsupported("a tensor that the chip has computed needs constant indices")
    if isinstance(table, np.ndarray):
        table = schedule.boundary.constant(node.inputs[0], table)
    return schedule.boundary.gather(table, indices, axis)


@operator("pad")
def _pad(schedule: Schedule, node: Node, x: Value) -> Value:
    mode, value = node.attributes["mode"], node.attributes["value"]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"there is no mode {mode!r}")
    for axis, widths in enumerate(node.attributes["widths"].tolist()):
        head, tail = (max(-width, 0) for width in widths)  # a negative pad cuts
        if (size := x.shape[axis] - head - tail) < 1:
            raise Unsupported("its negative pads leave nothing of the input")
        if size < x.shape[axis]:
            x = schedule.slice(x, axis, head, size)
        added = [max(width, 0) for width in widths]
        if any(added) and mode == "constant":
            before, after = (
                np.broadcast_to(value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
                for width in added
            )
            x = _join(schedule, [before, x, after], axis)
        elif any(added):
            x = _join(schedule, _runs(schedule, x, axis, np.pad(range(size), added, mode)), axis)
    return x
