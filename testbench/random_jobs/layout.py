"""Places a random job's tensors in DRAM and L2, with guard bytes around every one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...hdl.config import GRANULE_BYTES, LINE_BYTES
from ...hdl.registers import Format, Placement
from ...toolchain.assembly.tasks import Operand, Shape, Staging, Task, align
from .dice import DTYPES, Dice
from .geometry import Extents, reduces, source_extents, window_taps

__all__ = ["FILL_STAGING", "Layout", "NoRoom", "Placed", "Region"]

FILL_STAGING = 2 * LINE_BYTES  # the start of L2 belongs to the task that fills the rest
_BARS = (3, 4, 17, 31)
_AXES = ("row", "channel", "depth", "group")


class NoRoom(Exception):
    """L2 is too full for the task just drawn."""


@dataclass(frozen=True)
class Placed:
    """A tensor in DRAM or in L2, with its extents as it is stored."""

    operand: Operand
    extents: Extents

    @property
    def bar(self) -> int | None:
        return None if self.operand.placement == Placement.RESIDENT else self.operand.bar

    def offsets(self) -> np.ndarray:
        """The address of each element, by group, slice, channel, row and column."""
        at, (groups, shape, depth) = self.operand, self.extents
        g, z, c, y, x = np.ogrid[tuple(map(slice, (groups, depth, *shape)))]
        plane, place = np.divmod(c, at.interleave)
        column = (x * at.interleave + place) * DTYPES[at.format].itemsize
        return at.base + g * at.group + z * at.depth + plane * at.channel + y * at.row + column


@dataclass(frozen=True)
class Region:
    bar: int | None  # None is L2
    start: int
    end: int
    writer: int | None = None  # the task that leaves a tensor here
    staging: bool = False  # undefined after the job
    tensor: Placed | None = None


class Layout:
    """Memory starts as noise. Results never share a region, so each can be checked at the end."""

    def __init__(self, dice: Dice, l2_bytes: int) -> None:
        self._dice, self._l2_bytes = dice, l2_bytes
        self.regions = [Region(None, 0, FILL_STAGING, staging=True)]
        self._contents: list[tuple[Placed, np.ndarray]] = []
        self._committed = 1, 0

    def commit(self) -> None:
        """Closes a task or a pair. Later ones may stage their sources over its sources."""
        self._committed = len(self.regions), len(self._contents)

    def roll_back(self) -> None:
        del self.regions[self._committed[0] :], self._contents[self._committed[1] :]

    def end(self, bar: int | None) -> int:
        return max((region.end for region in self.regions if region.bar == bar), default=0)

    def fits_l2(self, extents: Extents) -> bool:
        groups, (channels, height, width), depth = extents
        size = groups * depth * channels * height * align(2 * width, GRANULE_BYTES)
        return size < (self._l2_bytes - self.end(None)) // 3

    def tensor(
        self,
        extents: Extents,
        format: Format,
        *,
        resident: bool,
        interleave: int = 1,
        writer: int | None = None,
    ) -> Placed:
        """Room for a tensor, with its axes in any order and gaps between them."""
        dice, (groups, (channels, height, width), depth) = self._dice, extents
        step, interleave = (GRANULE_BYTES, 1) if resident else (LINE_BYTES, interleave)
        counts = dict(zip(_AXES, (height, -(-channels // interleave), depth, groups), strict=True))
        size = align(width * interleave * DTYPES[format].itemsize, step)
        strides: dict[str, Any] = {}
        for axis in dice.shuffled(_AXES) if dice.one_in(3) else _AXES:
            strides[axis] = size + step * dice.pick([0, 0, 0, 1, 3])
            size = strides[axis] * counts[axis]
        block = self.block(size, resident, writer)
        placed = Placed(replace(block, format=format, interleave=interleave, **strides), extents)
        self.regions[-1] = replace(self.regions[-1], tensor=placed)
        return placed

    def block(self, size: int, resident: bool, writer: int | None = None) -> Operand:
        """Room for `size` bytes."""
        bar = None if resident else self._dice.pick(_BARS)
        placement = Placement.RESIDENT if resident else Placement.DMA
        return Operand(placement, self._allocate(bar, size, writer), bar=bar or 0)

    def preload(self, placed: Placed, elements: np.ndarray | None = None) -> None:
        """Puts `elements`, or random ones, in place before the job."""
        if elements is None:
            groups, shape, depth = placed.extents
            elements = self._dice.array((groups, depth, *shape), placed.operand.format)
        self._contents.append((placed, elements))

    def preload_bytes(self, data: np.ndarray) -> Operand:
        """Puts bytes in DRAM before the job."""
        operand = replace(self.block(data.size, resident=False), format=Format.UINT8)
        self.preload(Placed(operand, Extents(1, Shape(1, 1, data.size))), data)
        return operand

    def overwrite(self, source: Operand, writer: int) -> Placed | None:
        """Makes a resident source of the open task its result too, unless a task wrote it."""
        for index, region in enumerate(self.regions):
            if region.tensor and region.tensor.operand == source and region.writer is None:
                self.regions[index] = replace(region, writer=writer)
                return region.tensor
        return None

    def stage(self, task: Task, source: Operand) -> Operand:
        """`source` with a ring for whole rows or for strips, often with no byte to spare."""
        dice, size = self._dice, DTYPES[source.format].itemsize
        (taps_y, taps_x), (_, (stride_y, stride_x), (_, padding)) = window_taps(task), task.window
        channels, height, width = source_extents(task, source).shape
        channels = 1 if reduces(task) else channels
        slots = min(height, (min(task.tile_height, task.output.height) - 1) * stride_y + taps_y)
        if dice.one_in(2):
            granule = GRANULE_BYTES // size
            strip = granule * dice.pick([1, 1, 2, 2, 3, 4, 10, 18]) * stride_x
            margins = align(padding, granule) + max(0, taps_x - stride_x - padding)
            width = min(width, strip + margins)
        run = align(width * size, GRANULE_BYTES) + GRANULE_BYTES * dice.pick([0, 0, 0, 1])
        strides = (run * slots, run) if dice.one_in(3) else (run, run * channels)
        return replace(source, staging=Staging(self._ring(run * slots * channels), *strides))

    def image(self, bar: int | None, size: int) -> np.ndarray:
        """The first `size` bytes behind a BAR, or of L2, before the job."""
        image = self._dice.noise(size)
        for placed, elements in self._contents:
            if placed.bar == bar:
                image.view(elements.dtype)[placed.offsets() // elements.itemsize] = elements
        return image

    def _ring(self, size: int) -> int:
        """A staging area: new, or over what an earlier task read, as Apple's compiler has it."""
        earlier, own = self.regions[: self._committed[0]], self.regions[self._committed[0] :]
        taken = {region.start for region in own if region.bar is None}
        spent = [
            region.start
            for region in earlier
            if (region.bar, region.writer) == (None, None)
            and region.end - region.start >= size
            and region.start not in taken
        ]
        if not spent or self._dice.one_in(3):
            return self._allocate(None, size, None, staging=True)
        start = self._dice.pick(spent[::-1])
        self.regions.append(Region(None, start, start + size, staging=True))
        return start

    def _allocate(
        self, bar: int | None, size: int, writer: int | None, staging: bool = False
    ) -> int:
        step = GRANULE_BYTES if bar is None else LINE_BYTES
        start = self.end(bar) + step * self._dice.pick([1, 1, 2, 5])
        if bar is None and start + size + GRANULE_BYTES > self._l2_bytes:
            raise NoRoom
        self.regions.append(Region(bar, start, start + size, writer, staging))
        return start
