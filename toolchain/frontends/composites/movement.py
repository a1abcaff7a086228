"""Operators that only move elements."""

import math
from collections.abc import Sequence

import numpy as np

from ...network import Builder, Operand, Value
from ...network.builder import axis_of
from ...network.operators import require

__all__ = [
    "counting",
    "depth_to_space",
    "gather_elements",
    "gather_nd",
    "scatter",
    "scatter_nd",
    "space_to_depth",
    "tile",
    "triangle",
]

_MAX_COUNT = 1 << 24


def counting(count: int, trailing_axes: int = 0) -> np.ndarray:
    """0, 1, ... along an axis that has some of size 1 behind it."""
    require(count <= _MAX_COUNT, f"a list of {count} positions passes the limit of 2^24")
    return np.arange(count).reshape(count, *[1] * trailing_axes)


def tile(b: Builder, x: Value, repeats: Sequence[int]) -> Value:
    fits = len(repeats) == x.rank and min(repeats, default=0) >= 0
    require(fits, f"{list(repeats)} are no counts for {x.rank} axes")
    if all(1 in pair for pair in zip(x.shape, repeats, strict=True)):
        return b.expand(x, repeats)
    for axis, count in enumerate(repeats):
        ahead, size, behind = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = b.expand(b.reshape(x, (*ahead, 1, size, *behind)), (*ahead, count, size, *behind))
        x = b.reshape(copies, (*ahead, count * size, *behind))
    return x


def _swap_channels(b: Builder, x: Value, outer: int) -> Value:
    """Reads the channels as [outer][inner], and orders them [inner][outer]."""
    require(outer > 0 == x.shape[1] % outer, f"{x.shape[1]} channels do not divide by {outer}")
    split = b.reshape(x, (x.shape[0], outer, x.shape[1] // outer, *x.shape[2:]))
    return b.reshape(b.move_axis(split, 1, 2), x.shape)


def depth_to_space(b: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
    """The channels are [channel][row][column] if `channels_first`, else [row][column][channel]."""
    require(x.rank == 4, "it needs an image of 4 axes")
    return b.depth_to_space(x if channels_first else _swap_channels(b, x, block**2), (block, block))


def space_to_depth(b: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
    """The inverse of `depth_to_space`."""
    fits = x.rank == 4 and block > 0 == x.shape[2] % block == x.shape[3] % block
    require(fits, f"{list(x.shape)} does not divide into blocks of {block}")
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    x = b.reshape(x, (batch, channels, rows, block, columns, block))
    x = b.transpose(x, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return b.reshape(x, (batch, channels * block**2, rows, columns))


def triangle(b: Builder, x: Value, diagonal: Operand, *, upper: bool) -> Value:
    """Zeros the elements of each matrix that lie below, or else above, a diagonal."""
    require(x.rank > 1, "it needs a matrix")
    rows = b.add(counting(x.shape[-2], 1), diagonal)
    kept = b.binary("greater_equal" if upper else "less_equal", counting(x.shape[-1]), rows)
    return b.select(kept, x, np.zeros((), x.dtype))


def _position(b: Builder, sizes: Sequence[int], coordinates: Sequence[Operand]) -> Value:
    """The index into flattened axes. Looking each coordinate up checks it, and wraps a negative."""
    position = b.constant(0)
    for axis, coordinate in enumerate(coordinates):
        offsets = counting(sizes[axis]) * math.prod(sizes[axis + 1 :])
        position = b.add(position, b.gather(offsets, coordinate, 0))
    return position


def _rows(b: Builder, x: Value, indices: Value, batch_axes: int) -> tuple[Value, Value]:
    """`x` with the indexed axes made one, and the rows of it that `indices` name."""
    fits = 0 <= batch_axes < indices.rank and 0 < indices.shape[-1] <= x.rank - batch_axes
    require(fits, f"indices of {list(indices.shape)} do not fit {list(x.shape)}")
    *lists, depth = indices.shape
    coordinates: list[Operand] = [counting(lists[a], len(lists) - 1 - a) for a in range(batch_axes)]
    coordinates += [b.reshape(b.slice(indices, -1, at, at + 1), lists) for at in range(depth)]
    sizes, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    return b.reshape(x, (math.prod(sizes), *rest)), _position(b, sizes, coordinates)


def gather_nd(b: Builder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds coordinates on the axes of `x` behind its batch axes."""
    return b.gather(*_rows(b, x, indices, batch_axes), 0)


def scatter_nd(b: Builder, x: Value, indices: np.ndarray, updates: Value) -> Value:
    """`x` with the slices that `gather_nd` would read replaced by `updates`."""
    rows, written = _rows(b, x, b.constant(indices), 0)
    require(written.is_constant, "it has too many indices")
    updates = b.reshape(updates, (written.size, *rows.shape[1:]))
    return b.reshape(scatter(b, rows, written.data.ravel(), updates, 0), x.shape)


def scatter(b: Builder, x: Value, indices: np.ndarray, updates: Value, axis: int) -> Value:
    """`x` with its slices at a list of `indices` along `axis` replaced by those of `updates`."""
    sources = counting(x.shape[axis])
    sources[indices] = x.shape[axis] + counting(len(indices))
    return b.gather(b.concat([x, updates], axis), sources, axis)


def gather_elements(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `numpy.take_along_axis`, but `indices` may be smaller than `x` on any axis."""
    require(indices.rank == x.rank, f"indices of {list(indices.shape)} do not fit {list(x.shape)}")
    axis = axis_of(x, axis)
    coordinates = [
        indices if a == axis else counting(size, x.rank - 1 - a)
        for a, size in enumerate(indices.shape)
    ]
    return b.gather(b.reshape(x, (x.size,)), _position(b, x.shape, coordinates), 0)
