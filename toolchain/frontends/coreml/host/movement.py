"""Operations that make tensors of a shape, or move elements, by settings from run time."""

from typing import Any

import numpy as np

from ....network import Value
from ....network.operators import require
from ..operations import known, listed
from .graph import Graph, on_host

__all__: list[str] = []

_FAR = 1 << 62  # beyond the end of any axis
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def _sized(g: Graph, y: Value, shape: Value) -> Value:
    return g.stating(y, (None,) * shape.shape[0])


@on_host("shape")
def _shape(g: Graph, x: Value) -> Value:
    return g.Shape(x)


@on_host("fill")
def _fill(g: Graph, shape: Value, value: Value | None = None) -> Value:
    return _sized(g, g.Expand(value or 0.0, shape), shape)


@on_host("fill_like")
def _fill_like(g: Graph, ref_tensor: Value, value: Value | None = None) -> Value:
    return _fill(g, g.Shape(ref_tensor), value)


@on_host("range_1d")
def _range(g: Graph, start: Value, end: Value, step: Value) -> Value:
    return g.Range(
        *(g.cast(g.Squeeze(x) if x.rank else x, start.dtype) for x in (start, end, step))
    )


@on_host("reshape")
def _reshape(g: Graph, x: Value, shape: Value) -> Value:
    """A size of 0 is that of the input's axis as counted from the last, if it is a constant."""
    count = shape.shape[0]
    if not shape.is_constant:
        return _sized(g, g.Reshape(x, shape, allowzero=int(count != x.rank)), shape)
    if not shape.data.all() and count != x.rank:
        own = g.Slice(g.Concat(np.ones(count, int), g.Shape(x), axis=0), [-count], [_FAR])
        return _sized(g, g.Reshape(x, g.Where(shape.data == 0, own, shape), allowzero=1), shape)
    return g.Reshape(x, shape)


@on_host("flatten2d")
def _flatten(g: Graph, x: Value, *, axis: int = 1) -> Value:
    return g.Flatten(x, axis=axis)


@on_host("expand_dims")
def _expand_dims(g: Graph, x: Value, axes: Value) -> Value:
    return g.Unsqueeze(x, axes)


@on_host("squeeze")
def _squeeze(g: Graph, x: Value, *, axes: list[int] | None = None) -> Value:
    require(axes or None not in x.shape, "the number of its axes depends on the data")
    chosen = [axis for axis in axes or range(x.rank) if x.shape[axis] in (1, None)]
    return g.Squeeze(x, chosen) if chosen else x


@on_host("transpose")
def _transpose(g: Graph, x: Value, *, perm: list[int]) -> Value:
    return g.Transpose(x, perm=[axis % x.rank for axis in perm])


@on_host("reverse")
def _reverse(g: Graph, x: Value, *, axes: list[int] | None = None) -> Value:
    chosen = np.array(range(x.rank) if axes is None else axes, int)
    back = np.full_like(chosen, -1)
    return g.Slice(x, back, back * _FAR, chosen, back)


@on_host("reverse_sequence")
def _reverse_sequence(
    g: Graph, x: Value, lengths: Value, *, seq_axis: int = 0, batch_axis: int = 0
) -> Value:
    ahead = [seq_axis % x.rank, batch_axis % x.rank]
    order = ahead + [axis for axis in range(x.rank) if axis not in ahead]
    y = g.ReverseSequence(g.Transpose(x, perm=order), lengths)
    return g.Transpose(y, perm=np.argsort(order).tolist())


@on_host("concat")
def _concat(g: Graph, values: list[Value], *, axis: int, interleave: bool = False) -> Value:
    require(not interleave, "the host does not interleave")
    return g.Concat(*(x if x.rank else g.Unsqueeze(x, [0]) for x in listed(values)), axis=axis)


@on_host("stack")
def _stack(g: Graph, values: list[Value], *, axis: int) -> Value:
    return g.Concat(*(g.Unsqueeze(x, [axis]) for x in listed(values)), axis=axis)


@on_host("split")
def _split(
    g: Graph, x: Value, split_sizes: Value | None = None, *, axis: int, num_splits: int = 1
) -> Any:
    if split_sizes and split_sizes.shape[0]:
        return g.Split(x, split_sizes, axis=axis, outputs=split_sizes.shape[0])
    return g.Split(x, axis=axis, num_outputs=num_splits, outputs=num_splits)


