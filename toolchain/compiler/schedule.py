"""A schedule: a network's tasks, layouts, places and tiles, as plain data.

Lowering lists the tasks. Each later pass returns a schedule that says more: which pairs are
chained, where the buffers lie, and how the sources are staged. No weight is packed until `emit`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...hdl.config import Config
from ...hdl.registers import Placement
from ..assembly.tasks import NeuralTask, Operand, Shape, Task
from ..cost import Work
from ..formats.kernel import FORMATS, Kernel
from ..network import Node, Value
from .coefficients import Coefficients
from .views import Buffer, View

__all__ = [
    "CHAINED",
    "Copy",
    "Label",
    "Offset",
    "Place",
    "Places",
    "Schedule",
    "ScheduledTask",
    "Turn",
]


class Place(NamedTuple):
    """Where a buffer lies: `base` bytes past a BAR, or into L2 if `bar` is None."""

    bar: int | None
    base: int
    pitch: int  # bytes from row to row

    def distance(self, buffer: Buffer, elements: int) -> int:
        """A view's stride or offset, in bytes."""
        rows, columns = divmod(elements, buffer.span)
        return rows * self.pitch + columns * buffer.element_bytes


CHAINED = Place(None, -1, 0)  # nowhere: it streams from one task into the next


class Places(dict[Buffer, Place]):
    """A part lies within its whole. A buffer that has no place yet counts as lying in DRAM."""

    def __missing__(self, buffer: Buffer) -> Place:
        rows = 0
        while buffer.within and buffer not in self:
            buffer, first = buffer.within
            rows += first
        place = self.get(buffer, Place(0, 0, 0))
        return place._replace(base=place.base + rows * place.pitch)


class Label(NamedTuple):
    """What a task belongs to: the node being lowered, and the layer and operator in reports."""

    node: Node | None
    layer: str
    operator: str


class Offset(NamedTuple):
    """`buffer` is a state as tasks write it: moved by up to `limit` steps of `stride` elements."""

    buffer: Buffer
    array: str  # the host's name for the number of steps
    stride: int
    limit: int


class Copy(NamedTuple):
    """Two views of one shape. Nothing but this copy writes to those elements of the result."""

    source: View
    result: View


@dataclass(frozen=True, eq=False)
class ScheduledTask:
    """An `operation`, which is a task without its tensors, on views of [group][C][H][W].

    A result whose inner axis is not W is stored transposed. The cores take constant `coefficients`,
    or `weights` that earlier tasks write: [core][...], one stream for each.
    """

    label: Label
    operation: Task
    sources: tuple[View, ...]
    result: View
    output: Shape  # ahead of any reduction, and in steps if there are output phases
    coefficients: Coefficients | None = None
    weights: View | None = None
    pointwise: bool = False  # each result needs only the sources' elements at its own position
    copy: Copy | None = None  # that the task is a part of

    def reads(self) -> list[View]:
        return [*self.sources, self.weights] if self.weights else [*self.sources]

    @cached_property
    def transposes(self) -> bool:
        inner = self.result.inner
        return inner == 1 or (self.result.shape[3] > 1 and inner != 3)

    @cached_property
    def unplaced(self) -> Task:
        """The task as if all of its tensors lay in DRAM."""
        return self.task(Places())

    @cached_property
    def work(self) -> Work:
        """That task in one tile, for the cost model."""
        return Work.of_task(self.unplaced)._replace(tile_height=self.output.height)

    def task(self, places: Places, writer: int = 0) -> Task:
        """The task, not yet staged. `writer` is the number of the one that writes `weights`."""
        stored = self.result.transpose([0, 3, 2, 1]) if self.transposes else self.result
        operands = (_operand(view, places) for view in self.sources)
        changes: dict = dict(zip(("source", "second"), operands, strict=False))
        if self.weights and isinstance(self.operation, NeuralTask):
            changes["kernel"] = _kernel(self.weights, places, writer)
        return replace(
            self.operation,
            result=_operand(stored, places),
            groups=self.result.shape[0],
            input=Shape(*self.sources[0].shape[1:]),
            output=self.output,
            transpose=self.transposes,
            **changes,
        )


Turn = Sequence[ScheduledTask]  # tasks that run at once: a single one, or a chained pair


@dataclass(frozen=True, eq=False)
class Schedule:
    """The ports and states are row-major views, by name and in their order."""

    config: Config
    tasks: Sequence[ScheduledTask]
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    states: Mapping[str, View]
    offsets: Sequence[Offset]
    views: Mapping[Value, View]  # of the network's results
    places: Places = field(default_factory=Places)
    scratch_bytes: int = 0
    ceilings: Sequence[int] = ()  # for each turn, the lowest address of a buffer in L2
    staged: Sequence[Task] = ()  # each of `tasks`, with its addresses and tiles

    def turns(self) -> Iterator[Turn]:
        waiting = iter(self.tasks)
        for task in waiting:
            chained = self.places.get(task.result.buffer) == CHAINED
            yield (task, next(waiting)) if chained else (task,)


def _operand(view: View, places: Places) -> Operand:
    buffer = view.buffer
    place, kind = places[buffer], FORMATS[np.dtype(buffer.dtype)]
    if place == CHAINED:
        return Operand(Placement.CHAINED, format=kind)
    axes = list(zip("gchw", view.shape, view.strides, strict=True))
    # An axis that is never stepped still gets a whole row: a smaller stride hangs the silicon.
    group, channel, row, _ = (
        place.distance(buffer, stride) if size > 1 and (stride or name == "g") else place.pitch
        for name, size, stride in axes
    )
    return Operand(
        Placement.RESIDENT if place.bar is None else Placement.DMA,
        place.base + place.distance(buffer, view.offset),
        channel,
        row,
        group,
        place.bar or 0,
        kind,
        broadcast="".join(name for name, size, stride in axes[1:] if size > 1 and not stride),
        interleave=buffer.interleave,
    )


def _kernel(weights: View, places: Places, writer: int) -> Kernel:
    place, streams = places[weights.buffer], weights.shape[0]
    size = weights.buffer.rows // streams * (place.pitch or weights.buffer.pitch())
    return Kernel(
        spans=tuple((place.base + core * size, size) for core in range(streams)),
        cores=1 << (streams - 1).bit_length(),
        block_channels=weights.buffer.interleave,
        has_weights=True,
        bar=place.bar,
        writer=writer,
    )
