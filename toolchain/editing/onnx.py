"""Splices new nodes into an ONNX model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from ...hdl.errors import InputError
from ..formats.files import replacing
from ..frontends.onnx.loading import ModelFile, declaration
from ..network import operators as op
from ..network.onnx_graph import parts_of
from ..network.windows import Conv
from .splices import LogSoftmax, Splice, Step, TensorShapes, Unwritable

__all__ = ["open_editor"]

_MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_LEAST_OPSET = 11  # from which Clip, Pad and Slice take their settings as inputs
_FUNCTIONS = (
    *("abs", "erf", "exp", "log", "neg", "reciprocal", "relu", "sigmoid", "softplus", "sqrt"),
    *("tanh", "add", "div", "max", "min", "mul", "pow", "sub"),
)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


class _Editor:
    """New nodes compute in FP32, with a Cast where they meet a tensor of another precision."""

    def __init__(self, path: Path) -> None:
        file = ModelFile(path)
        self._model, self._graph = file.model, file.model.graph
        if sum(each.stat().st_size for each in file.paths()) > _MAX_BYTES:
            raise InputError(f"{path}: a model past the limit of 2 GiB cannot be rewritten")
        inferred = onnx.shape_inference.infer_shapes(self._model).graph
        self._types = {v.name: v for v in (*inferred.input, *inferred.output, *inferred.value_info)}
        for tensor in filter(uses_external_data, parts_of(self._model, "TensorProto")):
            tensor.CopyFrom(numpy_helper.from_array(file.array(tensor), tensor.name))
        imports = self._model.opset_import
        self._opset = next(each.version for each in imports if each.domain in ("", "ai.onnx"))
        self._nodes: list[onnx.NodeProto] = []  # of the splice at hand
        self._layer = ""
        self._taken = {*self.tensors(), *(tensor.name for tensor in self._graph.initializer)}
        self._taken |= {node.name for node in self._graph.node}

    def tensors(self) -> TensorShapes:
        results = (name for node in self._graph.node for name in node.output if name)
        return {n: declaration(self._types[n]).shape if n in self._types else None for n in results}

    def apply(self, edits: Sequence[Splice]) -> None:
        by_result, nodes = {splice[-1].result: splice for splice in edits}, []
        for node in self._graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name in by_result:
                    node.output[index] = self._fresh(f"{name}_replaced")
                    nodes += self._spliced(by_result[name], node.name or name)
        self._keep_live(nodes)

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(self._model.SerializeToString())

    def _spliced(self, splice: Splice, layer: str) -> list[onnx.NodeProto]:
        self._nodes, self._layer = [], layer
        for step in splice:
            operands = [self._operand(each) for each in step.operands]
            result = self._build(step, operands)
            if (kind := self._kind(step.result)) != TensorProto.FLOAT:
                result = self._node("Cast", result, to=kind)
            self._nodes[-1].output[0] = step.result
        return self._nodes

    def _build(self, step: Step, x: list[str]) -> str:
        node, integers = self._node, self._integers
        match step.operator:
            case op.Unary(name) | op.Binary(name) if name in _FUNCTIONS:
                return node(name.capitalize(), *x)
            case op.Unary("rsqrt"):
                return node("Reciprocal", node("Sqrt", *x))
            case op.Unary("leaky_relu", (alpha,)):
                return node("LeakyRelu", *x, alpha=alpha)
            case op.Unary("clip", (low, high)) if self._opset < _LEAST_OPSET:
                return node("Clip", *x, min=low, max=high)
            case op.Unary("clip", limits):
                return node("Clip", *x, *(self._operand(np.array(limit)) for limit in limits))
            case op.Select():
                return node("Where", *x)
            case op.Reduce(name, axes) if self._opset < (13 if name == "sum" else 18):
                return node(f"Reduce{name.capitalize()}", *x, axes=axes)
            case op.Reduce(name, axes):
                return node(f"Reduce{name.capitalize()}", *x, integers(axes))
            case op.Softmax(axis) | LogSoftmax(axis) if (
                self._opset >= 13 or not step.shape[axis + 1 :]
            ):
                return node(type(step.operator).__name__, *x, axis=axis)
            case op.MatMul():
                return node("MatMul", *x)
            case Conv(sweeps, groups):
                _, strides, dilations, before, after, _ = zip(*sweeps, strict=True)
                window = {"strides": strides, "dilations": dilations, "pads": before + after}
                return node("Conv", *x, group=groups, **window)
            case op.Reshape(shape) | op.Expand(shape):
                return node(type(step.operator).__name__, *x, integers(shape))
            case op.Transpose(axes):
                return node("Transpose", *x, perm=axes)
            case op.Concat(axis) | op.Gather(axis):
                return node(type(step.operator).__name__, *x, axis=axis)
            case op.Slice(axis, start, count, stride):
                return node("Gather", *x, integers(start + stride * np.arange(count)), axis=axis)
            case op.Pad(widths, "constant" | "edge" | "reflect" as mode, value) if (
                self._opset >= _LEAST_OPSET
            ):
                pads = integers(np.transpose(widths).ravel())
                return node("Pad", *x, pads, self._operand(np.array(value)), mode=mode)
        raise Unwritable(f"{step.operator} cannot be written in opset {self._opset}")

    def _kind(self, name: str) -> int:
        known = self._types[name].type.tensor_type.elem_type if name in self._types else 0
        return known or TensorProto.FLOAT

    def _operand(self, operand: str | np.ndarray) -> str:
        if isinstance(operand, str):
            other_float = self._kind(operand) in _FLOATS[1:]
            return self._node("Cast", operand, to=TensorProto.FLOAT) if other_float else operand
        array = operand.astype(np.float32) if operand.dtype.kind == "f" else operand
        name = self._fresh(f"{self._layer}/constant")
        # As a node, since old versions of the format list every initializer among the inputs.
        value = numpy_helper.from_array(np.array(array, order="C"))
        self._nodes.append(helper.make_node("Constant", [], [name], name, value=value))
        return name

    def _integers(self, values: Any) -> str:
        return self._operand(np.array(values, np.int64))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._fresh(f"{self._layer}/{operator}")
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _fresh(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            name, number = f"{wanted}_{number}", number + 1
        self._taken.add(name)
        return name

    def _keep_live(self, nodes: Sequence[onnx.NodeProto]) -> None:
        graph, live = self._graph, []
        needed = {value.name for value in (*graph.input, *graph.output)}
        for node in reversed(nodes):
            if not needed.isdisjoint(filter(None, node.output)):
                needed.update(name for each in parts_of(node, "NodeProto") for name in each.input)
                needed.update(v.name for g in parts_of(node, "GraphProto") for v in g.output)
                live.append(node)
        kept = onnx.GraphProto(node=live[::-1])
        del graph.node[:]
        graph.node.extend(kept.node)
        for entries in (graph.initializer, graph.value_info):
            for index in reversed(range(len(entries))):
                if entries[index].name not in needed:
                    del entries[index]


def open_editor(path: Path) -> _Editor:
    return _Editor(path)
