"""Operators that only move elements. Most become views, and cost no task."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ...network import operators as op
from ...network.windows import DepthToSpace
from ..moves import Moves, Tensor
from ..views import LINE, View, default_inner, limit_tasks
from .registry import lower_operator

__all__ = ["overwritten", "window"]


@lower_operator.register
def _reshape(reshape: op.Reshape, s: Moves, x: Tensor) -> View:
    return s.reshape(s.view(x), reshape.shape)


@lower_operator.register
def _transpose(transpose: op.Transpose, s: Moves, x: Tensor) -> View:
    return s.view(x).transpose(transpose.axes)


@lower_operator.register
def _expand(expand: op.Expand, s: Moves, x: Tensor) -> View:
    return s.view(x).broadcast(expand.shape)


@lower_operator.register
def _slice(part: op.Slice, s: Moves, x: Tensor) -> View:
    return s.slice(x, part.axis, part.start, part.count, part.step)


@lower_operator.register
def _depth_to_space(shuffle: DepthToSpace, s: Moves, x: Tensor) -> View:
    shape = shuffle.result_shape(x.shape)
    blocks = s.reshape(s.view(x), [*shape[:2], *shuffle.factors, *x.shape[2:]])
    return s.reshape(blocks.transpose(shuffle.order()), shape)


@lower_operator.register
def _concat(concat: op.Concat, s: Moves, *parts: Tensor) -> View:
    return _join(s, parts, concat.axis)


def _join(s: Moves, parts: Sequence[Tensor], axis: int) -> View:
    """Parts that were joined before count as one, so a growing list is never copied."""
    parts = [part for part in parts if part.shape[axis]]
    key = axis, tuple(part if isinstance(part, View) else object() for part in parts)
    if known := s.joins.get((axis, key[1][:-1])):
        parts = [known, parts[-1]]
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
    shape = (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :])
    views = sorted((part for part in parts if isinstance(part, View)), key=lambda v: -v.size)
    kinds = {view.buffer.dtype for view in views}
    alike = len(views) == len(parts) and len(kinds) == 1 and not any(v.repeats for v in views)
    dtype, line = (views[0].buffer.dtype, views[0].buffer.line) if alike else ("float16", LINE)
    avoid = axis if any(start % line for start in starts) else None
    inners = [view.inner for view in views if view.inner not in (None, avoid)]
    result = View.dense(shape, s.choose(inners or [default_inner(shape, avoid)]), dtype)
    for part, start in zip(parts, starts, strict=True):
        target = result.slice(axis, start, part.shape[axis])
        if not (isinstance(part, View) and _adopted(part, target)):
            s.fill(part, target)
    s.joins[key] = result
    return result


def _adopted(part: View, target: View) -> bool:
    """Has the makers of `part` write it straight into `target`, if that is a run of rows."""
    buffer, (row, column) = part.buffer, divmod(target.offset, target.buffer.span)
    if buffer.fixed or buffer.within or buffer.coefficients or column or not part.is_whole:
        return False
    if buffer.dtype == target.buffer.dtype and part.lies_like(
        View(target.buffer, target.shape, target.strides)
    ):
        buffer.within = (target.buffer, row)
    return buffer.within is not None


def _runs(s: Moves, x: Tensor, axis: int, indices: np.ndarray) -> list[View]:
    """The slices of `x` at `indices`, as few as they can be. One that stays put is a repeat."""
    steps = np.diff(indices)
    step = int(steps[0]) if steps.size and (steps == steps[0]).all() else 1
    cuts = [0, *(np.flatnonzero(steps != step) + 1).tolist(), len(indices)]
    limit_tasks(len(cuts))
    return [s.slice(x, axis, int(indices[a]), b - a, step) for a, b in pairwise(cuts)]


@lower_operator.register
def _gather(gather: op.Gather, s: Moves, table: Tensor, indices: np.ndarray) -> View:
    rows = table.shape[gather.axis]
    parts = _runs(s, table, gather.axis, indices.ravel().astype(np.int64) % rows)
    gathered = parts[0] if len(parts) == 1 else _join(s, parts, gather.axis)
    return s.reshape(gathered, gather.result_shape(table.shape, indices.shape))


@lower_operator.register
def _pad(pad: op.Pad, s: Moves, x: Tensor) -> View:
    x = s.view(x)
    for axis, widths in enumerate(pad.widths):
        if not any(widths):
            continue
        size = x.shape[axis]
        sides: list[list[Tensor]] = []
        for width, edge in zip(widths, (0, size - 1), strict=True):
            if pad.mode == "constant":
                sides.append(
                    [np.broadcast_to(pad.value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))]
                )
            elif pad.mode == "edge" or not width:
                sides.append([s.slice(x, axis, edge, width, 0)] if width else [])
            else:
                limit_tasks(width // size * (1 if pad.mode == "wrap" else size))
                indices = np.pad(np.arange(size), width, pad.mode)  # type: ignore[call-overload]
                sides.append([*_runs(s, x, axis, indices[-width:] if sides else indices[:width])])
        x = _join(s, [*sides[0], x, *sides[1]], axis)
    return x


def window(whole: View, start: Sequence[int], shape: Sequence[int]) -> View:
    for axis, (at, size) in enumerate(zip(start, shape, strict=True)):
        whole = whole.slice(axis, at, size)
    return whole


def overwritten(s: Moves, whole: View, part: Tensor, start: Sequence[int]) -> View:
    """A copy of `whole`, with `part` in it from `start` on."""
    result = View.dense(whole.shape, whole.inner)
    if not window(result, start, part.shape).aligned:
        result = View.dense(
            whole.shape,
            default_inner([n * (not at) for n, at in zip(whole.shape, start, strict=True)]),
        )
    s.copy(whole, result)
    s.copy(part, window(result, start, part.shape))
    return result
