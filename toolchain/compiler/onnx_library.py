"""What the compiler asks of the onnx package: files, versions, shapes and values, node by node."""

import errno
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ...hdl.errors import InputError
from .graph import Graph, Unsupported

__all__ = ["ModelSource", "data_files", "evaluate", "infer", "input_names", "load_model", "upgrade"]

ModelSource = str | os.PathLike[str] | onnx.ModelProto

_SMALL = 4096  # shape inference gets the values of constants up to this many elements


def load_model(source: ModelSource, *, external_data: bool = True) -> onnx.ModelProto:
    """The model with its external data, and with its own functions expanded."""
    try:
        if isinstance(source, onnx.ModelProto):
            model = source
        elif os.path.exists(source) and not os.path.isfile(source):
            raise OSError(errno.EINVAL, "not a regular file")
        else:
            model = onnx.load(source, "protobuf", external_data)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from None
    except onnx.checker.ValidationError as error:
        raise InputError(
            "the model's external data must lie beside it, as files and not as links: "
            + _summary(error)
        ) from None
    except Exception as error:  # protobuf and onnx have no base class in common
        raise InputError(f"not a valid ONNX model: {_summary(error)}") from None


def input_names(source: ModelSource) -> list[str]:
    """The inputs that a caller gives, in graph order."""
    graph = load_model(source, external_data=False).graph
    initialized = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in initialized]


def data_files(path: Path) -> set[Path]:
    """The files that hold a model's external data."""
    tensors = load_model(path, external_data=False).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {path.parent / entry.value for entry in entries if entry.key == "location"}


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _type(shape: tuple[int, ...], dtype: np.dtype) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _types(proto: onnx.NodeProto, graph: Graph) -> dict[str, onnx.TypeProto]:
    return {name: _type(graph.shapes[name], graph.dtypes[name]) for name in proto.input if name}


def _alone(proto: onnx.NodeProto, types: dict[str, onnx.TypeProto], opset: int) -> onnx.ModelProto:
    inputs = [helper.make_value_info(name, kind) for name, kind in types.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def upgrade(proto: onnx.NodeProto, opset: int, graph: Graph) -> list[onnx.NodeProto]:
    """Nodes of the graph's opset that do what `proto` does in `opset`.

    Converting one node at a time keeps weights out of the converter, and lets a failure name
    its node. The converter is slow to start, so nodes that differ only in names share one call.
    """
    aliases = {"": ""} | {n: f"#{i}" for i, n in enumerate((*proto.input, *proto.output)) if n}
    try:
        if onnx.defs.get_schema(proto.op_type, graph.opset).since_version <= opset:
            return [proto]
        types = {aliases[name]: kind for name, kind in _types(proto, graph).items()}
        model = _alone(_renamed(proto, "", aliases.__getitem__), types, opset)
        nodes = _convert(model.SerializeToString(), graph.opset)
    except Exception as error:
        raise Unsupported(f"onnx cannot convert it from opset {opset}: {_summary(error)}") from None
    names = {alias: name for name, alias in aliases.items()}
    stem = "/".join(proto.output)  # for the values that the converter adds
    nodes = [_renamed(n, proto.name, lambda a: names.get(a, f"{stem}/{a}")) for n in nodes]
    if proto.op_type in ("Clip", "Pad"):  # their attributes become FP32 inputs, whatever the type
        for node in nodes[:-1]:
            value = node.attribute[0].t
            if value.data_type == onnx.TensorProto.FLOAT:
                with np.errstate(over="ignore"):
                    cast = numpy_helper.to_array(value).astype(graph.dtypes[proto.input[0]])
                value.CopyFrom(numpy_helper.from_array(cast))
    return nodes


def _renamed(proto: onnx.NodeProto, name: str, rename: Callable[[str], str]) -> onnx.NodeProto:
    inputs, outputs = map(rename, proto.input), map(rename, proto.output)
    return onnx.NodeProto(
        op_type=proto.op_type, name=name, input=inputs, output=outputs, attribute=proto.attribute
    )


@lru_cache(maxsize=1024)
def _convert(model: bytes, opset: int) -> list[onnx.NodeProto]:
    graph = onnx.version_converter.convert_version(onnx.load_from_string(model), opset).graph
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    return [*constants, *graph.node]


def infer(proto: onnx.NodeProto, graph: Graph) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shape and type of each output whose shape follows from the inputs."""
    try:
        values = {
            name: numpy_helper.from_array(graph.constants[name], name)
            for name in proto.input
            if name in graph.constants and graph.constants[name].size <= _SMALL
        }
        schema = onnx.defs.get_schema(proto.op_type, graph.opset)
        types = onnx.shape_inference.infer_node_outputs(
            schema,
            proto,
            _types(proto, graph),
            values,
            None,
            [helper.make_opsetid("", graph.opset)],
        )
    except Exception as error:
        raise Unsupported(f"it is not valid ONNX: {_summary(error)}") from None
    tensors = {name: kind.tensor_type for name, kind in types.items()}
    return {
        name: (
            tuple(axis.dim_value for axis in tensor.shape.dim),
            helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        for name, tensor in tensors.items()
        if tensor.HasField("shape") and all(a.HasField("dim_value") for a in tensor.shape.dim)
    }


def evaluate(
    proto: onnx.NodeProto, opset: int, arrays: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The outputs of one node, by onnx's reference evaluator."""
    feeds = {name: arrays[name] for name in proto.input if name}
    try:
        model = _alone(proto, {name: _type(a.shape, a.dtype) for name, a in feeds.items()}, opset)
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(model).run(None, feeds)
        return dict(zip(filter(None, proto.output), map(np.asarray, results), strict=True))
    except Exception as error:
        raise Unsupported(f"onnx cannot evaluate it: {_summary(error)}") from None
