"""Gives every intermediate buffer an address, in L2 if it is worth the room.

1. A pointwise result takes over the memory of a source that dies with it.
2. The buffers that save the most cycles fill L2 from the top, and the rest go to scratch.
3. The bottom is left for staging the sources that come from DRAM or from a chained task.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ...hdl.registers import Placement
from ..assembly.tasks import align
from ..cost import cycles
from ..formats.tensor import SCRATCH_BAR
from .schedule import Place, Places, Schedule, ScheduledTask, Turn
from .staging import rooms
from .views import Buffer

__all__ = ["allocate"]

_SHORT_LIFE = 32  # turns
_TRAFFIC_WEIGHT = 1 / 64  # cycles for an element, whose trip costs energy even if it is hidden


@dataclass(eq=False)
class _Life:
    """A buffer is in use from turn `first` to turn `last`."""

    buffer: Buffer
    first: int
    last: int
    worth: float = 0  # the cycles that it saves in L2
    staging: Counter[int] = field(default_factory=Counter)  # by turn, if it lies in DRAM


Lineage = list[_Life]  # buffers of one size, each of which can overwrite the one before it


class _Memory:
    """First fit among blocks that live at the same time. Offsets count from either end."""

    def __init__(self, capacity: int) -> None:
        self._blocks = np.zeros((4, capacity), np.int64)
        self._count = 0

    def find(self, lineage: Lineage, size: int) -> int:
        first, last, start, stop = self._blocks[:, : self._count]
        live = np.flatnonzero((first <= lineage[-1].last) & (last >= lineage[0].first))
        live = live[np.argsort(start[live])]
        candidates = np.maximum.accumulate(np.append(0, stop[live]))
        return int(candidates[np.append(start[live] - candidates[:-1] >= size, True).argmax()])

    def take(self, lineage: Lineage, start: int, size: int) -> None:
        self._blocks[:, self._count] = lineage[0].first, lineage[-1].last, start, start + size
        self._count += 1


class _L2:
    """Resident buffers, and below them the `reserved` staging of each turn."""

    def __init__(self, reserved: np.ndarray, places: Places, config: Config, buffers: int) -> None:
        self.ceilings = np.full(len(reserved), config.l2_bytes)  # the lowest resident address
        self._reserved, self._places, self._size = reserved, places, config.l2_bytes
        self._memory = _Memory(buffers)

    def keep(self, lineage: Lineage) -> bool:
        """Places all of `lineage` at one address, if that leaves enough room for staging."""
        buffer, span = lineage[0].buffer, slice(lineage[0].first, lineage[-1].last + 1)
        pitch = buffer.pitch(LINE_BYTES if buffer.coefficients else GRANULE_BYTES)
        size = align(buffer.rows * pitch, LINE_BYTES)
        start, needed = self._memory.find(lineage, size), self._reserved[span].copy()
        for turn, room in (entry for life in lineage for entry in life.staging.items()):
            needed[turn - span.start] -= room
        if (base := self._size - start - size) < needed.max():
            return False
        self._memory.take(lineage, start, size)
        self._reserved[span], self.ceilings[span] = needed, np.minimum(self.ceilings[span], base)
        self._places.update({life.buffer: Place(None, base, pitch) for life in lineage})
        return True

    def keep_most(self, lineage: Lineage) -> None:
        """A lineage often fails only at an end, where it meets its neighbour in the network."""
        if not lineage or self.keep(lineage):
            return
        if not (len(lineage) == 1 or self.keep(lineage[1:]) or self.keep(lineage[:-1])):
            self.keep_most(lineage[: len(lineage) // 2])
            self.keep_most(lineage[len(lineage) // 2 :])


def allocate(schedule: Schedule, observed: Collection[Buffer] = ()) -> Schedule:
    """An `observed` buffer stays in DRAM, where the host can read it."""
    config, places, turns = schedule.config, Places(schedule.places), list(schedule.turns())
    lives, reserved = _lives(turns, places, config)
    for buffer in lives.keys() & observed:
        lives[buffer].last = len(turns)
    eligible = {b: life for b, life in lives.items() if b not in observed and _suits_l2(b, config)}
    l2 = _L2(reserved, places, config, len(lives))
    for lineage in sorted(_in_place(turns, eligible), key=_priority):
        l2.keep_most(lineage)
    for buffer, life in eligible.items():  # the staging that is still reserved has shrunk since
        if buffer not in places:
            l2.keep([life])

    scratch, scratch_bytes = _Memory(len(lives)), 0
    for buffer, life in lives.items():
        if buffer not in places:
            size = buffer.rows * buffer.pitch()
            scratch.take([life], start := scratch.find([life], size), size)
            places[buffer] = Place(SCRATCH_BAR, start, buffer.pitch())
            scratch_bytes = max(scratch_bytes, start + size)
    ceilings = l2.ceilings.tolist()
    return replace(schedule, places=places, scratch_bytes=scratch_bytes, ceilings=ceilings)


def _suits_l2(buffer: Buffer, config: Config) -> bool:
    return buffer.interleave == 1 and (config.l2_to_kmem or not buffer.coefficients)


def _priority(lineage: Lineage) -> tuple[int, float]:
    """A long life's worth is spread over it, so that what mostly waits leaves L2 to others."""
    turns = max(lineage[-1].last - lineage[0].first, _SHORT_LIFE)
    urgency = max(life.buffer.urgency for life in lineage)
    return -urgency, -sum(life.worth for life in lineage) / turns


