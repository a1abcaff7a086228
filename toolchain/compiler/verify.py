"""Checks what each pass must leave true of a schedule. A failure is the compiler's own fault."""

from collections.abc import Iterator

from ...hdl.config import GRANULE_BYTES, LINE_BYTES
from .schedule import CHAINED, Schedule, ScheduledTask
from .staging import rings
from .views import Buffer, View

__all__ = ["ScheduleError", "verify_chains", "verify_places", "verify_staging", "verify_tasks"]


class ScheduleError(AssertionError):
    def __init__(self, task: ScheduledTask, what: str) -> None:
        super().__init__(f"the compiler made a bad schedule: a task of {task.label.layer!r} {what}")


def _inside(view: View) -> bool:
    (groups, channels, height, width), band = view.shape, view.buffer.interleave
    shape = groups, channels // band, height, width * band
    reach = sum((size - 1) * stride for size, stride in zip(shape, view.strides, strict=True))
    rows, columns = divmod(view.offset + reach, view.buffer.span)
    ahead = view.offset >= 0 and reach >= 0
    return ahead and rows < view.buffer.rows and columns < view.buffer.shape[-1]


def verify_tasks(schedule: Schedule) -> Schedule:
    """Each view can be addressed, and each source has been written."""
    written: set[Buffer] = set()
    for task in schedule.tasks:
        for view in (*task.sources, task.result):
            if not (view.aligned and _inside(view)):
                raise ScheduleError(task, "has a view that is not aligned inside its buffer")
        for view in task.reads():
            if not (view.buffer.root in written or view.buffer.root.fixed):
                raise ScheduleError(task, "reads what no task has written")
        written.add(task.result.buffer.root)
    return schedule


def verify_chains(schedule: Schedule) -> Schedule:
    """A chained result goes to the next task, on the other engine, and nowhere else."""
    for turn in schedule.turns():
        link = turn[0].result.buffer if len(turn) > 1 else None
        taken = [
            v.buffer for t in turn for v in t.reads() if schedule.places.get(v.buffer) == CHAINED
        ]
        if taken != [link] * (len(turn) - 1) or len({type(t.operation) for t in turn}) < len(turn):
            raise ScheduleError(turn[-1], "does not take the result that is chained to it")
    return schedule


def _uses(schedule: Schedule) -> Iterator[tuple[int, ScheduledTask, Buffer]]:
    for index, turn in enumerate(schedule.turns()):
        for task in turn:
            for view in (*task.reads(), task.result):
                buffer = view.buffer.root
                if not buffer.fixed and schedule.places.get(buffer) != CHAINED:
                    yield index, task, buffer


def verify_places(schedule: Schedule) -> Schedule:
    """Buffers that live at once do not overlap, except for a pointwise result and its source."""
    uses = list(_uses(schedule))
    last = {buffer: index for index, _, buffer in uses}
    live: dict[Buffer, tuple[int | None, int, int]] = {}
    for index, task, buffer in uses:
        if buffer not in schedule.places:
            raise ScheduleError(task, "has a buffer without a place")
        if buffer in live:
            continue
        bar, start, pitch = schedule.places[buffer]
        stop = start + buffer.rows * pitch
        floor, size = (0, schedule.scratch_bytes)
        if bar is None:
            floor, size = schedule.ceilings[index], schedule.config.l2_bytes
        if start % (GRANULE_BYTES if bar is None else LINE_BYTES) or start < floor or stop > size:
            raise ScheduleError(task, "has a buffer that is not aligned inside its memory")
        if pitch < buffer.pitch(GRANULE_BYTES):
            raise ScheduleError(task, "has a buffer whose rows overlap")
        live = {other: area for other, area in live.items() if last[other] >= index}
        for other, area in live.items():
            replaces = task.pointwise and last[other] == index and area == (bar, start, stop)
            if area[0] == bar and area[1] < stop and start < area[2] and not replaces:
                raise ScheduleError(task, "overwrites a buffer that is still needed")
        live[buffer] = bar, start, stop
    return schedule


def verify_staging(schedule: Schedule) -> Schedule:
    """The staging areas of a turn lie apart, and below all that is resident."""
    staged = iter(schedule.staged)
    for turn, ceiling in zip(schedule.turns(), schedule.ceilings, strict=True):
        top = 0
        for area in sorted((a for _ in turn for a in rings(next(staged))), key=lambda a: a.start):
            if area.start < top or area.stop > ceiling:
                raise ScheduleError(turn[0], "is staged over something else")
            top = area.stop
    return schedule
