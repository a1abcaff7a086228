"""Takes apart the windows that no task can slide: volumes, wide pools, and dilated ones."""

import math
from functools import partial, reduce

from ..network import Builder, Value
from ..network.operators import require
from ..network.windows import Conv, Pool, Sweep
from .draft import MAX_EXTENT, MAX_TAPS

__all__ = ["unroll_conv", "unroll_pool"]


def _taps(b: Builder, x: Value, axis: int, sweep: Sweep, fill: float) -> list[Value]:
    """What each tap of a window along `axis` sees."""
    require(sweep.taps <= MAX_TAPS, f"a window of {sweep.taps} passes the limit of {MAX_TAPS}")
    padding = max(sweep.before, sweep.after)
    require(padding <= MAX_EXTENT, f"a padding of {padding} passes the limit of {MAX_EXTENT}")
    span = (sweep.outputs(x.shape[axis]) - 1) * sweep.stride + 1
    widths = (sweep.before, sweep.after + sweep.overhang)
    x = b.pad(x, [widths if a == axis else (0, 0) for a in range(x.rank)], value=fill)
    starts = range(0, sweep.reach, sweep.dilation)
    return [b.slice(x, axis, start, start + span, sweep.stride) for start in starts]


def unroll_conv(b: Builder, conv: Conv, x: Value, weights: Value) -> Value | None:
    """The taps along such an axis become input channels, so that each sum stays whole."""
    volume, sweeps = len(conv.sweeps) == 3, list(conv.sweeps)
    spread = [index for index, sweep in enumerate(sweeps) if sweep.taps <= MAX_TAPS < sweep.reach]
    if not (volume or spread):
        return None
    for index in sorted({*spread, *[0] * volume}):
        taps = _taps(b, x, 2 + index, sweeps[index], 0)
        x = b.concat([b.reshape(tap, (*tap.shape[:2], 1, *tap.shape[2:])) for tap in taps], 2)
        x = b.reshape(x, (x.shape[0], -1, *x.shape[3:]))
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