def _savings(task: ScheduledTask, config: Config) -> list[float]:
    """For each source and the result, the cycles that the task loses if it alone lies in DRAM."""
    operands = range(len(task.sources) + 1)
    *spilled, resident = (
        task.work.placed(*(Placement.DMA if n == out else Placement.RESIDENT for n in operands))
        for out in (*operands, None)
    )
    least = cycles((resident,), config)
    return [cycles((work,), config) - least for work in spilled]


def _lives(
    turns: Sequence[Turn], places: Places, config: Config
) -> tuple[dict[Buffer, _Life], np.ndarray]:
    """The life of each buffer that needs a place, and the staging of each turn if none is in L2."""
    lives: dict[Buffer, _Life] = {}
    reserved = np.zeros(len(turns), np.int64)
    for index, turn in enumerate(turns):
        for task, staging in zip(turn, rooms(turn, config), strict=True):
            reserved[index] += sum(staging)
            views = (*task.sources, task.result, *task.reads()[len(task.sources) :])
            uses = zip(views, (*staging, 0, 0), (*_savings(task, config), 0), strict=False)
            for view, room, saving in uses:
                if (buffer := view.buffer.root) not in places:
                    life = lives.get(buffer) or _Life(buffer, index, index)
                    lives[buffer], life.last = life, index
                    life.worth += saving + _TRAFFIC_WEIGHT * view.size
                    life.staging[index] += room
    return lives, reserved


def _in_place(turns: Sequence[Turn], lives: dict[Buffer, _Life]) -> list[Lineage]:
    """The lives, joined wherever a result can overwrite the source that it is made from."""
    heirs: dict[Buffer, Buffer] = {}
    for index, turn in enumerate(turns):
        result = turn[-1].result
        if not (turn[-1].pointwise and result.is_whole and result.buffer in lives):
            continue
        reads = [(task, view) for task in turn for view in task.reads()]
        spoiled = {v.buffer.root for t, v in reads if not (t.pointwise and v.lies_like(result))}
        dying = [
            view.buffer
            for _, view in reads
            if view.buffer in lives and view.buffer not in spoiled and view.is_whole
            if view.buffer.element_bytes == result.buffer.element_bytes
            if lives[view.buffer].last == index == lives[result.buffer].first
        ]
        if dying and not result.buffer.coefficients:
            heirs[min(dying, key=lambda buffer: lives[buffer].first)] = result.buffer
    lineages: dict[Buffer, Lineage] = {}  # by the buffer that is next to join
    for buffer, life in lives.items():
        lineage = lineages[heirs.get(buffer, buffer)] = lineages.pop(buffer, [])
        lineage.append(life)
    return list(lineages.values())
