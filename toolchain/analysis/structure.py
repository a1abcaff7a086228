"""Questions about a network's shape, and an FP32 pass over it that keeps little."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ..network import Network, Node, Value, evaluate
from ..network import operators as op
from ..network.windows import Conv

__all__ = [
    "Tensors",
    "Visitor",
    "casts_integers",
    "downstream",
    "forward",
    "function_of",
    "given",
    "is_product",
]

Tensors = Mapping[Value, np.ndarray]
Visitor = Callable[[Node, Tensors, np.ndarray], np.ndarray]


def function_of(node: Node) -> str:
    """Such as "add" or "gelu", for the operators that name one."""
    return getattr(node.operator, "function", "")


def is_product(node: Node) -> bool:
    """Whether it sums products in the cores' accumulators."""
    return isinstance(node.operator, op.MatMul | Conv)


def casts_integers(node: Node) -> bool:
    """Whether it turns integers into floating-point numbers."""
    is_cast = isinstance(node.operator, op.Cast) and node.output.dtype == op.FLOAT
    return is_cast and node.inputs[0].dtype.kind in "iu"


def given(network: Network, arrays: Mapping[str, np.ndarray]) -> dict[Value, np.ndarray]:
    """What an evaluation starts from: the inputs and any states as given, and others of zero."""
    tensors = {s.before: np.zeros(s.before.shape, np.float32) for s in network.states}
    for name, value, _ in (*network.inputs, *(s for s in network.states if s.name in arrays)):
        with np.errstate(over="ignore"):
            tensors[value] = np.reshape(arrays[name], value.shape).astype(value.dtype)
    return tensors


def forward(network: Network, start: Tensors, visit: Visitor) -> None:
    """Evaluates in FP32. `visit` gets a node, the live tensors and its result, and returns that.

    A tensor is dropped after its last use, and weights are expanded only for their node.
    """
    last_use = {value: node for node in network.nodes for value in node.inputs}
    live = dict(start)
    for node in network.nodes:
        result = evaluate([node], live)[node.output]
        with np.errstate(all="ignore"):
            live[node.output] = visit(node, live, result)
        for value in node.inputs:
            if last_use[value] is node:
                live.pop(value, None)


def downstream(network: Network, values: Iterable[Value]) -> set[Value]:
    """`values`, and all that depends on them."""
    reached = set(values)
    for node in network.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node.output)
    return reached
