"""A random job: a program, the memory that it starts from, and the bus that it runs against."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from ...hdl.config import GRANULE_BYTES, LINE_BYTES, PAGE_BYTES, Config
from ...hdl.registers import FIELDS, REGISTERS, Placement, TaskType
from ...toolchain.assembly.assembler import assemble
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Staging, Task, align
from ...toolchain.formats.descriptor import Descriptor
from ...toolchain.formats.program import Program
from .dice import Dice
from .layout import FILL_STAGING, Layout, Region
from .tasks import TaskDealer, copy_lines

__all__ = ["L2_AFTER_BAR", "RandomJob", "draw_job"]

_L2_BEFORE_BAR, L2_AFTER_BAR = 8, 9


@dataclass(frozen=True, eq=False)
class RandomJob:
    """If the job looks at L2, a first task fills it and a last one copies it to `L2_AFTER_BAR`."""

    program: Program
    buffers: dict[int, np.ndarray]  # by BAR, before the job
    tasks: list[Task]  # the random ones
    first: int  # the position of the first of them in the program
    regions: list[Region]
    config: Config  # with random latency, bandwidth and DMA limits
    stall_rate: float
    stall_seed: int

    def index(self, position: int) -> int | None:
        """Which of `tasks` stands at a position in the program, if any does."""
        return position - self.first if 0 <= position - self.first < len(self.tasks) else None


def draw_job(random: Random, config: Config, most_tasks: int = 4) -> RandomJob:
    """A job of about `most_tasks` tasks at most. Only `config`'s cores, L2 and switches count."""
    dice = Dice(random)
    layout = Layout(dice, config.l2_bytes)
    dealer = TaskDealer(dice, layout, config)
    wanted = dice.between(1, most_tasks)
    while len(dealer.tasks) < wanted and dealer.deal():
        pass
    tasks = dealer.tasks
    if not tasks:  # Hypothesis likes to repeat itself, which can make every draw too large
        return draw_job(Random(dice.bits(32)), config, most_tasks)

    bars = {region.bar for region in layout.regions if region.bar is not None}
    buffers = {bar: layout.image(bar, _pages(layout.end(bar))) for bar in sorted(bars)}
    residents = any(region.bar is None and not region.staging for region in layout.regions)
    first = int(residents or dice.one_in(3))
    if first:
        size = align(layout.end(None) + GRANULE_BYTES, LINE_BYTES)
        buffers[_L2_BEFORE_BAR] = layout.image(None, _pages(size))
        buffers[L2_AFTER_BAR] = dice.noise(_pages(size))
        tasks = _between_fill_and_dump(tasks, size)

    sizes = {bar: buffer.size for bar, buffer in buffers.items()}
    program = assemble(tasks, buffer_bytes=sizes)
    descriptors = program.tasks()
    for descriptor, task in zip(descriptors[first:], dealer.tasks, strict=False):
        if dice.one_in(3):
            _scramble(descriptor, task, dice)
    return RandomJob(
        program=Program.from_tasks(descriptors, kernel=program.kernel, buffer_bytes=sizes),
        buffers=buffers,
        tasks=dealer.tasks,
        first=first,
        regions=layout.regions,
        config=replace(
            config,
            memory_latency=dice.pick([8, 4, 30, 90]),
            memory_gbps=dice.pick([1000.0, 68.0, 20.0]),
            kernel_in_flight=dice.pick([4, 1, 7, 32]),
            tile_in_flight=dice.pick([100, 100, 128, 13, 2]),
            burst_lines=dice.pick([2, 1, 3, 16]),
        ),
        stall_rate=dice.pick([0.0, 0.1, 0.3, 0.6, 0.85]),
        stall_seed=dice.bits(16),
    )


def _pages(used: int) -> int:
    """A buffer with a line of guard bytes at the end, at least."""
    return align(used + LINE_BYTES, PAGE_BYTES)


def _between_fill_and_dump(tasks: list[Task], size: int) -> list[Task]:
    l2 = Operand(Placement.RESIDENT, FILL_STAGING)
    before = Operand(
        Placement.DMA, FILL_STAGING, bar=_L2_BEFORE_BAR, staging=Staging(0, LINE_BYTES, LINE_BYTES)
    )
    after = Operand(Placement.DMA, FILL_STAGING, bar=L2_AFTER_BAR)
    size -= FILL_STAGING
    return [copy_lines(before, l2, size), *map(_one_later, tasks), copy_lines(l2, after, size)]


def _one_later(task: Task) -> Task:
    if isinstance(task, NeuralTask) and task.kernel.writer is not None:
        return replace(task, kernel=replace(task.kernel, writer=task.kernel.writer + 1))
    return task


def _scramble(descriptor: Descriptor, task: Task, dice: Dice) -> None:
    """Fills what the task should ignore with noise."""
    ignored = tuple(_ignored(task))
    for path, field in FIELDS.items():
        if path.startswith(ignored):
            descriptor[path] = dice.bits(field.width) * field.step
    for register in REGISTERS:
        if register.endswith(("Addr", "Base", "Stride")):
            step = GRANULE_BYTES if register.startswith("L2") else LINE_BYTES
            descriptor[register] |= dice.bits(6) % step


def _ignored(task: Task) -> Iterator[str]:
    """How the paths start of the fields that have no bearing on `task`."""
    yield from ("Common.Cfg.Sh", "Common.Cfg.SourceSelect", "Common.Cfg.SmallSourceMode")
    yield from ("Common.PatchCfg", "Common.TaskInfo", "L2.SourceDepth", "TileDMADst.Depth")
    if task.result.placement != Placement.RESIDENT:
        yield from ("L2.ResultBase", "L2.ConvResult")
    if len(task.sources()) == 1:
        yield from ("L2.Src2", "L2.SourceCfg.Src2DMA", "TileDMASrc.Src2", "Common.Broadcast.Src2")
    if isinstance(task, NeuralTask):
        yield from ("PE.", "Common.Broadcast")
        if not task.kernel.has_weights:
            yield from ("Common.ConvCfg.K", "NE.KernelCfg", "Common.GroupConvCfg.Unicast")
    elif isinstance(task, PlanarTask):
        yield from ("NE.", "KernelDMASrc.", "Common.Cfg.ActiveNE", "Common.Cfg.OutputTranspose")
        yield "Common.GroupConvCfg.Unicast"
        yield "Common.Broadcast" if task.type == TaskType.POOL else "Common.ConvCfg"
        if task.type != TaskType.REDUCE:
            yield from ("PE.Cfg.Reduction", "PE.Cfg.AfterReduction", "PE.FinalScale")
        if task.type == TaskType.SCALE_BIAS:
            yield from ("PE.Cfg.OpMode", "PE.Cfg.SecSrc")
