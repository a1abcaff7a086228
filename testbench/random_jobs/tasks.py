"""Random valid tasks in every mode: alone, in chained pairs, and feeding one another."""

from dataclasses import replace

import numpy as np

from ...hdl.config import LINE_BYTES, MAX_CORES, Config
from ...hdl.registers import Format, Placement, TaskType, field
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Staging, Task, align
from .dice import Dice
from .geometry import Extents, TooLong, draw_extents, reduces, result_extents, source_extents
from .layout import Layout, NoRoom, Placed
from .neural import draw_neural
from .planar import UNPLACED, draw_planar

__all__ = ["TaskDealer", "copy_lines"]

_INTERLEAVES = list(field("TileDMASrc.Fmt.Interleave").legal)


def copy_lines(source: Operand, result: Operand, size: int) -> NeuralTask:
    """A task that copies `size` bytes, a line to a row, and changes no bit."""
    source, result = (
        replace(operand, format=Format.UINT8, row=LINE_BYTES) for operand in (source, result)
    )
    shape = Shape(1, size // LINE_BYTES, LINE_BYTES)
    return NeuralTask(source=source, result=result, input=shape, output=shape, tile_height=2)


class TaskDealer:
    """Adds tasks to `tasks`, and their tensors to the layout."""

    def __init__(self, dice: Dice, layout: Layout, config: Config) -> None:
        self._dice, self._layout, self._config = dice, layout, config
        self.tasks: list[Task] = []

    def deal(self) -> bool:
        """One more task, or a pair that belongs together. False if L2 is full."""
        count = len(self.tasks)
        for _ in range(20):
            try:
                self._deal()
            except (NoRoom, TooLong):
                del self.tasks[count:]
                self._layout.roll_back()
            else:
                self._layout.commit()
                return True
        return False

    def _deal(self) -> None:
        dice = self._dice
        written = [r.tensor for r in self._layout.regions if r.tensor and r.writer is not None]
        feed = dice.pick(written[:-4:-1]) if written and dice.one_in(2) else None
        planar, chained = dice.one_in(3), dice.one_in(5)
        first = self._draw(planar, feed, chained)
        if not chained:
            self._add(first)
            return
        second = self._draw(not planar, Placed(first.result, result_extents(first)), False)
        if not dice.one_in(3):
            second = replace(second, tile_height=first.tile_height)
        self._add(first)
        self._add(second)

    def _draw(self, planar: bool, feed: Placed | None, chained: bool) -> Task:
        """A task whose sources have their tensors. The coefficients' writer goes ahead of it."""
        dice = self._dice
        result = Operand(Placement.CHAINED if chained else Placement.DMA)
        extents = feed.extents._replace(depth=1) if feed else draw_extents(dice)
        if not planar:
            source = feed.operand if feed else self._fresh(extents, self._interleave())
            result = replace(result, format=dice.format())
            cores = self._config.cores
            if cores < MAX_CORES and dice.one_in(3):  # such a task runs in turns
                cores = MAX_CORES
            return self._with_runtime_kernel(draw_neural(dice, source, extents, result, cores))

        task = draw_planar(dice, feed.operand if feed else None, extents, result)
        # The two sources share one Interleave.
        interleave = feed.operand.interleave if feed and feed.bar else self._interleave()
        for name, source in task.sources().items():
            if source is UNPLACED:
                task = replace(task, **{name: self._planar_source(task, name, interleave)})  # type: ignore[arg-type]
        return task

    def _planar_source(self, task: PlanarTask, name: str, interleave: int) -> Operand:
        dice, form = self._dice, UNPLACED
        per_channel = task.type == TaskType.SCALE_BIAS and name == "second"
        if per_channel:
            form = replace(form, broadcast="c" * dice.one_in(5), transposed=not dice.one_in(3))
        elif task.type != TaskType.POOL:
            if dice.one_in(2 if name == "second" else 6):
                axes = dice.pick(["hw", "w", "h", "c", "ch", "cw", "chw", ""])
                form = replace(form, broadcast=axes + "d" * (task.depth > 1 and dice.one_in(2)))
            fits = self._layout.fits_l2(source_extents(task, replace(form, transposed=True)))
            form = replace(form, transposed=fits and dice.one_in(4))
        extents = source_extents(task, form, per_channel=per_channel)
        operand = self._fresh(extents, interleave, resident=per_channel or form.transposed)
        return replace(operand, broadcast=form.broadcast, transposed=form.transposed)

    def _interleave(self) -> int:
        return self._dice.pick(_INTERLEAVES) if self._dice.one_in(3) else 1

    def _fresh(self, extents: Extents, interleave: int, *, resident: bool = False) -> Operand:
        dice, layout = self._dice, self._layout
        resident = resident or (layout.fits_l2(extents) and dice.one_in(2))
        placed = layout.tensor(extents, dice.format(), resident=resident, interleave=interleave)
        layout.preload(placed)
        return placed.operand

    def _add(self, task: Task) -> None:
        """Gives `task` its areas in L2 and, unless it is chained, room for its result."""
        changes: dict = {"loads_ahead": self._dice.one_in(2)}
        for name, source in task.sources().items():
            if source.placement != Placement.RESIDENT:
                kept = self._kept(source, source_extents(task, source))
                changes[name] = kept or self._layout.stage(task, source)
        if task.result.placement != Placement.CHAINED:
            changes["result"] = self._in_place(task) or self._result(task)
        self.tasks.append(replace(task, **changes))

    def _result(self, task: Task) -> Operand:
        layout, extents = self._layout, result_extents(task)
        result = layout.tensor(
            extents,
            task.result.format,
            resident=layout.fits_l2(extents) and self._dice.one_in(2),
            interleave=self._interleave(),
            writer=len(self.tasks),
        ).operand
        return self._kept(result, extents) or result

    def _in_place(self, task: Task) -> Operand | None:
        """Now and then, the resident source that an element-wise result overwrites."""
        source = task.source
        if (
            isinstance(task, PlanarTask)
            and not (task.type == TaskType.POOL or reduces(task) or task.transpose)
            and (source.placement, source.format) == (Placement.RESIDENT, Format.FP16)
            and task.output == task.input
            and self._dice.one_in(2)
            and self._layout.overwrite(source, len(self.tasks))
        ):
            return source
        return None

    def _kept(self, operand: Operand, extents: Extents) -> Operand | None:
        """Now and then, a tensor in DRAM with a copy that stays in L2."""
        layout = self._layout
        if operand.placement != Placement.DMA or not layout.fits_l2(extents):
            return None
        if not self._dice.one_in(3):
            return None
        copy = layout.tensor(extents, operand.format, resident=True, writer=len(self.tasks)).operand
        area = Staging(copy.base, copy.channel, copy.row, group=copy.group, depth=copy.depth)
        return replace(operand, placement=Placement.KEPT, staging=area)

    def _with_runtime_kernel(self, task: NeuralTask) -> NeuralTask:
        """Now and then, adds a task that puts the coefficients in place while the job runs."""
        dice, layout = self._dice, self._layout
        data = np.frombuffer(task.kernel.data, np.uint8)
        if not (0 < data.size <= 8192 and dice.one_in(8)):
            return task
        source = layout.preload_bytes(data)
        in_l2 = self._config.l2_to_kmem and dice.one_in(2)
        result = layout.block(data.size + LINE_BYTES, resident=in_l2, writer=len(self.tasks))
        result = replace(result, base=align(result.base, LINE_BYTES))
        writer = copy_lines(source, result, data.size)
        kernel = replace(
            task.kernel,
            data=b"",
            spans=tuple((result.base + offset, size) for offset, size in task.kernel.spans),
            bar=None if in_l2 else result.bar,
            writer=len(self.tasks),
        )
        self.tasks.append(replace(writer, source=layout.stage(writer, writer.source)))
        return replace(task, kernel=kernel)
