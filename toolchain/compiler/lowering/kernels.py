"""Deals a layer's weights to the cores, in the way that the cost model finds fastest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ....hdl.config import Config
from ....hdl.registers import BinaryPoint, Format, PaddingMode, Placement
from ....hdl.widths import MAX_BLOCK_CHANNELS
from ...assembly.tasks import NeuralTask, Operand, Shape, Task, Window
from ...cost import Work, cycles, job_costs
from ...network import FP16_LEAST_NORMAL
from ..activations import RELU
from ..coefficients import Coefficients
from ..fused import Weighted
from ..limits import MAX_EXTENT, MAX_TAPS
from ..moves import Moves
from .streams import Stream, stream_of

__all__ = ["Geometry", "Share", "weighted_tasks"]

_SMALL_SOURCE = 8  # rows and columns of a result, up to which Apple sets SmallSourceMode
_MARGIN = 1.02  # by which a block must beat one that is nearer to a single pass
_M1 = Config()


@dataclass(frozen=True)
class Geometry:
    """How a layer's tasks see its weights: as [output][input][`taps`], spread by `dilation`."""

    plane: tuple[int, int]  # of the result, in steps of the window
    window: Window = field(default_factory=Window)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    depthwise: bool = False
    integer_input: bool = False

    @property
    def taps(self) -> list[int]:
        return [
            (size - 1) // d + 1 for size, d in zip(self.window.size, self.dilation, strict=True)
        ]


class Share(NamedTuple):
    """A run of output channels, with the task that sums them in one reduction."""

    outputs: range
    operation: Task
    coefficients: Coefficients | None = None


def _arranged(stream: Stream, layer: Weighted, geometry: Geometry) -> Stream:
    """With the axes that `pack_kernel` takes. Dilation adds zeros, which the masks then drop."""
    phases = (1, 1, *layer.phases)[-2:]
    codes = stream.codes.reshape(
        len(stream.codes) // math.prod(phases), *phases, -1, *geometry.taps
    )
    if dilated := geometry.dilation != (1, 1):
        spread = np.zeros((*codes.shape[:-2], *geometry.window.size), codes.dtype)
        spread[..., :: geometry.dilation[0], :: geometry.dilation[1]] = codes
        codes = spread
    gaps = dilated or geometry.window.stride != (1, 1)
    gaps = gaps or bool(layer.phases and stream.palette is None and not codes.all())
    scales = stream.scales if stream.scales is None else stream.scales.reshape(-1, *phases)
    bias = stream.bias.reshape(-1, *phases)
    return replace(stream, codes=codes, bias=bias, scales=scales, sparse=stream.sparse or gaps)


