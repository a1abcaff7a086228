"""A network: typed values, the nodes that compute them, and their evaluation in FP32."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...hdl.errors import InputError
from .blockers import Blocker, Origin
from .operators import FLOAT, Operator, Shape
from .weights import Weights

__all__ = [
    "FP16_LEAST",
    "FP16_LEAST_NORMAL",
    "FP16_MAX",
    "MASK",
    "Network",
    "Node",
    "State",
    "Terminal",
    "Value",
    "compute",
    "evaluate",
]

FP16_LEAST, FP16_LEAST_NORMAL, FP16_MAX = 2.0**-24, 2.0**-14, 65504.0
MASK = -1e8  # attention masks use numbers below this to mean minus infinity, which FP16 has


@dataclass(eq=False)
class Value:
    """A tensor. Its `dtype` is float32 for all floating-point types, or else bool or an integer.

    A constant has `stored`, and a result has `node`. The name is only for messages.
    One that `is_summed` stems from a product, and so carries the accumulator's rounding already.
    """

    name: str
    shape: Shape
    dtype: np.dtype = FLOAT
    stored: np.ndarray | Weights | None = field(default=None, repr=False)
    node: "Node | None" = field(default=None, repr=False)
    is_summed: bool = field(default=False, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.stored is not None

    @property
    def is_open(self) -> bool:
        """Whether its shape depends on the data. Then `shape` is empty, and means nothing."""
        return self.node is not None and self.node.operator.is_open

    @property
    def data(self) -> np.ndarray:
        """The elements of a constant. Compressed weights are expanded anew each time."""
        assert self.stored is not None, f"{self.name!r} is no constant"
        return self.stored.dense() if isinstance(self.stored, Weights) else self.stored


@dataclass(eq=False)
class Node:
    """`origins` are the nodes of the user's model that it stands for, the principal one first."""

    operator: Operator
    inputs: tuple[Value, ...]
    output: Value
    origins: tuple[Origin, ...]

    @property
    def name(self) -> str:
        return self.origins[0].name

    @property
    def description(self) -> str:
        return "+".join(origin.operator for origin in self.origins)


class Terminal(NamedTuple):
    """An input or an output, with the name and the type by which the user knows it."""

    name: str
    value: Value
    dtype: str


class State(NamedTuple):
    """A tensor that lives on between runs: it holds `before` as one starts, and then `after`."""

    name: str
    before: Value
    after: Value


@dataclass
class Network:
    """`nodes` are in an order in which they can run, and each leads to an output or a state."""

    inputs: list[Terminal] = field(default_factory=list)
    outputs: list[Terminal] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    fixed: dict[str, np.ndarray] = field(default_factory=dict)  # inputs that were compiled in
    blockers: list[Blocker] = field(default_factory=list)
    layers: list[Origin] = field(default_factory=list)  # the file's, even those that left no node
    on_host: dict[Origin, str] = field(default_factory=dict)  # layers kept off the chip, and why
    fp32_layers: frozenset[str] = frozenset()  # by name, those that the file computes in FP32
    notes: list[str] = field(default_factory=list)  # what a user should hear, though it compiles
    stranded: list[Value] = field(default_factory=list)  # what only refused nodes would have read

    def results(self) -> list[Value]:
        outputs = (output.value for output in self.outputs)
        return [*outputs, *(state.after for state in self.states), *self.stranded]

    def prune(self) -> None:
        """Drops the nodes that lead to no result."""
        needed, live = set(self.results()), []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                live.append(node)
        self.nodes = live[::-1]

    def readers(self) -> Counter[Value]:
        """How many nodes read each value. A result counts as read."""
        return Counter([*self.results(), *(v for node in self.nodes for v in set(node.inputs))])

    def constants(self) -> list[Value]:
        operands = (value for node in self.nodes for value in node.inputs)
        return [value for value in dict.fromkeys(operands) if value.is_constant]

    def evaluate(self, arrays: Mapping[str, np.ndarray]) -> dict[Value, np.ndarray]:
        """Every value in FP32, given the inputs and any states by name. Other states are zero."""
        given = {state.before: np.zeros(state.before.shape, FLOAT) for state in self.states}
        for name, value, _ in (*self.inputs, *self.states):
            if name in arrays:
                given[value] = np.reshape(arrays[name], value.shape).astype(value.dtype)
        given |= {value: _wide(value.data) for value in self.results() if value.is_constant}
        return given | evaluate(self.nodes, given)


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(FLOAT) if array.dtype == np.float16 else array


def compute(operator: Operator, arrays: Iterable[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The operator's result. Arithmetic is in FP32, or in FP64 if an operand is."""
    with np.errstate(all="ignore"):
        result = np.asarray(operator.evaluate(*(arrays if operator.moves else map(_wide, arrays))))
        return (
            result if result.dtype.kind == dtype.kind == "f" else result.astype(dtype, copy=False)
        )


def evaluate(nodes: Iterable[Node], given: Mapping[Value, np.ndarray]) -> dict[Value, np.ndarray]:
    """The FP32 results of `nodes`. What they do not compute themselves is constant or `given`."""
    results: dict[Value, np.ndarray] = {}
    for node in nodes:
        arrays = [
            results[v] if v in results else v.data if v.is_constant else given[v]
            for v in node.inputs
        ]
        try:
            result = compute(node.operator, arrays, node.output.dtype)
        except IndexError as error:
            raise InputError(f"{node.name!r} ({node.description}): {error}") from None
        with np.errstate(over="ignore"):
            results[node.output] = result.astype(node.output.dtype, copy=False)
    return results
