"""Finds layers that take far longer than the chip's ports and lanes allow, by the cost model.

A layer's floor is the greatest of three: its bytes at DRAM's rate, its MACs on all lanes, and the
elements that its tasks pass at the rate of the planar engine or the result bus. Only useful bytes,
MACs and elements count. Layers that share a chained pair count as one.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from anesim.hdl.registers import Placement, TaskType
from anesim.toolchain.compiler.placement import Placed
from anesim.toolchain.cost import Work, job_costs

FACTOR = 3
START = 1000  # cycles: a descriptor, the first rows from DRAM, and the last ones back


def _small_plane(work):
    """Both sides of an image, one of which is the inner axis before or after the task."""
    small = [4 <= size <= 8 for size in (work.groups, *work.output)]
    return sum(small) >= 2 and (small[3] or (small[1] and work.result.transposed))


def _sums(work):
    return bool(work.neural and work.neural.bits)


# Each kind of task that cannot reach the floor on this chip, with the reason.
EXEMPT = {
    "depthwise: the cores take turns at one shifter": lambda work: (
        _sums(work) and work.neural.own_inputs
    ),
    "at most 32 outputs: the cores use operands faster than L2 gives them": lambda work: (
        _sums(work) and work.output.channels <= 32
    ),
    "maximum pool: each row of a window is a read": lambda work: work.type == TaskType.POOL,
    "no products, on an image of at most 8 × 8: a read gives one row": lambda work: (
        not _sums(work) and _small_plane(work)
    ),
}


class Cliff(NamedTuple):
    layer: str
    cycles: int
    allowed: int
    slowest: Work


def _floors(task, work, counts, config):
    moved = [
        view.distinct().size * view.buffer.element_bytes
        for view, access in zip(
            (*task.sources, task.result), (*work.sources, work.result), strict=True
        )
        if access.placement in (Placement.DMA, Placement.KEPT)
    ]
    size = sum(moved) + (work.neural.total if work.neural else 0)
    elements = (
        task.result.size if _sums(work) else max(v.size for v in (*task.sources, task.result))
    )
    rate = config.bus_elements if work.neural else config.planar_elements
    return (
        size * config.clock_ghz / config.memory_gbps,
        counts["macs"] / (config.cores * config.lanes),
        elements / rate,
    )


def find_cliffs(network, config, exempt=EXEMPT):
    layers = defaultdict(list)
    for job in Placed(network, config).compilations:
        schedule, _ = job.complete()
        works = [Work.of_task(task) for task in schedule.staged]
        for task, work, cost in zip(schedule.tasks, works, job_costs(works, config), strict=True):
            if cost.cycles:
                layers[task.label.layer].append(turn := [])
            turn.append((task, work, cost))
    cliffs = []
    for layer, turns in layers.items():
        parts = [
            part
            for turn in turns
            if not any(applies(work) for _, work, _ in turn for applies in exempt.values())
            for part in turn
        ]
        floors = [_floors(task, work, cost.counts, config) for task, work, cost in parts]
        floor = max(map(sum, zip(*floors, strict=True)), default=0)
        allowed = math.ceil(FACTOR * floor + START * len(parts))
        if (cycles := sum(cost.cycles for _, _, cost in parts)) > allowed:
            cliffs.append(Cliff(layer, cycles, allowed, max(parts, key=lambda p: p[2].cycles)[1]))
    return cliffs
