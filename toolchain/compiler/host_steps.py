"""Writes the nodes that the host computes as steps on named arrays."""

import json
from collections.abc import Iterable
from dataclasses import fields

import numpy as np

from ..formats.host import HostStep, Steps
from ..network import Network, Node, Value, Weights
from ..network import operators as op
from ..network.folding import distinct

__all__ = ["StepWriter"]

_NAME_LENGTH = 64


class StepWriter:
    """`names` gives the array that holds each value so far."""

    def __init__(self, network: Network) -> None:
        self.names = {terminal.value: terminal.name for terminal in network.inputs}
        self.constants: dict[str, np.ndarray] = {}
        self._steps: list[HostStep] = []
        self._taken = {terminal.name for terminal in (*network.inputs, *network.outputs)}
        self._counts: dict[str, int] = {}
        # The array has another shape or type than the value, which only matters to a step.
        self._raw = {v for _, v, dtype in network.inputs if np.dtype(dtype).kind != v.dtype.kind}

    def fresh(self, name: str, role: str) -> str:
        stem = "".join(filter(str.isprintable, name[:_NAME_LENGTH])) + f"@{role}"
        while (fresh := f"{stem}{self._counts.get(stem, '')}") in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
        self._taken.add(fresh)
        return fresh

    def receive(self, value: Value, name: str) -> None:
        """A job leaves `value` in its output tensor `name`."""
        self.names[value] = name
        self._raw.add(value)

    def operand(self, value: Value) -> str:
        """The name of an array with the value's own shape and kind of elements."""
        name = self._name(value)
        if value in self._raw:
            self._raw.remove(value)
            name = self.add(op.Reshape(value.shape), [name], value.name)
            name = self.names[value] = self.add(op.Cast(value.dtype.name), [name], value.name)
        return name

    def port(self, value: Value) -> str:
        """The name by which a job's input tensor finds `value`."""
        name = self._name(value)
        plain = name and name.isprintable()
        return name if plain else self.add(op.Reshape(value.shape), [name], name)

    def add(self, operator: op.Operator, inputs: list[str], name: str, exact: bool = False) -> str:
        """A step whose result has the `exact` name, or a new one like it."""
        operation = type(operator).__name__.lower()
        output = name if exact else self.fresh(name, operation)
        options = {each.name: getattr(operator, each.name) for each in fields(operator)}  # type: ignore[arg-type]
        graph = options.pop("graph", None)
        plain = json.loads(json.dumps(options, default=np.generic.item))
        self._steps.append(HostStep(operation, tuple(inputs), output, plain, graph))
        return output

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            inputs = [self.operand(value) for value in node.inputs]
            self.names[node.output] = self.add(node.operator, inputs, node.output.name)

    def take(self) -> Steps:
        """The steps that were written since the last call."""
        steps, self._steps = self._steps, []
        return tuple(steps)

    def _name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = name = self.fresh(value.name, "constant")
            if isinstance(value.stored, Weights):
                self.constants[name] = value.data.astype(np.float16)
            elif value.is_constant and (held := distinct(value.data)).size < value.size:
                self.constants[name] = held
                self.names[value] = self.add(op.Expand(value.shape), [name], value.name)
            elif value.is_constant:
                self.constants[name] = value.data
        return self.names[value]
