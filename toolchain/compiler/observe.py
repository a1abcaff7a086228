"""Compiles a network so that the host can read every layer's result after the run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ...hdl.config import Config
from ..formats.tensor import BAR_COUNT
from ..network import Network, Node, Origin, Value
from .integers import Coded
from .passes import Compilation
from .placement import Placed
from .schedule import Place, Schedule
from .views import View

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
        placed, jobs, schedules = Placed(network, config, tiled=False), [], []
        placed.require()
        found: dict[Value, tuple[View, Place, Coded | None]] = {}
        turns = list(zip(placed.compilations, placed.images, strict=True))
        for index, (compilation, images) in enumerate(turns):
            views = _readable(compilation, images, placed.on_host)
            job, schedule = compilation.finish(observed={v.buffer.root for v in views.values()})
            jobs.append(job)
            schedules.append(schedule)
            for value, view in views.items():
                place = schedule.places[view.buffer]
                assert place.bar is not None
                place = place._replace(bar=index * BAR_COUNT + place.bar)
                found.setdefault(value, (view, place, compilation.coded.get(images[value])))
        self.program = placed.linked(jobs)

        order = {node: index for index, node in enumerate(network.nodes)}
        self._found = {node.output: found[node.output] for node in order if node.output in found}
        self.values = self._found.keys()
        self.layers = [self._layer(value, order) for value in self.values]
        self.task_layers = [
            number
            for turn, schedule in zip(turns, schedules, strict=True)
            for number in self._task_layers(*turn, schedule)
        ]

    def read(self, value: Value, buffers: Mapping[int, np.ndarray]) -> np.ndarray:
        """A result as float32, from the `buffers` of a run."""
        view, place, coded = self._found[value]
        assert place.bar is not None
        offset, *strides = (place.distance(view.buffer, n) for n in (view.offset, *view.strides))
        strides = [stride * (size > 1) for size, stride in zip(view.shape, strides, strict=True)]
        memory, dtype = buffers[place.bar], view.buffer.dtype
        tensor = np.ndarray(view.shape, dtype, memory, place.base + offset, strides).astype("f4")
        return (tensor - coded.offset) * np.float32(coded.scale) if coded else tensor

    def _task_layers(
        self, compilation: Compilation, images: Mapping[Value, Value], schedule: Schedule
    ) -> list[int]:
        numbered = reversed([*enumerate(self.values)])
        numbers = {compilation.held(images[v]): index for index, v in numbered if v in images}
        for node in reversed(compilation.network.nodes):  # a part of a layer belongs to its reader
            for value in node.inputs:
                numbers.setdefault(value, numbers.get(node.output, len(self.layers)))
        nodes = (task.label.node for task in schedule.tasks)
        return [numbers.get(n.output, len(self.layers)) if n else len(self.layers) for n in nodes]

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


def _readable(
    compilation: Compilation, images: Mapping[Value, Value], on_host: Collection[Origin]
) -> dict[Value, View]:
    """What the job computes, and the results of the host's layers that it is given."""
    lowered = compilation.schedule
    states = {view.buffer for view in lowered.states.values()}
    views = {
        old: lowered.views.get(compilation.held(new))
        for old, new in images.items()
        if new.node or (old.node and old.node.origins[0] in on_host)
    }
    return {
        value: view
        for value, view in views.items()
        if view and view.buffer.data is None and view.buffer not in states
    }
