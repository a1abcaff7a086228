"""Pass 4: gives every buffer an address, in L2 while it fits, and sizes the tiles."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, Config
from ...hdl.errors import InputError
from ..assembly.tasks import NeuralTask, Task, align, stage, staging_bytes
from ..formats.program import KERNEL_BAR
from ..formats.tensor import BAR_COUNT, SCRATCH_BAR
from .layout import Buffer
from .schedule import Schedule
from .step import Place

__all__ = ["Allocation", "allocate"]

_FIRST_PORT_BAR = SCRATCH_BAR + 1
_ROOMY_TILE_HEIGHT = 8


@dataclass
class Allocation:
    places: dict[Buffer, Place] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    scratch_bytes: int = 0


class _Heap:
    """First fit. Offsets count from whichever end of the memory the caller likes."""

    def __init__(self) -> None:
        self.blocks: dict[Buffer, range] = {}

    def find(self, size: int) -> range:
        start = 0
        for block in sorted(self.blocks.values(), key=lambda block: block.start):
            if start + size <= block.start:
                break
            start = block.stop
        return range(start, start + size)

    @property
    def end(self) -> int:
        return max((block.stop for block in self.blocks.values()), default=0)


def _pitch(buffer: Buffer, step: int = LINE_BYTES) -> int:
    return align(2 * buffer.shape[-1], step)


def allocate(schedule: Schedule, observed: Collection[Buffer] = ()) -> Allocation:
    """Resident buffers fill L2 from the top, and each task stages its sources below them.

    An `observed` buffer goes to DRAM and is never overwritten, so that the host can read it.
    """
    config, steps = schedule.config, schedule.steps
    last_use = {buffer: index for index, step in enumerate(steps) for buffer in step.buffers()}
    places = _fixed_places(schedule, last_use)
    allocation, l2, scratch = Allocation(places), _Heap(), _Heap()
    writers: dict[Buffer, int] = {}

    def keep_in_l2(buffer: Buffer, first: int) -> bool:
        if buffer in observed or (buffer.coefficients and not config.l2_to_kmem):
            return False
        pitch = _pitch(buffer, LINE_BYTES if buffer.coefficients else GRANULE_BYTES)
        block = l2.find(align(buffer.rows * pitch, LINE_BYTES))
        places[buffer] = place = Place(None, config.l2_bytes - block.stop, pitch)
        life = steps[first : last_use[buffer] + 1]
        if place.base <= 0 or any(_room(step.task(places), config) > place.base for step in life):
            return False
        l2.blocks[buffer] = block
        return True

    for index, step in enumerate(steps):
        buffer = step.result.buffer
        if buffer not in places and not keep_in_l2(buffer, index):
            scratch.blocks[buffer] = block = scratch.find(buffer.rows * _pitch(buffer))
            places[buffer] = Place(SCRATCH_BAR, block.start, _pitch(buffer))
            allocation.scratch_bytes = max(allocation.scratch_bytes, block.stop)
        task = step.task(places, writers[step.weights.buffer] if step.weights else None)
        allocation.tasks.append(stage(task, 0, config.l2_bytes - l2.end))
        writers[buffer] = index
        for used in step.buffers():
            if last_use[used] == index and used not in observed:
                l2.blocks.pop(used, None)
                scratch.blocks.pop(used, None)
    return allocation


def _fixed_places(schedule: Schedule, used: Collection[Buffer]) -> dict[Buffer, Place]:
    """A BAR for each output and then each input, as `.anec` has it, and the constants in a row."""
    ports = [*schedule.boundary.outputs, *schedule.boundary.inputs]
    if len(ports) > (limit := BAR_COUNT - _FIRST_PORT_BAR):
        raise InputError(f"{len(ports)} inputs and outputs pass the limit of {limit}")
    places = {port: Place(bar, 0, _pitch(port)) for bar, port in enumerate(ports, _FIRST_PORT_BAR)}
    base = 0
    for buffer in used:
        if buffer.data is not None:
            places[buffer] = Place(KERNEL_BAR, base, _pitch(buffer))
            base += buffer.rows * _pitch(buffer)
    return places


def _room(task: Task, config: Config) -> int:
    """The staging that resident buffers must leave to a task, for it to run well."""
    _, height, width = task.output
    spans = task.kernel.spans if isinstance(task, NeuralTask) else ()
    if any(size > config.kmem_bytes for _, size in spans):  # fetched again for each tile
        wanted = min(staging_bytes(task, height, width), config.l2_bytes // 2)
    else:
        wanted = min(staging_bytes(task, _ROOMY_TILE_HEIGHT, width), config.l2_bytes // 16)
    return max(wanted, staging_bytes(task))
