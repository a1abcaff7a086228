"""Gives every intermediate buffer an address, in L2 if it is worth the room, and sizes the tiles.

1. A result that only the next task reads may stream into it, as a chained pair.
2. A pointwise result takes over the memory of a source that dies with it.
3. The buffers that save the most traffic fill L2 from the top, and the rest go to scratch.
4. Each task stages its sources from DRAM in what is left at the bottom.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ..assembly.tasks import NeuralTask, Task, align, staging_bytes
from ..formats.tensor import SCRATCH_BAR
from .draft import CHAINED, Draft, Place, Places
from .schedule import Schedule
from .staging import rooms, stage_all
from .views import Buffer

__all__ = ["Allocation", "allocate"]

Turn = list[Draft]  # tasks that run at once: a single one, or a chained pair


@dataclass
class Allocation:
    tasks: list[Task]
    scratch_bytes: int


@dataclass(eq=False)
class _Life:
    """Buffers that hold one piece of memory one after another, from turn `first` to `last`."""

    buffers: list[Buffer]
    first: int
    last: int
    traffic: int = 0  # elements read and written
    staging: Counter[int] = field(default_factory=Counter)  # by turn, if it lies in DRAM

    def extend(self, later: "_Life") -> None:
        self.buffers += later.buffers
        self.last = later.last
        self.traffic += later.traffic
        self.staging.update(later.staging)


class _Memory:
    """First fit among blocks that live at the same time. Offsets count from either end."""

    def __init__(self, capacity: int) -> None:
        self._blocks = np.zeros((4, capacity), np.int64)
        self._count = 0

    def find(self, life: _Life, size: int) -> int:
        first, last, start, stop = self._blocks[:, : self._count]
        live = np.flatnonzero((first <= life.last) & (last >= life.first))
        live = live[np.argsort(start[live])]
        candidates = np.maximum.accumulate(np.append(0, stop[live]))
        return int(candidates[np.append(start[live] - candidates[:-1] >= size, True).argmax()])

    def take(self, life: _Life, start: int, size: int) -> None:
        self._blocks[:, self._count] = life.first, life.last, start, start + size
        self._count += 1


def allocate(schedule: Schedule, places: Places, observed: Collection[Buffer] = ()) -> Allocation:
    """Adds to `places`. An `observed` buffer stays in DRAM, where the host can read it."""
    config = schedule.config
    turns = _chain(schedule.drafts, places, observed, config)
    lives, reserved = _lives(turns, places, config)
    for buffer in lives.keys() & observed:
        lives[buffer].last = len(turns)
    eligible = {b: life for b, life in lives.items() if b not in observed and _suits_l2(b, config)}
    l2, ceilings = _Memory(len(lives)), np.full(len(turns), config.l2_bytes)

    def keep_in_l2(life: _Life) -> None:
        buffer, span = life.buffers[0], slice(life.first, life.last + 1)
        pitch = buffer.pitch(LINE_BYTES if buffer.coefficients else GRANULE_BYTES)
        size = align(buffer.rows * pitch, LINE_BYTES)
        start, needed = l2.find(life, size), reserved[span].copy()
        for turn, room in life.staging.items():
            needed[turn - life.first] -= room
        if (base := config.l2_bytes - start - size) >= needed.max():
            l2.take(life, start, size)
            reserved[span], ceilings[span] = needed, np.minimum(ceilings[span], base)
            places.update(dict.fromkeys(life.buffers, Place(None, base, pitch)))

    for candidates in (_in_place(turns, eligible), eligible.values()):
        for life in sorted(candidates, key=_priority):
            if life.buffers[0] not in places:
                keep_in_l2(life)

    scratch, scratch_bytes = _Memory(len(lives)), 0
    for buffer, life in lives.items():
        if buffer not in places:
            size = buffer.rows * buffer.pitch()
            scratch.take(life, start := scratch.find(life, size), size)
            places[buffer] = Place(SCRATCH_BAR, start, buffer.pitch())
            scratch_bytes = max(scratch_bytes, start + size)
    return Allocation(stage_all(turns, places, ceilings.tolist(), config), scratch_bytes)


def _suits_l2(buffer: Buffer, config: Config) -> bool:
    return buffer.interleave == 1 and (config.l2_to_kmem or not buffer.coefficients)


def _priority(life: _Life) -> tuple[bool, int]:
    return not any(buffer.hot for buffer in life.buffers), -life.traffic


def _chain(
    drafts: Sequence[Draft], places: Places, observed: Collection[Buffer], config: Config
) -> list[Turn]:
    uses = Counter(view.buffer.root for draft in drafts for view in (*draft.reads(), draft.result))
    turns: list[Turn] = []
    for draft in drafts:
        if turns and len(turns[-1]) == 1:
            buffer = turns[-1][0].result.buffer
            private = uses[buffer] == 2 and not (
                buffer.fixed or buffer.within or buffer in observed
            )
            if private and _streams_into(turns[-1][0], draft, config):
                places[buffer] = CHAINED
                turns[-1].append(draft)
                continue
        turns.append([draft])
    return turns


def _streams_into(producer: Draft, consumer: Draft, config: Config) -> bool:
    """Whether two tasks can run as a chained pair, and should.

    Like Apple's compiler, we chain into a sum of two tensors only if L2 cannot hold both.
    """
    result, first, second = producer.result, producer.blank, consumer.blank
    taken = any(
        view.buffer is result.buffer and view.lies_like(result) for view in consumer.sources
    )
    if not (taken and consumer.pointwise) or producer.transposes:
        return False
    if isinstance(first, NeuralTask) == isinstance(second, NeuralTask):
        return False
    if producer.output != result.shape[1:] or result.buffer.interleave > 1:
        return False
    size = result.buffer.rows * result.buffer.pitch(GRANULE_BYTES)
    worthwhile = len(consumer.sources) == 1 or 2 * size > config.l2_bytes
    return worthwhile and staging_bytes(first) + staging_bytes(second) <= config.l2_bytes


def _lives(
    turns: Sequence[Turn], places: Places, config: Config
) -> tuple[dict[Buffer, _Life], np.ndarray]:
    """The life of each buffer that needs a place, and the staging of each turn if none is in L2."""
    lives: dict[Buffer, _Life] = {}
    reserved = np.zeros(len(turns), np.int64)
    for index, turn in enumerate(turns):
        for draft in turn:
            staging = rooms(draft.blank, config)
            reserved[index] += sum(staging)
            for view, room in zip((*draft.reads(), draft.result), (*staging, 0, 0), strict=False):
                if (buffer := view.buffer.root) not in places:
                    life = lives.setdefault(buffer, _Life([buffer], index, index))
                    life.last = index
                    life.traffic += view.distinct().size
                    life.staging[index] += room
    return lives, reserved


def _in_place(turns: Sequence[Turn], lives: dict[Buffer, _Life]) -> list[_Life]:
    """The lives, joined wherever a result can overwrite the source that it is made from."""
    heirs: dict[Buffer, Buffer] = {}
    for index, turn in enumerate(turns):
        result = turn[-1].result
        if not (turn[-1].pointwise and result.is_whole and result.buffer in lives):
            continue
        reads = [(draft, view) for draft in turn for view in draft.reads()]
        spoiled = {v.buffer.root for d, v in reads if not (d.pointwise and v.lies_like(result))}
        dying = [
            view.buffer
            for _, view in reads
            if view.buffer in lives and view.buffer not in spoiled and view.is_whole
            if lives[view.buffer].last == index == lives[result.buffer].first
        ]
        if dying and not result.buffer.coefficients:
            heirs[min(dying, key=lambda buffer: lives[buffer].first)] = result.buffer
    joined: dict[Buffer, _Life] = {}  # by the buffer that is next to join
    for buffer, life in lives.items():
        whole = joined.pop(buffer, None) or _Life([], life.first, life.last)
        whole.extend(life)
        joined[heirs.get(buffer, buffer)] = whole
    return list(joined.values())
