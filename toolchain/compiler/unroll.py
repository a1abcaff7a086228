"""Takes apart the windows that no one task can slide: volumes, long windows and averages."""

import math
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from ...hdl.config import LINE_BYTES
from ..assembly.tasks import align
from ..network import Builder, Network, Node, Value, rewrite
from ..network.operators import require
from ..network.precision import in_full_range
from ..network.windows import Conv, Pool, Sweep
from .limits import MAX_EXTENT, MAX_TAPS
from .moves import MAX_TENSOR_BYTES

__all__ = ["unroll"]

_LONGEST_FILTER = 1024  # taps, along one axis
_MOST_SUMMED = 25  # taps of an average, beyond which the planar engine takes it if it can
# A core skips the zeros between dilated taps eight at a time. With rows this far apart, that takes
# longer than a copy of the image for each row of taps.
_SPARSE_ROWS = 4


def unroll(network: Network) -> tuple[Network, Mapping[Value, Value]]:
    def rule(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if isinstance(node.operator, Conv):
            return _conv(b, node.operator, *operands)
        return _pool(b, node.operator, *operands) if isinstance(node.operator, Pool) else None

    return rewrite(network, rule)


def _check(sweep: Sweep) -> None:
    taps, padding = sweep.taps, max(sweep.before, sweep.after)
    require(taps <= _LONGEST_FILTER, f"a window of {taps} passes the limit of {_LONGEST_FILTER}")
    require(padding <= MAX_EXTENT, f"a padding of {padding} passes the limit of {MAX_EXTENT}")


def _padded(b: Builder, x: Value, axis: int, sweep: Sweep, fill: float) -> Value:
    _check(sweep)
    widths = (sweep.before, sweep.after + sweep.overhang)
    return b.pad(x, [widths if a == axis else (0, 0) for a in range(x.rank)], value=fill)


def _taps(b: Builder, x: Value, axis: int, sweep: Sweep, fill: float) -> list[Value]:
    """What each tap of a window along `axis` sees."""
    span = (sweep.outputs(x.shape[axis]) - 1) * sweep.stride + 1
    x = _padded(b, x, axis, sweep, fill)
    starts = range(0, sweep.reach, sweep.dilation)
    return [b.slice(x, axis, start, start + span, sweep.stride) for start in starts]


def _as_channels(b: Builder, x: Value, axis: int, sweep: Sweep) -> Value:
    """`x` with a channel for each tap of each of its channels."""
    taps = _taps(b, x, axis, sweep, 0)
    x = b.concat([b.reshape(tap, (*tap.shape[:2], 1, *tap.shape[2:])) for tap in taps], 2)
    return b.reshape(x, (x.shape[0], -1, *x.shape[3:]))


def _tile(conv: Conv, x: Value) -> bool:
    """Whether the windows tile the image, which needs no copies however large they are."""
    return conv.groups == 1 and x.rank < 5 and all(s == Sweep(s.taps, s.taps) for s in conv.sweeps)


def _has_sparse_rows(conv: Conv, x: Value) -> bool:
    """Whether a copy of the image for each row of taps is faster, and within a tensor's limit."""
    if len(conv.sweeps) != 2 or min(sweep.taps for sweep in conv.sweeps) == 1:
        return False
    rows, (*planes, height, width) = conv.sweeps[0], x.shape
    copied = rows.taps * math.prod(planes) * (height + rows.before + rows.after)
    size = copied * align(2 * width, LINE_BYTES)
    return rows.dilation >= _SPARSE_ROWS and size < MAX_TENSOR_BYTES


def _run(sweep: Sweep) -> int:
    """The most taps that a task can take of equal runs."""
    return max(n for n in range(1, (MAX_TAPS - 1) // sweep.dilation + 2) if sweep.taps % n == 0)


def _conv(b: Builder, conv: Conv, x: Value, weights: Value) -> Value | None:
    """Cuts such an axis into equal runs of taps, each of which reads a shifted copy of `x`.

    The copies are input channels, so that each sum stays whole.
    """
    volume, sweeps = len(conv.sweeps) == 3, list(conv.sweeps)
    long = {i for i, sweep in enumerate(sweeps) if max(sweep.reach, sweep.before) > MAX_TAPS}
    whole = {0} if volume or _has_sparse_rows(conv, x) else set()  # a copy for each tap
    if _tile(conv, x) or not (whole or long):
        return None
    for index in sorted(long | whole):
        _check(sweep := sweeps[index])
        sliding = not (index in whole or sweep.taps <= MAX_TAPS < sweep.reach)
        run = _run(sweep) if sliding else 1
        stride = sweep.stride if run == 1 else 1
        shifts = sweep._replace(
            taps=sweep.taps // run, stride=stride, dilation=run * sweep.dilation
        )
        x = _as_channels(b, x, 2 + index, shifts)
        ahead, behind = weights.shape[: 2 + index], weights.shape[3 + index :]
        runs = b.move_axis(b.reshape(weights, (*ahead, -1, run, *behind)), 2 + index, 2)
        weights = b.reshape(runs, (ahead[0], -1, *ahead[2:], run, *behind))
        sweeps[index] = Sweep(run, sweep.stride // stride, sweep.dilation if run > 1 else 1)
    if not volume:
        return b.apply(Conv(tuple(sweeps), conv.groups), x, weights)
    batch, channels, slices, *plane = x.shape
    images = b.reshape(b.move_axis(x, 2, 1), (batch * slices, channels, *plane))
    kernel = b.reshape(weights, (*weights.shape[:2], *weights.shape[3:]))
    y = b.apply(Conv(tuple(sweeps[1:]), conv.groups), images, kernel)
    return b.move_axis(b.reshape(y, (batch, slices, *y.shape[1:])), 1, 2)


def _fold_tiles(b: Builder, pool: Pool, x: Value) -> Value | None:
    """Windows that lie side by side within the image are axes of their own to reduce."""
    shape = list(x.shape[:2])
    for axis, sweep in enumerate(pool.sweeps, 2):
        count = sweep.outputs(x.shape[axis])
        adjoin = sweep.taps == sweep.reach and (count == 1 or sweep.stride == sweep.taps)
        if sweep.before or not adjoin or count * sweep.taps > x.shape[axis]:
            return None
        x = b.slice(x, axis, 0, count * sweep.taps)
        shape += [count, sweep.taps]
    return b.reduce(pool.function, b.reshape(x, shape), range(3, len(shape), 2), keep=False)


def _pool(b: Builder, pool: Pool, x: Value) -> Value | None:
    taps = [sweep.taps for sweep in pool.sweeps]
    large = max(taps) > MAX_TAPS or (pool.function == "mean" and math.prod(taps) > _MOST_SUMMED)
    if large and (folded := _fold_tiles(b, pool, x)):
        return folded
    if pool.function == "mean":
        return _average(b, pool, x)
    if len(taps) < 3 and all(s.reach == s.taps <= MAX_TAPS for s in pool.sweeps):
        return None
    for axis, sweep in enumerate(pool.sweeps, 2):  # a maximum can go one axis at a time
        if len(taps) < 3 and sweep.reach == sweep.taps:
            x = _long_maximum(b, _padded(b, x, axis, sweep, -math.inf), axis, sweep)
        else:
            x = reduce(partial(b.binary, "max"), _taps(b, x, axis, sweep, -math.inf))
    return x


def _long_maximum(b: Builder, x: Value, axis: int, sweep: Sweep) -> Value:
    """Each pool widens the window by as many taps as it has, less one."""
    for left in range(sweep.taps - 1, -1 if sweep.taps == 1 else 0, 1 - MAX_TAPS):
        step = Sweep(min(left + 1, MAX_TAPS), sweep.stride if left < MAX_TAPS else 1)
        x = b.apply(Pool("max", tuple(step if a == axis else Sweep() for a in range(2, x.rank))), x)
    return x


def _average(b: Builder, pool: Pool, x: Value) -> Value:
    """A depthwise convolution, and a factor for the windows that the border cuts short."""
    for sweep in pool.sweeps:
        _check(sweep)
    counts, channels = pool.counts(x.shape), x.shape[1]
    require(counts.all(), "a window lies wholly in the padding")
    conv, most = Conv(pool.sweeps, channels), int(counts.max())

    def sums(gain: float) -> Value:
        shape = (channels, 1, *(sweep.taps for sweep in pool.sweeps))
        weights = b.constant(np.broadcast_to(np.float32(gain), shape))
        return _conv(b, conv, x, weights) or b.apply(conv, x, weights)

    averages = in_full_range(b, x, sums, most, 1 / most)
    return b.mul(averages, most / counts) if np.ptp(counts) else averages
