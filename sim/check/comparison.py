"""The chip's tensors beside those of an FP32 evaluation of the same graph."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

from ...hdl.errors import InputError
from ...toolchain.compiler.graph import Graph, Node, Unsupported
from ...toolchain.compiler.onnx_library import evaluate
from .pooling import POOLS, pool

__all__ = ["MASK", "Comparison", "misses", "relative_error"]

MASK = -1e8  # attention masks use numbers below this to mean minus infinity, which FP16 has

Tensors = Mapping[str, np.ndarray]


def misses(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The distance at each element. The chip has no NaN to be compared with one."""
    with np.errstate(invalid="ignore"):
        expected = np.where(expected < MASK, -np.inf, expected).astype(float)
        return np.where((actual == expected) | np.isnan(expected), 0, abs(actual - expected))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    size = float(np.linalg.norm(expected[np.isfinite(expected) & (expected > MASK)].astype(float)))
    return float(np.linalg.norm(misses(actual, expected).ravel())) / max(size, 1e-30)


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


class Comparison:
    """`actual` holds what the chip computed, and `expected` every tensor in FP32."""

    def __init__(self, graph: Graph, inputs: Tensors, actual: Tensors) -> None:
        self.graph, self.actual = graph, actual
        given = {}
        for name, array in inputs.items():
            dtype = np.float32 if graph.dtypes[name].kind == "f" else graph.dtypes[name]
            given[name] = array.reshape(graph.shapes[name]).astype(dtype)
        self.expected = self._evaluate(graph.nodes, graph.constants | given)

    def error(self, name: str) -> float:
        return relative_error(self.actual[name], self.expected[name])

    def wrong_infinities(self, name: str) -> np.ndarray:
        if name not in self.actual:
            return np.zeros((), bool)
        return np.isinf(self.actual[name]) & (misses(self.actual[name], self.expected[name]) > 0)

    def resume(self, nodes: Sequence[Node]) -> Tensors:
        """FP32 results of `nodes`, which start from the chip's results of all other nodes."""
        return self._evaluate(nodes, {**self.expected, **self.actual})

    def _evaluate(self, nodes: Sequence[Node], given: dict[str, np.ndarray]) -> Tensors:
        tensors = ChainMap({}, given)
        for proto in (proto for node in nodes for proto in node.origin):
            operands = {name: _wide(tensors[name]) for name in proto.input if name}
            try:
                if proto.op_type in POOLS:
                    shape = self.graph.shapes[proto.output[0]]
                    results = {proto.output[0]: pool(proto, operands[proto.input[0]], shape)}
                else:
                    results = evaluate(proto, self.graph.opset, operands)
                if any(a.shape != self.graph.shapes.get(n, a.shape) for n, a in results.items()):
                    raise Unsupported("onnx's evaluator and its shape inference disagree")
            except Unsupported as error:
                raise InputError(
                    f"cannot check {proto.name!r} ({proto.op_type}): {error}"
                ) from None
            tensors.update({name: _wide(array) for name, array in results.items()})
        return tensors
