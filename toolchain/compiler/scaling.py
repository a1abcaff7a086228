"""How constant factors and offsets reach a task without losing what the model gave them.

A tensor is "summed" if it stems from a convolution or a matrix product, and no small factor or
exponential has followed. It carries the accumulator's rounding already, so it may take a shorter
way that errs by about as much.

- A factor or a divisor behind a product applies to the finished sum, never to the weights.
- An offset behind a product joins the sum if it is the layer's own bias, or at most 32. A guard
  such as 1e-6 gets a task of its own.
- Two FP16 numbers hold any other lone factor or offset to 18 bits or more, and the result is
  rounded once. A tensor of factors is rounded to FP16, as weights are.
- A second task adds what FP16 leaves of a tensor of offsets. Up to 32, a summed operand goes
  without.
- No layers merge ahead of a rounding or a comparison, so Floor(11k / 11) is k.
- A batch norm subtracts its mean first. Norms keep their sums as reciprocal roots, which fit FP16
  where the sums do not.

The accumulator spans 32 bits and FP16 spans 40. So a product with weights of our own, such as an
average, runs twice: small weights give the results that are large, large weights those that are
small, and the two are blended. A summed operand needs only the first, unless the window has more
than 25 taps. It may then be off by 2^-10, or by 2^-16 in a copy.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..network import FP16_LEAST_NORMAL, FP16_MAX, MASK, Builder
from ..network.operators import Shape
from ..network.precision import rounded, two_factors
from .fused import Weighted
from .sharpness import LARGEST_OFFSET

__all__ = ["POST_SCALES", "Line", "finish_sums", "power_of_two"]

POST_SCALES = (2.0**-14, 2.0**15)  # normal FP16 numbers, with room for an activation's own factor

_POWERS = (-24, 15)  # of two, that FP16 holds
_SCALE_SPAN = 2.0**27  # from the least of a layer's scales to the greatest
_LEAST_SCALE = 2.0**-40  # a shift of the finished sum reaches that far below FP16
_LARGEST_TERM = 256.0  # that another layer may add to a sum, which ends at 32768
_SUM_BIT = 2.0**-16
_PLANAR_BITS = 24


def power_of_two(exponent: int) -> float:
    """The nearest that FP16 holds."""
    return 2.0 ** min(max(exponent, _POWERS[0]), _POWERS[1])


class Line(NamedTuple):
    """`(pre_scale * x + offset) * scale + bias`, as one task of the planar engine computes it.

    Each of the four is an FP16 number, so two together hold a factor or a sum to about 22 bits.
    """

    pre_scale: float
    offset: float
    scale: float
    bias: float

    @classmethod
    def of(cls, slope: float, intercept: float) -> "Line":
        first, second = _split(slope)
        bias = float(rounded(intercept))
        rest = float(rounded((intercept - bias) / second)) if second else 0.0
        return cls(first, rest if math.isfinite(rest) else 0.0, second, bias)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The results before they are rounded to FP16."""
        inner = _truncated(self.pre_scale * x + self.offset)
        return _truncated(_truncated(inner * self.scale) + self.bias)


def _truncated(x: np.ndarray) -> np.ndarray:
    significand, exponent = np.frexp(x)
    return np.ldexp(np.trunc(np.ldexp(significand, _PLANAR_BITS)), exponent - _PLANAR_BITS)


