"""Operations that make tensors of a shape, or only move elements."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ....network import Builder, Value
from ....network.builder import axis_of
from ....network.operators import require
from ... import composites
from .registry import known, listed, operation

__all__: list[str] = []

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@operation("shape")
def _shape(b: Builder, x: Value) -> Value:
    return b.constant(np.array(x.shape, np.int32))


@operation("fill")
def _fill(b: Builder, value: Value | None = None, *, shape: list[int]) -> Value:
    return b.expand(value or 0.0, shape)


@operation("fill_like")
def _fill_like(b: Builder, ref_tensor: Value, value: Value | None = None) -> Value:
    return b.expand(value or 0.0, ref_tensor.shape)


@operation("range_1d")
def _range(b: Builder, start: Value, *, end: float, step: float) -> Value:
    first = known(start)
    steps = composites.counting(max(math.ceil((end - first.item()) / step), 0))
    return b.constant((first + steps * step).astype(start.dtype))


@operation("reshape")
def _reshape(b: Builder, x: Value, *, shape: list[int]) -> Value:
    """A size of 0 is that of the input's axis, as counted from the last."""
    sizes = (*[1] * len(shape), *x.shape)[x.rank :]
    return b.reshape(x, [wanted or size for wanted, size in zip(shape, sizes, strict=True)])


@operation("reshape_like")
def _reshape_like(
    b: Builder,
    x: Value,
    ref_tensors: list[Value],
    *,
    begins: list[int],
    ends: list[int],
    end_masks: list[bool],
) -> Value:
    parts = zip(*map(listed, (ref_tensors, begins, ends, end_masks)), strict=True)
    shapes = (like.shape[begin : None if to_last else end] for like, begin, end, to_last in parts)
    return b.reshape(x, [size for shape in shapes for size in shape])


@operation("flatten2d")
def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operation("expand_dims")
def _expand_dims(b: Builder, x: Value, *, axes: list[int]) -> Value:
    rank, sizes = x.rank + len(axes), list(x.shape)
    for axis in sorted(axis % rank for axis in axes):
        sizes.insert(axis, 1)
    return b.reshape(x, sizes)


@operation("squeeze")
def _squeeze(b: Builder, x: Value, *, axes: list[int] | None = None) -> Value:
    chosen = range(x.rank) if axes is None else [axis_of(x, axis) for axis in axes]
    return b.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in chosen])


@operation("transpose")
def _transpose(b: Builder, x: Value, *, perm: list[int]) -> Value:
    return b.transpose(x, perm)


@operation("reverse")
def _reverse(b: Builder, x: Value, *, axes: list[int] | None = None) -> Value:
    for axis in range(x.rank) if axes is None else axes:
        x = b.slice(x, axis, None, None, -1)
    return x


@operation("concat")
def _concat(b: Builder, values: list[Value], *, axis: int, interleave: bool = False) -> Value:
    parts = [part if part.rank else b.reshape(part, [1]) for part in listed(values)]
    if not interleave:
        return b.concat(parts, axis)
    axis, shape = axis_of(parts[0], axis), parts[0].shape
    return b.reshape(_stack(b, parts, axis=axis + 1), (*shape[:axis], -1, *shape[axis + 1 :]))


@operation("stack")
def _stack(b: Builder, values: list[Value], *, axis: int) -> Value:
    return b.concat([_expand_dims(b, part, axes=[axis]) for part in listed(values)], axis)


