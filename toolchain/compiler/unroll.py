"""Takes apart the windows that no task can slide: volumes, and those that reach too far."""

import math
from functools import partial, reduce

from ..network import Builder, Value
from ..network.operators import require
from ..network.windows import Conv, Pool, Sweep
from .limits import MAX_EXTENT, MAX_TAPS

__all__ = ["unroll_conv", "unroll_pool"]

_LONGEST_FILTER = 1024  # taps, in one dimension


def _taps(b: Builder, x: Value, axis: int, sweep: Sweep, fill: float) -> list[Value]:
    """What each tap of a window along `axis` sees."""
    limit = _LONGEST_FILTER if x.rank == 3 else MAX_TAPS
    require(sweep.taps <= limit, f"a window of {sweep.taps} passes the limit of {limit}")
    padding = max(sweep.before, sweep.after)
    require(padding <= MAX_EXTENT, f"a padding of {padding} passes the limit of {MAX_EXTENT}")
    span = (sweep.outputs(x.shape[axis]) - 1) * sweep.stride + 1
    widths = (sweep.before, sweep.after + sweep.overhang)
    x = b.pad(x, [widths if a == axis else (0, 0) for a in range(x.rank)], value=fill)
    starts = range(0, sweep.reach, sweep.dilation)
    return [b.slice(x, axis, start, start + span, sweep.stride) for start in starts]


def _as_channels(b: Builder, x: Value, axis: int, sweep: Sweep) -> Value:
    """`x` with a channel for each tap of each of its channels."""
    taps = _taps(b, x, axis, sweep, 0)
    x = b.concat([b.reshape(tap, (*tap.shape[:2], 1, *tap.shape[2:])) for tap in taps], 2)
    return b.reshape(x, (x.shape[0], -1, *x.shape[3:]))


def _long_filter(b: Builder, conv: Conv, x: Value, weights: Value) -> Value | None:
    """Cuts the filter into equal runs of taps, each of which reads a shifted copy of `x`."""
    (sweep,) = conv.sweeps
    if conv.groups == 1 and sweep == Sweep(sweep.taps, sweep.taps):
        return None  # the windows tile the input, which needs no copies
    short = sweep.taps <= _LONGEST_FILTER
    require(short, f"a window of {sweep.taps} passes the limit of {_LONGEST_FILTER}")
    run = max(n for n in range(1, (MAX_TAPS - 1) // sweep.dilation + 2) if sweep.taps % n == 0)
    shifts = Sweep(sweep.taps // run, 1, run * sweep.dilation, sweep.before, sweep.after)
    shorter = Conv((Sweep(run, sweep.stride, sweep.dilation),), conv.groups)
    kernel = b.reshape(weights, (weights.shape[0], -1, run))
    return b.apply(shorter, _as_channels(b, x, 2, shifts), kernel)


def unroll_conv(b: Builder, conv: Conv, x: Value, weights: Value) -> Value | None:
    """The taps along such an axis become input channels, so that each sum stays whole."""
    volume, sweeps = len(conv.sweeps) == 3, list(conv.sweeps)
    if len(sweeps) == 1 and sweeps[0].taps > MAX_TAPS:
        return _long_filter(b, conv, x, weights)
    spread = [index for index, sweep in enumerate(sweeps) if sweep.taps <= MAX_TAPS < sweep.reach]
    if not (volume or spread):
        return None
    for index in sorted({*spread, *[0] * volume}):
        x = _as_channels(b, x, 2 + index, sweeps[index])
        window = [1 if axis == index else size for axis, size in enumerate(weights.shape[2:])]
        weights = b.reshape(b.move_axis(weights, 2 + index, 2), (weights.shape[0], -1, *window))
        sweeps[index] = Sweep()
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


def unroll_pool(b: Builder, pool: Pool, x: Value) -> Value | None:
    """A pool can go one axis at a time."""
    maximum = pool.function == "max"
    if any(s.taps > MAX_TAPS for s in pool.sweeps) and (folded := _fold_tiles(b, pool, x)):
        return folded
    if len(pool.sweeps) < 3 and not (maximum and any(s.reach > s.taps for s in pool.sweeps)):
        return None
    for axis, sweep in enumerate(pool.sweeps, 2):
        taps = _taps(b, x, axis, sweep, -math.inf if maximum else 0)
        if maximum:
            x = reduce(partial(b.binary, "max"), taps)
        else:
            counts = sweep.covered(x.shape[axis], pool.padding_counts)
            require(counts.all(), "a window lies wholly in the padding")
            x = b.mul(reduce(b.add, taps), 1 / counts.reshape(-1, *[1] * (x.rank - 1 - axis)))
    return x