def _split(factor: float) -> tuple[float, float]:
    if not MASK < factor < math.inf or rounded(factor) == factor:
        return 1.0, factor
    first, second = two_factors(factor)
    if FP16_LEAST_NORMAL <= abs(second) <= FP16_MAX:
        return first, second
    power = power_of_two(math.frexp(factor)[1] // 2)
    return (
        (first * power, second / power) if power >= FP16_LEAST_NORMAL else (power, factor / power)
    )


def _per_channel(values: np.ndarray, shape: Shape, axis: int) -> np.ndarray | None:
    """An entry for each channel, if `values` vary only along `axis`, which counts from the end."""
    if values.size > 1 and (values.ndim < -axis or values.size != values.shape[axis]):
        return None
    return np.broadcast_to(values.ravel().astype(float), shape[axis])


def finish_sums(
    b: Builder, layer: Weighted, shape: Shape, scale: np.ndarray, bias: np.ndarray, *, own: bool
) -> Weighted | None:
    """`layer * scale + bias` as one task, if its sums stay as far from overflow and from zero.

    The factors apply to the finished sums. An offset is a term of them, which is the M1's way for
    a layer's `own` bias. Any other must be small, and come through the accumulator unharmed.
    """
    axis = 1 - len(shape) if layer.conv else -1
    scales, biases = (_per_channel(values, shape, axis) for values in (scale, bias))
    if scales is None or biases is None:
        return None
    scales, biases = (values.repeat(math.prod(layer.phases)) for values in (scales, biases))
    totals = layer.post_scale * layer.scale * scales
    sizes = abs(totals[totals != 0])
    if not (sizes.size and _LEAST_SCALE <= sizes.max() <= min(FP16_MAX, sizes.min() * _SCALE_SPAN)):
        return None
    added = np.where(biases == 0, 0, biases / totals)
    terms = added + np.where(layer.scale == 0, 0, layer.bias / layer.scale)
    if not own and (shrink := _dwarfed(layer, added, totals)) is not None:
        column = shrink.reshape(-1, *[1] * (layer.weights.rank - 1))
        layer = replace(layer, weights=b.mul(layer.weights, column))
        added, terms, totals = added * shrink, terms * shrink, totals / shrink
    if not abs(terms).max() <= FP16_MAX / 2:
        return None
    if not own and added.any() and not _comes_through(added, terms, totals):
        return None
    if np.ptp(totals) or not POST_SCALES[0] <= sizes[0] <= POST_SCALES[1]:
        return replace(layer, scale=totals, bias=terms * totals, post_scale=1.0)
    ones, factor = np.ones(len(totals)), float(totals[0])
    if _halves_exactly(layer, factor):
        return replace(layer, weights=b.mul(layer.weights, factor), bias=terms * factor)
    return replace(layer, scale=ones, bias=terms, post_scale=factor)


def _dwarfed(layer: Weighted, added: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
    """Powers of two for the weights, if a few channels' gains are so small that their offsets rule.

    A norm has such channels. Their sums hardly show, so they can afford to lose their last bits.
    """
    excess = np.maximum(abs(added) / _LARGEST_TERM, 1)
    few = 0 < np.count_nonzero(excess > 1) <= len(excess) // 4 and np.isfinite(excess).all()
    if not (few and isinstance(layer.weights.stored, np.ndarray)):
        return None
    shrink = 2.0 ** -np.ceil(np.log2(excess))
    return shrink if abs(totals / shrink).max() <= abs(totals).max() else None


def _comes_through(added: np.ndarray, terms: np.ndarray, totals: np.ndarray) -> bool:
    """A list of offsets is a linear layer's bias. A lone one may be a guard such as 10^-6."""
    if abs(added).max() > _LARGEST_TERM or abs(terms * totals).max() > LARGEST_OFFSET:
        return False
    lone = np.allclose(added * totals, added[0] * totals[0], rtol=1e-9, atol=0)
    return not lone or bool((rounded(terms) % _SUM_BIT == 0).all())


def _halves_exactly(layer: Weighted, factor: float) -> bool:
    """Apple's compiler is seen to fold a half into the weights. Even numbers lose nothing by it."""
    stored, plain = layer.weights.stored, layer.post_scale == 1 and (layer.scale == 1).all()
    if factor != 0.5 or not plain or not isinstance(stored, np.ndarray):
        return False
    return not (stored.flat[0] % 2 or (stored % 2).any())
