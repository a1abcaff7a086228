"""Takes apart the windows that no task can slide: those in three dimensions, and dilated maxima."""

import math
from dataclasses import replace
from functools import partial, reduce

from ..network import Builder, Value
from ..network.operators import require
from ..network.windows import Conv, Pool, Sweep
from .draft import MAX_TAPS

__all__ = ["unroll_conv", "unroll_pool"]


def _taps(b: Builder, x: Value, axis: int, sweep: Sweep, fill: float) -> list[Value]:
    """What each tap of a window along `axis` sees."""
    widest = max(sweep.taps, sweep.before, sweep.after)
    require(widest <= MAX_TAPS, f"a window or padding of {widest} passes the limit of {MAX_TAPS}")
    span = (sweep.outputs(x.shape[axis]) - 1) * sweep.stride + 1
    widths = (sweep.before, sweep.after + sweep.overhang)
    x = b.pad(x, [widths if a == axis else (0, 0) for a in range(x.rank)], value=fill)
    starts = range(0, sweep.reach, sweep.dilation)
    return [b.slice(x, axis, start, start + span, sweep.stride) for start in starts]


def unroll_conv(b: Builder, conv: Conv, x: Value, weights: Value) -> Value | None:
    """Slices of a volume become images of a batch, and the taps across them become channels."""
    if len(conv.sweeps) != 3:
        return None
    taps = [
        b.reshape(tap, (*tap.shape[:2], 1, *tap.shape[2:]))
        for tap in _taps(b, x, 2, conv.sweeps[0], 0)
    ]
    images = b.move_axis(b.concat(taps, 2), 3, 1)
    batch, slices = images.shape[:2]
    images = b.reshape(images, (batch * slices, -1, *x.shape[3:]))
    kernel = b.reshape(weights, (weights.shape[0], -1, *weights.shape[3:]))
    y = b.apply(replace(conv, sweeps=conv.sweeps[1:]), images, kernel)
    return b.move_axis(b.reshape(y, (batch, slices, *y.shape[1:])), 1, 2)


def unroll_pool(b: Builder, pool: Pool, x: Value) -> Value | None:
    """A pool can go one axis at a time."""
    maximum = pool.function == "max"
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
