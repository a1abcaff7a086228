"""Functions of single elements, or of pairs."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...network import Builder, Operand, Value

__all__ = ["clip", "prelu", "rotate", "total"]


def clip(b: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    """A bound may be absent, a tensor, or known only at run time."""
    given = {"max": low, "min": high}
    bounds = {name: b.constant(bound) for name, bound in given.items() if bound is not None}
    if x.dtype.kind == "f" and all(v.is_constant and v.size == 1 for v in bounds.values()):
        ends = {"max": -np.inf, "min": np.inf} | {n: v.data.item() for n, v in bounds.items()}
        return b.unary("clip", x, *ends.values()) if bounds else x
    for function, bound in bounds.items():
        x = b.binary(function, x, bound)
    return x


def prelu(b: Builder, x: Value, slope: Operand) -> Value:
    """`slope` broadcasts against `x` as in NumPy."""
    slope = b.constant(slope)
    if slope.is_constant and slope.size and x.dtype.kind == "f":
        slopes = slope.data
        if slopes.min() == slopes.max():
            return b.unary("leaky_relu", x, slopes.flat[0])
        if slopes.max() <= 1:
            return b.binary("max", x, b.mul(x, slope))
    zero = np.zeros((), x.dtype)
    return b.add(b.binary("max", x, zero), b.mul(b.binary("min", x, zero), slope))


def total(b: Builder, terms: Sequence[Value], factor: float = 1.0) -> Value:
    """`factor` times the sum of `terms`, shrunk first so that no partial sum overflows."""
    if factor == 1 and (len(terms) < 3 or terms[0].dtype.kind != "f"):
        return reduce(b.add, terms)
    room = 2.0 ** (len(terms) - 1).bit_length()
    return b.mul(reduce(b.add, (b.mul(term, 1 / room) for term in terms)), room * factor)


def rotate(b: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """A rotary embedding: it turns as many leading pairs of features as there are angles.

    A pair is two neighbours if `interleaved`, and else one feature from each half of those turned.
    """
    pairs = cos.shape[-1]
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    first, second = (b.slice(x, -1, at, at + step * (pairs - 1) + 1, step) for at in starts)
    parts = [
        b.sub(b.mul(first, cos), b.mul(second, sin)),
        b.add(b.mul(first, sin), b.mul(second, cos)),
    ]
    if interleaved:
        zipped = b.concat([b.reshape(part, (*part.shape, 1)) for part in parts], -1)
        parts = [b.reshape(zipped, (*x.shape[:-1], 2 * pairs))]
    return b.concat([*parts, b.slice(x, -1, 2 * pairs, None)], -1)
