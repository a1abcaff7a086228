"""The operators that compute or move elements, each with its shape rule and its NumPy meaning.

Axes count from 0, and every operator has one result. Those that slide a window are in `windows`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import BOOL, FLOAT, Operator, Shape, broadcast, require
from .functions import BINARY, PREDICATES, REDUCTIONS, UNARY

__all__ = [
    "BOOL",
    "FLOAT",
    "ArgMax",
    "Binary",
    "Cast",
    "Concat",
    "Expand",
    "Gather",
    "MatMul",
    "Operator",
    "Pad",
    "Quantize",
    "Reduce",
    "Reshape",
    "Select",
    "Shape",
    "Slice",
    "Softmax",
    "Transpose",
    "Unary",
    "Update",
    "broadcast",
    "require",
]


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _common(*dtypes: np.dtype) -> np.dtype:
    return FLOAT if FLOAT in dtypes else np.result_type(*dtypes)


@dataclass(frozen=True)
class Unary(Operator):
    function: str
    parameters: tuple[float, ...] = ()

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return BOOL if self.function in PREDICATES else dtypes[0]

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return UNARY[self.function](x, *self.parameters)


@dataclass(frozen=True)
class Binary(Operator):
    function: str

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return BOOL if self.function in PREDICATES else _common(*dtypes)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return BINARY[self.function](a, b)


@dataclass(frozen=True)
class Select(Operator):
    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return _common(*dtypes[1:])

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class Cast(Operator):
    dtype: str

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return FLOAT if np.dtype(self.dtype).kind == "f" else np.dtype(self.dtype)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.astype(self.dtype)


@dataclass(frozen=True)
class Quantize(Operator):
    """The nearest number `scale * (code - zero_point)`, for a code from `low` to `high`.

    A tie goes to an even number of steps. `Unary` "encode" gives the code of the result.
    """

    scale: float
    zero_point: int
    low: int
    high: int

    def steps(self, x: np.ndarray) -> np.ndarray:
        ends = self.low - self.zero_point, self.high - self.zero_point
        return np.clip(np.rint(x.astype(FLOAT) / np.float32(self.scale)), *ends)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.steps(x) * np.float32(self.scale)


@dataclass(frozen=True)
class Reduce(Operator):
    """The reduced axes stay, with a size of 1."""

    function: str
    axes: tuple[int, ...]

    def result_shape(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shapes[0]))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        low, high = (False, True) if x.dtype == BOOL else (-np.inf, np.inf)
        empty = {"max": {"initial": low}, "min": {"initial": high}}
        options = {} if x.size else empty.get(self.function, {})
        return REDUCTIONS[self.function](x, tuple(self.axes), keepdims=True, **options)


@dataclass(frozen=True)
class ArgMax(Operator):
    """The first index of the greatest element. The axis stays, with a size of 1."""

    axis: int

    def result_shape(self, *shapes: Shape) -> Shape:
        return _with(shapes[0], self.axis, 1)

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return np.dtype(np.int64)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(self.axis, keepdims=True)


@dataclass(frozen=True)
class Softmax(Operator):
    axis: int

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(x - x.max(self.axis, keepdims=True))
        return powers / powers.sum(self.axis, keepdims=True)


@dataclass(frozen=True)
class MatMul(Operator):
    """Both operands have two axes or more, and those ahead of the last two broadcast."""

    sums = True

    def result_shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        require(a[-1] == b[-2], f"it multiplies {a[-1]} columns by {b[-2]} rows")
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return _common(*dtypes)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if b.ndim == 2 < a.ndim and a.size:  # one call of BLAS, however many matrices there are
            return (a.reshape(-1, len(b)) @ b).reshape(*a.shape[:-1], b.shape[1])
        return a @ b


class _Move(Operator):
    moves = True


@dataclass(frozen=True)
class Reshape(_Move):
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        fits = math.prod(self.shape) == math.prod(shapes[0])
        require(fits, f"{list(shapes[0])} cannot take the shape {list(self.shape)}")
        return self.shape

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)


@dataclass(frozen=True)
class Transpose(_Move):
    axes: tuple[int, ...]

    def result_shape(self, *shapes: Shape) -> Shape:
        rank = len(shapes[0])
        fits = sorted(self.axes) == list(range(rank))
        require(fits, f"{list(self.axes)} is no order of {rank} axes")
        return tuple(shapes[0][axis] for axis in self.axes)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)


@dataclass(frozen=True)
class Expand(_Move):
    shape: Shape

    def result_shape(self, *shapes: Shape) -> Shape:
        return broadcast(shapes[0], tuple(self.shape))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.result_shape(x.shape))


@dataclass(frozen=True)
class Slice(_Move):
    axis: int
    start: int
    count: int
    step: int = 1

    def result_shape(self, *shapes: Shape) -> Shape:
        return _with(shapes[0], self.axis, self.count)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        ahead = (slice(None),) * self.axis
        return x[*ahead, self.start :: self.step][*ahead, : self.count]


@dataclass(frozen=True)
class Concat(_Move):
    axis: int

    def result_shape(self, *shapes: Shape) -> Shape:
        fits = len({(len(shape), _with(shape, self.axis)) for shape in shapes}) == 1
        require(fits, f"its parts differ in shape outside axis {self.axis}")
        return _with(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return _common(*set(dtypes))

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Pad(_Move):
    """`widths` are those before and after each axis. The modes are NumPy's."""

    widths: tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0.0

    def result_shape(self, *shapes: Shape) -> Shape:
        known = self.mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        require(known, f"there is no mode {self.mode!r}")
        return tuple(size + sum(pair) for size, pair in zip(shapes[0], self.widths, strict=True))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        options: Any = {"constant_values": self.value} if self.mode == "constant" else {}
        return np.pad(x, self.widths, mode=self.mode, **options)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Gather(_Move):
    """The slices of a table at integer indices, which may count from the end."""

    axis: int = 0

    def result_shape(self, *shapes: Shape) -> Shape:
        return _with(shapes[0], self.axis, *shapes[1])

    def evaluate(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        rows = table.shape[self.axis]
        if (outside := indices[(indices < -rows) | (indices >= rows)]).size:
            raise IndexError(f"index {outside[0]} is outside a table of {rows} rows")
        return table.take(indices, self.axis)


@dataclass(frozen=True)
class Update(_Move):
    """A tensor with a part written over it from `start` on.

    With an `axis`, a third operand is one integer that moves the part along that axis.
    """

    start: tuple[int, ...]
    axis: int | None = None

    def result_shape(self, *shapes: Shape) -> Shape:
        whole, part, *offset = shapes
        fits = len(part) == len(whole) == len(self.start) and self._fits(whole, part, self.start)
        require(fits, f"{list(part)} does not fit into {list(whole)} at {list(self.start)}")
        require(all(math.prod(shape) == 1 for shape in offset), "its offset must be one integer")
        return whole

    def evaluate(self, whole: np.ndarray, part: np.ndarray, *offset: np.ndarray) -> np.ndarray:
        start = [at + offset[0].item() if a == self.axis else at for a, at in enumerate(self.start)]
        if not self._fits(whole.shape, part.shape, start):
            raise IndexError(f"{list(part.shape)} does not fit into {list(whole.shape)} at {start}")
        result = whole.astype(np.result_type(whole, part))
        result[*map(slice, start, np.add(start, part.shape))] = part
        return result

    @staticmethod
    def _fits(whole: Shape, part: Shape, start: Sequence[int]) -> bool:
        return all(0 <= at <= n - m for n, m, at in zip(whole, part, start, strict=True))
