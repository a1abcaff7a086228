"""ONNX graphs written in Python, for the examples and the experiments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

__all__ = ["GraphBuilder", "random_resnet18_weights", "resnet18"]

_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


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


def resnet18(weights: Mapping[str, np.ndarray], size: int = 224) -> onnx.ModelProto:
    """From a square "image" to "logits". The weights have the names of the PyTorch modules."""
    graph = GraphBuilder()
    node = graph.node

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        kernel = weights[f"{conv}.weight"]
        x = node("Conv", conv, x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        return node("BatchNormalization", norm, x, *(weights[f"{norm}.{p}"] for p in _NORM_PARTS))

    def block(x: str, name: str, stride: int) -> str:
        y = node("Relu", f"{name}.act1", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))

    x = graph.input("image", 1, 3, size, size)
    x = node("Relu", "act1", conv_norm(x, "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in (1, 2, 3, 4):
        x = block(x, f"layer{stage}.0", stride=min(stage, 2))
        x = block(x, f"layer{stage}.1", stride=1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    return graph.model("resnet18", {"logits": [1, 1000]})


def random_resnet18_weights(seed: int) -> dict[str, np.ndarray]:
    """Weights of the right shapes, which keep the activations near 1."""
    random = np.random.default_rng(seed)
    weights = {}

    def draw(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) * float(np.prod(shape[1:])) ** -0.5

    def conv_norm(conv: str, norm: str, outputs: int, inputs: int, size: int) -> None:
        weights[f"{conv}.weight"] = draw(outputs, inputs, size, size)
        for part, mean in zip(_NORM_PARTS, (1, 0, 0, 1), strict=True):
            weights[f"{norm}.{part}"] = mean + draw(outputs) / 16

    conv_norm("conv1", "bn1", 64, 3, 7)
    inputs = 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            conv_norm(f"{name}.conv1", f"{name}.bn1", width, inputs, 3)
            conv_norm(f"{name}.conv2", f"{name}.bn2", width, width, 3)
            if inputs != width:
                conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", width, inputs, 1)
            inputs = width
    return weights | {"fc.weight": draw(1000, inputs), "fc.bias": draw(1000)}
