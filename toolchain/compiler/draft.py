"""A task whose tensors are still views, and how it gets its addresses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...hdl.registers import Placement, field
from ..assembly.tasks import NeuralTask, Operand, Shape, Task
from ..formats.kernel import FORMATS, Kernel
from ..network import Node
from .views import Buffer, View

__all__ = [
    "CHAINED",
    "MAX_CHANNELS",
    "MAX_EXTENT",
    "MAX_GROUPS",
    "MAX_TAPS",
    "Draft",
    "Label",
    "Place",
    "Places",
]

MAX_GROUPS = field("Common.GroupConvCfg.NumGroups").maximum
MAX_CHANNELS = field("Common.Cin.Cin").maximum
MAX_EXTENT = field("Common.InDim.Win").maximum
MAX_TAPS = field("Common.ConvCfg.Kw").maximum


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


@dataclass(frozen=True, eq=False)
class Draft:
    """`make` is the task's class with its settings bound. The views are [group][C][H][W].

    A result whose inner axis is not W is stored transposed. `weights` is [core][...]: coefficients
    that earlier tasks write, one stream for each core.
    """

    label: Label
    make: Callable[..., Task]
    sources: tuple[View, ...]
    result: View
    output: Shape  # ahead of any reduction, and in steps if there are output phases
    weights: View | None = None
    pointwise: bool = False  # each result needs only the sources' elements at its own position

    def reads(self) -> list[View]:
        return [*self.sources, self.weights] if self.weights else [*self.sources]

    @property
    def transposes(self) -> bool:
        return self.result.inner == 1 or (self.result.shape[3] > 1 and self.result.inner != 3)

    @cached_property
    def blank(self) -> Task:
        """The task as if all of its tensors lay in DRAM."""
        return self.task(Places())

    def task(self, places: Places, writer: int | None = None) -> Task:
        """The task, not yet staged. `writer` is the number of the one that writes `weights`."""
        first, *others = (_operand(view, places) for view in self.sources)
        stored = self.result.transpose([0, 3, 2, 1]) if self.transposes else self.result
        task = self.make(
            source=first,
            **({"second": others[0]} if others else {}),
            result=_operand(stored, places),
            groups=self.result.shape[0],
            input=Shape(*self.sources[0].shape[1:]),
            output=self.output,
            transpose=self.transposes,
        )
        if self.weights and isinstance(task, NeuralTask):
            return replace(task, kernel=_kernel(self.weights, places, writer))
        return task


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


def _kernel(weights: View, places: Places, writer: int | None) -> Kernel:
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
