"""Layers that make blobs of a shape, or only move elements. A further input replaces a setting."""

from functools import partial
from typing import Any

from ....network import Value
from ....network.operators import require
from ...composites import triangle
from .registry import Mil, choice, layer
from .weights import weights_of

__all__: list[str] = []

moves = partial(layer, any_type=True)
moves_any = partial(moves, any_shape=True)


def _setting(mil: Mil, given: Value | None, default: Any) -> Any:
    return mil.integers(given) if given else default


def _number(mil: Mil, given: Value | None, default: Any) -> Any:
    return mil.shaped(mil.integers(given), ()) if given else default


def _shape(mil: Mil, p: Any, given: Value | None) -> Any:
    return mil.shape_from(p, given) if given else p.targetShape


@moves_any("copy")
def _copy(mil: Mil, p: Any, x: Value) -> Value:
    return x


@moves("loadConstant")
def _constant(mil: Mil, p: Any) -> Value:
    return weights_of(mil, p.data, (1, 1, *p.shape), 2)


@moves("loadConstantND")
def _constant_nd(mil: Mil, p: Any) -> Value:
    return weights_of(mil, p.data, p.shape)


@moves_any("getShape")
def _get_shape(mil: Mil, p: Any, x: Value) -> Value:
    return mil.shape(x=x)


@moves_any("fillStatic", "fillLike", "fillDynamic")
def _fill(mil: Mil, p: Any, shape: Value | None = None) -> Value:
    return mil.fill(shape=_shape(mil, p, shape), value=p.value)


@moves("rangeStatic", "rangeDynamic")
def _range(mil: Mil, p: Any, *given: Value) -> Value:
    defaults = getattr(p, "endValue", 0.0), p.startValue, p.stepSizeValue
    end, start, step = mil.alike(*(mil.shaped(x, ()) for x in given), *defaults[len(given) :])
    return mil.range_1d(start=start, end=end, step=step)


@moves("broadcastToStatic", "broadcastToLike", "broadcastToDynamic")
def _broadcast(mil: Mil, p: Any, x: Value, shape: Value | None = None) -> Value:
    return mil.b.expand(x, mil.fill(shape=_shape(mil, p, shape)).shape)


@moves_any("reshapeStatic", "reshapeLike", "reshapeDynamic", "rankPreservingReshape")
def _reshape_nd(mil: Mil, p: Any, x: Value, shape: Value | None = None) -> Value:
    return mil.reshape(x=x, shape=_shape(mil, p, shape))


@moves("reshape")
def _reshape(mil: Mil, p: Any, x: Value) -> Value:
    x = mil.ranked(x, 5)
    steps, channels, rows, columns = (x.shape[0], *p.targetShape)[-4:]
    batch = x.shape[1]
    if choice(p, "mode") == "CHANNEL_FIRST":
        return mil.shaped(x, (steps, batch, channels, rows, columns))
    pixels = mil.shaped(mil.b.move_axis(x, 2, 4), (steps, batch, rows, columns, channels))
    return mil.b.move_axis(pixels, 4, 2)


@moves("flatten")
def _flatten(mil: Mil, p: Any, x: Value) -> Value:
    ordered = x if choice(p, "mode") == "CHANNEL_FIRST" else mil.b.move_axis(x, -3, -1)
    return mil.shaped(ordered, (*x.shape[:-3], -1, 1, 1))


@moves_any("flattenTo2D")
def _flatten_to_2d(mil: Mil, p: Any, x: Value) -> Value:
    return mil.flatten2d(x=x, axis=p.axis)


@moves_any("squeeze")
def _squeeze(mil: Mil, p: Any, x: Value) -> Value:
    return mil.squeeze(x=x, axes=None if p.squeezeAll else p.axes)


@moves_any("expandDims")
def _expand_dims(mil: Mil, p: Any, x: Value) -> Value:
    return mil.expand_dims(x=x, axes=p.axes)


@moves("permute")
def _permute(mil: Mil, p: Any, x: Value) -> Value:
    """The batch axis stays, and is not counted."""
    first, *rest = (axis and axis + 1 for axis in p.axis or range(4))
    return mil.transpose(x=mil.ranked(x, 5), perm=[first, 1, *rest])


@moves_any("transpose")
def _transpose(mil: Mil, p: Any, x: Value) -> Value:
    return mil.transpose(x=x, perm=p.axes)


@moves("reverse")
def _reverse(mil: Mil, p: Any, x: Value) -> Value:
    return mil.reverse(x=x, axes=[a for a in range(x.rank) if not p.reverseDim or p.reverseDim[a]])


@moves("concat")
def _concat(mil: Mil, p: Any, *parts: Value) -> Value:
    rank = 5 if p.sequenceConcat else max(part.rank for part in parts)
    values = [mil.ranked(part, rank) for part in mil.alike(*parts)]
    return mil.concat(values=values, axis=-5 if p.sequenceConcat else -3)


