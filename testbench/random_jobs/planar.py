"""Random tasks for the planar engine."""

import math

import numpy as np

from ...hdl.registers import PaddingMode, Placement, PlanarOpMode, Reduction, TaskType
from ...toolchain.assembly.tasks import Operand, PlanarTask, Window
from .dice import Dice
from .geometry import Extents, check_work, draw_output, draw_tile_height, draw_window

__all__ = ["UNPLACED", "draw_planar"]

_ELEMENTWISE = [TaskType.UNARY, TaskType.BINARY, TaskType.BINARY, TaskType.SCALE_BIAS]
_REDUCTIONS = [TaskType.REDUCE, TaskType.BINARY_REDUCE]
UNPLACED = Operand(Placement.DMA)  # stands for a source that has no tensor yet


def draw_planar(dice: Dice, fed: Operand | None, extents: Extents, result: Operand) -> PlanarTask:
    """A task of which one source is `fed`, if that is given. The others are `UNPLACED`.

    Only whether `result` is chained counts.
    """
    groups, shape, _ = extents
    consumer = fed is not None and fed.placement == Placement.CHAINED
    producer = result.placement == Placement.CHAINED
    others = [] if consumer else [TaskType.POOL] + ([] if producer else _REDUCTIONS)
    kind = dice.pick(_ELEMENTWISE + others)
    pools, folds = kind == TaskType.POOL, kind in _REDUCTIONS
    depth = dice.between(1, 4) if folds and fed is None else 1

    window = draw_window(dice, True) if pools else Window()
    output = shape if consumer else draw_output(dice, shape, window, shape.channels)
    if dice.one_in(10):
        output = output._replace(channels=max(shape.channels + dice.pick([1, -1]), 1))
    check_work(extents._replace(depth=depth), output, 8 * math.prod(window.size))

    combines = kind in (TaskType.BINARY, *_REDUCTIONS) and dice.one_in(6) == (
        kind == TaskType.REDUCE
    )
    source, second = fed or UNPLACED, UNPLACED if combines or kind == TaskType.SCALE_BIAS else None
    if combines and dice.one_in(2):
        source, second = UNPLACED, source
    any_fp32 = float(np.uint32(dice.bits(31)).view(np.float32))
    inverts = dice.one_in(2)
    return PlanarTask(
        type=kind,
        source=source,
        second=second,
        result=result,
        input=shape,
        output=output,
        groups=groups,
        depth=depth,
        window=window,
        padding_mode=dice.pick([PaddingMode.NEUTRAL, *PaddingMode]),
        tile_height=draw_tile_height(dice, output),
        operation=dice.pick(list(PlanarOpMode)) if combines else PlanarOpMode.ADD,
        square=second is None and not pools and dice.one_in(3),
        negate_first=dice.one_in(4),
        negate_second=dice.one_in(3),
        absolute=dice.one_in(5),
        relu=dice.one_in(5),
        pre_scale=dice.number(1.0),
        scale=dice.number(1.0),
        bias=dice.number(0.0),
        reduction=Reduction.MAX if pools else dice.pick(list(Reduction)),
        final_scale=dice.pick([1.0, 1 / (output.height * output.width), -0.37, any_fp32]),
        epsilon=dice.pick([0.0, 1e-5, dice.number(1.0)]),
        reciprocal=inverts,
        square_root=inverts and dice.one_in(2),
        transpose=not producer and dice.one_in(5),
    )
