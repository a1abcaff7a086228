"""The part of a source that a task's windows cover."""

import numpy as np

from ...hdl.registers import PaddingMode
from .elements import Numbers, limits
from .fp16 import INFINITY
from .memory import check_size
from .task import BoundTask

__all__ = ["pad"]


def pad(source: Numbers, task: BoundTask) -> Numbers:
    """`source[..., channel, row, column]`, shifted by the padding and cut or filled to the span."""
    rows, columns, mode = task.rows, task.columns, task["L2.L2Cfg.PaddingMode"]
    shape = (*source.shape[:-3], task.channels_read, rows.span, columns.span)
    check_size(*shape)
    lowest = (limits(task.source.format) or [-INFINITY])[0]
    neutral = lowest if mode == PaddingMode.NEUTRAL and task.takes_maximum else 0
    padded = np.full(shape, neutral, np.float32)

    source = source[..., : task.channels_read, :, :]
    filled = padded[..., : source.shape[-3], :, :]
    if mode == PaddingMode.EDGE:
        y, x = (np.arange(axis.span) - axis.padding for axis in (rows, columns))
        filled[...] = source.take(y, axis=-2, mode="clip").take(x, axis=-1, mode="clip")
    else:
        inside = filled[..., rows.padding :, columns.padding :][..., : rows.used, : columns.used]
        inside[...] = source[..., : rows.used, : columns.used]
    return padded
