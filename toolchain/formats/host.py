"""What the host does around the chip's jobs, as data: steps on named arrays."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from ...hdl.errors import InputError
from ..network import operators as op
from ..network import windows
from ..network.blockers import Unsupported
from ..network.foreign import Foreign
from ..network.graph import compute
from ..network.onnx_graph import OnnxGraph
from .tensor import MAX_MEMORY_BYTES

__all__ = [
    "HOST_OPERATIONS",
    "NO_WORK",
    "PLACEMENTS",
    "Cursor",
    "HostPlan",
    "HostStep",
    "LayerPlace",
    "Port",
    "Require",
    "State",
    "Steps",
    "layer_places_in",
]

PLACEMENTS = ("chip", "apple")  # wherever the chip can be right, or by Core ML's reported rules

NO_WORK = "it needs no work at run time"  # said of a layer that is folded, or changes nothing

_MAX_ELEMENTS = MAX_MEMORY_BYTES // 2
_STEP_ERRORS = (
    *(ArithmeticError, AttributeError, LookupError, MemoryError, RecursionError, StopIteration),
    *(TypeError, ValueError, Unsupported),
)
_PORT_DTYPES = (
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


@dataclass(frozen=True)
class Port:
    """An input or output as the user sees it. If it `is_open`, the data decides its shape."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float16"
    is_open: bool = False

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
    for kind in (*vars(op).values(), *vars(windows).values(), Foreign, Require)
    if is_dataclass(kind) and isinstance(kind, type) and issubclass(kind, op.Operator)
}


@dataclass(frozen=True)
class HostStep:
    """`output = operation(*inputs, **options)`, on named arrays. The options are JSON values.

    The operation "foreign" has onnxruntime run the `graph`. Any other is an operator of the
    network, by its meaning in NumPy.
    """

    operation: str
    inputs: tuple[str, ...]
    output: str
    options: Mapping[str, Any] = field(default_factory=dict)
    graph: OnnxGraph | None = None

    def __post_init__(self) -> None:
        if self.operation not in HOST_OPERATIONS:
            raise InputError(f"the host has no operation {self.operation!r}")
        if (self.operation == "foreign") != (self.graph is not None) or "graph" in self.options:
            raise InputError(f"the host step for {self.output!r} has the wrong kind of graph")

    def __str__(self) -> str:
        arguments = [*self.inputs, *(f"{key}={value}" for key, value in self.options.items())]
        return f"{self.output} = {self.operation}({', '.join(arguments)})"

    def apply(self, arrays: dict[str, np.ndarray]) -> None:
        try:
            operands, operator = [arrays[name] for name in self.inputs], self._operator()
            _bound(operator.result_shape(*(array.shape for array in operands)))
            for axis, sweep in enumerate(getattr(operator, "sweeps", ())):
                padded = operands[0].shape[2 + axis] + sweep.before + sweep.after + sweep.overhang
                _bound([padded, *np.delete(operands[0].shape, 2 + axis)])
            kinds = (op.FLOAT if array.dtype.kind == "f" else array.dtype for array in operands)
            dtype = Port(self.output, (), operator.result_type(*kinds).name).dtype
            arrays[self.output] = compute(operator, operands, np.dtype(dtype))
        except _STEP_ERRORS as error:
            raise InputError(f"host step {str(self)!r} failed: {error}") from None

    def _operator(self) -> op.Operator:
        options = {key: _frozen(value) for key, value in self.options.items()}
        if "sweeps" in options:
            options["sweeps"] = tuple(windows.Sweep(*sweep) for sweep in options["sweeps"])
        if self.graph:
            options["graph"] = self.graph
        return HOST_OPERATIONS[self.operation](**options)


Steps = tuple[HostStep, ...]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


class LayerPlace(NamedTuple):
    """A layer of the model runs `on` the "chip" or the "host". `why` explains the host's work."""

    layer: str
    operator: str
    on: str
    why: str


def layer_places_in(metadata: Mapping[str, Any]) -> tuple[LayerPlace, ...]:
    """What the compiler noted in a program's metadata. Other programs have none."""
    try:
        rows = metadata.get("placement", ())
        return tuple(LayerPlace(*(str(row[key]) for key in LayerPlace._fields)) for row in rows)
    except (KeyError, TypeError):
        raise InputError("the program's list of layers and their places is damaged") from None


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
    Floating-point inputs are first rounded to FP16, but for the `exact` ones.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    before: Steps = ()
    after: Steps = ()
    constants: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)
    states: tuple[State, ...] = ()
    cursors: tuple[Cursor, ...] = ()
    exact: tuple[str, ...] = ()
