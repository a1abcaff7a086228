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
from .geometry import reduces
from .layout import FILL_STAGING, Layout, Region
from .tasks import TaskDealer, copy_lines

__all__ = ["L2_AFTER_BAR", "RandomJob", "draw_job", "ignored"]

_L2_BEFORE_BAR, L2_AFTER_BAR = 8, 9
_L2_BASES = ("L2.SourceBase.Addr", "L2.Src2Base.Addr", "L2.ResultBase.Addr")
_SOURCE_RELUS = ("L2.L2Cfg.InputReLU", "L2.L2Cfg.Src2ReLU")
_L2_RING = FIELDS[_L2_BASES[0]].maximum + GRANULE_BYTES  # where addresses wrap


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
        for relu in _SOURCE_RELUS:
            descriptor[relu] = int(dice.one_in(6))
        if dice.one_in(3):
            _scramble(descriptor, task, dice)
    kernel_in_l2 = any(isinstance(task, NeuralTask) and task.kernel.bar is None for task in tasks)
    if config.l2_bytes == _L2_RING and not kernel_in_l2 and dice.one_in(2):
        # Everything moves down, so that the end of L2 falls inside some area.
        shift = align(dice.between(0, layout.end(None)), GRANULE_BYTES)
        for descriptor in descriptors:
            descriptor.update({path: (descriptor[path] - shift) % _L2_RING for path in _L2_BASES})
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
    unused = tuple(ignored(task))
    for path, field in FIELDS.items():
        if path.startswith(unused):
            descriptor[path] = dice.bits(field.width) * field.step
    for register in REGISTERS:
        if register.endswith(("Addr", "Base", "Stride")):
            step = GRANULE_BYTES if register.startswith("L2") else LINE_BYTES
            descriptor[register] |= dice.bits(6) % step


def ignored(task: Task) -> Iterator[str]:
    """How the paths start of the fields that have no bearing on `task`."""
    yield from ("Common.Cfg.Sh", "Common.Cfg.SourceSelect", "Common.PatchCfg", "Common.TaskInfo")
    yield from ("L2.SourceCfg.Alias", "L2.SourceCfg.Dependent", "L2.ResultCfg.Alias")
    yield from ("TileDMADst.Depth", "L2.ConvResultDepth")
    if task.depth == 1:
        yield from ("L2.SourceDepth", "L2.Src2Depth", "TileDMASrc.Depth", "TileDMASrc.Src2Depth")
    if task.result.placement in (Placement.DMA, Placement.CHAINED):
        yield from ("L2.ResultBase", "L2.ConvResult")
    if len(task.sources()) == 1:
        yield from ("L2.Src2", "L2.SourceCfg.Src2Type", "TileDMASrc.Src2", "Common.Broadcast.Src2")
        yield "Common.ChCfg.Src2Fmt"
    if all(source.bar == 0 for source in task.sources().values()):
        yield "TileDMASrc."
    if isinstance(task, NeuralTask):
        yield from _ignored_by_cores(task)
    elif isinstance(task, PlanarTask):
        yield from _ignored_by_planar(task)


def _ignored_by_cores(task: NeuralTask) -> Iterator[str]:
    kernel = task.kernel
    yield from ("PE.", "Common.Broadcast")
    for core in range(len(kernel.spans), 16):
        for register in "CoeffDMAConfig", "CoeffBaseAddr", "CoeffBfrSize":
            yield f"KernelDMASrc.{register}[{core}]"
    if not kernel.sparse:
        yield from ("Common.Cfg.SmallSourceMode", "NE.KernelCfg.SparseBinary")
    if not kernel.palette_bits:
        yield "NE.KernelCfg.PalettizedBits"
    if not kernel.has_weights:
        yield "NE.KernelCfg"
    sums = kernel.has_weights or kernel.has_bias or kernel.has_scales or task.accumulate
    if task.maximum or not (sums or task.unit_weights):
        yield from ("NE.AccBias", "NE.MACCfg.BinaryPoint")
    if not (sums or task.unit_weights):
        yield from ("Common.ConvCfg.K", "Common.GroupConvCfg.Unicast")


def _ignored_by_planar(task: PlanarTask) -> Iterator[str]:
    yield from ("NE.", "KernelDMASrc.", "Common.Cfg.ActiveNE", "Common.Cfg.OutputTranspose")
    yield from ("Common.GroupConvCfg.Unicast", "Common.Cfg.SmallSourceMode", "Common.ConvCfg.O")
    if task.type == TaskType.POOL:
        yield from ("Common.Broadcast.Src", "PE.Cfg.OpMode", "PE.Cfg.SecSrc")
    else:
        yield from ("Common.ConvCfg", "L2.L2Cfg.PaddingMode")
    if not reduces(task):
        yield from ("PE.Cfg.AfterReduction", "PE.FinalScale", "PE.PreScale.Epsilon")
    if not (reduces(task) or task.type == TaskType.POOL):
        yield "PE.Cfg.Reduction"
    if task.type == TaskType.SCALE_BIAS:
        yield from ("PE.Cfg.OpMode", "Common.Broadcast.Src2W", "Common.Broadcast.Src2H")
    if task.type == TaskType.UNARY:
        yield "PE.Cfg.SecSrc"
