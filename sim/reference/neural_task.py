"""A task on the cores: a convolution, a maximum, or a pass through the post-processing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...hdl.registers import BinaryPoint, Format, NonlinearMode
from .elements import STORED_AS, Numbers, limits, to_elements
from .fp16 import LOWEST_NORMAL, Values, count_infinite, decode
from .mac import INTEGER_KERNEL_SHIFT, dot
from .outcome import TaskCounters
from .post import post_process
from .stream import KernelReader, Slab
from .task import BoundTask
from .window import pad

__all__ = ["run_neural_task"]

_BAND_ELEMENTS = 1 << 22  # bounds the operands and the sums that exist at one time
_BEYOND_ANY_SCALE = 2.0**100


def run_neural_task(
    task: BoundTask, source: Numbers, reader: KernelReader, counters: TaskCounters
) -> NDArray[np.generic]:
    """The result's elements, by group, slice, channel, row and column."""
    steps = task.rows.steps, task.columns.steps
    pixels = steps[0] * steps[1]
    shape = task.groups, task.out_channels, task.phase_count, pixels
    result = np.empty(shape, STORED_AS[task.out_format])
    for group in range(task.groups):
        planes = task.source.rectified(pad(source[group, 0], task)).reshape(
            -1, task.fan_in, task.rows.span * task.columns.span
        )
        for slab in reader.next_group():
            counters.macs += slab.issued * pixels
            own = planes if task.dense else planes[slab.channels]
            for band, positions in _bands(task, reader, len(own) * task.fan_in, len(slab.biases)):
                operands = own.take(positions, axis=2).reshape(len(own), -1, positions.shape[1])
                if task.sums:
                    values = _accumulate(task, slab, operands, counters)
                else:  # a bypass has a single operand
                    values = operands.max(axis=1, keepdims=True).astype(np.float64)
                values = np.broadcast_to(values, result[group, slab.channels, :, band].shape)
                result[group, slab.channels, :, band] = _finish(task, reader, slab, values)
    counters.infinities += count_infinite(result) if task.out_format == Format.FP16 else 0
    by_phase = result.reshape(*shape[:2], *task.phases, *steps)
    return by_phase.transpose(0, 1, 4, 2, 5, 3).reshape(task.out_shape)


def _bands(
    task: BoundTask, reader: KernelReader, channels: int, outputs: int
) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    """Runs of the window's steps, with the place in a padded plane of each tap of each."""
    rows, columns = task.rows, task.columns
    pixels = rows.steps * columns.steps
    taps = reader.tap_rows * columns.span + reader.tap_columns
    step = max(_BAND_ELEMENTS // max(channels * taps.size, outputs), 1)
    for first in range(0, pixels, step):
        y, x = np.divmod(np.arange(first, min(first + step, pixels)), columns.steps)
        corners = y * rows.stride * columns.span + x * columns.stride
        yield slice(first, first + step), taps[:, None] + corners


def _accumulate(task: BoundTask, slab: Slab, operands: Numbers, counters: TaskCounters) -> Values:
    """[channel, phase, pixel]. The biases come first, as products with 1.0.

    `operands` is [term, pixel] for all of a dense group, and otherwise for each channel.
    """
    products, _, pixels = operands.shape
    formats = task.source.format, task["NE.KernelCfg.KernelFmt"]
    integer = task.has_coefficients and Format.FP16 not in formats
    integer_kernel = task["NE.MACCfg.BinaryPoint"] == BinaryPoint.INTEGER_KERNEL

    shared_bias = np.full_like(slab.biases, decode(task["NE.AccBias.AccBias"]))
    biases = np.column_stack([shared_bias, slab.biases])
    if integer:
        biases = np.ldexp(biases, task["NE.AccBias.AccBiasShift"])
    elif integer_kernel:  # the test on exponents drops a bias below the sum's last place
        smallest = 2.0 ** (INTEGER_KERNEL_SHIFT - task.config.sum_fraction_bits)
        dropped = (np.maximum(np.abs(biases), LOWEST_NORMAL) < smallest) & (biases != 0)
        counters.vanished += int(np.count_nonzero(dropped)) * pixels
        biases[dropped] = 0
    weights = slab.weights
    if biases.any():
        weights = np.hstack([biases, weights])
        operands = np.concatenate([np.ones((products, 2, pixels), np.float32), operands], axis=1)

    weights = weights.reshape(products, -1, weights.shape[1])
    sums = dot(
        weights, operands, integer=integer, integer_weights=integer_kernel, config=task.config
    )
    counters.saturated += sums.saturated
    counters.vanished += sums.vanished
    values = sums.values
    if integer_kernel and sums.saturated:
        values = np.where(sums.overflowed, values * _BEYOND_ANY_SCALE, values)
    return values.reshape(-1, task.phase_count, pixels)


def _finish(
    task: BoundTask, reader: KernelReader, slab: Slab, values: Values
) -> NDArray[np.generic]:
    """Post-process. Each core has a table of its own, though most tasks give all the same."""
    sharing = defaultdict(list)
    for core, words in reader.tables.items():
        sharing[words.tobytes()].append(core)

    scale: Any = float(decode(task["NE.PostScale.PostScale"]))
    if task.has_scales:
        scale = scale * slab.scales.astype(np.float64).reshape(-1, task.phase_count, 1)

    def processed(own: Any, table: NDArray[np.uint16] | None) -> NDArray[np.generic]:
        numbers = post_process(
            values[own],
            scale=scale[own] if task.has_scales else scale,
            shift=task["NE.PostScale.PostRightShift"],
            relu=task["NE.MACCfg.NonlinearMode"] == NonlinearMode.RELU,
            table=table,
            limits=limits(task.out_format),
        )
        return to_elements(numbers, task.out_format)

    if len(sharing) <= 1:
        return processed(slice(None), reader.tables.get(0))
    elements = np.empty(values.shape, STORED_AS[task.out_format])
    for cores in sharing.values():
        own = np.isin(reader.core_of_channel[slab.channels], cores)
        elements[own] = processed(own, reader.tables[cores[0]])
    return elements
