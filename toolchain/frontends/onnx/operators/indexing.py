"""Operators that pick elements by index."""

import numpy as np

from ....network import Value
from ....network.operators import require
from ... import composites
from ..call import Call, converts

__all__: list[str] = []


@converts("Gather")
def _gather(call: Call, table: Value, indices: Value, axis: int = 0) -> Value:
    return call.b.gather(table, indices, axis)


@converts("GatherElements")
def _gather_elements(call: Call, table: Value, indices: Value, axis: int = 0) -> Value:
    return composites.gather_elements(call.b, table, indices, axis)


@converts("GatherND")
def _gather_nd(call: Call, table: Value, indices: Value, batch_dims: int = 0) -> Value:
    return composites.gather_nd(call.b, table, indices, batch_dims)


@converts("ScatterND")
def _scatter_nd(
    call: Call, x: Value, indices: Value, updates: Value, reduction: str = "none"
) -> Value:
    require(reduction == "none", f"the reduction {reduction!r} is not supported")
    return composites.scatter_nd(call.b, x, call.array(indices), updates)


@converts("ScatterElements")
def _scatter_elements(
    call: Call, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    """Only where it replaces whole slices, as an assignment to `x[:, i]` does."""
    rows = np.moveaxis(call.array(indices), axis, 0).reshape(indices.shape[axis], -1)
    whole = rows.shape[1] * x.shape[axis] == x.size and (rows == rows[:, :1]).all()
    require(whole and reduction == "none", "it must replace whole slices along its axis")
    return composites.scatter(call.b, x, rows[:, 0], updates, axis)


@converts("Trilu")
def _triangle(call: Call, x: Value, k: Value | None = None, upper: int = 1) -> Value:
    diagonal = call.b.reshape(call.settled(k), ()) if k else 0
    return composites.triangle(call.b, x, diagonal, upper=bool(upper))


@converts("OneHot")
def _one_hot(call: Call, indices: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    b, classes, (off, on) = call.b, int(call.number(depth)), call.array(values)
    indices = b.reshape(b.cast(indices, "int64"), (*indices.shape, 1))
    if call.opset >= 11:
        indices = b.select(b.binary("less", indices, 0), b.add(indices, classes), indices)
    hot = b.binary("equal", indices, composites.counting(classes))
    return b.move_axis(b.select(hot, on, off), -1, axis)
