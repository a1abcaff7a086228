"""ONNX graphs written in Python, for tests that need a model's file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """A graph of FP32 values, each of which has the name of its node."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, *shape: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def node(self, operator: str, name: str, *operands: Any, **attributes: Any) -> str:
        """An operand is the name of a value, or else a constant."""
        inputs = []
        for index, operand in enumerate(operands):
            inputs.append(operand if isinstance(operand, str) else f"{name}:{index}")
            if not isinstance(operand, str):
                self._constants.append(numpy_helper.from_array(np.asarray(operand), inputs[-1]))
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def model(self, name: str, outputs: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
        """`outputs` gives each one's shape."""
        results = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in outputs.items()
        ]
        graph = helper.make_graph(self._nodes, name, self._inputs, results, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
