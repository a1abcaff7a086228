"""A task on the planar engine: elementwise arithmetic, pooling or a reduction."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ...hdl.registers import AfterReduction, PlanarOpMode, Reduction, SecondSource, TaskType
from .elements import Numbers, to_numbers
from .fp16 import Values, count_infinite, decode, encode, to_bits
from .outcome import TaskCounters
from .planar import add, multiply, reduce_rows
from .task import BoundTask, SourceRegisters
from .window import pad

__all__ = ["run_planar_task"]

_BATCH_ELEMENTS = 1 << 14  # keeps the temporaries of every step in cache
_PATTERNS = 1 << 16

_OPERATIONS: dict[int, Callable[[Values, Values], Values]] = {
    PlanarOpMode.ADD: add,
    PlanarOpMode.MULTIPLY: multiply,
    PlanarOpMode.MAX: np.maximum,
    PlanarOpMode.MIN: np.minimum,
    PlanarOpMode.SQUARED_SUM: lambda a, b: multiply(total := add(a, b), total),
}


def run_planar_task(
    task: BoundTask, sources: Sequence[Numbers], counters: TaskCounters
) -> NDArray[np.uint16]:
    """The result's elements, by group, slice, channel, row and column."""
    sources = [own.rectified(each) for own, each in zip(task.sources, sources, strict=True)]
    operands = [_pool(task, sources[0]) if task.pools else _spread(task, task.source, sources[0])]
    if task.type == TaskType.SCALE_BIAS and task.second_source:
        per_channel = task.second_source._replace(
            broadcast=(*task.second_source.broadcast[:3], True, True)
        )
        operands += [_spread(task, per_channel, row) for row in np.split(sources[1], 2, axis=3)]
    elif task.second_source:
        operands.append(_spread(task, task.second_source, sources[1]))

    if task.reduces:
        by_channel = [operand.swapaxes(1, 2) for operand in operands]
        terms = np.concatenate(list(_batches(task, by_channel)))
        after = task["PE.Cfg.AfterReduction"]
        bits = to_bits(
            reduce_rows(
                terms.reshape(task.groups * task.out_channels, -1),
                maximum=task["PE.Cfg.Reduction"] == Reduction.MAX,
                final_scale=task["PE.FinalScale.FinalScale"],
                epsilon=float(decode(task["PE.PreScale.Epsilon"])),
                reciprocal=after == AfterReduction.RECIPROCAL,
                root=after == AfterReduction.RECIPROCAL_SQRT,
            )
        )
    elif len(operands) == 1 and operands[0].size > 2 * _PATTERNS:  # try each possible input once
        bits = _rounded(task, [to_numbers(np.arange(_PATTERNS))]).take(to_bits(operands[0]))
    else:
        bits = _rounded(task, operands)
    counters.overflowed += count_infinite(bits)
    return bits.reshape(task.result_shape)


def _spread(task: BoundTask, source: SourceRegisters, numbers: Numbers) -> Numbers:
    """A source's value for each output position: broadcast, and cut or filled with zeros."""
    sizes = zip(task.out_shape, source.broadcast, strict=True)
    wanted = [1 if pinned else size for size, pinned in sizes]
    numbers = numbers[tuple(map(slice, wanted))]
    if list(numbers.shape) != wanted:
        numbers = np.pad(numbers, [(0, missing) for missing in np.subtract(wanted, numbers.shape)])
    return np.broadcast_to(numbers, task.out_shape)


def _pool(task: BoundTask, source: Numbers) -> Numbers:
    rows, columns = task.rows, task.columns
    windows = sliding_window_view(
        task.source.rectified(pad(source, task)), (rows.taps, columns.taps), (-2, -1)
    )
    windows = windows[..., :: rows.stride, :: columns.stride, :, :]
    return reduce(np.maximum, (windows[..., y, x] for y, x in np.ndindex(windows.shape[-2:])))


def _rounded(task: BoundTask, operands: Sequence[Numbers]) -> NDArray[np.uint16]:
    return np.concatenate([encode(values) for values in _batches(task, operands)])


def _batches(task: BoundTask, operands: Sequence[Numbers]) -> Iterator[Values]:
    """The unrounded results, in order."""
    flat = [operand.ravel() for operand in operands]
    for first in range(0, flat[0].size, _BATCH_ELEMENTS):
        batch = slice(first, first + _BATCH_ELEMENTS)
        yield _evaluate(task, *(operand[batch].astype(np.float64) for operand in flat))


def _evaluate(task: BoundTask, first: Values, *others: Values) -> Values:
    """`others` is nothing, source 2, or the biases and the scales."""
    value = _scaled(first, task["PE.PreScale.PreScale"])
    value = -value if task["PE.Cfg.FirstSrc"] else value
    if others:
        second = -others[0] if task["PE.Cfg.SecSrc"] == SecondSource.NEGATED else others[0]
        if task.type == TaskType.SCALE_BIAS:
            value = multiply(add(value, second), others[1])
        else:
            value = _OPERATIONS[task["PE.Cfg.OpMode"]](value, second)
    elif task["PE.Cfg.OpMode"] == PlanarOpMode.SQUARED_SUM and not task.pools:
        value = multiply(value, value)
    if task["PE.Cfg.Cond"]:
        value = np.abs(value)
    value = _scaled(value, task["PE.BiasScale.Scale"])
    if bias := decode(task["PE.BiasScale.Bias"]):
        value = add(value, bias)
    return np.maximum(value, 0) if task["PE.Cfg.ReluEn"] else value


def _scaled(values: Values, bits: int) -> Values:
    return values if (factor := decode(bits)) == 1 else multiply(factor, values)