@on_host("pad")
def _pad(
    g: Graph, x: Value, pad: Value, constant_val: Any = 0.0, *, mode: str = "constant"
) -> Value:
    order = np.arange(pad.shape[0]).reshape(-1, 2).T.ravel()
    widths = pad.data[order] if pad.is_constant else g.Gather(pad, order)
    fill, axes = g.cast(constant_val, x.dtype), np.arange(x.rank)[x.rank - len(order) // 2 :]
    return g.Pad(x, widths, fill, axes, mode=_PAD_MODES[mode])


@on_host("tile")
def _tile(g: Graph, x: Value, reps: Value) -> Value:
    missing = np.ones(x.rank - reps.shape[0], int)
    return g.Tile(x, g.Concat(missing, reps, axis=0) if missing.size else reps)


@on_host("slice_by_index")
def _slice_by_index(g: Graph, x: Value, begin: Value, end: Value, **settings: Value) -> Value:
    steps = known(settings.pop("stride", g.tensor([1] * x.rank)))
    from_first, to_last, squeezed = (
        known(settings.pop(f"{name}_mask", g.tensor([False] * x.rank)))
        for name in ("begin", "end", "squeeze")
    )
    require(not settings, f"it has the unknown operands {list(settings)}")
    steps = np.where(squeezed, 1, steps)
    starts = _masked(g, from_first, np.where(steps > 0, 0, -1), begin)
    stops = _masked(g, to_last | squeezed, np.sign(steps) * _FAR, end)
    y = g.Slice(x, starts, stops, np.arange(x.rank), steps)
    whole = from_first & to_last
    y = g.stating(
        y, [n if kept else None for n, kept in zip(x.shape, whole & (steps == 1), strict=True)]
    )
    for axis in np.flatnonzero(squeezed)[::-1]:
        y = g.Gather(y, 0, axis=int(axis))
    return y


def _masked(g: Graph, mask: np.ndarray, defaults: np.ndarray, bounds: Value) -> Any:
    if bounds.is_constant:  # so that onnx can infer the sizes
        return np.where(mask, defaults, bounds.data)
    return g.Where(mask, defaults, bounds)


@on_host("slice_by_size")
def _slice_by_size(g: Graph, x: Value, begin: Value, size: Value) -> Value:
    rest = g.Slice(x, begin, [_FAR] * x.rank)
    y = g.Slice(rest, [0] * x.rank, g.Where(g.Less(size, 0), _FAR, size))
    return g.stating(
        y, [n if n >= 0 else None for n in size.data.tolist()] if size.is_constant else None
    )


@on_host("gather")
def _gather(
    g: Graph,
    x: Value,
    indices: Value,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    if not batch_dims:
        return g.Gather(x, indices, axis=axis)
    require(axis % x.rank == batch_dims, "its axis must follow its batch axes")
    return g.GatherND(x, g.Unsqueeze(indices, [-1]), batch_dims=batch_dims)


@on_host("gather_nd")
def _gather_nd(
    g: Graph, x: Value, indices: Value, *, batch_dims: int = 0, validate_indices: bool = False
) -> Value:
    return g.GatherND(x, indices, batch_dims=batch_dims)


@on_host("gather_along_axis")
def _gather_along_axis(
    g: Graph, x: Value, indices: Value, *, axis: int = 0, validate_indices: bool = False
) -> Value:
    return g.GatherElements(x, indices, axis=axis)


def _reduction(g: Graph, updates: Value, mode: str) -> tuple[Value, str]:
    if mode in ("sub", "div"):
        return (g.Neg(updates), "add") if mode == "sub" else (g.Reciprocal(updates), "mul")
    return updates, "none" if mode == "update" else mode


@on_host("scatter_nd")
def _scatter_nd(
    g: Graph,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    updates, reduction = _reduction(g, updates, mode)
    return g.ScatterND(data, indices, updates, reduction=reduction)


@on_host("scatter_along_axis")
def _scatter_along_axis(
    g: Graph,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    updates, reduction = _reduction(g, updates, mode)
    return g.ScatterElements(data, indices, updates, axis=axis, reduction=reduction)


@on_host("scatter")
def _scatter(
    g: Graph,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    along = [-1 if at == axis % data.rank else 1 for at in range(data.rank)]
    spread = g.Expand(g.Reshape(indices, along), g.Shape(updates))
    return _scatter_along_axis(g, data, spread, updates, axis=axis, mode=mode)


@on_host("non_zero")
def _non_zero(g: Graph, x: Value) -> Value:
    return g.Transpose(g.NonZero(x))
