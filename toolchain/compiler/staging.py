"""Finds each task its staging areas in L2, and marks what it must wait for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...hdl.config import GRANULE_BYTES, Config
from ...hdl.registers import Placement
from ..assembly.tasks import NeuralTask, Task, align, ring_bytes, stage, staging_bytes
from .draft import Draft, Places
from .views import Buffer, View

__all__ = ["rooms", "stage_all"]

_ROOMY_TILE_HEIGHT = 8
_OVERLAPPING_PIXELS = 512  # four work units


def rooms(task: Task, config: Config) -> list[int]:
    """The L2 that resident buffers must leave to each source, for the task to run well."""
    _, height, width = task.output
    spans = task.kernel.spans if isinstance(task, NeuralTask) else ()
    if any(size > config.kmem_bytes for _, size in spans):  # fetched again for each tile
        wanted, most = ring_bytes(task, height, width), config.l2_bytes // 4
    else:
        wanted, most = ring_bytes(task, _ROOMY_TILE_HEIGHT, width), config.l2_bytes // 16
    return [max(min(w, most), least) for w, least in zip(wanted, ring_bytes(task), strict=True)]


def stage_all(
    turns: Sequence[Sequence[Draft]], places: Places, ceilings: Sequence[int], config: Config
) -> list[Task]:
    """The tasks, staged below each turn's ceiling."""
    tasks: list[Task] = []
    writers: dict[Buffer, int] = {}
    hazards, previous = _Hazards(places), range(0)
    for index, turn in enumerate(turns):
        drafted = [d.task(places, writers[d.weights.buffer] if d.weights else None) for d in turn]
        staged = _stage(drafted, ceilings[index], config)
        size = max((area.stop for task in staged for area in _rings(task)), default=0)
        # Clear of the areas of the turn before, the sources can load while that still runs.
        clear = (
            previous.start < size <= min(ceilings[index - 1 : index + 1]) - previous.stop
            if index
            else False
        )
        base = previous.stop if clear else 0
        previous = range(base, base + size)
        for draft, task in zip(turn, staged, strict=True):
            writers[draft.result.buffer] = len(tasks)
            tasks.append(hazards.marked(draft, _moved(task, base)))
    return tasks


def _stage(tasks: list[Task], limit: int, config: Config) -> list[Task]:
    """A chained pair divides the room, and works in tiles of one height."""
    if len(tasks) == 1:
        staged = stage(tasks[0], 0, limit)
        if (height := _overlapping_height(staged, config)) < staged.tile_height:
            staged = stage(tasks[0], 0, limit, tile_height=height)
        return [staged]
    least, wanted = [staging_bytes(t) for t in tasks], [sum(rooms(t, config)) for t in tasks]
    border = least[0] + (limit - sum(least)) * wanted[0] // sum(wanted) & -GRANULE_BYTES
    halves = list(zip(tasks, (0, border), (border, limit), strict=True))
    height = min(stage(*half).tile_height for half in halves)
    return [stage(*half, tile_height=height) for half in halves]


def _overlapping_height(task: Task, config: Config) -> int:
    """A source loads only during a tile's first and last round, so short tiles hide more of it.

    They cost nothing if windows share no rows and KMem keeps the coefficients.
    """
    if not isinstance(task, NeuralTask) or task.source.placement != Placement.DMA:
        return task.tile_height
    sizes = [size for _, size in task.kernel.spans]
    if (
        task.unicast_inputs
        or task.window[0] != (1, 1)
        or not 0 < max(sizes, default=0) <= config.kmem_bytes
    ):
        return task.tile_height
    return align(-(-_OVERLAPPING_PIXELS // task.output.width), _ROOMY_TILE_HEIGHT)


def _rings(task: Task) -> Iterator[range]:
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

    def marked(self, draft: Draft, task: Task) -> Task:
        waits = any(view.buffer.root in self._unsettled for view in draft.sources)
        if waits:
            self._unsettled.clear()
        if task.result.placement == Placement.DMA:
            self._unsettled.add(draft.result.buffer.root)

        read, written = self._resident(*draft.sources), self._resident(draft.result)
        aliases = set()
        for name, areas in self._latest.items():
            sources = [*_rings(task), *(read if name.endswith("Rslt") else ())]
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
