"""Operators that slide a window: convolution and pooling, in one or two dimensions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....hdl.config import Config
from ....hdl.registers import TaskType
from ...assembly.tasks import NeuralTask, PlanarTask, Task, Window
from ...formats.kernel import pack_kernel
from ..activations import RELU
from ..boundary import HostArray
from ..graph import Node, Unsupported
from ..layout import LINE, View, loops
from ..schedule import Schedule, Value, to_fp16
from ..step import MAX_EXTENT, MAX_GROUPS, MAX_TAPS
from .reduction import mean
from .registry import operator

__all__ = ["folded_weights", "weighted_task"]

_STRETCH = 500 * LINE  # outputs whose inputs a descriptor can count, even at stride 2
_POOL_GAIN = 32  # the largest sum of a pool's weights, so that averages below 1024 cannot overflow


@dataclass(frozen=True)
class _Axis:
    """One spatial axis of a sliding window."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    dilation: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def step(self) -> int:
        """The stride that the chip takes. It has only 1 and 2, so some results may be dropped."""
        return 2 - self.stride % 2

    def covered(self, padding_counts: bool) -> np.ndarray:
        """How many taps of each window fall on the input."""
        starts = np.arange(self.outputs)[:, None] * self.stride - self.before
        taps = starts + np.arange(self.taps) * self.dilation
        low, high = (-self.before, self.after) if padding_counts else (0, 0)
        return ((taps >= low) & (taps < self.inputs + high)).sum(axis=1)


def _geometry(schedule: Schedule, node: Node, taps: Sequence[int]) -> list[_Axis]:
    """The vertical and the horizontal axis. One dimension is a row."""
    shapes, settings, rank = schedule.graph.shapes, node.attributes, len(taps)
    if rank > 2:
        raise Unsupported(f"{rank} spatial dimensions pass the limit of 2")
    axes = [_Axis()] * (2 - rank)
    pads, mode = settings.get("pads", [0] * 2 * rank), settings.get("auto_pad", b"NOTSET")
    for index, count in enumerate(taps):
        inputs, outputs = shapes[node.inputs[0]][2 + index], shapes[node.outputs[0]][2 + index]
        dilation, stride = (
            settings.get(key, [1] * rank)[index] for key in ("dilations", "strides")
        )
        before, after = pads[index::rank]
        if mode.startswith(b"SAME"):
            total = max((outputs - 1) * stride + (count - 1) * dilation + 1 - inputs, 0)
            before = (total + (mode == b"SAME_LOWER")) // 2
            after = total - before
        if min(count, dilation, stride) < 1 or min(before, after) < 0:
            raise Unsupported("its sizes and strides must be positive, and its pads not negative")
        axes.append(_Axis(inputs, outputs, count, dilation, stride, before, after))
    return axes


def _window(axes: list[_Axis]) -> Window:
    y, x = axes
    if (reach := max(y.reach, x.reach)) > MAX_TAPS:
        raise Unsupported(f"a window of {reach}, dilation included, passes the limit of {MAX_TAPS}")
    if (padding := max(y.before, x.before)) > MAX_TAPS:
        raise Unsupported(f"a padding of {padding} passes the limit of {MAX_TAPS}")
    return Window((y.reach, x.reach), (y.step, x.step), (y.before, x.before))


