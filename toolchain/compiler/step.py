"""A task whose tensors are still views, and how it gets its addresses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...hdl.registers import Placement, field
from ..assembly.tasks import NeuralTask, Operand, Shape, Task
from ..formats.kernel import Kernel
from .layout import Buffer, View

__all__ = ["MAX_CHANNELS", "MAX_EXTENT", "MAX_GROUPS", "MAX_TAPS", "Place", "Step"]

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
        return rows * self.pitch + 2 * columns


_SOMEWHERE_IN_DRAM = Place(0, 0, 0)


@dataclass(frozen=True)
class Step:
    """`make` is the task's class with its settings bound. The views are [group][C][H][W].

    `weights` is [core][...]: coefficients that earlier steps write, one stream for each core.
    """

    layer: int
    make: Callable[..., Task]
    sources: tuple[View, ...]
    result: View
    output: Shape  # ahead of any reduction or transpose
    weights: View | None = None

    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in (*self.sources, self.weights, self.result) if view]

    def task(self, places: Mapping[Buffer, Place], writer: int | None = None) -> Task:
        """The task, not yet staged. A buffer that has no place yet counts as lying in DRAM."""
        first, *others = (_operand(view, places) for view in self.sources)
        task = self.make(
            source=first,
            **({"second": others[0]} if others else {}),
            result=_operand(self.result, places),
            groups=self.result.shape[0],
            input=Shape(*self.sources[0].shape[1:]),
            output=self.output,
        )
        if self.weights and isinstance(task, NeuralTask):
            return replace(task, kernel=_kernel(self.weights, places, writer))
        return task


def _operand(view: View, places: Mapping[Buffer, Place]) -> Operand:
    place = places.get(view.buffer, _SOMEWHERE_IN_DRAM)
    axes = list(zip("gchw", view.shape, view.strides, strict=True))
    # An axis that is never stepped still gets a whole row: a smaller stride hangs the silicon.
    group, channel, row, _ = (
        place.distance(view.buffer, stride) if size > 1 and (stride or name == "g") else place.pitch
        for name, size, stride in axes
    )
    return Operand(
        Placement.RESIDENT if place.bar is None else Placement.DMA,
        place.base + place.distance(view.buffer, view.offset),
        channel,
        row,
        group,
        place.bar or 0,
        broadcast="".join(name for name, size, stride in axes[1:] if size > 1 and not stride),
    )


def _kernel(weights: View, places: Mapping[Buffer, Place], writer: int | None) -> Kernel:
    place, streams = places.get(weights.buffer, _SOMEWHERE_IN_DRAM), weights.shape[0]
    size = weights.buffer.rows // streams * place.pitch
    return Kernel(
        spans=tuple((place.base + core * size, size) for core in range(streams)),
        cores=1 << (streams - 1).bit_length(),
        has_weights=True,
        bar=place.bar,
        writer=writer,
    )
