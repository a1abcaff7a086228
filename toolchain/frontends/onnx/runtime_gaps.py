"""Where onnxruntime falls short of ONNX: it lags in opsets, and departs from a few definitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ...network.onnx_graph import parts_of
from ...network.operators import require
from .scopes import domain_of
from .tensors import Pending, Tensor

__all__ = ["least_opsets", "require_faithful"]

_OLDEST = 13  # in which a Cast, which we may add, knows bfloat16
_ONLY_ADDITIONS = 20  # the operators of later opsets keep their meaning, and gain types or options
_SUB_BYTE = (TensorProto.INT2, TensorProto.INT4, TensorProto.UINT2, TensorProto.UINT4)


def require_faithful(node: onnx.NodeProto, operands: Mapping[str, Tensor | Pending]) -> None:
    """Refuses a node of which onnxruntime would not give the result that ONNX defines."""
    settings: dict[str, Any] = {a.name: a.ints or a.i for a in node.attribute}
    require(node.op_type != "Bernoulli", "onnxruntime would draw a 1 with the chance of a 0")
    if node.op_type == "Cast":
        require(settings.get("to") not in _SUB_BYTE, "onnxruntime rounds and wraps this cast")
    if node.op_type == "AveragePool" and len(settings.get("kernel_shape") or ()) > 2:
        disputed = settings.get("ceil_mode") and settings.get("count_include_pad")
        require(not disputed, "so the host cannot run it either")
    if node.op_type == "Dropout" and isinstance(
        mode := operands.get("".join(node.input[2:])), Tensor
    ):
        require(mode.value.is_constant and not np.any(mode.value.data), "it may be in training")


def least_opsets(model: onnx.ModelProto, opsets: Mapping[str, int]) -> dict[str, int]:
    """The oldest opsets in which the model's nodes mean what they do in `opsets`."""
    nodes = list(parts_of(model, "NodeProto"))
    least = {domain: opsets.get(domain, 1) for domain in ("", *sorted(map(domain_of, nodes)))}
    standard, opset = [node for node in nodes if not domain_of(node)], least[""]
    if not model.functions and all(onnx.defs.has(node.op_type, opset) for node in standard):
        types = _element_types(model)
        least[""] = max([min(opset, _OLDEST), *(_since(node, opset, types) for node in standard)])
    return least


def _since(node: onnx.NodeProto, opset: int, types: set[str]) -> int:
    schema = onnx.defs.get_schema(node.op_type, opset)
    while schema.since_version > _ONLY_ADDITIONS and onnx.defs.has(
        node.op_type, schema.since_version - 1
    ):
        older = onnx.defs.get_schema(node.op_type, schema.since_version - 1)
        if types & (_allowed(schema) - _allowed(older)) or not _takes(older, node):
            break
        schema = older
    return schema.since_version


def _allowed(schema: onnx.defs.OpSchema) -> set[str]:
    return {name for each in schema.type_constraints for name in each.allowed_type_strs}


def _takes(schema: onnx.defs.OpSchema, node: onnx.NodeProto) -> bool:
    """Whether it knows the node's operands, its attributes and the words that they hold."""
    known = schema.attributes
    return (len(node.input) <= schema.max_input and len(node.output) <= schema.max_output) and all(
        each.name in known and each.s.decode(errors="replace") in known[each.name].description
        for each in node.attribute
    )


def _element_types(model: onnx.ModelProto) -> set[str]:
    """Those that the model takes, holds or asks for, as a schema names them."""
    codes = {tensor.data_type for tensor in parts_of(model, "TensorProto")}
    codes |= {port.type.tensor_type.elem_type for port in parts_of(model, "ValueInfoProto")}
    asked = (a for a in parts_of(model, "AttributeProto") if a.name.endswith(("to", "dtype")))
    codes = (codes | {each.i for each in asked}) & set(helper.get_all_tensor_dtypes())
    return {f"tensor({TensorProto.DataType.Name(code).lower()})" for code in codes}
