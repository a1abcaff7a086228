"""Random extents and windows: odd, lopsided, and small enough to simulate by the thousand."""

import math
from typing import NamedTuple

from ...hdl.registers import TaskType
from ...toolchain.assembly.tasks import NeuralTask, Operand, PlanarTask, Shape, Task, Window, align
from .dice import Dice

__all__ = [
    "Extents",
    "TooLong",
    "check_work",
    "draw_extents",
    "draw_output",
    "draw_tile_height",
    "draw_window",
    "reduces",
    "result_extents",
    "source_extents",
    "window_taps",
]

_MAX_PRODUCTS = 400_000
_MAX_ELEMENTS = 24_000

# The most groups, channels, rows and columns.
_KINDS = [
    (1, 4, 4, 8),
    (1, 9, 9, 40),
    (1, 9, 9, 40),
    (4, 5, 5, 20),
    (2, 3, 3, 330),
    (1, 3, 70, 18),
    (2, 150, 2, 9),
    (40, 2, 2, 5),
    (1, 5, 12, 130),
    (1, 40, 8, 8),
    (2, 70, 5, 4),
    (1, 300, 1, 1),
]


class Extents(NamedTuple):
    groups: int
    shape: Shape
    depth: int = 1


class TooLong(Exception):
    """The task just drawn would take too long."""


def draw_extents(dice: Dice) -> Extents:
    groups, channels, height, width = (dice.between(1, most) for most in dice.pick(_KINDS))
    if dice.one_in(10):  # larger than a small L2
        groups, channels, height, width = 1, *(dice.between(n, 2 * n) for n in (3, 20, 70))
    if dice.one_in(6):  # at the edge of a segment, a line or a work unit
        width = dice.pick([16, 32, 64, 128]) + dice.pick([0, -1, 1])
    return Extents(groups, Shape(channels, height, width))


def draw_window(dice: Dice, taps: bool) -> Window:
    """Sizes (if the task has `taps`), strides and padding, drawn apart for each axis."""
    if dice.one_in(4) if taps else not dice.one_in(3):
        return Window()
    axes = []
    for _ in "yx":
        size = dice.between(1, dice.pick([3, 3, 3, 5, 9, 31])) if taps else 1
        padding = dice.pick([0, size // 2, size // 2, dice.between(0, size), dice.between(0, 31)])
        axes.append((size, dice.pick([1, 1, 2]), padding))
    return Window(*zip(*axes, strict=True))


def draw_output(dice: Dice, source: Shape, window: Window, channels: int) -> Shape:
    """What even padding gives or, now and then, an output that crops or overhangs the input."""
    extents = []
    for inputs, size, stride, padding in zip(source[1:], *window, strict=True):
        outputs = (inputs + padding + min(padding, size) - size) // stride + 1
        if dice.one_in(8):
            outputs += dice.pick([1, -1, 3, -3, 17, -17])
        extents.append(max(outputs, 1))
    return Shape(channels, *extents)


def draw_tile_height(dice: Dice, output: Shape) -> int:
    return dice.pick([1, 2, 3, output.height, dice.between(1, output.height + 2)])


def check_work(source: Extents, output: Shape, terms: int) -> None:
    repeats = source.groups * source.depth
    elements = repeats * max(math.prod(source.shape), math.prod(output))
    # A narrow row still takes much of a segment of lanes.
    products = repeats * output.channels * output.height * max(output.width, 8) * terms
    if elements > _MAX_ELEMENTS or products > _MAX_PRODUCTS:
        raise TooLong


def reduces(task: Task) -> bool:
    return isinstance(task, PlanarTask) and task.type in (TaskType.REDUCE, TaskType.BINARY_REDUCE)


def window_taps(task: Task) -> tuple[int, ...]:
    """With output phases, the slots that round a kernel up to its stride are taps too."""
    if isinstance(task, NeuralTask) and task.kernel.has_weights and task.kernel.phases != (1, 1):
        return tuple(map(align, task.window.size, task.window.stride))
    return task.window.size


def source_extents(task: Task, source: Operand, *, per_channel: bool = False) -> Extents:
    """As the source is stored. One that is `per_channel` has a row of biases and one of scales."""
    whole = Shape(task.input.channels, 2, 1) if per_channel else task.input
    depth, *shape = (
        1 if axis in source.broadcast else extent
        for axis, extent in zip("dchw", (task.depth, *whole), strict=True)
    )
    return Extents(task.groups, Shape(*shape[:: -1 if source.transposed else 1]), depth)


def result_extents(task: Task) -> Extents:
    """As the result is stored."""
    channels, height, width = task.output
    rows, columns = task.kernel.phases if isinstance(task, NeuralTask) else (1, 1)
    shape = (channels, 1, 1) if reduces(task) else (channels, height * rows, width * columns)
    return Extents(task.groups, Shape(*shape[:: -1 if task.transpose else 1]))
