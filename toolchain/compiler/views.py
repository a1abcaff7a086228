"""Where a tensor's elements lie: buffers of rows, and strided views of them.

The chip reads a tensor with one contiguous axis, W. Every other stride, and the start, must be
aligned. So a view has at most one axis of stride 1, its *inner* axis, and all else is a multiple
of a line. Any axis may be the inner one. A view with none spends a row on each element: that is
slow, but every reshape and slice of it is aligned, which makes it the layout of last resort.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from operator import mul
from typing import Self

import numpy as np

from ...hdl.config import LINE_BYTES
from ..assembly.tasks import align
from ..formats.chain import MAX_TASKS
from ..network.operators import require

__all__ = [
    "LINE",
    "Buffer",
    "View",
    "default_inner",
    "limit_tasks",
    "loops",
    "matching_runs",
    "row_order",
    "split",
]

LINE = LINE_BYTES // 2  # in elements of FP16
_RAGGED = 1 << 40


@dataclass(eq=False)
class Buffer:
    """Rows of `shape[-1]` elements. Their padding is decided when the buffer is placed."""

    shape: tuple[int, ...]
    dtype: str = "float16"
    data: np.ndarray | None = None  # of a constant
    fixed: bool = False  # it has an address of its own in DRAM: a port, a state or a constant
    within: "tuple[Buffer, int] | None" = None  # it is a part of this one, from that row on
    coefficients: bool = False  # a task reads it as its kernel
    interleave: int = 1  # channels that alternate along a row
    urgency: int = 0  # the higher, the sooner it gets L2, whatever traffic that saves

    @property
    def root(self) -> "Buffer":
        """The buffer that owns the memory."""
        buffer = self
        while buffer.within:
            buffer = buffer.within[0]
        return buffer

    @property
    def element_bytes(self) -> int:
        return 2 if self.dtype == "float16" else 1

    @property
    def line(self) -> int:
        """In elements."""
        return LINE_BYTES // self.element_bytes

    def pitch(self, step: int = LINE_BYTES) -> int:
        """The bytes from row to row, if rows start at multiples of `step`."""
        return align(self.shape[-1] * self.element_bytes, step)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def span(self) -> int:
        """The stride of a row, as views count it.

        Rows that will be padded are taken to lie far apart, so that no view runs across them.
        """
        return _RAGGED if self.shape[-1] % self.line else self.shape[-1]


def row_order(shape: Sequence[int], inner: int | None) -> list[int]:
    """The axes of a dense tensor, from the slowest to the fastest."""
    return sorted(range(len(shape)), key=lambda axis: axis == inner)


def default_inner(shape: Sequence[int], avoid: int | None = None) -> int | None:
    """The last axis that is wide enough to fill a line, or else the widest."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 and axis != avoid]
    return max(reversed(axes), key=lambda axis: min(shape[axis], LINE), default=None)


def matching_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that a reshape turns into each other, without those of size 1."""
    ends = set(accumulate(old, mul)) & set(accumulate(new, mul))
    runs: dict[int, tuple[list[int], list[int]]] = {end: ([], []) for end in sorted(ends - {1})}
    for side, shape in enumerate((old, new)):
        for axis, done in enumerate(accumulate(shape, mul)):
            if shape[axis] > 1:
                runs[min(end for end in runs if end >= done)][side].append(axis)
    return list(runs.values())


def limit_tasks(count: int) -> None:
    require(count <= MAX_TASKS, f"the program passes the limit of {MAX_TASKS} tasks")


@dataclass(frozen=True)
class View:
    """Like a NumPy view, with strides and offset in elements."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int], inner: int | None, dtype: str = "float16") -> Self:
        """All of a new buffer."""
        order = row_order(shape, inner)
        sizes = [shape[axis] for axis in order]
        spread = inner is None and sizes[-1:] != [1]
        buffer = Buffer((*sizes, 1) if spread else tuple(sizes), dtype)
        strides, step = [1] * len(shape), buffer.span
        for axis in reversed(order if spread else order[:-1]):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer, tuple(shape), tuple(strides))

    @classmethod
    def row_major(cls, shape: Sequence[int], dtype: str = "float16") -> Self:
        """All of a new buffer, in the order in which the host holds an array."""
        return cls.dense(shape, len(shape) - 1 if shape else None, dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _axes(self) -> list[tuple[int, int]]:
        """The size and stride of each axis that is stepped."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]

    @property
    def inner(self) -> int | None:
        return next((a for a, n in enumerate(self.shape) if n > 1 and self.strides[a] == 1), None)

    @property
    def repeats(self) -> bool:
        return any(stride == 0 for _, stride in self._axes())

    @property
    def aligned(self) -> bool:
        """Whether a task can address the view."""
        steps = [stride for _, stride in self._axes() if stride != 1]
        return not any(step % self.buffer.line for step in (self.offset, *steps))

    @property
    def is_whole(self) -> bool:
        """Whether it takes in each element of its buffer once."""
        return self.size == math.prod(self.buffer.shape) and not self.repeats

    def lies_like(self, other: "View") -> bool:
        """Whether both reach the same places, each in its own buffer."""
        mine, theirs = ((v.shape, v.offset, v.buffer.shape[-1], v._axes()) for v in (self, other))
        return mine == theirs

    def distinct(self) -> Self:
        """The view with a size of 1 on the axes along which it only repeats."""
        sizes = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(size if stride else 1 for size, stride in sizes))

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

    def unfold(self, axis: int, run: int) -> Self:
        """`axis` as two: its runs of `run` entries, and the entries of one."""
        head, tail, stride = slice(axis), slice(axis + 1, None), self.strides[axis]
        shape = (*self.shape[head], self.shape[axis] // run, run, *self.shape[tail])
        strides = (*self.strides[head], stride * run, stride, *self.strides[tail])
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> Self:
        view = self.transpose([*[None] * (len(shape) - len(self.shape)), *range(len(self.shape))])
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
    step = size if size <= limit else limit - limit % max(view.buffer.line for view in views)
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
        body, outer = view.transpose(kept), tuple(strides[index] for _, strides in merged)
        nests.append(replace(view, shape=sizes + body.shape, strides=outer + body.strides))
    unrolled = len(merged) - len(limits)
    limit_tasks(math.prod(sizes[:unrolled]))
    for position in product(*map(range, sizes[:unrolled])):
        pieces = [[_fix(nest, position) for nest in nests]]
        for axis, limit in enumerate(limits):
            pieces = [part for piece in pieces for part in split(piece, axis, limit)]
        yield from pieces


def _fix(view: View, position: Sequence[int]) -> View:
    """`view[position]`."""
    offset = view.offset + sum(i * s for i, s in zip(position, view.strides, strict=False))
    return View(view.buffer, view.shape[len(position) :], view.strides[len(position) :], offset)
