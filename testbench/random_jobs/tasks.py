"""Random valid tasks in every mode, alone, in chained pairs, and feeding one another."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ...hdl.config import LINE_BYTES, Config
from ...hdl.registers import Format, Placement, PlanarOpMode, Reduction, TaskType
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Task, Window, align
from ...toolchain.formats.kernel import Kernel, pack_kernel, table_kernel
from .dice import Dice
from .geometry import Extents, draw_extents, draw_output, draw_window, too_much_work
from .layout import Layout, NoRoom

__all__ = ["TaskDealer", "copy_lines"]

AnyTask = TypeVar("AnyTask", bound=Task)

_FORMATS = [Format.FP16] * 4 + [Format.INT8, Format.UINT8]
_PLANAR_TYPES = [TaskType.UNARY, TaskType.BINARY, TaskType.BINARY, TaskType.SCALE_BIAS]
_CHAINED = Operand(Placement.CHAINED)


class _Redraw(Exception):
    """The task just drawn would take too long."""


@dataclass(frozen=True)
class _Feed:
    """An earlier task's result."""

    operand: Operand
    extents: Extents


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
        count, checkpoint = len(self.tasks), self._layout.checkpoint()
        for _ in range(20):
            try:
                self._deal()
                return True
            except (NoRoom, _Redraw):
                del self.tasks[count:]
                self._layout.roll_back(checkpoint)
        return False

    def _deal(self) -> None:
        dice, feed = self._dice, None
        if self.tasks and dice.one_in(2):
            last = self.tasks[-1]
            feed = _Feed(last.result, Extents(last.groups, _stored_shape(last)))
        planar = dice.one_in(3) and (feed is None or feed.operand.format == Format.FP16)
        chained = dice.one_in(5)
        first = self._planar(feed, chained) if planar else self._neural(feed, chained)
        if not chained:
            self._add(self._with_runtime_kernel(first))
            return
        first = self._with_runtime_kernel(first)
        feed = _Feed(_CHAINED, Extents(first.groups, first.output))
        second = self._neural(feed, False) if planar else self._planar(feed, False)
        if not dice.one_in(3):
            second = replace(second, tile_height=first.tile_height)
        second = self._with_runtime_kernel(second)
        self._add(first)
        self._add(second)

    def _add(self, task: Task) -> None:
        """Give `task` its staging areas and, unless it is chained, room for its result."""
        changes = {
            attribute: self._layout.stage(task, source)
            for attribute, source in task.sources().items()
        }
        if task.result.placement != Placement.CHAINED:
            changes["result"] = self._layout.tensor(
                task.groups, _stored_shape(task), task.result.format, writer=len(self.tasks)
            )
        self.tasks.append(replace(task, **changes))  # type: ignore[arg-type]

    def _fresh(self, groups: int, shape: Shape, format: Format, broadcast: str = "") -> Operand:
        shape = Shape(
            *(1 if axis in broadcast else n for axis, n in zip("chw", shape, strict=True))
        )
        operand = self._layout.tensor(groups, shape, format)
        self._layout.preload(operand, self._dice.array((groups, *shape), format))
        return replace(operand, broadcast=broadcast)

    def _broadcast(self, chances: int) -> str:
        if not self._dice.one_in(chances):
            return ""
        return self._dice.pick(["hw", "w", "h", "c", "ch", "cw", "chw"])

    def _tile_height(self, output: Shape) -> int:
        return self._dice.pick([1, 2, 3, output.height, self._dice.between(1, output.height + 2)])

    def _neural(self, feed: _Feed | None, chained: bool) -> NeuralTask:
        dice = self._dice
        groups, shape = feed.extents if feed else draw_extents(dice)
        consumer = feed is not None and feed.operand is _CHAINED
        kind = dice.pick(["dense"] * 5 + ["unicast", "unicast", "bypass", "accumulate"])
        weighted = kind in ("dense", "unicast")

        fan_in = dice.between(1, min(3, shape.channels)) if kind == "unicast" else 1
        channels = max(shape.channels // fan_in + (dice.pick([1, -1]) if dice.one_in(8) else 0), 1)
        if kind == "dense":
            fan_in, channels = shape.channels, dice.between(1, dice.pick([4, 20, 20, 70, 300]))
        window = Window() if consumer else draw_window(dice, weighted)
        output = shape._replace(channels=channels)
        output = output if consumer else draw_output(dice, shape, window, channels)
        if too_much_work(groups, shape, output, fan_in * window.size[0] * window.size[1]):
            raise _Redraw

        source = feed.operand if feed else self._fresh(groups, shape, dice.pick(_FORMATS))
        weights = None
        if weighted:
            # Rounded up to the stride, so that the stream's padding slots hold junk.
            taps = map(align, window.size, window.stride) if dice.one_in(2) else window.size
            format = dice.pick(_FORMATS if source.format == Format.FP16 else list(Format))
            weights = dice.thinned(dice.array((groups * channels, fan_in, *taps), format))
        biased = kind != "bypass" and dice.one_in(2)
        bias = dice.array((groups * channels,)) if biased else None
        whole_numbers = source.format != Format.FP16 and weighted
        return NeuralTask(
            source=source,
            result=_CHAINED if chained else Operand(Placement.DMA, format=dice.pick(_FORMATS)),
            input=shape,
            output=output,
            groups=groups,
            window=window,
            tile_height=self._tile_height(output),
            relu=dice.one_in(4),
            kernel=self._kernel(weights, bias, groups, window),
            unicast_inputs=fan_in if kind == "unicast" else 0,
            accumulate=kind == "accumulate",
            accumulator_bias=0.0 if kind == "bypass" else dice.number(0.0),
            post_scale=dice.number(1.0),
            post_shift=dice.between(0, dice.pick([12, 12, 31] if whole_numbers else [0, 0, 3, 31])),
            transpose=not chained and dice.one_in(6),
        )

    def _kernel(
        self, weights: np.ndarray | None, bias: np.ndarray | None, groups: int, window: Window
    ) -> Kernel:
        dice = self._dice
        table = dice.table() if dice.one_in(3) else None
        most = self._config.cores.bit_length() - 1
        cores = 1 << dice.pick([dice.between(0, most), most])
        block_channels = 1 << dice.between(0, 5)
        if weights is None and bias is None:
            kernel = table_kernel(table, cores) if table else Kernel(cores=cores)
            return replace(kernel, block_channels=block_channels)
        kernel = pack_kernel(
            weights,
            bias,
            table,
            groups=groups,
            stride=window.stride,
            cores=cores,
            block_channels=block_channels,
            sparse=dice.one_in(3),
        )
        data = bytearray(kernel.data)
        if table and dice.one_in(3):  # a table of its own for each core
            for offset, _ in kernel.spans:
                words = dice.table().encode()
                data[offset : offset + len(words)] = words
        surplus = LINE_BYTES * dice.pick([0, 0, 0, 1, 20])
        spans = tuple((offset, size + surplus) for offset, size in kernel.spans)
        return replace(kernel, data=bytes(data) + dice.noise(surplus).tobytes(), spans=spans)

    def _with_runtime_kernel(self, task: AnyTask) -> AnyTask:
        """Now and then, adds a task that puts the coefficients in place while the job runs."""
        dice, layout = self._dice, self._layout
        if not (isinstance(task, NeuralTask) and task.kernel.data and dice.one_in(8)):
            return task
        data = np.frombuffer(task.kernel.data, np.uint8)
        if data.size > 8192:
            return task
        source = layout.block(data.size, resident=False)
        layout.preload(source, data.reshape(1, 1, 1, -1))
        in_l2 = self._config.l2_to_kmem and dice.one_in(2)
        result = layout.block(data.size + LINE_BYTES, resident=in_l2, writer=len(self.tasks))
        result = replace(result, base=align(result.base, LINE_BYTES))
        writer = copy_lines(source, result, data.size)
        staged = layout.stage(writer, writer.source)
        kernel = replace(
            task.kernel,
            data=b"",
            spans=tuple((result.base + offset, size) for offset, size in task.kernel.spans),
            bar=None if in_l2 else result.bar,
            writer=len(self.tasks),
        )
        self.tasks.append(replace(writer, source=staged))
        return replace(task, kernel=kernel)

    def _planar(self, feed: _Feed | None, chained: bool) -> PlanarTask:
        dice = self._dice
        groups, shape = feed.extents if feed else draw_extents(dice)
        consumer = feed is not None and feed.operand is _CHAINED
        extra = [] if consumer else [TaskType.POOL] if chained else [TaskType.POOL, TaskType.REDUCE]
        kind = dice.pick(_PLANAR_TYPES + 2 * extra)

        window = draw_window(dice, True) if kind == TaskType.POOL else Window()
        output = shape if consumer else draw_output(dice, shape, window, shape.channels)
        if dice.one_in(10):
            output = output._replace(channels=max(shape.channels + dice.pick([1, -1]), 1))
        if too_much_work(groups, shape, output, 8 * window.size[0] * window.size[1]):
            raise _Redraw

        broadcast = "" if kind == TaskType.POOL else self._broadcast(6)
        source = feed.operand if feed else self._fresh(groups, shape, Format.FP16, broadcast)
        second = None
        if kind == TaskType.SCALE_BIAS:
            second = self._biases_and_scales(groups, shape.channels)
        elif kind == TaskType.BINARY or (kind == TaskType.REDUCE and dice.one_in(2)):
            second = self._fresh(groups, shape, Format.FP16, self._broadcast(2))
        any_fp32 = float(np.uint32(dice.bits(31)).view(np.float32))
        return PlanarTask(
            type=kind,
            source=source,
            second=second,
            result=_CHAINED if chained else Operand(Placement.DMA),
            input=shape,
            output=output,
            groups=groups,
            window=window,
            tile_height=self._tile_height(output),
            operation=dice.pick(list(PlanarOpMode)),
            negate_second=dice.one_in(3),
            absolute=dice.one_in(5),
            relu=dice.one_in(5),
            pre_scale=dice.number(1.0),
            scale=dice.number(1.0),
            bias=dice.number(0.0),
            reduction=dice.pick(list(Reduction)),
            final_scale=dice.pick([1.0, 1 / (output.height * output.width), -0.37, any_fp32]),
            reciprocal=dice.one_in(3),
        )

    def _biases_and_scales(self, groups: int, channels: int) -> Operand:
        row = align(2 * channels, 16) + self._dice.pick([0, 16])
        block = self._layout.block(groups * 2 * row, resident=True)
        operand = replace(block, row=row, group=2 * row)
        self._layout.preload(operand, self._dice.array((groups, 1, 2, channels)))
        return operand


def _stored_shape(task: Task) -> Shape:
    channels, height, width = task.output
    if isinstance(task, PlanarTask) and task.type == TaskType.REDUCE:
        return Shape(channels, 1, 1)
    transposed = isinstance(task, NeuralTask) and task.transpose
    return Shape(width, height, channels) if transposed else task.output
