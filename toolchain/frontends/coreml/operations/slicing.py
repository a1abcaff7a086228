"""Reading and writing slices, whose bounds may be integers that the host works out at run time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....network import Builder, Value
from ....network.operators import Binary, Cast, Concat, Reshape, require
from .registry import known, operation

__all__: list[str] = []

Bound = int | Value | None


class _Span(NamedTuple):
    """Python's `start:stop:step`, or if `squeezed` the index `start`."""

    start: Bound
    stop: Bound
    step: int
    squeezed: bool

    def indices(self, size: int) -> range:
        start, stop = (known(n).item() if isinstance(n, Value) else n for n in self[:2])
        if self.squeezed:
            require(-size <= (start or 0) < size, f"the index {start} lies outside {size} elements")
            return range(size)[start:][:1]
        return range(size)[start : stop : self.step]

    def length(self) -> int | None:
        """The number of elements from a run-time start on, if that is the same at every run."""
        if not isinstance(self.start, Value) or self.step != 1:
            return None
        if self.squeezed:
            return 1
        node = self.stop.node if isinstance(self.stop, Value) else None
        if node and node.operator == Binary("add"):
            for base, distance in (node.inputs, node.inputs[::-1]):
                if _bare(base) is self.start and distance.is_constant:
                    return int(distance.data.item())
        return None


def _bare(x: Value) -> Value:
    """The integer `x` without the reshapes and casts around it."""
    while x.node and isinstance(x.node.operator, Reshape | Cast):
        if x.node.inputs[0].dtype.kind not in "iu":
            break
        x = x.node.inputs[0]
    return x


def _elements(b: Builder, vector: Value) -> list[Bound]:
    """A vector of bounds is often a concatenation, of which most parts are constant."""
    vector = _bare(vector)
    if vector.is_constant:
        return vector.data.ravel().tolist()
    if vector.size == 1:
        return [vector]
    if vector.node and isinstance(vector.node.operator, Concat) and vector.rank == 1:
        return [element for part in vector.node.inputs for element in _elements(b, part)]
    return [b.slice(b.reshape(vector, [-1]), 0, at, at + 1) for at in range(vector.size)]


def _spans(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Value | None = None,
    begin_mask: Value | None = None,
    end_mask: Value | None = None,
    squeeze_mask: Value | None = None,
) -> list[_Span]:
    require(begin.size == end.size == x.rank, f"its bounds do not fit {x.rank} axes")
    steps = known(stride).tolist() if stride else [1] * x.rank
    masks = (
        known(m).tolist() if m else [False] * x.rank for m in (begin_mask, end_mask, squeeze_mask)
    )
    axes = zip(_elements(b, begin), _elements(b, end), steps, *masks, strict=True)
    return [
        _Span(None if from_first else start, None if to_last or index else stop, step, index)
        for start, stop, step, from_first, to_last, index in axes
    ]


def _take(b: Builder, x: Value, axis: int, indices: range) -> Value:
    stop = indices.stop if indices.stop >= 0 else None
    return (
        b.slice(x, axis, indices.start, stop, indices.step) if indices else b.slice(x, axis, 0, 0)
    )


def _rows(b: Builder, table: Value, axis: int, start: Value, count: int) -> Value:
    """Rows of a constant, such as a table of positions, which the host looks up."""
    return b.gather(table, b.add(b.reshape(start, [1]), np.arange(count, dtype=np.int32)), axis)


@operation("slice_by_index")
def _slice_by_index(b: Builder, x: Value, **bounds: Value) -> Value:
    spans, table = _spans(b, x, **bounds), x.is_constant
    for axis, span in sorted(enumerate(spans), key=lambda pair: isinstance(pair[1].start, Value)):
        if table and isinstance(span.start, Value) and (count := span.length()):
            x = _rows(b, x, axis, span.start, count)
        else:
            x = _take(b, x, axis, span.indices(x.shape[axis]))
    return b.reshape(x, [n for n, span in zip(x.shape, spans, strict=True) if not span.squeezed])


@operation("slice_by_size")
def _slice_by_size(b: Builder, x: Value, begin: Value, *, size: list[int]) -> Value:
    table = x.is_constant
    for axis, (start, count) in enumerate(zip(_elements(b, begin), size, strict=True)):
        if table and isinstance(start, Value) and count >= 0:
            x = _rows(b, x, axis, start, count)
        else:
            indices = _Span(start, None, 1, False).indices(x.shape[axis])
            x = _take(b, x, axis, indices if count < 0 else indices[:count])
    return x


def _part(b: Builder, update: Value, spans: Sequence[_Span]) -> Value:
    """`update` with its squeezed axes back in place."""
    if update.rank == len(spans):
        return update
    require(update.rank == sum(not s.squeezed for s in spans), "its update has the wrong rank")
    sizes = iter(update.shape)
    return b.reshape(update, [1 if span.squeezed else next(sizes) for span in spans])


def _starts(x: Value, part: Value, spans: Sequence[_Span], moving: int | None) -> list[int]:
    starts = [0] * x.rank
    for axis, span in enumerate(spans):
        if axis != moving:
            indices = span.indices(x.shape[axis])
            require(span.step == 1 or len(indices) == 1, "it writes with a step other than 1")
            require(
                len(indices) == part.shape[axis],
                f"{part.shape[axis]} elements do not fit at {indices.start} of {x.shape[axis]}; "
                "if this is a cache, it is full",
            )
            starts[axis] = indices.start
    return starts


@operation("slice_update")
def _slice_update(b: Builder, x: Value, update: Value, **bounds: Value) -> Value:
    spans = _spans(b, x, **bounds)
    part = _part(b, update, spans)

    def splice(whole: Value, axis: int, starts: list[int]) -> Value:
        if axis == whole.rank:
            return part
        start, stop = starts[axis], starts[axis] + part.shape[axis]
        middle = splice(b.slice(whole, axis, start, stop), axis + 1, starts)
        sides = b.slice(whole, axis, 0, start), b.slice(whole, axis, stop, None)
        return b.concat([sides[0], middle, sides[1]], axis)

    return splice(x, 0, _starts(x, part, spans, None))


@operation("slice_update_in_place")
def _slice_update_in_place(b: Builder, x: Value, update: Value, **bounds: Value) -> Value:
    """The same on a state. One start, on any axis but the last, may be left to run time."""
    spans = _spans(b, x, **bounds)
    part = _part(b, update, spans)
    for axis, span in enumerate(spans[:-1]):
        if isinstance(span.start, Value) and span.step == 1:
            return b.update(x, part, _starts(x, part, spans, axis), axis, span.start)
    return b.update(x, part, _starts(x, part, spans, None))
