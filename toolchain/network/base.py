"""What all operators share."""

from typing import Any, ClassVar

import numpy as np

from .blockers import Unsupported

__all__ = ["BOOL", "FLOAT", "Operator", "Shape", "broadcast", "require"]

Shape = tuple[int, ...]
FLOAT = np.dtype(np.float32)  # stands for every floating-point type
BOOL = np.dtype(bool)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Unsupported(f"{[list(shape) for shape in shapes]} do not broadcast") from None


class Operator:
    """By default, operands broadcast as in NumPy, and the result has the type of the first."""

    moves: ClassVar[bool] = False  # it only copies elements
    sums: ClassVar[bool] = False  # it adds products up in the accumulator
    opaque: ClassVar[bool] = False  # only the host can run it, and only at run time
    evaluate: Any  # from an array for each operand to the result

    @property
    def is_open(self) -> bool:
        """Whether the result's shape depends on the data. `result_shape` then says nothing."""
        return False

    def result_shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return dtypes[0]
