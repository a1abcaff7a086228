"""Writes a small ONNX graph node by node, and makes one layer of the network of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from .....hdl.errors import InputError
from ....network import Builder, Value
from ....network.foreign import onnx_graph, onnx_model
from ..operations.registry import Operations, listed

__all__ = ["ON_HOST", "Graph", "Shape", "on_host"]

Shape = Sequence[Any]  # a size that depends on the data is None

ON_HOST = Operations()  # its functions take a `Graph`, and that graph's tensors
on_host = ON_HOST.operation

_OPSET = 21
_MAX_INLINE = 16  # enough for a setting; a larger constant counts among the network's weights
_WIDEST = {"b": "bool", "f": "float32", "i": "int64", "u": "int64"}


class Graph:
    """`g.Add(x, 1)` adds a node, and returns its result as a `Value` that is not the network's.

    Such a tensor is of FP32, int64 or bool, and its shape may hold None. An operand may also be a
    value of the network, an array, a number, or None if it is absent. `outlines` holds what is
    known of the shapes that depend on the data, from layer to layer.
    """

    def __init__(self, outlines: dict[Value, Shape]) -> None:
        try:
            import onnx
        except ImportError:
            raise InputError("the host's part of this model needs 'anesim[onnx]'") from None
        self._onnx, self._outlines, self._numbers = onnx, outlines, count()
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}
        self._inputs: dict[Value, Value] = {}  # by the network's value
        self._own: set[Value] = set()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self.node, operator)

    def new(self, shape: Shape, dtype: Any) -> Value:
        self._own.add(tensor := Value(f"t{next(self._numbers)}", tuple(shape), np.dtype(dtype)))
        return tensor

    def tensor(self, x: Any) -> Any:
        """`x` in this graph. Lists and strings pass as the operands of a MIL operation do."""
        if isinstance(x, list) and x and isinstance(x[0], Value):
            return [self.tensor(each) for each in x]
        if isinstance(x, Value) and (x in self._own or x in self._inputs):
            return self._inputs.get(x, x)
        if isinstance(x, Value) and not (x.is_constant and x.size <= _MAX_INLINE):
            self._inputs[x] = self.new(self._outlines.get(x, x.shape), _WIDEST[x.dtype.kind])
            self._inputs[x].stored = x.stored
            return self._inputs[x]
        array = x.data if isinstance(x, Value) else np.asarray(x)
        if array.dtype.kind not in _WIDEST:
            return array
        tensor = self.new(array.shape, _WIDEST[array.dtype.kind])
        tensor.stored = array = array.astype(tensor.dtype)
        self._constants[tensor.name] = self._onnx.numpy_helper.from_array(array, tensor.name)
        return tensor

    def node(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        """The result, or a list of several. onnx infers its type, and what it can of its shape."""
        onnx, results = self._onnx, [self.new((), "float32") for _ in range(outputs)]
        inputs = [None if x is None else self.tensor(x) for x in operands]
        node = self.add(operator, inputs, results, **attributes)
        types = {x.name: self._port(x).type for x in inputs if x}
        settings = {name: self._constants[name] for name in types if name in self._constants}
        try:
            schema = onnx.defs.get_schema(operator, _OPSET)
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, settings)
        except Exception as error:  # onnx's errors have no base class in common
            raise ValueError(" ".join(str(error).split())) from None
        for result in results:
            kind = inferred[result.name].tensor_type
            result.dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            sizes: Shape = [
                d.dim_value if d.HasField("dim_value") else None for d in kind.shape.dim
            ]
            result.shape = tuple(sizes) if kind.HasField("shape") else _like(inputs[0])
        return results if outputs > 1 else results[0]

    def add(
        self, operator: str, operands: Sequence[Any], results: Sequence[Value], **attributes: Any
    ) -> Any:
        """A node whose `results` are described already."""
        inputs = ["" if x is None else self.tensor(x).name for x in operands]
        names = [result.name for result in results]
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, names, **attributes))
        return self._nodes[-1]

    def cast(self, x: Any, dtype: Any) -> Value:
        return self.Cast(x, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def stating(self, x: Value, shape: Shape | None) -> Value:
        """`x`, with any sizes that the caller knows better than onnx."""
        if shape is not None and not x.is_constant:
            own = x.shape if x.rank == len(shape) else (None,) * len(shape)
            x.shape = tuple(m if n is None else n for n, m in zip(own, shape, strict=True))
        return x

    @contextmanager
    def inner(self, inputs: Sequence[Value]) -> Iterator[Callable[[Sequence[Any]], Any]]:
        """The nodes added within form a graph, which the yielded function gives for its outputs."""
        outer, self._nodes = self._nodes, []
        try:
            yield lambda outputs: self._graph(inputs, outputs, [])
        finally:
            self._nodes = outer

    def finish(self, b: Builder, results: Any, why: str) -> list[Value]:
        """The network's values for `results`. The host computes them because `why`."""
        tensors = [self.Identity(x) for x in listed(results)]
        graph = self._graph(list(self._inputs.values()), tensors, list(self._constants.values()))
        kinds = [(None if None in y.shape else y.shape, y.dtype) for y in tensors]
        values = onnx_graph(b, onnx_model(graph, {"": _OPSET}), list(self._inputs), kinds, why)
        self._outlines |= {v: y.shape for v, y in zip(values, tensors, strict=True) if v.is_open}
        return values

    def translate(self, operation: str, operands: Mapping[str, Any]) -> list[Value]:
        # Protobuf orders a map anew in each process, and a program's bytes must not follow that.
        tensors = {name: self.tensor(operands[name]) for name in sorted(operands)}
        return [self.tensor(y) for y in listed(ON_HOST.lower(self, operation, tensors))]

    def _graph(self, inputs: Sequence[Value], outputs: Sequence[Any], constants: list[Any]) -> Any:
        results = [self._port(self.Identity(y), shaped=False) for y in outputs]
        ports = [self._port(x) for x in inputs]
        return self._onnx.helper.make_graph(self._nodes, "layer", ports, results, constants)

    def _port(self, x: Value, *, shaped: bool = True) -> Any:
        helper = self._onnx.helper
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor_value_info(x.name, kind, x.shape if shaped else None)


def _like(x: Value | None) -> tuple[Any, ...]:
    """Where onnx knows nothing, as of a slice with bounds from run time, the axes are kept."""
    return (None,) * (x.rank if x else 1)