@operation("split")
def _split(
    b: Builder, x: Value, *, axis: int, num_splits: int = 1, split_sizes: Sequence[int] = ()
) -> list[Value]:
    size = x.shape[axis_of(x, axis)]
    require(num_splits <= max(size, len(split_sizes)), f"it has no {num_splits} parts")
    sizes = split_sizes or [size // num_splits] * num_splits
    require(sum(sizes) == size, f"its parts do not add up to {size}")
    return [b.slice(x, axis, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


@operation("crop")
def _crop(b: Builder, x: Value, *, crop_height: list[int], crop_width: list[int]) -> Value:
    return _pad(b, x, pad=[-cut for cut in (*crop_height, *crop_width)])


@operation("pad")
def _pad(
    b: Builder, x: Value, *, pad: list[int], mode: str = "constant", constant_val: float = 0.0
) -> Value:
    widths = list(zip(pad[::2], pad[1::2], strict=True))
    return b.pad(x, [(0, 0)] * (x.rank - len(widths)) + widths, _PAD_MODES[mode], constant_val)


@operation("tile")
def _tile(b: Builder, x: Value, *, reps: list[int]) -> Value:
    return composites.tile(b, x, [1] * (x.rank - len(reps)) + reps)


@operation("pixel_shuffle")
def _pixel_shuffle(b: Builder, x: Value, *, upscale_factor: int) -> Value:
    return composites.depth_to_space(b, x, upscale_factor, channels_first=True)


@operation("pixel_unshuffle")
def _pixel_unshuffle(b: Builder, x: Value, *, downscale_factor: int) -> Value:
    return composites.space_to_depth(b, x, downscale_factor, channels_first=True)


@operation("depth_to_space")
def _depth_to_space(b: Builder, x: Value, *, block_size: int) -> Value:
    return composites.depth_to_space(b, x, block_size, channels_first=False)


@operation("space_to_depth")
def _space_to_depth(b: Builder, x: Value, *, block_size: int) -> Value:
    return composites.space_to_depth(b, x, block_size, channels_first=False)


@operation("band_part")
def _band_part(b: Builder, x: Value, *, lower: int = -1, upper: int = -1) -> Value:
    x = x if lower < 0 else composites.triangle(b, x, -lower, upper=True)
    return x if upper < 0 else composites.triangle(b, x, upper, upper=False)


@operation("sliding_windows")
def _sliding_windows(b: Builder, x: Value, *, axis: int, size: int, stride: int = 1) -> Value:
    starts = stride * composites.counting((x.shape[axis_of(x, axis)] - size) // stride + 1, 1)
    return b.gather(x, b.add(starts, composites.counting(size)), axis)


@operation("one_hot")
def _one_hot(
    b: Builder,
    indices: Value,
    on_value: Value | None = None,
    off_value: Value | None = None,
    *,
    one_hot_vector_size: int,
    axis: int = -1,
) -> Value:
    column = b.reshape(indices, (*indices.shape, 1))
    hits = b.binary("equal", column, composites.counting(one_hot_vector_size))
    return b.move_axis(b.select(hits, on_value or 1, off_value or 0), -1, axis)


@operation("gather")
def _gather(
    b: Builder,
    x: Value,
    indices: Value,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    if not batch_dims:
        return b.gather(x, indices, axis)
    require(axis_of(x, axis) == batch_dims, "its axis must follow its batch axes")
    return composites.gather_nd(b, x, b.reshape(indices, (*indices.shape, 1)), batch_dims)


@operation("gather_nd")
def _gather_nd(
    b: Builder, x: Value, indices: Value, *, batch_dims: int = 0, validate_indices: bool = False
) -> Value:
    return composites.gather_nd(b, x, indices, batch_dims)


@operation("gather_along_axis")
def _gather_along_axis(
    b: Builder, x: Value, indices: Value, *, axis: int = 0, validate_indices: bool = False
) -> Value:
    return composites.gather_elements(b, x, indices, axis)


@operation("scatter_nd")
def _scatter_nd(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    require(mode == "update", f"the mode {mode!r} is not supported")
    return composites.scatter_nd(b, data, known(indices), updates)


@operation("scatter")
def _scatter(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    rows = known(indices).ravel()
    if mode != "update":
        once = len(set(rows % data.shape[axis])) == len(rows)
        require(once and mode in ("add", "sub", "mul"), f"the mode {mode!r} is not supported here")
        updates = b.binary(mode, b.gather(data, rows, axis), updates)
    return composites.scatter(b, data, rows, updates, axis)


@operation("space_to_batch")
def _space_to_batch(
    b: Builder, x: Value, *, block_shape: list[int], paddings: list[tuple[int, int]]
) -> Value:
    x, (down, across) = b.pad(x, [(0, 0), (0, 0), *paddings]), block_shape
    rows, columns = x.shape[2] // down, x.shape[3] // across
    blocks = b.reshape(x, (*x.shape[:2], rows, down, columns, across))
    return b.reshape(b.transpose(blocks, (3, 5, 0, 1, 2, 4)), (-1, x.shape[1], rows, columns))


@operation("batch_to_space")
def _batch_to_space(
    b: Builder, x: Value, *, block_shape: list[int], crops: list[list[int]]
) -> Value:
    blocks = b.transpose(b.reshape(x, (*block_shape, -1, *x.shape[1:])), (2, 3, 4, 0, 5, 1))
    y = b.reshape(blocks, (*blocks.shape[:2], x.shape[2] * block_shape[0], -1))
    return _crop(b, y, crop_height=crops[0], crop_width=crops[1])