def _stretches(image: View, output: View, axis: int, step: int) -> Iterator[tuple[View, View]]:
    """Cuts an axis that is too long for one task, such as that of a sound.

    Each stretch pads its start as if the image began there, which spoils its first outputs. So
    they run from last to first, and each writes over a line of the one that follows it.
    """
    inputs, outputs = image.shape[axis], output.shape[axis]
    whole = max(inputs, outputs) <= MAX_EXTENT
    end = outputs
    for start in reversed(range(0, 1 if whole else min(outputs, inputs // step or 1), _STRETCH)):
        count = inputs if whole else min(inputs - start * step, (end - start) * step + MAX_TAPS)
        yield image.slice(axis, start * step, count), output.slice(axis, start, end - start)
        end = min(start + LINE, outputs)


def _slide(
    schedule: Schedule,
    node: Node,
    value: Value,
    axes: list[_Axis],
    make: Callable[..., Task],
    groups: int = 1,
) -> Value:
    """One task for each image. Without a kernel to repeat, images can be the task's groups."""
    shape = schedule.graph.shapes[node.outputs[0]]
    batch, channels = shape[:2]
    source = schedule.fold(
        schedule.place(value, -1),
        [batch, groups, value.shape[1] // groups, *(a.inputs for a in axes)],
    )
    extents = [(axis.outputs - 1) * axis.stride // axis.step + 1 for axis in axes]
    result = View.dense([batch, channels, *extents], 3)
    views = [source, schedule.fold(result, [batch, groups, channels // groups, *extents])]
    pooling = node.operator == "MaxPool"
    pieces = loops(views, [2, 3, 4], [MAX_GROUPS]) if pooling else loops(views, [1, 2, 3, 4], [])
    for image, output in pieces:
        for band in _stretches(image, output, 2, axes[0].step):
            for pixels, sums in _stretches(*band, 3, axes[1].step):
                schedule.add(make, [pixels], sums)
    for index, axis in enumerate(axes, 2):
        result = schedule.slice(result, index, 0, axis.outputs, axis.stride // axis.step)
    return schedule.fold(result, shape)


def folded_weights(node: Node) -> np.ndarray:
    """The weights of a `conv` or `linear` node times their channels' scales, not yet in FP16."""
    weights, scale = node.attributes["weights"], node.attributes["scale"]
    if (scale == 1).all():
        return weights
    with np.errstate(over="ignore", invalid="ignore"):
        return weights * scale.astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))


def weighted_task(
    weights: np.ndarray,
    settings: dict[str, Any],
    config: Config,
    window: Window | None = None,
    *,
    groups: int = 1,
    depthwise: bool = False,
    sparse: bool = False,
) -> Callable[..., Task]:
    """A task that sums `weights` in one reduction, with the bias and activation in `settings`."""
    window, activation = window or Window(), settings.get("activation")
    table, scale = activation or (None, settings.get("post_scale", 1.0))
    bias = to_fp16(settings.get("bias", np.zeros(0)))
    block = 1 if depthwise else config.pass_channels
    while block > 1 and 2 * block * (weights[0].size + 1) > config.kmem_bytes:
        block //= 2  # a block that KMem cannot hold would be fetched again for each pass
    kernel = pack_kernel(
        to_fp16(weights),
        bias if bias.any() else None,
        table,
        groups=groups,
        stride=window.stride,
        cores=min(config.cores, 1 << (len(weights) // groups - 1).bit_length()),
        block_channels=block,
        sparse=sparse or window.stride != (1, 1),
    )
    return partial(
        NeuralTask,
        kernel=kernel,
        window=window,
        unicast_inputs=int(depthwise),
        post_scale=scale,
        relu=activation is RELU,
    )


def _is_better_as_patches(x: Value, axes: list[_Axis]) -> bool:
    """Whether the windows tile the image, at a stride that would waste most of the sums.

    Laying patches out is free for an input, and otherwise worth it only if the window is too large.
    """
    tiled = all(
        a.taps == a.reach == a.stride and a.inputs == a.outputs * a.stride and not a.before
        for a in axes
    )
    return tiled and max(a.stride for a in axes) > (2 if isinstance(x, HostArray) else MAX_TAPS)


def _patches(schedule: Schedule, x: Value, axes: list[_Axis]) -> Value:
    """An image with a pixel for each window, and a channel for each tap of each channel."""
    (batch, channels, *_), (rows, columns) = x.shape, axes
    x = schedule.reshape(
        x, [batch, channels, rows.outputs, rows.taps, columns.outputs, columns.taps]
    )
    x = schedule.transpose(x, [0, 1, 3, 5, 2, 4])
    depth = channels * rows.taps * columns.taps
    return schedule.reshape(x, [batch, depth, rows.outputs, columns.outputs])


def _convolve(
    schedule: Schedule,
    node: Node,
    x: Value,
    weights: np.ndarray,
    groups: int,
    settings: dict[str, Any],
) -> Value:
    """Dilation spreads the taps out, and the sparse format drops the zeros between them."""
    axes = _geometry(schedule, node, weights.shape[2:])
    if groups == 1 and _is_better_as_patches(x, axes):
        x, axes = _patches(schedule, x, axes), [_Axis(a.outputs, a.outputs) for a in axes]
        weights = weights.reshape(len(weights), -1)
    (vertical, horizontal), window = axes, _window(axes)
    weights = weights.reshape(*weights.shape[:2], vertical.taps, horizontal.taps)
    if dilated := window.size != weights.shape[2:]:
        spread = np.zeros((*weights.shape[:2], *window.size), weights.dtype)
        spread[:, :, :: vertical.dilation, :: horizontal.dilation] = weights
        weights = spread
    depthwise = 1 < groups == x.shape[1] == len(weights)
    groups = 1 if depthwise else groups
    make = weighted_task(
        weights,
        settings,
        schedule.config,
        window,
        groups=groups,
        depthwise=depthwise,
        sparse=dilated,
    )
    return _slide(schedule, node, x, axes, make, groups)


@operator("conv")
def _conv(schedule: Schedule, node: Node, x: Value) -> Value:
    weights, groups = folded_weights(node), node.attributes.get("group", 1)
    taps = list(weights.shape[2:])
    if (
        weights.ndim != len(x.shape)
        or weights.shape[1] * groups != x.shape[1]
        or len(weights) % groups
        or node.attributes.get("kernel_shape", taps) != taps
    ):
        raise Unsupported(
            f"weights of {list(weights.shape)} do not fit {list(x.shape)} in {groups} groups"
        )
    return _convolve(schedule, node, x, weights, groups, node.attributes)


def _coverage(axes: list[_Axis], padding_counts: bool = False) -> np.ndarray:
    counts = np.outer(*(axis.covered(padding_counts) for axis in axes))
    if not counts.all():
        raise Unsupported("a window lies wholly in the padding")
    return counts


@operator("MaxPool")
def _max_pool(schedule: Schedule, node: Node, x: Value) -> Value:
    axes = _geometry(schedule, node, node.attributes["kernel_shape"])
    if any(axis.reach != axis.taps for axis in axes):
        raise Unsupported("dilation is not supported")
    make = partial(PlanarTask, type=TaskType.POOL, window=_window(axes))
    _coverage(axes)
    return _slide(schedule, node, x, axes, make)


@operator("AveragePool")
def _average_pool(schedule: Schedule, node: Node, x: Value) -> Value:
    """A depthwise sum with a post-scale. Windows that the border cuts short are then corrected."""
    taps = node.attributes["kernel_shape"]
    axes = _geometry(schedule, node, taps)
    if all(a.taps == a.reach == a.inputs and a.outputs == 1 and not a.before for a in axes):
        return mean(schedule, x, range(2, len(x.shape)))
    _window(axes)
    counts = _coverage(axes, node.attributes.get("count_include_pad", 0))
    weight = 2.0 ** min(math.floor(math.log2(_POOL_GAIN / counts.max())), 0)
    weights = np.full((x.shape[1], 1, *taps), weight, np.float16)
    settings = {"post_scale": 1 / (weight * counts.max())}
    result = _convolve(schedule, node, x, weights, x.shape[1], settings)
    if counts.min() == counts.max():
        return result
    return schedule.multiply(result, (counts.max() / counts).reshape(result.shape[2:]))
