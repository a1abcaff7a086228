"""Compiles a network so that the host can read every layer's result after the job."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ..network import Network, Node, Value
from .passes import Compilation

__all__ = ["Layer", "ObservedProgram"]


@dataclass(frozen=True, eq=False)
class Layer:
    """The nodes of the user's network from one readable result back to those before it."""

    name: str
    description: str
    nodes: tuple[Node, ...]


class ObservedProgram:
    """The arithmetic of `compile_network`, and so its bits, but each result is kept in DRAM.

    `values` are the network's results that can be read. `task_layers` gives each task's index in
    `layers`, or their number for a task that only delivers an output.
    """

    def __init__(self, network: Network, config: Config) -> None:
        compilation = Compilation(network, config, tiled=False)
        lowered, images = compilation.schedule, compilation.values
        views = {old: lowered.views.get(new) for old, new in images.items() if new.node}
        states = {view.buffer for view in lowered.states.values()}
        self._views = {
            value: view
            for value, view in views.items()
            if view and view.buffer.data is None and view.buffer not in states
        }
        self.values = self._views.keys()
        observed = {view.buffer.root for view in self._views.values()}
        self.program, self._places = compilation.finish(observed=observed)

        order = {node: index for index, node in enumerate(network.nodes)}
        self.layers = [self._layer(value, order) for value in self.values]
        numbers = {images[value]: index for index, value in reversed([*enumerate(self.values)])}
        for node in reversed(compilation.network.nodes):  # a part of a layer belongs to its reader
            for value in node.inputs:
                numbers.setdefault(value, numbers.get(node.output, len(self.layers)))
        nodes = (task.label.node for task in lowered.tasks)
        self.task_layers = [
            numbers.get(n.output, len(self.layers)) if n else len(self.layers) for n in nodes
        ]

    def read(self, value: Value, buffers: Mapping[int, np.ndarray]) -> np.ndarray:
        """A result as float32, from the bytes behind each BAR."""
        view = self._views[value]
        place = self._places[view.buffer]
        assert place.bar is not None
        offset, *strides = (place.distance(view.buffer, n) for n in (view.offset, *view.strides))
        strides = [stride * (size > 1) for size, stride in zip(view.shape, strides, strict=True)]
        tensor = np.ndarray(view.shape, "<f2", buffers[place.bar], place.base + offset, strides)
        return tensor.astype(np.float32)

    def _layer(self, result: Value, order: Mapping[Node, int]) -> Layer:
        found, waiting = set(), [result]
        while waiting:
            if (node := waiting.pop().node) and node not in found:
                found.add(node)
                waiting += [value for value in node.inputs if value not in self.values]
        nodes = tuple(sorted(found, key=order.__getitem__))
        origins = dict.fromkeys(origin for node in nodes for origin in node.origins)
        principal = next((node for node in nodes if not node.operator.moves), nodes[-1])
        return Layer(principal.name, "+".join(origin.operator for origin in origins), nodes)
