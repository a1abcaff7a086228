"""Drops a copy if the makers of its source can store their results in its place at less cost.

Both engines can exchange C and W as they store, so most changes of layout then take no task.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...hdl.config import Config
from ...hdl.l2.corner_turn import LINE_CHANNELS
from ...hdl.registers import Placement
from ..assembly.tasks import NeuralTask, Shape, staging_bytes
from ..cost import cycles
from .limits import MAX_GROUPS
from .schedule import Copy, Schedule, ScheduledTask
from .views import Buffer, View

__all__ = ["drop_copies"]

_MOST_STAGING = 1 / 8  # of L2, for the smallest tile of a task whose loops are exchanged


def drop_copies(schedule: Schedule, observed: Collection[Buffer] = ()) -> Schedule:
    tasks = dict(enumerate(schedule.tasks))
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    copies: dict[Copy, list[int]] = defaultdict(list)
    for number, task in tasks.items():
        for view in task.reads():
            readers[view.buffer.root].add(number)
        writers[task.result.buffer.root].append(number)
        if task.copy:
            copies[task.copy].append(number)

    for copy, numbers in copies.items():
        buffer, target = copy.source.buffer, copy.result.buffer
        if buffer.fixed or buffer.within or buffer in observed or buffer.dtype != target.dtype:
            continue
        if readers[buffer] != set(numbers) or not copy.source.is_whole:
            continue
        old = [tasks[number] for number in writers[buffer]]
        new = [moved for task in old if (moved := _redirected(task, copy, schedule.config))]
        if len(new) < len(old):
            continue
        old += [tasks[number] for number in numbers]
        if _cycles(new, schedule.config) < _cycles(old, schedule.config):
            tasks.update(zip(writers[buffer], new, strict=True))
            for number in numbers:
                del tasks[number]
            kept = (number for number in writers[target.root] if number in tasks)
            writers[target.root] = [*kept, *writers[buffer]]
    return replace(schedule, tasks=list(tasks.values()))


def _cycles(tasks: Sequence[ScheduledTask], config: Config) -> float:
    """With all that is no port or constant in L2."""
    total = 0.0
    for task in tasks:
        fixed = (view.buffer.root.fixed for view in (*task.sources, task.result))
        work = task.work.placed(*(Placement.DMA if f else Placement.RESIDENT for f in fixed))
        total += cycles((work,), config)
    return total


def _redirected(task: ScheduledTask, copy: Copy, config: Config) -> ScheduledTask | None:
    """`task`, writing to where the copy would take its result."""
    result = _carried(task.result, copy) if task.result.buffer is copy.source.buffer else None
    if result is None or not result.aligned:
        return None
    inner, (_, channels, _, width) = result.inner, result.shape
    if inner in (0, 2) and (task.pointwise or task.copy):  # its loops can go in any order
        order = [0, 2, 1, 3] if inner == 2 else [1, 0, 2, 3]
        result, sources = result.transpose(order), (v.transpose(order) for v in task.sources)
        task = replace(task, sources=(*sources,), result=result, output=Shape(*result.shape[1:]))
        roomy = staging_bytes(task.unplaced) <= _MOST_STAGING * config.l2_bytes
        if result.shape[0] > MAX_GROUPS or not roomy:
            return None
    elif inner in (0, 2) or (inner is None and channels > 1 < width):
        return None
    operation = task.operation
    if result.inner == 1 and isinstance(operation, NeuralTask) and task.pointwise:
        # A round must make enough channels to fill a line. The cores share one copy of a table.
        cores = min(config.cores, 1 << (result.shape[1] - 1).bit_length())
        spans, block = operation.kernel.spans[:1] * cores, LINE_CHANNELS // config.cores
        kernel = replace(operation.kernel, cores=cores, spans=spans, block_channels=block)
        operation = replace(operation, kernel=kernel)
    return replace(task, operation=operation, result=result)


def _carried(part: View, copy: Copy) -> View | None:
    """Where a copy puts `part` of its source, if strides can say it."""
    axes: list[tuple[int, int, int]] = []  # size and both strides, from the slowest
    both = zip(copy.source.shape, copy.source.strides, copy.result.strides, strict=True)
    for size, old, new in sorted((a for a in both if a[0] > 1), key=lambda axis: -axis[1]):
        if old < 0:
            return None
        if axes and axes[-1][1:] == (size * old, size * new):
            size *= axes.pop()[0]
        axes.append((size, old, new))

    offset, left, room = copy.result.offset, part.offset, []
    for size, old, new in axes:
        index, left = divmod(left, old)
        offset += index * new
        room.append(size - 1 - index)
    strides = [0] * len(part.shape)
    for axis, (size, stride) in enumerate(zip(part.shape, part.strides, strict=True)):
        if size > 1:
            along = next(n for n, (_, old, _) in enumerate(axes) if old <= stride)
            steps, rest = divmod(stride, axes[along][1])
            strides[axis] = steps * axes[along][2]
            room[along] -= steps * (size - 1)
            if rest or room[along] < 0:
                return None
    return View(copy.result.buffer, part.shape, tuple(strides), offset)
