"""Sizes each task's tiles, finds its staging areas in L2, and marks what it must wait for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from ...hdl.config import GRANULE_BYTES, Config
from ...hdl.registers import Placement
from ..assembly.tasks import NeuralTask, Task, ring_bytes, stage, staging_bytes
from ..cost import Work, cycles
from .schedule import Places, Schedule, ScheduledTask, Turn
from .views import Buffer, View

__all__ = ["rings", "rooms", "stage_all"]

_GOOD_ENOUGH = 1.03  # times the cycles of the best tiles, if that leaves L2 to resident tensors
_MOST_RESERVED = 1 / 4  # of L2, for one source


def _costs(works: Sequence[Work], tallest: int, config: Config) -> dict[int, float]:
    """The cycles of a turn for some heights of its tiles, from the tallest down."""
    heights = [tallest, *(1 << n for n in reversed(range((tallest - 1).bit_length())))]
    return {
        height: cycles(tuple(work._replace(tile_height=height) for work in works), config)
        for height in heights
    }


@lru_cache(maxsize=1 << 12)
def _modest_height(works: tuple[Work, ...], config: Config) -> int:
    costs = _costs(works, works[0].output.height, config)
    good = _GOOD_ENOUGH * min(costs.values())
    return min(height for height, cost in costs.items() if cost <= good)


def rooms(turn: Turn, config: Config) -> list[list[int]]:
    """The L2 that resident buffers must leave to each source, for its task to run well."""
    works = [
        task.work.placed(*[Placement.DMA] * len(task.sources), Placement.RESIDENT) for task in turn
    ]
    if len(turn) > 1:
        link = turn[0].result.buffer
        taken = (Placement.CHAINED if v.buffer is link else Placement.DMA for v in turn[1].sources)
        works[1] = works[1].placed(*taken, Placement.RESIDENT)
    height, most = _modest_height(tuple(works), config), int(config.l2_bytes * _MOST_RESERVED)
    return [
        [
            max(min(wanted, most), least)
            for wanted, least in zip(
                ring_bytes(task.unplaced, height, task.output.width),
                ring_bytes(task.unplaced),
                strict=True,
            )
        ]
        for task in turn
    ]


def stage_all(schedule: Schedule) -> Schedule:
    """Stages the tasks below each turn's ceiling."""
    places, ceilings = schedule.places, schedule.ceilings
    tasks: list[Task] = []
    writers: dict[Buffer, int] = {}
    hazards, previous = _Hazards(places), range(0)
    for index, turn in enumerate(schedule.turns()):
        placed = [t.task(places, writers[t.weights.buffer] if t.weights else 0) for t in turn]
        staged = _stage(placed, ceilings[index], schedule.config)
        size = max((area.stop for task in staged for area in rings(task)), default=0)
        # Clear of the areas of the turn before, the sources can load while that still runs.
        clear = (
            previous.start < size <= min(ceilings[index - 1 : index + 1]) - previous.stop
            if index
            else False
        )
        base = previous.stop if clear else 0
        previous = range(base, base + size)
        for scheduled, task in zip(turn, staged, strict=True):
            writers[scheduled.result.buffer] = len(tasks)
            tasks.append(hazards.marked(scheduled, _moved(task, base)))
    return replace(schedule, staged=tasks)


def _stage(tasks: list[Task], limit: int, config: Config) -> list[Task]:
    """In the fastest tiles that fit. A chained pair divides the room, and has one height."""
    borders = [0, limit]
    if len(tasks) > 1:
        least = [staging_bytes(task) for task in tasks]
        wanted = [staging_bytes(task, 1 << 3, task.output.width) for task in tasks]
        borders.insert(
            1, least[0] + (limit - sum(least)) * wanted[0] // sum(wanted) & -GRANULE_BYTES
        )
    areas = list(zip(tasks, borders, borders[1:], strict=False))
    staged = [stage(*area) for area in areas]
    tallest = height = min(task.tile_height for task in staged)
    if tallest > 1 and any(any(rings(task)) for task in staged):
        costs = _costs([Work.of_task(task) for task in staged], tallest, config)
        height = min(costs, key=costs.__getitem__)
    return [
        _kept(task if task.tile_height == height else stage(*area, tile_height=height))
        for task, area in zip(staged, areas, strict=True)
    ]


def _kept(task: Task) -> Task:
    """A source that repeats along the rows would be loaded for each of them, unless it is kept."""
    sources: dict = {
        name: replace(source, placement=Placement.KEPT)
        for name, source in task.sources().items()
        if source.placement == Placement.DMA and "h" in source.broadcast and source.staging
        if "w" in source.broadcast or source.staging.channel >= 2 * task.input.width
    }
    if not sources or task.groups > 1 or task.output.height == 1 or Work.of_task(task).reduces:
        return task
    return replace(task, **sources)


def rings(task: Task) -> Iterator[range]:
    """The task's staging areas."""
    (kh, _), (sy, _), _ = task.window
    rows = min(task.input.height, (task.tile_height - 1) * sy + kh)
    for source in task.sources().values():
        if ring := source.staging:
            yield range(ring.base, ring.base + ring.row * (1 if "h" in source.broadcast else rows))


def _moved(task: Task, distance: int) -> Task:
    sources: dict = {
        name: replace(source, staging=source.staging._replace(base=source.staging.base + distance))
        for name, source in task.sources().items()
        if source.staging and distance
    }
    return replace(task, **sources) if sources else task


class _Hazards:
    """Sets the dependency bits in the pattern of Apple's programs.

    The first task to read from DRAM what another has written there waits for all earlier writes.
    An alias bit marks the first use of L2 that an engine's latest task has read or written.
    """

    def __init__(self, places: Places) -> None:
        self._places = places
        self._unsettled: set[Buffer] = set()
        everything = [range(1 << 32)]  # whatever the job before has left running
        self._latest = {
            f"Alias{engine}{side}": everything
            for engine in ("Conv", "Planar")
            for side in ("Src", "Rslt")
        }

    def marked(self, scheduled: ScheduledTask, task: Task) -> Task:
        waits = any(view.buffer.root in self._unsettled for view in scheduled.sources)
        if waits:
            self._unsettled.clear()
        if task.result.placement == Placement.DMA:
            self._unsettled.add(scheduled.result.buffer.root)

        read, written = self._resident(*scheduled.sources), self._resident(scheduled.result)
        aliases = set()
        for name, areas in self._latest.items():
            sources = [*rings(task), *(read if name.endswith("Rslt") else ())]
            for register, mine in (("SourceCfg", sources), ("ResultCfg", written)):
                if any(a.start < b.stop and b.start < a.stop for a in areas for b in mine):
                    aliases.add(f"{register}.{name}")
                    self._latest[name] = []
        engine = "Conv" if isinstance(task, NeuralTask) else "Planar"
        self._latest |= {f"Alias{engine}Src": read, f"Alias{engine}Rslt": written}
        return replace(task, loads_ahead=not waits, aliases=frozenset(aliases))

    def _resident(self, *views: View) -> list[range]:
        placed = ((view.buffer, self._places[view.buffer]) for view in views)
        return [
            range(p.base, p.base + b.rows * p.pitch) for b, p in placed if p.bar is None and p.pitch
        ]
