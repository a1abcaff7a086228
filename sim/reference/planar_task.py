"""A task on the planar engine: elementwise arithmetic, pooling or a reduction."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import AfterReduction, PlanarOpMode, Reduction, SecondSource, TaskType
from .elements import Numbers
from .fp16 import INFINITY, Values, decode, encode, round_to_fp16
from .outcome import TaskCounters
from .planar import add, multiply, reduce_rows
from .task import Source, Task
from .window import pad

__all__ = ["run_planar_task", "spread"]

_BATCH_ELEMENTS = 1 << 14  # keeps the temporaries of every step in cache

_OPERATIONS: dict[int, Callable[[Values, Values], Values]] = {
    PlanarOpMode.ADD: add,
    PlanarOpMode.MULTIPLY: multiply,
    PlanarOpMode.MAX: np.maximum,
    PlanarOpMode.MIN: np.minimum,
    PlanarOpMode.SQUARED_SUM: lambda a, b: multiply(total := add(a, b), total),
}


def spread(task: Task, source: Source, numbers: Numbers) -> Numbers:
    """A source's value for each output position: pooled, or broadcast and padded."""
    if task.type == TaskType.POOL:
        return _pool(task, pad(numbers, task, task.out_channels, -INFINITY))
    extents = [
        wanted if pinned else present
        for wanted, present, pinned in zip(
            task.out_shape[1:], numbers.shape[1:], source.broadcast, strict=True
        )
    ]
    spread_out = np.zeros(task.out_shape, np.float32)
    channels, rows, columns = extents
    spread_out[:, :channels, :rows, :columns] = numbers
    return spread_out


def run_planar_task(
    task: Task, operands: Sequence[Numbers], counters: TaskCounters
) -> NDArray[np.uint16]:
    """The result's elements, by group, channel, row and column.

    The operands are source 1, and then nothing, source 2, or the biases and the scales.
    """
    reduces = task.type == TaskType.REDUCE
    values = np.empty(task.out_shape)
    flat = [np.broadcast_to(operand, task.out_shape).ravel() for operand in operands]
    for first in range(0, values.size, _BATCH_ELEMENTS):
        batch = slice(first, first + _BATCH_ELEMENTS)
        unrounded = _evaluate(task, *(operand[batch].astype(np.float64) for operand in flat))
        values.reshape(-1)[batch] = unrounded if reduces else round_to_fp16(unrounded)
    if reduces:
        values = reduce_rows(
            values.reshape(task.groups * task.out_channels, -1),
            maximum=task["PE.Cfg.Reduction"] == Reduction.MAX,
            final_scale=task["PE.FinalScale.FinalScale"],
            reciprocal=task["PE.Cfg.AfterReduction"] == AfterReduction.RECIPROCAL,
        ).reshape(task.groups, task.out_channels, 1, 1)
    counters.overflowed += int(np.count_nonzero(np.abs(values) == INFINITY))
    return encode(values)


def _pool(task: Task, padded: Numbers) -> Numbers:
    rows, columns = task.rows, task.columns
    windows = np.lib.stride_tricks.sliding_window_view(padded, (rows.taps, columns.taps), (2, 3))
    return windows[:, :, :: rows.stride, :: columns.stride].max(axis=(-2, -1))


def _evaluate(task: Task, first: Values, *others: Values) -> Values:
    value = multiply(decode(task["PE.PreScale.PreScale"]), first)
    if task.type == TaskType.SCALE_BIAS:
        bias, scale = others
        value = add(multiply(value, scale), bias)
    elif others:
        second = -others[0] if task["PE.Cfg.SecSrc"] == SecondSource.NEGATED else others[0]
        value = _OPERATIONS[task["PE.Cfg.OpMode"]](value, second)
    if task["PE.Cfg.Cond"]:
        value = np.abs(value)
    value = multiply(decode(task["PE.BiasScale.Scale"]), value)
    value = add(value, decode(task["PE.BiasScale.Bias"]))
    return np.maximum(value, 0) if task["PE.Cfg.ReluEn"] else value
