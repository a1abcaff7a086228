"""Random extents and windows: odd, lopsided, and small enough to simulate by the thousand."""

import math
from typing import NamedTuple

from ...toolchain.assembly.tasks import Shape, Window
from .dice import Dice

__all__ = ["Extents", "draw_extents", "draw_output", "draw_window", "too_much_work"]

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
]


class Extents(NamedTuple):
    groups: int
    shape: Shape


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


def too_much_work(groups: int, source: Shape, output: Shape, terms: int) -> bool:
    elements = groups * max(math.prod(source), math.prod(output))
    # A narrow row still takes a whole segment of lanes.
    products = groups * output.channels * output.height * max(output.width, 16) * terms
    return elements > _MAX_ELEMENTS or products > _MAX_PRODUCTS
