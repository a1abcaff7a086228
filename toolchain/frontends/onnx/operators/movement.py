"""Operators that make or read shapes, and those that move whole blocks of elements."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from ....network import Value
from ....network.builder import axis_of
from ....network.operators import require
from ... import composites
from ..call import Call, converts
from ..tensors import carrier

__all__: list[str] = []

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)  # onnxruntime reads these as "to the end", in either direction


@converts("Identity")
def _identity(call: Call, x: Value) -> Value:
    return x


@converts("Shape")
def _shape(call: Call, x: Value, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@converts("Size")
def _size(call: Call, x: Value) -> np.ndarray:
    return np.array(x.size, np.int64)


@converts("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Value, value: np.ndarray | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.astype(carrier(value.dtype))
    return call.b.expand(fill.reshape(()), call.numbers(shape))


@converts("Range")
def _range(call: Call, start: Value, limit: Value, delta: Value) -> np.ndarray:
    first, end, step = map(call.number, (start, limit, delta))
    count = max(math.ceil((end - first) / step), 0)
    return (first + step * composites.counting(count)).astype(start.dtype)


@converts("Reshape")
def _reshape(call: Call, x: Value, shape: Any, allowzero: int = 0) -> Value:
    sizes = enumerate(call.numbers(shape))
    return call.b.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in sizes])


@converts("Flatten")
def _flatten(call: Call, x: Value, axis: int = 1) -> Value:
    return call.b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: Call, x: Value, axes: Any = None) -> Value:
    chosen = {axis_of(x, axis) for axis in call.numbers(axes)}
    chosen = chosen or {axis for axis, size in enumerate(x.shape) if size == 1}
    return call.b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in chosen])


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Value, axes: Any) -> Value:
    return call.b.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), call.numbers(axes)).shape)


@converts("Transpose")
def _transpose(call: Call, x: Value, perm: list[int] | None = None) -> Value:
    return call.b.transpose(x, perm or range(x.rank)[::-1])


@converts("Expand")
def _expand(call: Call, x: Value, shape: Value) -> Value:
    return call.b.expand(x, call.numbers(shape))


@converts("Tile")
def _tile(call: Call, x: Value, repeats: Value) -> Value:
    return composites.tile(call.b, x, call.numbers(repeats))


@converts("DepthToSpace SpaceToDepth")
def _shuffle(call: Call, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"there is no mode {mode!r}")
    move = composites.depth_to_space if call.operator[0] == "D" else composites.space_to_depth
    return move(call.b, x, blocksize, channels_first=mode == "CRD")


@converts("Slice")
def _slice(
    call: Call, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    listed = call.array(starts).ndim == 1
    starts, ends, axes, steps = map(call.numbers, (starts, ends, axes, steps))
    lists = starts, ends, axes or range(len(starts)), steps or [1] * len(starts)
    require(
        listed and len(set(map(len, lists))) == 1,
        "its starts, axes and steps must be lists of one length",
    )
    for start, end, axis, step in zip(*lists, strict=True):
        first = max(start, -x.shape[axis_of(x, axis)])  # unlike Python, even with a step back
        x = call.b.slice(x, axis, first, None if end in _OPEN_ENDS else end, step)
    return x


@converts("Split")
def _split(
    call: Call, x: Value, split: Any = None, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    total, count = x.shape[axis_of(x, axis)], len(call.wanted)
    share = -(-total // count)
    sizes = call.numbers(split) or [min(share, max(total - i * share, 0)) for i in range(count)]
    fits = len(sizes) == count and min(sizes) >= 0 and sum(sizes) == total
    require(fits, f"parts of {sizes} do not make up {total}")
    ends = accumulate(sizes)
    return [call.b.slice(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@converts("Concat")
def _concat(call: Call, *parts: Value, axis: int = 1) -> Value:
    return call.b.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@converts("Pad")
def _pad(
    call: Call, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Value:
    chosen, pads = call.numbers(axes) or range(x.rank), call.numbers(pads)
    require(len(pads) == 2 * len(chosen), "it needs two pads for each axis")
    widths = [(0, 0)] * x.rank
    for axis, *pair in zip(chosen, pads, pads[len(chosen) :], strict=False):
        widths[axis_of(x, axis)] = (pair[0], pair[1])
    fill = call.numbers(value if mode == "constant" else None) or [0]
    return call.b.pad(x, widths, mode, call.number(fill))
