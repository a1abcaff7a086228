"""Places a random job's tensors in DRAM and L2, with guard bytes around every one."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ...hdl.config import GRANULE_BYTES, LINE_BYTES
from ...hdl.registers import Format, Placement
from ...toolchain.assembly.tasks import Operand, Shape, Staging, Task, align
from .dice import DTYPES, Dice

__all__ = ["FILL_STAGING", "Layout", "NoRoom", "Region"]

FILL_STAGING = 2 * LINE_BYTES  # the start of L2 belongs to the task that fills the rest
_BARS = (3, 4, 17, 31)
_STRIP_COLUMNS = 16
_ORDERS = list(itertools.permutations(("row", "channel", "group")))


class NoRoom(Exception):
    """L2 is too full for the task just drawn."""


@dataclass(frozen=True)
class Region:
    bar: int | None  # None is L2
    start: int
    end: int
    writer: int | None = None  # the task whose result it is
    staging: bool = False  # undefined after the job


class Layout:
    """Memory starts as noise. Results never share a region, so each can be checked at the end."""

    def __init__(self, dice: Dice, l2_bytes: int) -> None:
        self._dice, self._l2_bytes = dice, l2_bytes
        self.regions = [Region(None, 0, FILL_STAGING, staging=True)]
        self._contents: list[tuple[Operand, np.ndarray]] = []

    def checkpoint(self) -> tuple[int, int]:
        return len(self.regions), len(self._contents)

    def roll_back(self, checkpoint: tuple[int, int]) -> None:
        del self.regions[checkpoint[0] :], self._contents[checkpoint[1] :]

    def end(self, bar: int | None) -> int:
        return max((region.end for region in self.regions if region.bar == bar), default=0)

    def tensor(
        self, groups: int, shape: Shape, format: Format, writer: int | None = None
    ) -> Operand:
        """Room for a tensor, in DRAM or L2, with its axes in any order and gaps between them."""
        packed = groups * shape.channels * shape.height * align(2 * shape.width, GRANULE_BYTES)
        resident = packed < self._l2_free() // 3 and self._dice.one_in(2)
        step = GRANULE_BYTES if resident else LINE_BYTES
        extents = {"row": shape.height, "channel": shape.channels, "group": groups}
        size, strides = align(shape.width * DTYPES[format].itemsize, step), {}
        for axis in self._dice.pick(_ORDERS) if self._dice.one_in(3) else _ORDERS[0]:
            strides[axis] = size + step * self._dice.pick([0, 0, 0, 1, 3])
            size = strides[axis] * extents[axis]
        row, channel, group = (strides[axis] for axis in extents)
        block = self.block(size, resident, writer)
        return replace(block, format=format, row=row, channel=channel, group=group)

    def block(self, size: int, resident: bool, writer: int | None = None) -> Operand:
        """Room for `size` bytes."""
        bar = None if resident else self._dice.pick(_BARS)
        placement = Placement.RESIDENT if resident else Placement.DMA
        return Operand(placement, self._allocate(bar, size, writer), bar=bar or 0)

    def preload(self, operand: Operand, elements: np.ndarray) -> None:
        """Put `elements[group, channel, row, column]` in place before the job."""
        self._contents.append((operand, elements))

    def stage(self, task: Task, source: Operand) -> Operand:
        """`source` with a ring for whole rows or for strips, often with no byte to spare."""
        if source.placement == Placement.RESIDENT:
            return source
        (taps_y, taps_x), (stride_y, stride_x), (_, padding) = task.window
        channels, height, width = task.input
        slots = min(height, (min(task.tile_height, task.output.height) - 1) * stride_y + taps_y)
        slots, width = (
            1 if "h" in source.broadcast else slots,
            1 if "w" in source.broadcast else width,
        )
        if self._dice.one_in(2):
            strip = _STRIP_COLUMNS * self._dice.pick([1, 1, 2, 3, 5, 9]) * stride_x
            margins = align(padding, _STRIP_COLUMNS) + max(0, taps_x - stride_x - padding)
            width = min(width, strip + margins)
        run = align(width * DTYPES[source.format].itemsize, GRANULE_BYTES)
        run += GRANULE_BYTES * self._dice.pick([0, 0, 0, 1])
        strides = (run * slots, run) if self._dice.one_in(3) else (run, run * channels)
        base = self._allocate(None, run * slots * channels, None, staging=True)
        return replace(source, staging=Staging(base, *strides))

    def image(self, bar: int | None, size: int) -> np.ndarray:
        """The first `size` bytes behind a BAR, or of L2, before the job."""
        image = self._dice.noise(size)
        for operand, elements in self._contents:
            if bar == (None if operand.placement == Placement.RESIDENT else operand.bar):
                strides = operand.group, operand.channel, operand.row, elements.itemsize
                place = np.ndarray(
                    elements.shape, elements.dtype, image.data, operand.base, strides
                )
                place[...] = elements
        return image

    def _l2_free(self) -> int:
        return self._l2_bytes - self.end(None)

    def _allocate(
        self, bar: int | None, size: int, writer: int | None, staging: bool = False
    ) -> int:
        step = GRANULE_BYTES if bar is None else LINE_BYTES
        start = self.end(bar) + step * self._dice.pick([1, 1, 2, 5])
        if bar is None and start + size + GRANULE_BYTES > self._l2_bytes:
            raise NoRoom
        self.regions.append(Region(bar, start, start + size, writer, staging))
        return start
