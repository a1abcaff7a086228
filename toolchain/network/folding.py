"""Computes at compile time what depends on constants alone, unless it would fill the memory."""

from collections.abc import Sequence

import numpy as np

from .blockers import Unsupported
from .graph import Value, compute
from .operators import (
    Binary,
    Cast,
    Expand,
    MatMul,
    Operator,
    Reduce,
    Reshape,
    Select,
    Slice,
    Transpose,
    Unary,
)
from .weights import Weights

__all__ = ["distinct", "fold", "number"]

_FREE_ELEMENTS = 1 << 24  # a constant may grow to this size, and beyond it only a little
_GROWTH = 4


def distinct(array: np.ndarray) -> np.ndarray:
    """`array` with a size of 1 on the axes along which it only repeats."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def number(value: Value) -> float | None:
    """The one number that a constant holds everywhere, if there is one."""
    if not (isinstance(value.stored, np.ndarray) and value.size):
        return None
    first = (held := distinct(value.stored)).flat[0]
    uniform = held.size == 1 or (first == held.flat[-1] and (held == first).all())
    return float(first) if uniform else None


def fold(operator: Operator, inputs: Sequence[Value], result: Value) -> np.ndarray | Weights | None:
    """The contents of `result`, or None if they are to be computed at run time."""
    if not result.size:
        return np.empty(result.shape, result.dtype)
    if operator.opaque or not all(value.is_constant for value in inputs):
        return None
    if isinstance(weights := inputs[0].stored, Weights) and (kept := _moved(operator, weights)):
        return kept
    arrays = [value.data for value in inputs]
    held = [distinct(array) for array in arrays]
    size = result.size
    if isinstance(operator, Unary | Binary | Select | Cast):
        arrays, size = held, np.broadcast(*held).size
    elif isinstance(operator, Expand | Slice | Transpose | Reshape) and held[0].size == 1:
        return np.broadcast_to(held[0].reshape(()), result.shape)
    elif isinstance(operator, Expand | Slice | Transpose):
        size = 0  # a view
    elif not isinstance(operator, Reduce | MatMul):  # NumPy would write the operands' repeats out
        size = max(size, *(array.size for array in arrays))
    if size > max(_FREE_ELEMENTS, _GROWTH * sum(array.size for array in held)):
        return None
    try:
        data = compute(operator, arrays, result.dtype)
    except (IndexError, OverflowError, ValueError) as error:
        raise Unsupported(str(error)) from None
    return data if data.shape == result.shape else np.broadcast_to(data, result.shape)


def _moved(operator: Operator, weights: Weights) -> Weights | None:
    match operator:
        case Transpose(axes):
            return weights.transpose(axes)
        case Reshape(shape):
            return weights.reshape(shape)
        case Slice(axis, start, count, step):
            return weights.take(start + step * np.arange(count), axis)
    return None
