"""Compiles a model so that the host can read every layer's result after the job."""

from collections.abc import Mapping

import numpy as np

from ...hdl.config import Config
from ..formats.tensor import SCRATCH_BAR
from .allocate import allocate
from .emit import emit
from .fuse import fuse
from .importer import import_model
from .layout import View
from .lower import lower
from .onnx_library import ModelSource, load_model
from .signature import Arrays, Shapes

__all__ = ["ObservedProgram"]


class ObservedProgram:
    """The tasks of `compile_model`, and so its bits, but each layer's result is kept in DRAM."""

    def __init__(self, model: ModelSource, shapes: Shapes, inputs: Arrays, config: Config) -> None:
        self.graph = import_model(load_model(model), shapes, inputs)
        fuse(self.graph)
        schedule = lower(self.graph, config)
        self._views = {name: v for name, v in schedule.values.items() if isinstance(v, View)}
        allocation = allocate(schedule, observed={view.buffer for view in self._views.values()})
        self._places = allocation.places
        self.program = emit(schedule, allocation)
        self.task_layers = [step.layer for step in schedule.steps]  # indices into `graph.nodes`

    def results(self, buffers: Mapping[int, np.ndarray]) -> dict[str, np.ndarray]:
        """Each tensor that is on the chip, as float32, from the bytes behind each BAR."""
        return {name: self._read(view, buffers) for name, view in self._views.items()}

    def _read(self, view: View, buffers: Mapping[int, np.ndarray]) -> np.ndarray:
        place = self._places[view.buffer]
        assert place.bar is not None
        memory = buffers[place.bar] if place.bar >= SCRATCH_BAR else self.program.kernel
        offset, *strides = (place.distance(view.buffer, n) for n in (view.offset, *view.strides))
        strides = [stride * (size > 1) for size, stride in zip(view.shape, strides, strict=True)]
        tensor = np.ndarray(view.shape, "<f2", memory, place.base + offset, strides)
        return tensor.astype(np.float32)
