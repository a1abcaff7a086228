"""A task on the cores: a convolution, or a pass through the post-processing."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import Format, NeuralOpMode, NonlinearMode
from .elements import STORED_AS, Numbers, limits, to_elements
from .fp16 import Values, decode
from .mac import dot
from .outcome import TaskCounters
from .post import post_process
from .stream import GroupKernel, KernelReader
from .task import Task
from .window import pad

__all__ = ["run_neural_task"]

_BAND_ELEMENTS = 1 << 22  # bounds the operands and the sums that exist at one time


def run_neural_task(
    task: Task, source: Numbers, reader: KernelReader, counters: TaskCounters
) -> NDArray[np.generic]:
    """The result's elements, by group, channel, row and column."""
    pixels = task.rows.outputs * task.columns.outputs
    result = np.empty((task.groups, task.out_channels, pixels), STORED_AS[task.out_format])
    for group in range(task.groups):
        kernel = reader.next_group()
        counters.macs += kernel.issued * pixels
        planes = pad(source[group], task, task.channels_read).reshape(task.channels_read, -1)
        for band, positions in _bands(task, reader):
            operands = planes.take(positions, axis=1)  # [channel, tap, pixel]
            if task["NE.MACCfg.OpMode"] == NeuralOpMode.BYPASS:
                sums = operands[:, 0].astype(np.float64)
            else:
                sums = _accumulate(task, kernel, operands, counters)
            result[group, :, band] = to_elements(_finish(task, reader, sums), task.out_format)
    return result.reshape(task.out_shape)


def _bands(task: Task, reader: KernelReader) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    """Runs of output pixels, with the place in a padded plane of each tap of each."""
    rows, columns = task.rows, task.columns
    pixels = rows.outputs * columns.outputs
    taps = reader.tap_rows * columns.span + reader.tap_columns
    step = max(_BAND_ELEMENTS // max(task.channels_read * taps.size, task.out_channels), 1)
    for first in range(0, pixels, step):
        y, x = np.divmod(np.arange(first, min(first + step, pixels)), columns.outputs)
        corners = y * rows.stride * columns.span + x * columns.stride
        yield slice(first, first + step), taps[:, None] + corners


def _accumulate(
    task: Task, kernel: GroupKernel, operands: Numbers, counters: TaskCounters
) -> Values:
    """The biases are the first two terms, each a product with 1.0."""
    formats = task.in_format, task["NE.KernelCfg.KernelFmt"]
    integer = task.has_coefficients and Format.FP16 not in formats
    shared_bias = np.full_like(kernel.biases, decode(task["NE.AccBias.AccBias"]))
    weights = np.column_stack([shared_bias, kernel.biases, kernel.weights])

    # One product for a dense group; otherwise one for each output channel, on its own inputs.
    products, pixels = 1 if task.dense else task.out_channels, operands.shape[-1]
    ones = np.ones((2, pixels), np.float32)
    sums = [
        dot(factors, np.concatenate([ones, inputs]), integer=integer)
        for factors, inputs in zip(
            np.split(weights, products), operands.reshape(products, -1, pixels), strict=True
        )
    ]
    counters.saturated += sum(part.saturated for part in sums)
    counters.vanished += sum(part.vanished for part in sums)
    return np.concatenate([part.values for part in sums])


def _finish(task: Task, reader: KernelReader, sums: Values) -> Values:
    """Post-process in place, core by core: each has a table of its own."""
    for core in np.unique(reader.core_of_channel):
        own = reader.core_of_channel == core
        sums[own] = post_process(
            sums[own],
            scale=float(decode(task["NE.PostScale.PostScale"])),
            shift=task["NE.PostScale.PostRightShift"],
            relu=task["NE.MACCfg.NonlinearMode"] == NonlinearMode.RELU,
            table=reader.tables.get(core),
            limits=limits(task.out_format),
        )
    return sums
