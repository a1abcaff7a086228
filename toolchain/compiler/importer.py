"""Pass 1: from an ONNX model to a `Graph`. Whatever depends on constants alone is folded."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...hdl.errors import InputError
from .graph import Graph, Node, Unsupported
from .onnx_library import evaluate, infer, upgrade
from .operators import OPERATORS
from .signature import Arrays, Shapes, by_name, input_dtype, input_shapes

__all__ = ["import_model"]

_OPSET = 22  # older nodes are converted to this version, so that operators have one form
_DOMAINS = ("", "ai.onnx")
_MAX_ELEMENTS = 1 << 29
_MAX_RANK = 16
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence")


def import_model(model: onnx.ModelProto, shapes: Shapes, arrays: Arrays) -> Graph:
    """A node that cannot be imported is left out and noted in the graph's `refusals`."""
    versions = [entry.version for entry in model.opset_import if entry.domain in _DOMAINS]
    if not versions or not model.graph.output:
        raise InputError("not a valid ONNX model: it has no opset or no outputs")
    opset, newest = versions[0], onnx.defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise InputError(f"the model has opset {opset}; the installed onnx knows 1 to {newest}")
    if any(isinstance(text, bytes) for text in _names(model.graph)):
        raise InputError("not a valid ONNX model: a name is not UTF-8")
    graph = Graph(max(opset, _OPSET))
    graph.outputs = list(dict.fromkeys(value.name for value in model.graph.output))
    for tensor in model.graph.initializer:
        graph.add_constant(tensor.name, _array(tensor))
    samples = _import_inputs(model, graph, shapes, arrays)

    # Behind a node whose results have no known shape, only operators can be checked.
    would_fold: set[str] = set()
    for proto in _live_nodes(model, graph):
        try:
            if proto.domain not in _DOMAINS:
                raise Unsupported(f"the domain {proto.domain!r} is not supported")
            if proto.op_type == "Constant" and not proto.input:
                _fold(proto, graph)
            elif all(name in graph.shapes for name in proto.input if name):
                for converted in upgrade(proto, opset, graph):
                    _import_node(converted, graph, samples)
            elif all(name in would_fold or name in graph.constants for name in _values_read(proto)):
                would_fold.update(proto.output)
            elif proto.op_type not in OPERATORS:
                raise Unsupported("the operator is not supported")
        except Unsupported as reason:
            graph.refuse(proto, reason)
    return graph


def _names(graph: onnx.GraphProto) -> Iterator[str | bytes]:
    for value in (*graph.input, *graph.output, *graph.initializer):
        yield value.name
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"the initializer {tensor.name!r} is damaged: {error}") from None


def _import_inputs(
    model: onnx.ModelProto, graph: Graph, shapes: Shapes, arrays: Arrays
) -> dict[str, np.ndarray]:
    values = [value for value in model.graph.input if value.name not in graph.constants]
    graph.inputs = [value.name for value in values]
    graph.dtypes |= {value.name: input_dtype(value) for value in values}
    samples = by_name(arrays, graph.inputs)
    graph.shapes |= input_shapes(values, shapes, samples)
    for name in graph.inputs:
        try:
            _check_shape(graph.shapes[name])
        except Unsupported as reason:
            raise InputError(f"input {name!r}: {reason}") from None
        _fold_if_empty(name, graph)
    sized = (name for name in samples if samples[name].size == math.prod(graph.shapes[name]))
    return {name: samples[name].reshape(graph.shapes[name]) for name in sized}


def _live_nodes(model: onnx.ModelProto, graph: Graph) -> list[onnx.NodeProto]:
    """Named copies of the nodes that the outputs depend on."""
    needed, live = set(graph.outputs), []
    for proto in reversed(model.graph.node):
        if needed.intersection(proto.output):
            needed.update(filter(None, proto.input))
            live.append(copy := onnx.NodeProto())
            copy.CopyFrom(proto)
            copy.name = proto.name or proto.output[0]
            copy.domain = "" if proto.domain in _DOMAINS else proto.domain
    live.reverse()
    defined = set(graph.shapes)
    for proto in live:
        for name in set(filter(None, proto.input)) - defined:
            raise InputError(f"node {proto.name!r} reads {name!r}, which nothing before it defines")
        for name in defined.intersection(proto.output):
            raise InputError(f"node {proto.name!r} defines {name!r} a second time")
        defined.update(filter(None, proto.output))
    for name in set(graph.outputs) - defined:
        raise InputError(f"nothing defines the output {name!r}")
    return live


def _values_read(proto: onnx.NodeProto) -> list[str]:
    """The operands, but for those of which only the shape or the type matters."""
    count = {"Shape": 0, "Size": 0, "CastLike": 1}.get(proto.op_type)
    return [name for name in proto.input[:count] if name]


def _import_node(proto: onnx.NodeProto, graph: Graph, samples: dict[str, np.ndarray]) -> None:
    operator = OPERATORS.get(proto.op_type)
    settings = [name for i, name in enumerate(proto.input) if operator and i in operator.constant]
    for name in settings:
        if name in samples and name not in graph.constants:
            graph.add_constant(name, samples[name].astype(graph.dtypes[name]))
            graph.fixed.append(name)
    outputs = infer(proto, graph)
    for name, (shape, dtype) in outputs.items():
        _check_shape(shape)
        graph.shapes[name], graph.dtypes[name] = shape, dtype
        _fold_if_empty(name, graph)
    if all(name in graph.constants for name in proto.output if name):
        return None

    run_time = [name for name in _values_read(proto) if name not in graph.constants]
    if not (run_time or proto.op_type.startswith(_NEVER_FOLDED)):
        return _fold(proto, graph)
    if operator is None:
        raise Unsupported("the operator is not supported")
    for name in set(settings).intersection(run_time):
        raise Unsupported(f"its operand {name!r} must be a constant")
    if any(name not in outputs for name in proto.output if name):
        raise Unsupported("the shape of its result is not known at compile time")
    for name in filter(None, (*_values_read(proto), *proto.output)):
        if 0 in graph.shapes[name] and name not in settings and proto.op_type != "Concat":
            raise Unsupported(f"{name!r}, of shape {list(graph.shapes[name])}, is empty")
    attributes = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
    graph.nodes.append(Node(proto.op_type, [*proto.input], [*proto.output], attributes, [proto]))


def _check_shape(shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0:
        raise Unsupported(f"the shape {list(shape)} has a negative size")
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS or len(shape) > _MAX_RANK:
        raise Unsupported(f"{list(shape)} passes the limit of 2^29 elements on {_MAX_RANK} axes")


def _fold_if_empty(name: str, graph: Graph) -> None:
    """A tensor with no elements, such as a cache before the first token, has only one value."""
    if 0 in graph.shapes[name]:
        graph.add_constant(name, np.empty(graph.shapes[name], graph.dtypes[name]))


def _fold(proto: onnx.NodeProto, graph: Graph) -> None:
    """No value of a run-time operand is read here, so zeros can stand in for it."""
    operands = {
        name: graph.constants.get(
            name, np.broadcast_to(np.zeros((), graph.dtypes[name]), graph.shapes[name])
        )
        for name in filter(None, proto.input)
    }
    for name, value in evaluate(proto, graph.opset, operands).items():
        graph.add_constant(name, value)
