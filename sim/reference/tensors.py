"""Where a task's sources and its result lie."""

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import Placement
from .elements import STORED_AS, Numbers, to_numbers
from .memory import Memory, View
from .task import Source, Task

__all__ = ["Tensors"]


class Tensors:
    """Reads and writes the tensors of one task."""

    def __init__(self, task: Task, dram: Memory, l2: Memory) -> None:
        self._task, self._dram, self._l2 = task, dram, l2

    def read(self, source: Source) -> Numbers:
        """The elements that the task needs. A broadcast axis has length 1."""
        task = self._task
        extents = min(task.in_channels, task.channels_read), task.rows.used, task.columns.used
        shape = (1 if pinned else n for n, pinned in zip(extents, source.broadcast, strict=True))
        if source.placement == Placement.DMA:
            view = self._in_dram(f"TileDMASrc.{source.prefix}", source.bar)
        else:
            view = self._in_l2(source.l2_prefix, source.l2_prefix)
        return to_numbers(view.read((task.groups, *shape), STORED_AS[task.in_format]))

    def read_biases_and_scales(self) -> tuple[Numbers, Numbers]:
        """The two rows of a per-channel scale and bias, shaped to broadcast over the result."""
        task = self._task
        shape = task.groups, 1, 2, min(task.in_channels, task.out_channels)
        rows = to_numbers(self._in_l2("Src2", "Src2").read(shape, STORED_AS[task.in_format]))
        rows = np.pad(rows, [(0, 0)] * 3 + [(0, task.out_channels - shape[-1])])
        return rows[:, 0, 0, :, None, None], rows[:, 0, 1, :, None, None]

    def write(self, result: NDArray[np.generic]) -> None:
        task = self._task
        if task.result_placement == Placement.DMA:
            view = self._in_dram("TileDMADst.", task.bar("Bars.WBase", "Bars.WBE"))
        else:
            view = self._in_l2("Result", "ConvResult")
        view.write(result.swapaxes(1, 3) if task.transposed else result)

    def _in_dram(self, prefix: str, bar: int) -> View:
        strides = (self._task[f"{prefix}{axis}Stride.Stride"] for axis in ("Group", "Plane", "Row"))
        return View(self._dram, bar + self._task[f"{prefix}BaseAddr.Addr"], tuple(strides))

    def _in_l2(self, base: str, prefix: str) -> View:
        axes = "Group", "Channel", "Row"
        strides = (self._task[f"L2.{prefix}{axis}Stride.Stride"] for axis in axes)
        return View(self._l2, self._task[f"L2.{base}Base.Addr"], tuple(strides))
