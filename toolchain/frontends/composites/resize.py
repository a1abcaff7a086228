"""Resizing, axis by axis. A front end says where on the input each output lies."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...network import Builder, Value
from ...network.composite import mix, resample
from ...network.operators import require

__all__ = ["Taps", "cubic_taps", "linear_taps", "nearest_taps", "resize"]

_BAND = 2048  # outputs that one matrix makes
_MAX_TAPS = 1 << 22
_MAX_LENGTH = 1 << 18


class Taps(NamedTuple):
    """Output i is the sum over k of `weights[i, k]` times the input at `indices[i, k]`."""

    indices: np.ndarray
    weights: np.ndarray


def nearest_taps(indices: np.ndarray, size: int) -> Taps:
    """`indices` are whole numbers. Those outside an input of `size` take its edge."""
    return Taps(np.clip(indices, 0, size - 1).astype(int)[:, None], np.ones((len(indices), 1)))


def linear_taps(
    positions: np.ndarray, size: int, *, stretch: float = 1.0, inside_only: bool = False
) -> Taps:
    """Pixel j lies at position j. A `stretch` above 1 widens the filter, against aliasing.

    Beyond the input the edge repeats, unless only the taps inside are to count.
    """
    return _filtered(lambda distance: 1 - distance, 1, positions, size, stretch, inside_only)


def cubic_taps(
    positions: np.ndarray, size: int, a: float, *, stretch: float = 1.0, inside_only: bool = False
) -> Taps:
    """As `linear_taps`, with Keys's cubic filter of parameter `a`."""

    def keys(d: np.ndarray) -> np.ndarray:
        return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)

    return _filtered(keys, 2, positions, size, stretch, inside_only)


def _filtered(
    response: Callable[[np.ndarray], np.ndarray],
    radius: int,
    positions: np.ndarray,
    size: int,
    stretch: float,
    inside_only: bool,
) -> Taps:
    reach = int(np.ceil(radius * stretch))
    require(2 * reach * len(positions) <= _MAX_TAPS, "its filter passes the limit of 2^22 taps")
    indices = np.floor(positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distances = abs(indices - positions[:, None].astype(float)) / stretch
    weights = np.where(distances < radius, response(distances), 0)
    if inside_only:
        weights *= (indices >= 0) & (indices < size)
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(np.clip(indices, 0, size - 1), weights / np.where(totals, totals, 1))


def resize(b: Builder, x: Value, axes: Mapping[int, Taps]) -> Value:
    """Each axis, counted from 0, takes a slice, one matrix, or else a matrix for each band."""
    matrices = {}
    for axis, taps in axes.items():
        picks = taps.indices[:, 0] if taps.weights.shape[1] == 1 == taps.weights.min() else None
        if picks is not None and (x.dtype.kind != "f" or _is_a_slice(picks)):
            x = _picked(b, x, axis, picks)
        elif max(len(taps.indices), x.shape[axis]) <= _BAND:
            matrices[axis] = _matrix(taps, 0, x.shape[axis])
        else:
            x = _in_bands(b, x, axis, taps)
    return resample(b, x, matrices)


def _is_a_slice(picks: np.ndarray) -> bool:
    steps = np.diff(picks)
    return bool((steps == steps[:1]).all() and (steps > 0).all())


def _picked(b: Builder, x: Value, axis: int, picks: np.ndarray) -> Value:
    if not _is_a_slice(picks):
        return b.gather(x, picks, axis)
    first, last = int(picks[0]), int(picks[-1])
    return b.slice(x, axis, first, last + 1, int(picks[1]) - first if last > first else 1)


def _matrix(taps: Taps, first: int, count: int) -> np.ndarray:
    matrix = np.zeros((len(taps.indices), count), np.float32)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], taps.indices - first), taps.weights)
    return matrix


def _in_bands(b: Builder, x: Value, axis: int, taps: Taps) -> Value:
    outputs, band = len(taps.indices), _BAND // 8  # narrow, as most of each matrix is zeros
    require(max(outputs, x.shape[axis]) <= _MAX_LENGTH, "an axis passes the limit of 2^18")
    parts = []
    for start in range(0, outputs, band):
        part = Taps(*(array[start : start + band] for array in taps))
        first, end = int(part.indices.min()), int(part.indices.max()) + 1
        rows = b.move_axis(b.slice(x, axis, first, end), axis, -1)
        parts.append(mix(b, rows, _matrix(part, first, end - first)))
    return b.move_axis(b.concat(parts, -1), -1, axis)
