"""An ML program: one of its functions, with that function's inputs and results."""

from typing import Any

import numpy as np

from ....hdl.errors import InputError
from ..model import Declaration
from .features import Feature
from .package import Package
from .reader import Reader
from .reading import Reading
from .stage import Stage, Values
from .tensors import declaration

__all__ = ["Program"]


class Program(Stage):
    def __init__(self, package: Package, specification: Any) -> None:
        self._package, described = package, specification.description
        name = package.function_name or described.defaultFunctionName or "main"
        if name not in specification.mlProgram.functions:
            raise InputError(f"its function {name!r} is missing")
        function = specification.mlProgram.functions[name]
        self.description = next((f for f in described.functions if f.name == name), described)
        self._block = function.block_specializations[function.opset]
        self._types = {value.name: value.type for value in function.inputs}
        self._types |= {v.name: v.type for op in self._block.operations for v in op.outputs}
        states = [value for value in function.inputs if value.type.HasField("stateType")]
        self.states = [declaration(v.name, v.type.stateType.wrappedType) for v in states]
        self._inputs = [self._declared(v.name) for v in function.inputs if v not in states]
        self._results, self.labels = self._results_and_labels()
        self.outputs = [self._declared(value)._replace(name=n) for n, value in self._results]
        self.computes_in_fp32 = _computes_in_fp32(self._block)

    def features(self) -> list[Feature]:
        kinds = {feature.name: feature.type for feature in self.description.input}
        return [Feature(declared, kinds.get(declared.name)) for declared in self._inputs]

    def read(self, reading: Reading, inputs: Values) -> Values:
        reader = Reader(reading, self._package)
        reader.values |= inputs
        for state in self.states:
            reader.declare_state(state)
        reader.read(self._block)
        return {name: reader.value(value) for name, value in self._results}

    def _declared(self, name: str) -> Declaration:
        if name not in self._types:
            raise InputError(f"no operation gives the output {name!r}")
        return declaration(name, self._types[name])

    def _results_and_labels(self) -> tuple[list[tuple[str, str]], list[str | int]]:
        """Each output's name with that of its value, and the labels if this is a classifier."""
        values: dict[str, str | None] = {name: name for name in self._block.outputs}
        labels: list[str | int] = []
        for operation in self._block.operations:
            if operation.type == "classify":
                try:
                    label, scores = (output.name for output in operation.outputs)
                    (argument,) = operation.inputs["probabilities"].arguments
                    (classes,) = operation.inputs["classes"].arguments
                except ValueError:
                    raise InputError("its classifier is malformed") from None
                values |= {label: None, scores: argument.name}
                entries = classes.value.immediateValue.list.values
                labels = [self._package.constant(entry).item() for entry in entries]
        order = dict.fromkeys([*(f.name for f in self.description.output), *values])
        return [(name, value) for name in order if (value := values.get(name))], labels


def _computes_in_fp32(block: Any) -> bool:
    """An FP16 program has FP32 at its ports, but one converted for FP32 has no FP16 result."""
    layers = (op for op in block.operations if not op.type.startswith(("const", "cast")))
    types = {declaration("", output.type).dtype for op in layers for output in op.outputs}
    return np.dtype(np.float32) in types and np.dtype(np.float16) not in types
