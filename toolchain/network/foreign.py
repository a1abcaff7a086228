"""What the network has no operator for: ONNX nodes that the host runs as they are.

with b.source("best", "topk"):
    values, indices = onnx_node(
        b, "TopK", [x, np.array([5])], [((1, 5), "float32"), ((1, 5), "int64")], "it sorts"
    )
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .base import FLOAT, Operator, Shape, require
from .blockers import Unsupported
from .builder import Builder, Operand
from .graph import Value
from .onnx_graph import OnnxGraph, parts_of

__all__ = ["MAX_HOST_ELEMENTS", "Foreign", "Result", "onnx_graph", "onnx_model", "onnx_node"]

Result = tuple[Sequence[int] | None, DTypeLike]  # a shape of None depends on the data

MAX_HOST_ELEMENTS = 1 << 27  # of what the host builds, so that a tiny file cannot fill the memory
_IR_VERSION = 10
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Foreign(Operator):
    """Output number `result` of an ONNX graph, which takes the operands as its inputs."""

    graph: OnnxGraph
    result: int
    shape: Shape | None
    dtype: str

    opaque = True

    @property
    def is_open(self) -> bool:
        return self.shape is None

    def result_shape(self, *shapes: Shape) -> Shape:
        return self.shape or ()

    def result_type(self, *dtypes: np.dtype) -> np.dtype:
        return FLOAT if np.dtype(self.dtype).kind == "f" else np.dtype(self.dtype)

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        try:
            result = self.graph.result(self.result, arrays)
            fits = self.shape is None or result.shape == tuple(self.shape)
            require(fits, f"it gives the shape {list(result.shape)}, not {list(self.shape or ())}")
        except Unsupported as error:
            raise IndexError(str(error)) from None  # as any operator says that its data is at fault
        return result


def onnx_model(graph: Any, opsets: dict[str, int], functions: Sequence[Any] = ()) -> Any:
    """A `ModelProto` of a `GraphProto`. Nodes that draw random numbers get a seed if they lack one.

    The chip's run and the FP32 evaluation then see the same numbers.
    """
    from onnx import helper

    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(
        graph, opset_imports=imports, functions=functions, ir_version=_IR_VERSION
    )
    for node in parts_of(model, "NodeProto"):
        if node.op_type.startswith(_RANDOM) and all(a.name != "seed" for a in node.attribute):
            seed = sum(i * c for i, c in enumerate("".join(node.output).encode(), 1)) % (1 << 24)
            node.attribute.append(helper.make_attribute("seed", float(seed)))
    return model


def onnx_graph(
    b: Builder,
    model: Any,
    operands: Sequence[Operand],
    results: Sequence[Result],
    why: str,
) -> list[Value]:
    """The outputs of `model`, a `ModelProto` or an `OnnxGraph`, which the host runs because `why`.

    The operands are cast to the types of its inputs. Raises `Unsupported` if onnxruntime lacks it.
    """
    graph = model if isinstance(model, OnnxGraph) else OnnxGraph(model.SerializeToString())
    require(len(graph.session.get_outputs()) == len(results), "it has other outputs than it says")
    largest = max((math.prod(shape or ()) for shape, _ in results), default=0)
    require(largest <= MAX_HOST_ELEMENTS, "its result passes the host's limit of 2^27 elements")
    b.on_host(why)
    inputs = [b.constant(operand) for operand in operands]
    shapes = [None if shape is None else tuple(map(int, shape)) for shape, _ in results]
    return [
        b.apply(Foreign(graph, index, shapes[index], np.dtype(dtype).name), *inputs)
        for index, (_, dtype) in enumerate(results)
    ]


def onnx_node(
    b: Builder,
    operator: str,
    operands: Sequence[Operand | None],
    results: Sequence[Result],
    why: str,
    *,
    opset: int = 21,
    **attributes: Any,
) -> list[Value]:
    """The outputs of one ONNX operator. None is an absent input, and floats are FP32."""
    from onnx import helper

    given = {f"x{i}": b.constant(each) for i, each in enumerate(operands) if each is not None}
    names = [f"y{len(b.network.nodes)}_{index}" for index in range(len(results))]  # seed noise
    inputs = ["" if each is None else f"x{index}" for index, each in enumerate(operands)]
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(v.dtype), None if v.is_open else v.shape
        )
        for name, v in given.items()
    ]
    node = helper.make_node(operator, inputs, names, **attributes)
    outputs = [helper.make_empty_tensor_value_info(name) for name in names]
    model = onnx_model(helper.make_graph([node], operator, ports, outputs), {"": opset})
    return onnx_graph(b, model, list(given.values()), results, why)
