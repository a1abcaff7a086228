"""Chains a task to the next where the cost model finds the pair faster than the two."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ...hdl.config import GRANULE_BYTES, Config
from ...hdl.registers import Placement
from ..assembly.tasks import NeuralTask, staging_bytes
from ..cost import cycles
from .schedule import CHAINED, Places, Schedule, ScheduledTask
from .views import Buffer, View

__all__ = ["chain"]


def chain(schedule: Schedule, observed: Collection[Buffer] = ()) -> Schedule:
    """A result that only the next task reads may stream into it, unless it is `observed`."""
    tasks, places = schedule.tasks, Places(schedule.places)
    uses = Counter(view.buffer.root for task in tasks for view in (*task.reads(), task.result))
    producer = None
    for task in tasks:
        if producer and _can_stream(producer, task) and _gains(producer, task, schedule.config):
            places[producer.result.buffer], producer = CHAINED, None
            continue
        buffer = task.result.buffer
        shared = uses[buffer] != 2 or buffer.fixed or buffer.within or buffer in observed
        producer = None if shared else task
    return replace(schedule, places=places)


def _can_stream(producer: ScheduledTask, consumer: ScheduledTask) -> bool:
    result = producer.result
    if not consumer.pointwise or producer.transposes or result.buffer.interleave > 1:
        return False
    if isinstance(producer.operation, NeuralTask) == isinstance(consumer.operation, NeuralTask):
        return False
    taken = any(v.buffer is result.buffer and v.lies_like(result) for v in consumer.sources)
    return taken and producer.output == result.shape[1:]


def _gains(producer: ScheduledTask, consumer: ScheduledTask, config: Config) -> bool:
    """Allocation comes later, so a tensor is taken to lie in L2 if two of its size could."""
    if sum(staging_bytes(task.unplaced) for task in (producer, consumer)) > config.l2_bytes:
        return False

    def placement(view: View, chained: bool) -> Placement:
        buffer = view.buffer.root
        if chained and buffer is producer.result.buffer:
            return Placement.CHAINED
        fits = 2 * buffer.rows * buffer.pitch(GRANULE_BYTES) <= config.l2_bytes
        return Placement.RESIDENT if fits and not buffer.fixed else Placement.DMA

    apart, pair = (
        tuple(
            task.work.placed(*(placement(view, chained) for view in (*task.sources, task.result)))
            for task in (producer, consumer)
        )
        for chained in (False, True)
    )
    return cycles(pair, config) < sum(cycles((work,), config) for work in apart)
