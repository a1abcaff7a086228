"""What the host does around a compiled program: it looks up, casts and works on integers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...hdl.errors import InputError
from ..network import operators as op
from ..network.blockers import Unsupported
from ..network.graph import compute
from .tensor import MAX_MEMORY_BYTES

__all__ = ["HOST_OPERATIONS", "Cursor", "HostPlan", "HostStep", "Port", "Require", "State"]

_MAX_ELEMENTS = MAX_MEMORY_BYTES // 2
_PORT_DTYPES = (
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


@dataclass(frozen=True)
class Port:
    """An input or output as the user sees it."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float16"

    def __post_init__(self) -> None:
        if self.dtype not in _PORT_DTYPES:
            raise InputError(f"{self.name!r} has the unknown type {self.dtype!r}")
        if len(self.shape) > 32 or min(self.shape, default=1) < 0:
            raise InputError(f"{self.name!r} has the impossible shape {self.shape}")
        _bound(self.shape)


def _bound(shape: Iterable[int]) -> None:
    if math.prod(map(int, shape)) > _MAX_ELEMENTS:
        raise InputError(f"an array on the host is past the limit of {_MAX_ELEMENTS} elements")


@dataclass(frozen=True)
class Require(op.Operator):
    """An input, which must equal the value for which the program was compiled."""

    moves = True

    def evaluate(self, array: np.ndarray, compiled: np.ndarray) -> np.ndarray:
        if not np.array_equal(array, compiled.astype(array.dtype), equal_nan=True):
            raise InputError("the program was compiled for another value of this input")
        return array


# A step's options are the fields of its operator.
HOST_OPERATIONS: dict[str, type[op.Operator]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(op.Unary, op.Binary, op.Select, op.Cast, op.Reduce, op.ArgMax, op.MatMul, op.Gather),
        *(op.Reshape, op.Transpose, op.Expand, op.Slice, op.Concat, op.Pad, Require),
    )
}


@dataclass(frozen=True)
class HostStep:
    """`output = operation(*inputs, **options)`, on named arrays. The options are JSON values."""

    operation: str
    inputs: tuple[str, ...]
    output: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.operation not in HOST_OPERATIONS:
            raise InputError(f"the host has no operation {self.operation!r}")

    def __str__(self) -> str:
        arguments = [*self.inputs, *(f"{key}={value}" for key, value in self.options.items())]
        return f"{self.output} = {self.operation}({', '.join(arguments)})"

    def apply(self, arrays: dict[str, np.ndarray]) -> None:
        try:
            operands = [arrays[name] for name in self.inputs]
            operator = HOST_OPERATIONS[self.operation](**self.options)
            _bound(operator.result_shape(*(array.shape for array in operands)))
            kinds = (op.FLOAT if array.dtype.kind == "f" else array.dtype for array in operands)
            dtype = Port(self.output, (), operator.result_type(*kinds).name).dtype
            arrays[self.output] = compute(operator, operands, np.dtype(dtype))
        except (ArithmeticError, LookupError, TypeError, ValueError, Unsupported) as error:
            raise InputError(f"host step {str(self)!r} failed: {error}") from None


@dataclass(frozen=True)
class State:
    """An FP16 tensor that stays behind a BAR between jobs. Offset and strides count bytes."""

    name: str
    shape: tuple[int, ...]
    bar: int
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Cursor:
    """A BAR through which tasks write into states, at a position that the host chooses.

    It points `stride` bytes past `state_bar` for each unit of the integer `array`, up to `limit`.
    """

    bar: int
    state_bar: int
    array: str
    stride: int
    limit: int


@dataclass(frozen=True)
class HostPlan:
    """The user's view of a program, and the steps between it and the tensors in DRAM.

    Arrays go by name. They start as the `constants` and `inputs`; the `before` steps run; each
    input tensor takes the array of its name, reshaped. After the job the output tensors join the
    arrays, the `after` steps run, and each of `outputs` takes the array of its name, reshaped.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    before: tuple[HostStep, ...] = ()
    after: tuple[HostStep, ...] = ()
    constants: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)
    states: tuple[State, ...] = ()
    cursors: tuple[Cursor, ...] = ()
