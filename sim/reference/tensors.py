"""Where a task's sources and its result lie."""

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import Placement, TaskType
from .elements import STORED_AS, Numbers, to_numbers
from .memory import Memory, View
from .task import BY_DMA, BoundTask, SourceRegisters

__all__ = ["Tensors", "l2_strides"]


def l2_strides(task: BoundTask, prefix: str) -> tuple[int, ...]:
    axes = "Group", "Depth", "Channel", "Row"
    return tuple(task[f"L2.{prefix}{axis}Stride.Stride"] for axis in axes)


class Tensors:
    """Reads and writes the tensors of one task, by group, slice, channel, row and column."""

    def __init__(self, task: BoundTask, dram: Memory, l2: Memory) -> None:
        self._task, self._dram, self._l2 = task, dram, l2

    def read(self, source: SourceRegisters) -> Numbers:
        """At least the elements that the task needs. A broadcast axis has length 1."""
        in_l2 = self._in_l2(source.l2_prefix, source.l2_prefix, source.transposed)
        view = in_l2
        if source.placement in BY_DMA:
            view = self._in_dram("TileDMASrc", source.prefix, source.bar, transposed=False)
        kept = source.placement == Placement.KEPT
        elements = view.read(
            source.shape if kept else self._needed(source), STORED_AS[source.format]
        )
        if kept:
            in_l2.write(elements)
        return to_numbers(elements)

    def write(self, result: NDArray[np.generic]) -> None:
        task = self._task
        if task.result_placement in BY_DMA:
            bar = task.bar("Bars.WBase", "Bars.WBE")
            self._in_dram("TileDMADst", "", bar, transposed=task.transposed).write(result)
        if task.result_placement != Placement.DMA:
            self._in_l2("Result", "ConvResult", task.transposed).write(result)

    def _needed(self, source: SourceRegisters) -> tuple[int, ...]:
        task = self._task
        if task.type == TaskType.SCALE_BIAS and source is task.second_source:
            return source.shape
        # Even a window that lies wholly in the padding may repeat the first row or column.
        used = task.channels_read, max(task.rows.used, 1), max(task.columns.used, 1)
        return *source.shape[:2], *map(min, source.shape[2:], used)

    def _in_dram(self, block: str, prefix: str, bar: int, *, transposed: bool) -> View:
        task, axes = self._task, ("Group", "Depth", "Plane", "Row")
        strides = tuple(task[f"{block}.{prefix}{axis}Stride.Stride"] for axis in axes)
        base = f"{block}.{prefix}BaseAddr.Addr"
        return View(
            self._dram.blaming(base),
            bar + task[base],
            strides,
            task[f"{block}.Fmt.Interleave"],
            transposed,
        )

    def _in_l2(self, base: str, prefix: str, transposed: bool) -> View:
        address = self._task[f"L2.{base}Base.Addr"]
        return View(self._l2, address, l2_strides(self._task, prefix), transposed=transposed)
