"""Gives a node to onnxruntime as it stands, in a small model of its own."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...network import Origin, Value
from ...network.foreign import onnx_graph, onnx_model
from ...network.onnx_graph import OnnxGraph, parts_of
from ...network.operators import Shape
from .call import Context
from .inference import Kind, inferred
from .loading import ModelFile
from .runtime_gaps import least_opsets, require_faithful
from .scopes import domain_of
from .tensors import Pending, Tensor, carrier, is_float

__all__ = ["Hoster"]

_EMBEDDED_ELEMENTS = 256  # shape inference sees the values of constants up to this size
_TRIED_ELEMENTS = 1 << 22


class Hoster:
    def __init__(self, file: ModelFile, context: Context) -> None:
        self._file, self._context, self._numbers = file, context, count()

    def run(
        self,
        node: onnx.NodeProto,
        operands: Mapping[str, Tensor | Pending],
        opsets: Mapping[str, int],
        wanted: Collection[str],
        origin: Origin,
        why: str,
        *,
        doubted: bool = False,
    ) -> list[Tensor | Pending | None]:
        """The node's `wanted` outputs. The `operands` include what its subgraphs read outside.

        A `doubted` node was refused by its converter, and may be invalid, so it is tried once.
        """
        require_faithful(node, operands)
        prefix = f"n{next(self._numbers)}/"
        whole = self._joined(node, operands, prefix, origin)
        names = [prefix + name for name in node.output if name and name in wanted]
        kinds = inferred(self._model(whole, names, opsets, {}))
        tensors = {name: kind for name in names if (kind := kinds[name])}
        made: dict[str, Tensor | Pending] = {name: whole._replace(name=name) for name in names}
        if not tensors:
            return [made.get(prefix + name) for name in node.output]

        graph = OnnxGraph(self._model(whole, tensors, opsets, tensors).SerializeToString())
        values = [tensor.value for tensor in whole.operands.values() if not _embeds(tensor)]
        shapes: list[Shape | None] = [kind.settled for kind in tensors.values()]
        first = operands.get(node.input[0]) if doubted and node.input else None
        # Only onnxruntime's own operators may lack a rule for their shapes.
        if node.domain and node.op_type != "Unique" and None in shapes:
            shapes = _tried(graph, values, shapes, {}) or shapes
        elif doubted or all(value in self._context.samples for value in values):
            data = (
                {first.value: np.broadcast_to(1, first.value.shape)}
                if isinstance(first, Tensor)
                else {}
            )
            _tried(graph, values, shapes, data | self._context.samples)
        results = [
            (shape, carrier(k.dtype)) for shape, k in zip(shapes, tensors.values(), strict=True)
        ]
        outputs = onnx_graph(self._context.b, graph, values, results, why)
        for (name, kind), value in zip(tensors.items(), outputs, strict=True):
            made[name] = Tensor(value, kind.dtype)
            if value.node:
                value.node.origins = tuple(whole.nodes)[::-1]
            if value.is_open:
                self._context.open_shapes[value] = kind.shape
        return [made.get(prefix + name) for name in node.output]

    def _joined(
        self,
        node: onnx.NodeProto,
        operands: Mapping[str, Tensor | Pending],
        prefix: str,
        origin: Origin,
    ) -> Pending:
        """The node under names of its own, behind those that make its `Pending` operands."""
        nodes: dict[Origin, onnx.NodeProto] = {}
        tensors: dict[str, Tensor] = {}
        for name, operand in operands.items():
            if isinstance(operand, Pending):
                nodes, tensors = {**nodes, **operand.nodes}, {**tensors, **operand.operands}
            else:
                tensors[prefix + name] = operand

        def renamed(name: str) -> str:
            operand = operands.get(name)
            return operand.name if isinstance(operand, Pending) else name and prefix + name

        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        copy.ClearField("doc_string")
        for inner in parts_of(copy, "NodeProto"):
            inner.input[:], inner.output[:] = (
                [*map(renamed, n)] for n in (inner.input, inner.output)
            )
        for part in (*parts_of(copy, "ValueInfoProto"), *parts_of(copy, "TensorProto")):
            part.name = renamed(part.name)
        self._load_data(copy)
        while origin in nodes:  # nothing keeps two nodes from sharing a name
            origin = origin._replace(name=f"{origin.name}'")
        return Pending("", {**nodes, origin: copy}, tensors)

    def _load_data(self, message: onnx.NodeProto | onnx.FunctionProto) -> None:
        for tensor in list(parts_of(message, "TensorProto")):
            if tensor.data_location == tensor.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(self._file.array(tensor), tensor.name))

    def _model(
        self,
        whole: Pending,
        outputs: Collection[str],
        opsets: Mapping[str, int],
        kinds: Mapping[str, Kind],
    ) -> onnx.ModelProto:
        """Types that NumPy lacks go in and out as their carriers, as far as `kinds` tell."""
        graph = helper.make_graph([], "host", [], [])
        for name, tensor in whole.operands.items():
            value, dtype = tensor
            if _embeds(tensor):
                graph.initializer.append(
                    numpy_helper.from_array(np.asarray(value.data, dtype), name)
                )
                continue
            port = name if carrier(dtype) == dtype else f"carried/{name}"
            shape = self._context.open_shapes.get(value) if value.is_open else value.shape
            graph.input.append(helper.make_tensor_value_info(port, _code(carrier(dtype)), shape))
            graph.node.extend(_cast(port, name, dtype))
        graph.node.extend(whole.nodes.values())
        for name in outputs:
            narrow = name in kinds and carrier(kinds[name].dtype) != kinds[name].dtype
            port = f"carried/{name}" if narrow else name
            graph.node.extend(_cast(name, port, carrier(kinds[name].dtype)) if narrow else ())
            graph.output.append(helper.make_empty_tensor_value_info(port))
        model = onnx_model(graph, {}, list(self._functions(graph)))
        for function in model.functions:
            self._load_data(function)
        imports = least_opsets(model, opsets).items()
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in imports)
        return model

    def _functions(self, graph: onnx.GraphProto) -> Iterator[onnx.FunctionProto]:
        """The model's own functions, if a subgraph calls any."""
        called = {(domain_of(node), node.op_type) for node in parts_of(graph, "NodeProto")}
        if any((domain_of(f), f.name) in called for f in self._file.model.functions):
            yield from self._file.model.functions


def _embeds(tensor: Tensor) -> bool:
    value, dtype = tensor
    return value.is_constant and (value.size <= _EMBEDDED_ELEMENTS or carrier(dtype) != dtype)


def _code(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _cast(source: str, result: str, dtype: np.dtype) -> list[onnx.NodeProto]:
    return [helper.make_node("Cast", [source], [result], to=_code(dtype))] * (source != result)


def _tried(
    graph: OnnxGraph,
    values: Sequence[Value],
    shapes: Sequence[Shape | None],
    samples: Mapping[Value, np.ndarray],
) -> list[Shape | None] | None:
    """The shapes that a small graph gives for `samples`, and for ones in place of other floats.

    Integers may be indices or sizes, so without a sample of each nothing is tried.
    """
    sizes = [*(value.size for value in values), *(math.prod(shape or ()) for shape in shapes)]
    given = [value for value in values if not value.is_constant]
    known = all((v in samples or is_float(v.dtype)) and not v.is_open for v in given)
    if not (given and known and sum(sizes) <= _TRIED_ELEMENTS):
        return None
    arrays = [v.data if v.is_constant else samples.get(v, np.ones(v.shape)) for v in values]
    return [array.shape for array in graph.run(arrays)]
