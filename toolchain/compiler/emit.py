"""Pass 5: writes the constants out and assembles the program."""

import math

import numpy as np

from ..assembly.assembler import assemble
from ..formats.program import Program
from ..formats.tensor import Tensor
from .allocate import Allocation
from .layout import Buffer
from .schedule import Schedule
from .step import Place

__all__ = ["emit"]


def emit(schedule: Schedule, allocation: Allocation) -> Program:
    places, boundary = allocation.places, schedule.boundary
    layers = [node.name for node in schedule.graph.nodes] + ["outputs"]
    return assemble(
        allocation.tasks,
        kernel=b"".join(
            _rows(b, b.data, place) for b, place in places.items() if b.data is not None
        ),
        scratch_bytes=allocation.scratch_bytes,
        inputs=[_tensor(buffer, places[buffer]) for buffer in boundary.inputs],
        outputs=[_tensor(buffer, places[buffer]) for buffer in boundary.outputs],
        host=boundary.plan(),
        layers=[layers[step.layer] for step in schedule.steps],
    )


def _rows(buffer: Buffer, data: np.ndarray, place: Place) -> bytes:
    rows = np.zeros((buffer.rows, place.pitch // 2), "<f2")
    rows[:, : buffer.shape[-1]] = data.reshape(buffer.rows, -1)
    return rows.tobytes()


def _tensor(buffer: Buffer, place: Place) -> Tensor:
    *batch, channels, height, width = (1, 1, *buffer.shape)
    assert place.bar is not None
    return Tensor.planar(buffer.port, place.bar, (math.prod(batch), channels, height, width))
