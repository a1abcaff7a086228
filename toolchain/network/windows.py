"""The operators on images of [batch][channel] and any number of spatial axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .operators import Operator, Shape, require

__all__ = ["Conv", "DepthToSpace", "Pool", "Sweep"]


class Sweep(NamedTuple):
    """How a window moves along one axis. `before` and `after` are the padding."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # further padding behind `after`, which no average counts

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, inputs: int) -> int:
        return (inputs + self.before + self.after + self.overhang - self.reach) // self.stride + 1

    def covered(self, inputs: int, padding_counts: bool) -> np.ndarray:
        """How many taps of each window fall on the input."""
        starts = np.arange(self.outputs(inputs))[:, None] * self.stride - self.before
        taps = starts + np.arange(self.taps) * self.dilation
        low, high = (-self.before, self.after) if padding_counts else (0, 0)
        return ((taps >= low) & (taps < inputs + high)).sum(axis=1)


def _extents(image: Shape, sweeps: Sequence[Sweep]) -> Shape:
    require(len(image) == 2 + len(sweeps), f"{len(sweeps)} spatial axes do not fit {list(image)}")
    require(
        all(min(s.taps, s.stride, s.dilation) > 0 <= min(s.before, s.after) for s in sweeps),
        "its sizes and strides must be positive, and its pads not negative",
    )
    extents = tuple(sweep.outputs(size) for sweep, size in zip(sweeps, image[2:], strict=True))
    require(min(extents) > 0, f"its window is larger than its input of {list(image[2:])}")
    return extents


def _taps(x: np.ndarray, sweeps: Sequence[Sweep], fill: float) -> Iterator[np.ndarray]:
    """What each tap sees of the image, in raster order."""
    extents = _extents(x.shape, sweeps)
    widths = [(0, 0), (0, 0), *((s.before, s.after + s.overhang) for s in sweeps)]
    padded = np.pad(x, widths, constant_values=fill)
    for tap in np.ndindex(*(sweep.taps for sweep in sweeps)):
        starts = (slice(i * s.dilation, None, s.stride) for i, s in zip(tap, sweeps, strict=True))
        yield padded[:, :, *starts][:, :, *map(slice, extents)]


@dataclass(frozen=True)
class Conv(Operator):
    """An image and weights of [output][input in its group][taps...]."""

    sweeps: tuple[Sweep, ...]
    groups: int = 1
    sums = True

    def result_shape(self, *shapes: Shape) -> Shape:
        x, weights = shapes
        extents = _extents(x, self.sweeps)
        require(
            self.groups > 0 and weights[1] * self.groups == x[1] and weights[0] % self.groups == 0,
            f"weights of {list(weights)} do not fit {list(x)} in {self.groups} groups",
        )
        return (x[0], weights[0], *extents)

    def evaluate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        kernel = weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1)
        kernel = np.ascontiguousarray(np.moveaxis(kernel, 3, 0))
        multiply = np.multiply if weights.shape[1] == 1 else np.matmul
        products = (
            multiply(matrix, pixels.reshape(len(x), self.groups, weights.shape[1], -1))
            for matrix, pixels in zip(kernel, _taps(x, self.sweeps, 0), strict=True)
        )
        return np.reshape(sum(products), self.result_shape(x.shape, weights.shape))


@dataclass(frozen=True)
class Pool(Operator):
    """`function` is "max" or "mean"."""

    function: str
    sweeps: tuple[Sweep, ...]
    padding_counts: bool = False

    def result_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *_extents(shapes[0], self.sweeps))

    def counts(self, image: Shape) -> np.ndarray:
        """How many elements each window takes in."""
        axes = zip(self.sweeps, image[2:], strict=True)
        covered = np.ix_(*(sweep.covered(size, self.padding_counts) for sweep, size in axes))
        return np.asarray(math.prod(covered))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.function == "mean":
            return sum(_taps(x, self.sweeps, 0)) / self.counts(x.shape).astype(x.dtype)
        taps = _taps(x, self.sweeps, -np.inf if x.dtype.kind == "f" else x.min())
        peak = next(taps)
        for tap in taps:
            peak = np.maximum(peak, tap)
        return peak


@dataclass(frozen=True)
class DepthToSpace(Operator):
    """Each run of neighbouring channels becomes a block of `factors` pixels, in raster order."""

    factors: tuple[int, ...]
    moves = True

    def result_shape(self, *shapes: Shape) -> Shape:
        shape, block = shapes[0], math.prod(self.factors)
        fits = len(shape) == 2 + len(self.factors) and min(self.factors) > 0 == shape[1] % block
        require(fits, f"{list(shape)} does not divide into blocks of {list(self.factors)}")
        extents = (size * factor for size, factor in zip(shape[2:], self.factors, strict=True))
        return (shape[0], shape[1] // block, *extents)

    def order(self) -> list[int]:
        """The transpose from [batch][channel][factors...][extents...] to the result's order."""
        rank = len(self.factors)
        return [0, 1, *(axis for index in range(2, 2 + rank) for axis in (index + rank, index))]

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        blocks = x.reshape(len(x), -1, *self.factors, *x.shape[2:])
        return blocks.transpose(self.order()).reshape(self.result_shape(x.shape))
