"""Reductions and the softmax, in the tasks that Apple's compiler gives them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....hdl.registers import PlanarOpMode, Reduction, TaskType
from ...assembly.tasks import NeuralTask, PlanarTask
from ...formats import tables
from ...formats.kernel import table_kernel
from ...network.operators import Softmax
from ..activations import EXP, Activation
from ..fused import Fold, Standardize
from ..layouts import MANY_ROWS
from ..limits import MAX_EXTENT, MAX_GROUPS
from ..moves import Moves, Tensor
from ..views import View, default_inner, loops, split
from .registry import lower_operator

__all__ = ["reduce"]

_LAST_STEPS = ("epsilon", "reciprocal", "square_root")
_MAXIMUM = ("reduction", "scale", "final_scale")  # a minimum is the negated maximum of negations


@lower_operator.register
def _fold(fold: Fold, s: Moves, x: Tensor) -> View:
    settings: dict[str, Any] = {"epsilon": fold.epsilon, "reciprocal": bool(fold.inverse)}
    settings["square_root"] = fold.inverse == "rsqrt"
    if fold.function in ("sum", "mean"):
        count = math.prod(x.shape[axis] for axis in fold.axes) if fold.function == "mean" else 1
        settings["final_scale"] = fold.factor / count
    else:
        sign = -1.0 if fold.function == "min" else 1.0
        settings |= {"reduction": Reduction.MAX, "scale": sign, "final_scale": sign}
    if fold.squared and fold.inverse and not fold.centred:  # an RMS norm
        settings |= {"type": TaskType.BINARY_REDUCE, "operation": PlanarOpMode.MULTIPLY}
    elif fold.squared:
        settings["square"] = True
    return reduce(s, x, fold.axes, **settings)


@lower_operator.register
def _standardize(norm: Standardize, s: Moves, x: Tensor) -> View:
    """Three tasks: the mean and then the inverse deviation go to two rows, which the last reads."""
    x = s.view(x)
    x = s.solid(x, default_inner(x.shape) if x.inner is None else x.inner)
    result, rows = View.dense(x.shape, x.inner), View.dense([1, 1, 2, 1], None)
    rows.buffer.urgency = 2  # the last task can read them only from L2
    outer = [axis for axis, size in enumerate(x.shape) if size > 1 and axis != x.inner]
    plane, target = (v.transpose([None, None, None, *outer, x.inner][-4:]) for v in (x, result))
    mean, inverse = rows.slice(2, 0, 1), rows.slice(2, 1, 1)
    average = PlanarTask(type=TaskType.REDUCE, final_scale=1 / x.size)
    s.add(average, [plane], mean, output=plane.shape)
    squares = replace(average, type=TaskType.BINARY_REDUCE, operation=PlanarOpMode.SQUARED_SUM)
    rsqrt = replace(squares, epsilon=norm.epsilon, reciprocal=True, square_root=True)
    deviations = [mean.broadcast(plane.shape), plane]
    s.add(replace(rsqrt, negate_first=True), deviations, inverse, output=plane.shape)
    s.add(PlanarTask(type=TaskType.SCALE_BIAS, negate_second=True), [plane, rows], target)
    return result


@lower_operator.register
def _softmax(softmax: Softmax, s: Moves, x: Tensor) -> View:
    """Five tasks: the maximum, the difference, 2^x, the reciprocal of the sum, and the product."""
    axis, x = softmax.axis, s.view(x)
    inner = s.choose([x.inner, *(a for a in range(len(x.shape)) if s.votes(a) > 0)])
    across = inner not in (None, axis) and x.shape[inner or 0] >= MANY_ROWS
    if across := across and x.shape[axis] <= 8 * s.loop_channels:
        x = s.solid(x, inner)
        peak = _across(s, x, axis, maximum=True, unicast_inputs=x.shape[axis])
    else:
        x = _foldable(s, x, [axis])
        peak = reduce(s, x, [axis], reduction=Reduction.MAX)
    differences = s.planar(x, peak, negate_second=True, scale=EXP.scale)
    powers = s.activate(differences, Activation(EXP.table))
    if across:
        share = _across(s, powers, axis, unit_weights=True, kernel=table_kernel(tables.RECIPROCAL))
    else:
        share = reduce(s, powers, [axis], reciprocal=True)
    result = s.multiply(powers, share)
    for view in (x, peak, differences, powers, share, result):
        view.buffer.urgency = 1
    return result


def _across(s: Moves, x: View, axis: int, **settings: Any) -> View:
    """Folds `axis` on the cores, as their input channels. The inner axis stays."""
    result = View.dense([1 if a == axis else size for a, size in enumerate(x.shape)], x.inner)
    for piece in loops([x, result], [axis, x.inner], [MAX_GROUPS, MAX_EXTENT]):
        for part in split(piece, 3, MAX_EXTENT):
            source, totals = (view.transpose([0, 2, 1, 3]) for view in part)
            s.add(NeuralTask(**settings), [source], totals)
    return result


def _foldable(s: Moves, x: Tensor, axes: Sequence[int]) -> View:
    """`x` with no inner axis outside `axes`: the planar engine always folds W."""
    folded = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    x = s.view(x)
    stays = x.inner in axes or (x.inner is None and math.prod(folded) <= MAX_EXTENT)
    return s.solid(x, x.inner if stays and not x.repeats else default_inner(folded))


def reduce(s: Moves, x: Tensor, axes: Sequence[int], **settings: Any) -> View:
    """Folds `axes` to size 1, with one rounding, or two if no task can hold a whole plane.

    The settings are those of `PlanarTask`.
    """
    folded = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    source = _foldable(s, x, axes)
    inner = source.inner
    kept = [axis for axis in range(len(folded)) if axis not in axes]
    outer = [source.shape[axis] for axis in kept]
    width = 1 if inner is None else folded[inner]
    source = source.transpose([*kept, *(a for a in sorted(axes) if a != inner), inner])
    source = s.reshape(source, [*outer, math.prod(folded) // width, width])

    bands = split([source], -2, MAX_EXTENT)
    parts = [part for band in bands for (part,) in split(band, -1, MAX_EXTENT)]
    if len(parts) > 1:
        source = View.dense([*outer, len(parts), 1], None)
        last = {name: settings.pop(name) for name in _LAST_STEPS if name in settings}
        # The squares of a part may add up to more or less than FP16 holds, so it stores their root.
        roots = last.get("square_root") and ("square" in settings or "operation" in settings)
        if roots:
            settings |= {"reciprocal": True, "square_root": True}
        for index, part in enumerate(parts):
            _fold_planes(s, part, source.slice(-2, index, 1), settings)
        if roots:
            source, last["square"] = s.activate(source, Activation(tables.RECIPROCAL)), True
        if settings.get("reduction") == Reduction.MAX:
            last |= {name: settings[name] for name in settings.keys() & _MAXIMUM}
        settings = last
    result = View.dense([n // m for n, m in zip(x.shape, folded, strict=True)], None)
    _fold_planes(s, source, result.transpose([*kept, None, None]), settings)
    return result


def _fold_planes(s: Moves, source: View, result: View, settings: dict[str, Any]) -> None:
    fold = replace(PlanarTask(type=TaskType.REDUCE), **settings)
    count = 1 + (settings.get("type") == TaskType.BINARY_REDUCE)
    plane = range(len(source.shape))[-2:]
    for planes, totals in loops([source, result], plane, [MAX_GROUPS, s.loop_channels]):
        s.add(fold, [planes] * count, totals, output=planes.shape)
