"""One node with its operands, and the three ways to read it: convert, expand or fold."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....hdl.errors import InputError
from ...network import Unsupported, Value
from ...network.foreign import onnx_model
from ...network.onnx_graph import OnnxGraph
from ...network.operators import require
from .call import Call, Context
from .loading import ModelFile, declaration, summary
from .operators import CONVERTERS, unsupported
from .runtime_gaps import least_opsets, require_faithful
from .tensors import Inferred, Tensor, constant_tensor, is_float

__all__ = ["Invalid", "Site", "described", "lacks_converter"]

Schema = Any  # an OpSchema, whose stubs leave out its functions

_SETTING_ELEMENTS = 256  # shape inference gets the values of constant lists up to this size
_MAX_FOLDED = 1 << 24  # onnx's evaluator has no regard for memory
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "Loop", "Scan", "Sequence")
# Attributes that choose a precision, or serve training or an optimiser.
_IGNORED = frozenset(
    {"stash_type", "softmax_precision", "precision", "saturate", "round_mode", "accuracy_level"}
    | {"consumed_inputs", "is_test", "momentum", "seed", "storage_order"}
)


class Invalid(Unsupported):
    """The node breaks its schema, so nothing can run it."""


def described(values: Iterable[onnx.ValueInfoProto]) -> Inferred:
    """The tensors among `values` that have a type."""
    found: Inferred = {}
    for name, dtype, shape in map(declaration, values):
        sizes = tuple(size for size in shape or () if isinstance(size, int))
        if dtype is not None:
            found[name] = (sizes if sizes == shape else None, dtype)
    return found


def _schema(node: onnx.NodeProto, opset: int) -> Schema:
    opset = min(max(opset, 1), onnx.defs.onnx_opset_version())
    known = not node.domain and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset) if known else None


def _definitions(schema: Schema) -> list[int]:
    """The opsets in which onnx defines the operator as a function."""
    if schema is None:
        return []
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def lacks_converter(node: onnx.NodeProto, opset: int) -> bool:
    return (node.domain, node.op_type) not in CONVERTERS and not _definitions(_schema(node, opset))


def _type(tensor: Tensor) -> onnx.TypeProto:
    element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_type_proto(element, tensor.value.shape)


class Site:
    """Raises `Invalid` if the node breaks its schema. `inferred` is what onnx expects of it."""

    def __init__(
        self,
        file: ModelFile,
        context: Context,
        node: onnx.NodeProto,
        opset: int,
        operands: Mapping[str, Tensor],
    ) -> None:
        self._file, self._context, self._node, self._operands = file, context, node, operands
        self._opset, self._schema = opset, _schema(node, opset)
        self.inferred = self._infer() if self._schema and not self._schema.deprecated else {}

    def _infer(self) -> Inferred:
        types = {name: _type(tensor) for name, tensor in self._operands.items()}
        settings = {
            name: numpy_helper.from_array(np.asarray(value.data, dtype), name)
            for name, (value, dtype) in self._operands.items()
            if value.is_constant and value.rank < 2 and value.size <= _SETTING_ELEMENTS
        }
        opsets = [helper.make_opsetid("", self._opset)]
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                self._schema, self._node, types, settings, None, opsets
            )
        except Exception as error:  # onnx's errors have no base class in common
            raise Invalid(f"it is not valid ONNX: {summary(error)}") from None
        return described(helper.make_value_info(name, kind) for name, kind in inferred.items())

    def convert(self, needed: Collection[str]) -> list[Tensor | None]:
        """The outputs by our own converter, or none if there is no converter for this case."""
        node = self._node
        if not (converter := CONVERTERS.get((node.domain, node.op_type))):
            return []
        inputs = [self._operands.get(name) for name in node.input]
        results = [self.inferred[n][1] if n in self.inferred else None for n in node.output]
        wanted = [bool(name) and name in needed for name in node.output]
        dtypes = [tensor and tensor.dtype for tensor in inputs]
        call = Call(self._context, node.op_type, self._opset, dtypes, results[0], wanted)
        try:
            settings = {a.name: self._setting(a) for a in node.attribute if a.name not in _IGNORED}
            with np.errstate(all="ignore"):
                made = converter(call, *(tensor and tensor.value for tensor in inputs), **settings)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # A schema says little of which shapes and attributes go together.
            raise Unsupported(f"its operands and attributes do not fit: {summary(error)}") from None
        outputs: list[Any] = [] if made is None else made if isinstance(made, list) else [made]
        return [
            None if output is None else self._typed(call.b.constant(output), dtype)
            for output, dtype in zip(outputs, [call.result_dtype, *results[1:]], strict=False)
        ]

    def _setting(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._file.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _typed(self, value: Value, dtype: np.dtype | None) -> Tensor:
        if dtype is None and is_float(value.dtype):
            dtype = next((t.dtype for t in self._operands.values() if is_float(t.dtype)), None)
        return Tensor(value, value.dtype if dtype is None else dtype)

    def definition(self) -> onnx.FunctionProto:
        """The simpler nodes by which onnx defines this one, with its attributes' defaults."""
        node, schema = self._node, self._schema
        if schema is None or not (versions := _definitions(schema)):
            raise unsupported(node.domain, node.op_type)
        version = max((each for each in versions if each <= self._opset), default=min(versions))
        types = [_type(self._operands[name]) if name else onnx.TypeProto() for name in node.input]
        try:
            if version in schema.function_opset_versions:
                text = schema.get_function_with_opset_version(version)
            else:
                text = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), [kind.SerializeToString() for kind in types]
                )
        except Exception as error:
            raise Unsupported(f"onnx cannot expand it: {summary(error)}") from None
        body = onnx.FunctionProto.FromString(text)
        require(body.node, "onnx cannot expand it with these operands")
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        body.attribute_proto.extend(default for default in defaults if default.name)
        return body

    def is_foldable(self) -> bool:
        values = [tensor.value for tensor in self._operands.values()]
        sizes = [math.prod(shape or ()) for shape, _ in self.inferred.values()]
        return (
            self._schema is not None
            and not self._node.op_type.startswith(_NEVER_FOLDED)
            and all(value.is_constant and value.size <= _MAX_FOLDED for value in values)
            and max(sizes, default=0) <= _MAX_FOLDED
        )

    def fold(self) -> list[Tensor | None]:
        """The outputs by onnxruntime, or for what that lacks by onnx's reference evaluator."""
        node, operands = self._node, self._operands.items()
        inputs = [helper.make_value_info(name, _type(tensor)) for name, tensor in operands]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", inputs, outputs)
        model = onnx_model(graph, {"": self._opset})
        feeds = {name: np.array(value.data, dtype) for name, (value, dtype) in operands}
        try:
            require_faithful(node, self._operands)
            lagging = onnx_model(graph, least_opsets(model, {"": self._opset}))
            results = OnnxGraph(lagging.SerializeToString()).run(list(feeds.values()))
        except Unsupported:
            results = _by_reference(model, feeds)
        arrays = dict(zip(filter(None, node.output), results, strict=True))
        b = self._context.b
        return [constant_tensor(b, arrays[name], name) if name else None for name in node.output]


def _by_reference(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    try:
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, feeds)]
    except Exception as error:
        raise Unsupported(f"onnx cannot evaluate it: {summary(error)}") from None
