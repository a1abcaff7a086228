"""Gives addresses to what has one of its own in DRAM: ports, states and constants."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...hdl.errors import InputError
from ..formats.host import Cursor, State
from ..formats.program import KERNEL_BAR
from ..formats.tensor import BAR_COUNT, MAX_MEMORY_BYTES, SCRATCH_BAR, Tensor
from .schedule import Place, Places, Schedule
from .views import Buffer, View

__all__ = ["Binding", "bind"]

_FIRST_BAR = SCRATCH_BAR + 1


@dataclass
class Binding:
    places: Places = field(default_factory=Places)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    cursors: dict[int, Cursor] = field(default_factory=dict)  # by BAR
    constants: bytes = b""
    sizes: dict[int, int] = field(default_factory=dict)  # by BAR
    shares_bars: bool = False

    def append(self, buffer: Buffer, bar: int) -> Place:
        """Puts `buffer` behind whatever the BAR holds already."""
        place = self.places[buffer] = Place(bar, self.sizes.get(bar, 0), buffer.pitch())
        self.sizes[bar] = place.base + buffer.rows * place.pitch
        if (total := sum(self.sizes.values())) > MAX_MEMORY_BYTES:
            limit = MAX_MEMORY_BYTES >> 20
            raise InputError(f"the program needs over {total >> 20} MiB; the limit is {limit} MiB")
        return place

    def port(self, name: str, view: View, bar: int) -> Tensor:
        *batch, channels, height, width = (1, 1, 1, *view.shape)
        shape = (math.prod(batch), channels, height, width)
        return Tensor.planar(
            name, bar, shape, view.buffer.dtype, self.append(view.buffer, bar).base
        )


def bind(schedule: Schedule, kernel_base: int) -> Binding:
    """A BAR for each output and then each input, as libane has it, and after them the states.

    If the BARs do not suffice for that, all outputs share one and all inputs another.
    """
    shapes = dict.fromkeys(view.shape for view in schedule.states.values())
    cursors = {(o.buffer.shape, o.array, o.stride) for o in schedule.offsets}
    spare = BAR_COUNT - _FIRST_BAR - len(shapes) - len(cursors)
    binding = Binding(shares_bars=len(schedule.outputs) + len(schedule.inputs) > spare)
    if binding.shares_bars and spare < 2:
        raise InputError(f"states of {len(shapes)} shapes leave no BAR for the inputs and outputs")
    bar = _FIRST_BAR
    for views, tensors in ((schedule.outputs, binding.outputs), (schedule.inputs, binding.inputs)):
        for name, view in views.items():
            tensors.append(binding.port(name, view, bar))
            bar += not binding.shares_bars
        bar += binding.shares_bars
    _bind_states(binding, schedule, {shape: bar + index for index, shape in enumerate(shapes)})
    _bind_constants(binding, schedule, kernel_base)
    return binding


def _bind_states(binding: Binding, schedule: Schedule, bars: dict[tuple[int, ...], int]) -> None:
    """States of one shape follow each other behind one BAR, so that one cursor serves them all."""
    for name, view in schedule.states.items():
        place = binding.append(view.buffer, bars[view.shape])
        strides = tuple(place.distance(view.buffer, stride) for stride in view.strides)
        binding.states.append(State(name, view.shape, bars[view.shape], place.base, strides))
    numbers: dict[tuple[int, str, int], int] = {}
    for buffer, array, step, limit in schedule.offsets:
        place = binding.places[buffer]
        assert place.bar is not None
        key = (place.bar, array, place.distance(buffer, step))
        bar = numbers.setdefault(key, max(bars.values()) + 1 + len(numbers))
        limit = min(limit, binding.cursors[bar].limit) if bar in binding.cursors else limit
        binding.cursors[bar] = Cursor(bar, *key, limit)
        binding.places[buffer] = place._replace(bar=bar)


def _bind_constants(binding: Binding, schedule: Schedule, base: int) -> None:
    """Equal constants are stored once."""
    binding.sizes[KERNEL_BAR] = base
    stored: dict[tuple[int, bytes], Place] = {}
    for buffer in dict.fromkeys(view.buffer for task in schedule.tasks for view in task.sources):
        if buffer.data is not None:
            rows = np.zeros((buffer.rows, buffer.pitch() // 2), "<f2")
            rows[:, : buffer.shape[-1]] = buffer.data.reshape(buffer.rows, -1)
            key = (buffer.pitch(), rows.tobytes())
            stored[key] = binding.places[buffer] = stored.get(key) or binding.append(
                buffer, KERNEL_BAR
            )
    binding.constants = b"".join(data for _, data in stored)
