"""The host's side of a program: how inputs reach their buffers, and outputs leave theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formats.host import HostPlan, HostStep, Port
from .graph import Graph
from .layout import Buffer, View, row_order

__all__ = ["Boundary", "HostArray"]


@dataclass(frozen=True)
class HostArray:
    """An array that the host holds: an input, or what it has made of one."""

    name: str
    shape: tuple[int, ...]


class Boundary:
    """Collects the host's steps, and the buffers that it writes and reads."""

    def __init__(self, graph: Graph) -> None:
        self.inputs: list[Buffer] = []
        self.outputs: list[Buffer] = []
        self._graph = graph
        self._names = set(graph.shapes)
        self._constants: dict[str, np.ndarray] = {}
        self._before: list[HostStep] = []
        self._after: list[HostStep] = []
        for name in graph.fixed:
            compiled = self.constant(self._fresh(name, "compiled"), graph.constants[name])
            self.apply("require", [HostArray(name, compiled.shape), compiled], compiled.shape)

    def plan(self) -> HostPlan:
        graph = self._graph
        inputs, outputs = (
            tuple(Port(name, graph.shapes[name], graph.dtypes[name].name) for name in names)
            for names in (graph.inputs, graph.outputs)
        )
        return HostPlan(inputs, outputs, tuple(self._before), tuple(self._after), self._constants)

    def constant(self, name: str, value: np.ndarray) -> HostArray:
        self._constants[name] = value
        return HostArray(name, value.shape)

    def apply(
        self, operation: str, operands: Sequence[HostArray], shape: Sequence[int], /, **options: Any
    ) -> HostArray:
        """Adds a step before the job, with a result of `shape`."""
        names = tuple(operand.name for operand in operands)
        self._before.append(HostStep(operation, names, self._fresh(names[0], operation), options))
        return HostArray(self._before[-1].output, tuple(shape))

    def transpose(self, array: HostArray, axes: Sequence[int]) -> HostArray:
        if list(axes) == sorted(axes):
            return array
        return self.apply("transpose", [array], [array.shape[a] for a in axes], axes=list(axes))

    def gather(self, table: HostArray, indices: HostArray | np.ndarray, axis: int) -> HostArray:
        if isinstance(indices, np.ndarray):
            indices = self.constant(self._fresh(table.name, "indices"), indices)
        shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
        return self.apply("gather", [table, indices], shape, axis=axis)

    def send(self, array: HostArray, lane: int | None) -> View:
        """A new input buffer that holds `array`."""
        view = View.dense(array.shape, lane)
        array = self.transpose(array, row_order(array.shape, lane))
        view.buffer.port = self.apply("cast", [array], array.shape, dtype="float16").name
        self.inputs.append(view.buffer)
        return view

    def receive(self, name: str, view: View) -> None:
        """Makes the buffer of `view`, which covers all of it, the graph's output `name`."""
        view.buffer.port = current = self._fresh(name, "chip")
        self.outputs.append(view.buffer)
        stepped = [axis for axis, size in enumerate(view.shape) if size > 1]
        order = sorted(stepped, key=lambda axis: -view.strides[axis])
        if order != stepped:
            for operation, options in (
                ("reshape", {"shape": [view.shape[axis] for axis in order]}),
                ("transpose", {"axes": [order.index(axis) for axis in stepped]}),
            ):
                self._after.append(
                    HostStep(
                        operation, (current,), current := self._fresh(name, operation), options
                    )
                )
        dtype = self._graph.dtypes[name].name
        self._after.append(HostStep("cast", (current,), name, {"dtype": dtype}))

    def _fresh(self, name: str, role: str) -> str:
        stem = fresh = "".join(filter(str.isprintable, name.partition("@")[0])) + f"@{role}"
        count = 1
        while fresh in self._names:
            count += 1
            fresh = f"{stem}{count}"
        self._names.add(fresh)
        return fresh
