"""What can be told of the outputs of a model for the host without running it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...network.onnx_graph import OnnxGraph, parts_of
from .loading import declaration

__all__ = ["Kind", "inferred"]


class Kind(NamedTuple):
    """A tensor's type, and its shape with None for whatever is not known."""

    dtype: np.dtype
    shape: tuple[int | None, ...] | None

    @property
    def settled(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None


def inferred(model: onnx.ModelProto) -> dict[str, Kind | None]:
    """For each output its kind, or None if it is no tensor of numbers."""
    for graph in parts_of(model, "GraphProto"):  # exporters note the shapes that they happened on
        graph.ClearField("value_info")
    found, names = _by_onnx(model), [output.name for output in model.graph.output]
    if not found.keys() >= set(names):
        found = _by_onnxruntime(model) | found
    if (node := model.graph.node[-1]).op_type == "Loop":
        found |= _of_loop(model, node, found)
    return {name: found[name] for name in names}


def _by_onnx(model: onnx.ModelProto) -> dict[str, Kind | None]:
    with suppress(onnx.shape_inference.InferenceError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    graph, found = model.graph, dict[str, Kind | None]()
    for tensor in graph.initializer:
        stored = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        found[tensor.name] = Kind(stored, tuple(tensor.dims))
    for value in (*graph.input, *graph.value_info, *graph.output):
        name, dtype, shape = declaration(value)
        if dtype is not None and dtype.kind != "O":
            sizes = tuple(size if isinstance(size, int) else None for size in shape or ())
            found[name] = Kind(dtype, None if shape is None else sizes)
        elif dtype is not None or value.type.WhichOneof("value") not in (None, "tensor_type"):
            found[name] = None
    return found


def _by_onnxruntime(model: onnx.ModelProto) -> dict[str, Kind | None]:
    """It knows its own operators too, but gives a scalar and an unknown shape alike."""
    found: dict[str, Kind | None] = {}
    for output in OnnxGraph(model.SerializeToString()).session.get_outputs():
        container, _, element = output.type.rstrip(")").partition("(")
        found[output.name] = None
        if container == "tensor" and element != "string":
            code = onnx.TensorProto.DataType.Value(element.upper())
            sizes = tuple(size if isinstance(size, int) else None for size in output.shape)
            found[output.name] = Kind(helper.tensor_dtype_to_np_dtype(code), sizes or None)
    return found


def _of_loop(
    model: onnx.ModelProto, loop: onnx.NodeProto, outside: Mapping[str, Kind | None]
) -> Iterator[tuple[str, Kind | None]]:
    """onnx lets a loop change its shapes. Here one turn shows whether it does."""
    body = helper.get_node_attr_value(loop, "body")
    carried = [outside.get(name) for name in loop.input[2:]]
    turn = onnx.ModelProto()
    turn.CopyFrom(model)
    del turn.graph.node[-1], turn.graph.output[:]
    turn.graph.node.extend(body.node)
    turn.graph.initializer.extend(body.initializer)
    counter, going = Kind(np.dtype(np.int64), ()), Kind(np.dtype(bool), ())
    for port, kind in zip(body.input, [counter, going, *carried], strict=False):
        if kind is None or kind.settled is None:
            return
        code = helper.np_dtype_to_tensor_dtype(kind.dtype)
        turn.graph.input.append(helper.make_tensor_value_info(port.name, code, kind.shape))
    inside = _by_onnx(turn)
    after = [inside.get(port.name) for port in body.output[1:]]
    if after[: len(carried)] != carried:
        return
    yield from zip(loop.output, carried, strict=False)
    turns = _turns(model, loop, body)
    for name, kind in zip(loop.output[len(carried) :], after[len(carried) :], strict=False):
        if kind and kind.shape is not None:
            yield name, Kind(kind.dtype, (turns, *kind.shape))


def _turns(model: onnx.ModelProto, loop: onnx.NodeProto, body: onnx.GraphProto) -> int | None:
    """The number of turns, if that is a constant and the condition stays true."""
    tensors = {tensor.name: tensor for tensor in (*model.graph.initializer, *body.initializer)}
    copies = {n.output[0]: n.input[0] for n in body.node if n.op_type == "Identity"}
    for node in body.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t

    def number(name: str) -> int | None:
        tensor = tensors.get(copies.get(name, name))
        array = np.empty(0) if tensor is None else numpy_helper.to_array(tensor)
        return int(array.item()) if array.size == 1 else None

    (limit, start), going = loop.input[:2], body.output[0].name
    stays = copies.get(going, going) == body.input[1].name or number(going)
    turns = number(limit) if stays and (not start or number(start)) else None
    return turns if turns is not None and turns > 0 else None
