"""The part of a source that a task's windows cover."""

import numpy as np

from .elements import Numbers
from .memory import check_size
from .task import Task

__all__ = ["pad"]


def pad(source: Numbers, task: Task, channels: int, fill: float = 0.0) -> Numbers:
    """`source[..., channel, row, column]`, shifted by the padding and cut or filled to the span.

    Everything outside the input holds `fill`.
    """
    rows, columns = task.rows, task.columns
    shape = (*source.shape[:-3], channels, rows.span, columns.span)
    check_size(*shape)
    padded = np.full(shape, fill, np.float32)
    inside = padded[..., rows.padding :, columns.padding :][..., : rows.used, : columns.used]
    inside[..., : source.shape[-3], :, :] = source[..., :channels, : rows.used, : columns.used]
    return padded
