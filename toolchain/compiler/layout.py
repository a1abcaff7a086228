"""Where a tensor's elements lie: buffers of rows, and strided views of them.

The chip reads a tensor with one contiguous axis, W. Every other stride, and the start, must be
aligned. So a view has at most one axis of stride 1, its *lane*, and all else is a multiple of a
line. Any axis may be the lane. A view with no lane spends a row on each element: that is slow,
but every reshape and slice of it is aligned, which makes it the layout of last resort.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from ...hdl.config import LINE_BYTES
from .graph import Unsupported

__all__ = ["LINE", "Buffer", "View", "default_lane", "loops", "row_order", "split"]

LINE = LINE_BYTES // 2  # in elements
_RAGGED = 1 << 40


@dataclass(eq=False)
class Buffer:
    """FP16 rows of `shape[-1]` elements. Their padding is decided when the buffer is placed."""

    shape: tuple[int, ...]
    data: np.ndarray | None = None  # of a constant
    port: str = ""  # the name by which the host knows an input or an output
    coefficients: bool = False  # a task reads it as its kernel

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def span(self) -> int:
        """The stride of a row, as views count it.

        Rows that will be padded are taken to lie far apart, so that no view runs across them.
        """
        return _RAGGED if self.shape[-1] % LINE else self.shape[-1]


def row_order(shape: Sequence[int], lane: int | None) -> list[int]:
    """The axes of a dense tensor, from the slowest to the fastest."""
    return sorted(range(len(shape)), key=lambda axis: axis == lane)


def default_lane(shape: Sequence[int], avoid: int | None = None) -> int | None:
    """The last axis that is wide enough to fill a line, or else the widest."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 and axis != avoid]
    return max(reversed(axes), key=lambda axis: min(shape[axis], LINE), default=None)


@dataclass(frozen=True)
class View:
    """Like a NumPy view, with strides and offset in elements."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int], lane: int | None) -> Self:
        """All of a new buffer."""
        order = row_order(shape, lane)
        sizes = [shape[axis] for axis in order]
        spread = lane is None and sizes[-1:] != [1]
        buffer = Buffer((*sizes, 1) if spread else tuple(sizes))
        strides, step = [1] * len(shape), buffer.span
        for axis in reversed(order if spread else order[:-1]):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer, tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _axes(self) -> list[tuple[int, int]]:
        """The size and stride of each axis that is stepped."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]

    @property
    def lane(self) -> int | None:
        return next((a for a, n in enumerate(self.shape) if n > 1 and self.strides[a] == 1), None)

    @property
    def repeats(self) -> bool:
        return any(stride == 0 for _, stride in self._axes())

    @property
    def aligned(self) -> bool:
        """Whether a task can address the view."""
        steps = [stride for _, stride in self._axes() if stride != 1]
        return not any(step % LINE for step in (self.offset, *steps))

    def transpose(self, axes: Sequence[int | None]) -> Self:
        """None adds an axis of size 1, and an axis that is left out stays at its start."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        strides = tuple(0 if axis is None else self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return type(self)(
            self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis]
        )

    def broadcast(self, shape: Sequence[int]) -> Self:
        view = self.transpose([*[None] * (len(shape) - len(self.shape)), *range(len(self.shape))])
        if len(view.shape) > len(shape) or any(
            mine not in (1, size) for mine, size in zip(view.shape, shape, strict=True)
        ):
            raise Unsupported(f"{list(self.shape)} does not broadcast to {list(shape)}")
        strides = tuple(s * (n > 1) for n, s in zip(view.shape, view.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=strides)

    def reshape(self, shape: Sequence[int]) -> Self | None:
        """The same elements in a new shape, if aligned strides can describe that."""
        runs: list[tuple[int, int]] = []
        for size, stride in self._axes():
            if runs and runs[-1][1] == size * stride:
                size *= runs.pop()[0]
            runs.append((size, stride))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        view = replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))
        return view if view.aligned else None


def split(views: Sequence[View], axis: int, limit: int) -> Iterator[list[View]]:
    """The views in pieces of at most `limit` along `axis`. Each piece starts on a line."""
    size = views[0].shape[axis]
    step = size if size <= limit else limit - limit % LINE
    for start in range(0, size, step):
        yield [view.slice(axis, start, min(step, size - start)) for view in views]


def loops(
    views: Sequence[View], kept: Sequence[int | None], limits: Sequence[int]
) -> Iterator[list[View]]:
    """Cuts a loop nest over `views` into pieces that one task each can run.

    The views agree in size on all but the `kept` axes. Those others are merged where they are
    contiguous in every view. The longest become the hardware's loops, one for each of `limits`
    and the longest last, and the rest are unrolled. A piece has the loops, then the kept axes.
    """
    free = [axis for axis, size in enumerate(views[0].shape) if size > 1 and axis not in kept]
    merged: list[tuple[int, list[int]]] = []
    for axis in sorted(free, key=lambda axis: -views[-1].strides[axis]):
        size, strides = views[0].shape[axis], [view.strides[axis] for view in views]
        if merged and merged[-1][1] == [size * stride for stride in strides]:
            size *= merged.pop()[0]
        merged.append((size, strides))
    merged += [(1, [0] * len(views))] * len(limits)
    merged.sort(key=lambda loop: (min(loop[1]) >= 0, loop[0]))  # no engine steps backwards

    sizes = tuple(size for size, _ in merged)
    nests = []
    for index, view in enumerate(views):
        inner, outer = view.transpose(kept), tuple(strides[index] for _, strides in merged)
        nests.append(replace(view, shape=sizes + inner.shape, strides=outer + inner.strides))
    unrolled = len(merged) - len(limits)
    for position in product(*map(range, sizes[:unrolled])):
        pieces = [[_fix(nest, position) for nest in nests]]
        for axis, limit in enumerate(limits):
            pieces = [part for piece in pieces for part in split(piece, axis, limit)]
        yield from pieces


def _fix(view: View, position: Sequence[int]) -> View:
    """`view[position]`."""
    offset = view.offset + sum(i * s for i, s in zip(position, view.strides, strict=False))
    return View(view.buffer, view.shape[len(position) :], view.strides[len(position) :], offset)