@moves_any("concatND")
def _concat_nd(mil: Mil, p: Any, *parts: Value) -> Value:
    return mil.concat(values=mil.alike(*parts), axis=p.axis, interleave=p.interleave)


@moves_any("stack")
def _stack(mil: Mil, p: Any, *parts: Value) -> Value:
    return mil.stack(values=mil.alike(*parts), axis=p.axis)


@moves("split")
def _split(mil: Mil, p: Any, x: Value) -> list[Value]:
    return mil.split(x=x, axis=-3, num_splits=p.nOutputs)


@moves_any("splitND")
def _split_nd(mil: Mil, p: Any, x: Value) -> list[Value]:
    return mil.split(x=x, axis=p.axis, num_splits=p.numSplits or 1, split_sizes=p.splitSizes)


@moves("sequenceRepeat")
def _repeat(mil: Mil, p: Any, x: Value) -> Value:
    return mil.tile(x=mil.ranked(x, 5), reps=[p.nRepetitions or 1, 1, 1, 1, 1])


@moves("tile")
def _tile(mil: Mil, p: Any, x: Value, repeats: Value | None = None) -> Value:
    counts = mil.b.constant(_setting(mil, repeats, list(p.reps)))
    return mil.tile(x=mil.ranked(x, counts.size), reps=counts)


@moves("constantPad")
def _pad(mil: Mil, p: Any, x: Value, amounts: Value | None = None) -> Value:
    widths = _setting(mil, amounts, list(p.padAmounts))
    if p.padToGivenOutputSizeMode:
        require(not amounts, "its sizes must be parameters")
        widths = [max(size - x.shape[at // 2], 0) for at, size in enumerate(widths)]
    return mil.pad(x=mil.alike(x, p.value)[0], pad=widths, constant_val=p.value)


@moves("slice")
def _slice(mil: Mil, p: Any, x: Value) -> Value:
    return mil.b.slice(x, p.axis - 3, p.startIndex, p.endIndex, p.stride or 1)


@moves("sliceStatic", "sliceDynamic")
def _slice_nd(mil: Mil, p: Any, x: Value, *given: Value) -> Value:
    fields = {"begin": "beginIds", "end": "endIds", "stride": "strides"}
    fields |= {f"{name}_mask": f"{name}Masks" for name in ("begin", "end", "squeeze")}
    bounds = {name: getattr(p, field, [])[: x.rank] or None for name, field in fields.items()}
    return mil.slice_by_index(
        x=x, **bounds | dict(zip(fields, map(mil.integers, given), strict=False))
    )


@moves("sliceBySize")
def _slice_by_size(mil: Mil, p: Any, x: Value, start: Value) -> Value:
    chosen = [axis == p.axis % x.rank for axis in range(x.rank)]
    starts = [mil.integers(start) if own else mil.integers(mil.b.constant([0])) for own in chosen]
    begin = mil.concat(values=starts, axis=0)
    return mil.slice_by_size(x=x, begin=begin, size=[p.size if own else -1 for own in chosen])


@moves("slidingWindows")
def _sliding_windows(mil: Mil, p: Any, x: Value) -> Value:
    return mil.sliding_windows(x=x, axis=p.axis, size=p.windowSize, stride=p.step or 1)


@moves("matrixBandPart")
def _band(mil: Mil, p: Any, x: Value) -> Value:
    return mil.band_part(x=x, lower=p.numLower, upper=p.numUpper)


@moves("lowerTriangular", "upperTriangular")
def _triangle(mil: Mil, p: Any, x: Value) -> Value:
    return triangle(mil.b, x, p.k, upper=p.DESCRIPTOR.name.startswith("Upper"))


@moves("oneHot")
def _one_hot(mil: Mil, p: Any, indices: Value, size: Value | None = None) -> Value:
    settings = {"axis": p.axis, "on_value": p.onValue, "off_value": p.offValue}
    count = _number(mil, size, p.oneHotVectorSize)
    return mil.one_hot(indices=mil.integers(indices), one_hot_vector_size=count, **settings)


def _gather(operation: str, mil: Mil, p: Any, x: Value, indices: Value) -> Value:
    return mil(operation, x=x, indices=mil.integers(indices), axis=getattr(p, "axis", None))


def _scatter(operation: str, mil: Mil, p: Any, x: Value, indices: Value, updates: Value) -> Value:
    x, updates = mil.alike(x, updates)
    mode, axis = choice(p, "mode").removeprefix("SCATTER_").lower(), getattr(p, "axis", None)
    indices = mil.integers(indices)
    return mil(operation, data=x, indices=indices, updates=updates, mode=mode, axis=axis)


for _kind, _name in {"": "", "ND": "_nd", "AlongAxis": "_along_axis"}.items():
    moves_any(f"gather{_kind}")(partial(_gather, f"gather{_name}"))
    moves_any(f"scatter{_kind}")(partial(_scatter, f"scatter{_name}"))
