"""Random graphs on operands from all of FP16's range, against their operators taken one by one.

That evaluation stores each result as FP16, and sums products as the accumulator does. It is run
many times, with each result moved at random by as much as a task may fairly miss. The chip may be
no further from the exact result than twice the worst of those runs. Ahead of a rounding or a
comparison nothing may be missed, though the host may round only its last result.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from anesim.sim.reference import fp16, mac

SHAPE = (1, 4, 6, 8)
RUNS = 24
SUM_BIT = 2.0**-16


class Step(NamedTuple):
    """`build` adds ONNX nodes, and `meaning` is one operator on FP64 arrays."""

    build: Any
    meaning: Any
    ulps: float = 1.0
    floor: float = 0.0  # what it may miss by, however small its result
    on_chip: Any = None  # the M1's rule, where that is not to round `meaning`


def numbers(rng, *shape, low=-24, high=16):
    return (rng.choice([-1, 1], shape) * 2.0 ** rng.uniform(low, high, shape)).astype(np.float32)


def constant(rng, x):
    """One number or one for each channel: anywhere, or close to an element, so that it cancels."""
    shape = [(), (4, 1, 1), (8,)][rng.integers(3)]
    if rng.random() < 0.3:
        return np.asarray(rng.choice(x.ravel(), shape) * (1 + 2.0 ** -rng.integers(8, 14)), "f")
    reach = rng.choice([3, 10, 18])
    return numbers(rng, *shape, low=-reach, high=reach) if shape else numbers(rng, 1)[0]


def arithmetic(rng, x, summed):
    name, function = [
        ("Add", np.add),
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Div", np.divide),
    ][rng.integers(4)]
    c = constant(rng, x)
    c = np.where(np.isfinite(c) & (c != 0), c, 1).astype(np.float32)
    floor = np.minimum(abs(c), 32) * 2.0**-11 + SUM_BIT if summed and name in ("Add", "Sub") else 0
    return Step(lambda net, x: getattr(net, name)(x, c), lambda x: function(x, c), floor=floor)


def clip(rng, x, summed):
    c = np.float32(np.float16(rng.choice(x.ravel())))
    name, function = [("Min", np.minimum), ("Max", np.maximum)][rng.integers(2)]
    return Step(lambda net, x: getattr(net, name)(x, c), lambda x: function(x, c), ulps=0)


def magnitude(rng, x, summed):
    name, function = [("Abs", abs), ("Neg", np.negative), ("Relu", lambda x: x * (x > 0))][
        rng.integers(3)
    ]
    return Step(lambda net, x: getattr(net, name)(x), function, ulps=0)


def product(rng, x, summed):
    weights = fp16.round_to_fp16(numbers(rng, 4, 4, low=-3, high=1) * (rng.random((4, 4)) < 0.5))

    def on_chip(x):
        return mac.dot(weights, x.reshape(4, -1)).values.reshape(x.shape)

    def meaning(x):
        return np.einsum("oi,nihw->nohw", weights, x)

    def build(net, x):
        return net.Conv(x, weights.reshape(4, 4, 1, 1))

    return Step(build, meaning, floor=SUM_BIT, on_chip=on_chip)


def average(rng, x, summed):
    def meaning(x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return sliding_window_view(padded, (3, 3), (2, 3)).mean(axis=(-1, -2))

    def build(net, x):
        return net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)

    return Step(build, meaning, ulps=2, floor=SUM_BIT * (64 if summed else 1))


def upsampling(rng, x, summed):
    def build(net, x):
        return net.Slice(net.Resize(x, "", [1.0, 1, 2, 2]), [0, 0], SHAPE[2:], [2, 3])

    def meaning(x):
        return x.repeat(2, 2).repeat(2, 3)[..., : SHAPE[2], : SHAPE[3]]

    return Step(build, meaning, ulps=0, floor=2 * SUM_BIT * summed)


def batch_norm(rng, x, summed):
    mean = np.float32(np.nan_to_num(x[0, :, 0, 0]).clip(-6e4, 6e4))
    gain, bias = numbers(rng, 2, 4, low=-3, high=2)
    variance = abs(numbers(rng, 4, low=-30, high=20))
    m, s, t = (p[:, None, None] for p in (mean, gain / np.sqrt(variance + 1e-5), bias))

    def build(net, x):
        return net.BatchNormalization(x, gain, bias, mean, variance)

    offsets = abs(t) + (np.minimum(abs(m * s), 32) if summed else abs((m - m.astype("e")) * s))
    return Step(build, lambda x: (x - m) * s + t, ulps=3, floor=offsets * 2.0**-10)


def jump(rng, x, summed):
    c = np.float32(
        fp16.round_to_fp16([rng.choice(x.ravel())])[0] * rng.choice([1, 1 + 1e-4, 1 - 1e-4])
    )
    name, function, operands = [
        ("Floor", np.floor, ()),
        ("Round", np.rint, ()),
        ("Less", np.less, (c,)),
        ("GreaterOrEqual", np.greater_equal, (c,)),
    ][rng.integers(4)]
    return Step(
        lambda net, x: getattr(net, name)(x, *operands), lambda x: 1.0 * function(x, *operands)
    )


SMOOTH = [arithmetic] * 4 + [clip, magnitude, product, product, average, upsampling, batch_norm]


def one_by_one(steps, x, rng):
    """The result, and where nothing overflowed on the way: what follows that is the M1's affair."""
    fits = np.ones(SHAPE, bool)
    for step in steps:
        y = (step.on_chip or step.meaning)(x)
        if rng:
            slack = step.ulps * np.maximum(abs(y) * 2.0**-10, 2.0**-24) + step.floor
            y = y + slack * rng.choice([-1, 1], SHAPE)
        spoilt = ~(fits & np.isfinite(step.meaning(np.where(fits, x, np.nan))))
        fits = ~spoilt & (abs(y) < (32000 if step.on_chip else 65000))
        x = fp16.round_to_fp16(np.where(fits, y, 0))
    return x, fits


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 400))]
)
def test_the_chip_is_no_worse_than_its_operators_one_by_one(new_net, seed):
    rng, net, sharp = np.random.default_rng(seed), new_net(), seed % 4 == 0
    low = rng.integers(-24, 14)
    given = fp16.round_to_fp16(
        numbers(rng, *SHAPE, low=low, high=min(low + rng.integers(2, 30), 15.99))
    )
    kinds = [*rng.choice(SMOOTH[:6] if sharp else SMOOTH, rng.integers(1, 3 if sharp else 6))]
    name, exact, steps, summed = net.input(values=given.astype(np.float32)), given, [], False
    for kind in kinds + [jump] * sharp:
        steps.append(step := kind(rng, exact.clip(-6e4, 6e4), summed))
        name, last, exact = step.build(net, name), exact, step.meaning(exact)
        summed = summed or kind in (product, average, upsampling)
    runs = [one_by_one(steps, given, rng if run else None) for run in range(1 if sharp else RUNS)]
    runs += [one_by_one(steps[-1:], fp16.round_to_fp16(last), None)] * sharp
    results, fits = map(np.array, zip(*runs, strict=True))
    (got,) = net.run().outputs.values()
    allowed = abs(results - exact).max(axis=0) * (1 if sharp else 2) + abs(exact) * 2.0**-22
    worse = fits.all(axis=0) & ~(abs(got - exact) <= allowed)
    operators = [node.op_type for node in net.nodes]
    assert not worse.any(), (operators, got[worse][:3], exact[worse][:3], results[0][worse][:3])