def _in_row_pairs(stream: Stream, geometry: Geometry) -> tuple[Stream, Geometry] | None:
    """A depthwise layer that makes two rows in a step, which then share the rows that they read."""
    (kh, kw), stride, padding = geometry.window
    rows, columns = geometry.plane
    plain = geometry.depthwise and stream.codes.shape[1:3] == (1, 1) and stream.palette is None
    if not plain or stride[0] > 1 or rows % 2 or not 1 < kh < MAX_TAPS - 1:
        return None
    if max(rows, columns) > MAX_EXTENT // 2:  # it may be cut into stretches
        return None
    lowered = [np.pad(stream.codes, [(0, 0)] * 4 + [(n, 1 - n), (0, 0)]) for n in (0, 1)]
    scales = stream.scales if stream.scales is None else stream.scales.repeat(2, 1)
    paired = Stream(np.concatenate(lowered, 1), stream.bias.repeat(2, 1), scales, sparse=True)
    window = Window((kh + 1, kw), (2, stride[1]), padding)
    return paired, replace(geometry, plane=(rows // 2, columns), window=window)


def _runs(stream: Stream, geometry: Geometry, config: Config) -> Iterator[tuple[range, int, range]]:
    """The outputs of each task, its cores, and log2 of the blocks that they could take."""
    outputs = range(len(stream.codes))
    if stream.palette is None or len(stream.palette) == 1:
        step = len(outputs) if geometry.groups > 1 else MAX_EXTENT - MAX_EXTENT % 512
        for part in (outputs[at : at + step] for at in outputs[::step]):
            channels = len(part) // geometry.groups
            cores = min(config.cores, 1 << (channels - 1).bit_length())
            most = (
                1 if geometry.depthwise else min(2 * -(-channels // cores) - 1, MAX_BLOCK_CHANNELS)
            )
            yield part, cores, range(most.bit_length())
        return
    # A core has one palette in a task.
    block = math.gcd(
        len(outputs) // len(stream.palette), 1 if geometry.depthwise else MAX_BLOCK_CHANNELS
    )
    while outputs:
        cores = min(config.cores, 1 << (len(outputs) // block).bit_length() - 1)
        yield outputs[: cores * block], cores, range(block.bit_length())[-1:]
        outputs = outputs[cores * block :]


def _cycles(
    task: NeuralTask, weights: Coefficients, geometry: Geometry, config: Config, *, first: bool
) -> float:
    """From L2 to L2. Nothing hides the wait of a job's `first` task for a long stream."""
    (rows, columns), (sy, sx) = geometry.plane, geometry.window.stride
    outputs = len(weights.weights) // geometry.groups
    inputs = outputs if geometry.depthwise else weights.weights.shape[3]
    kind = Format.INT8 if geometry.integer_input else Format.FP16
    placed = replace(
        task,
        source=Operand(Placement.RESIDENT, format=kind),
        result=Operand(Placement.RESIDENT),
        groups=geometry.groups,
        input=Shape(inputs, rows * sy, columns * sx),
        output=Shape(outputs, rows, columns),
        tile_height=rows,
    )
    works = (Work.of_task(placed),)
    if first and max(size for _, size in task.kernel.spans) > config.kmem_bytes:
        return job_costs(works, config)[0].cycles
    return cycles(works, config)


def _shares(
    s: Moves, layer: Weighted, stream: Stream, geometry: Geometry, config: Config
) -> tuple[list[Share], float]:
    """The tasks, each with its fastest block, and their cycles."""
    table, gain = layer.activation or (None, 1.0)
    scales, shift, bias_shift = stream.scales, 0, 0
    if scales is not None:
        if 0 < abs(scales[scales != 0]).min(initial=1) < FP16_LEAST_NORMAL:  # they would lose bits
            shift = min(max(14 - math.frexp(abs(scales).max())[1], 0), 31)
        scales = s.in_fp16(scales * 2.0**shift)
    palette = stream.palette
    if palette is not None and len(palette) > 1:
        palette = palette.repeat(len(stream.bias) // len(palette), 0)
    integers = scales is not None and palette is None and stream.codes.dtype.kind != "f"
    if integers and geometry.integer_input:
        bias_shift = max(math.frexp(abs(stream.bias).max())[1] - 15, 0)
    bias = s.in_fp16(stream.bias / 2**bias_shift if bias_shift else stream.bias)
    operation = NeuralTask(
        window=geometry.window,
        unicast_inputs=int(geometry.depthwise),
        post_scale=layer.post_scale * gain,
        post_shift=shift,
        bias_shift=bias_shift,
        relu=layer.activation == RELU,
        padding_mode=PaddingMode.EDGE if layer.edge else None,
        binary_point=BinaryPoint.INTEGER_KERNEL if integers else BinaryPoint.Q16,
    )
    shares, total = [], 0.0
    for part, cores, blocks in _runs(stream, geometry, config):
        rows = slice(part.start, part.stop)
        weights = Coefficients(
            weights=stream.codes[rows],
            bias=bias[rows] if bias.any() else None,
            scales=scales if scales is None else scales[rows],
            palette=palette if palette is None else palette[rows if len(palette) > 1 else 0],
            table=table,
            groups=geometry.groups,
            stride=geometry.window.stride,
            sparse=stream.sparse,
            small_source=max(geometry.plane) <= _SMALL_SOURCE and not geometry.depthwise,
            cores=cores,
            block_channels=1,
        )
        density, best = weights.density(), math.inf
        usual = config.pass_channels.bit_length() - 1
        for log2 in sorted(blocks, key=lambda log2: abs(log2 - usual)):
            weights = replace(weights, block_channels=1 << log2)
            task = replace(operation, kernel=weights.outline(density))
            cost = _cycles(task, weights, geometry, config, first=not s.tasks)
            if cost * _MARGIN < best:
                best, share = cost, Share(part, task, weights)
        shares.append(share)
        total += best
    return shares, total


def weighted_tasks(s: Moves, layer: Weighted, geometry: Geometry) -> list[Share]:
    stream = _arranged(stream_of(s, layer, integer_input=geometry.integer_input), layer, geometry)
    if paired := _in_row_pairs(stream, geometry):
        # Pairs change the order of the terms, so the choice must not depend on the configuration.
        ways = [(stream, geometry), paired]
        stream, geometry = min(ways, key=lambda way: _shares(s, layer, way[0], way[1], _M1)[1])
    return _shares(s, layer, stream, geometry, s.config)[0]
