"""Packs a layer's weights in the most compact form that the cores can stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ....hdl.registers import BinaryPoint, PaddingMode
from ...assembly.tasks import NeuralTask, Task, Window
from ...formats.kernel import pack_kernel
from ...network import FP16_LEAST_NORMAL, FP16_MAX, Unsupported, Weights
from ..activations import RELU
from ..draft import MAX_EXTENT
from ..fused import Weighted
from ..schedule import Schedule

__all__ = ["Geometry", "weighted_tasks"]

_SMALL_SOURCE = 8  # rows and columns of a result, up to which Apple sets SmallSourceMode
_LARGEST_BLOCK = 32
_LARGEST_BIAS = 2.0**14  # as a term of a sum
_FAINT = FP16_LEAST_NORMAL / 8  # a weight below this keeps fewer than 8 of its bits
_MOST_PALETTE_TASKS = 512
_WIDE_ROW = 32


@dataclass(frozen=True)
class Geometry:
    """How a layer's tasks see its weights: as [output][input][`taps`], spread by `dilation`."""

    plane: tuple[int, int]  # of the result
    window: Window = field(default_factory=Window)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    depthwise: bool = False

    @property
    def taps(self) -> list[int]:
        return [
            (size - 1) // d + 1 for size, d in zip(self.window.size, self.dilation, strict=True)
        ]


@dataclass(frozen=True)
class _Stream:
    """A layer's results are `(codes · x + bias) * scales`, if the codes index no `palette`."""

    codes: np.ndarray
    bias: np.ndarray
    scales: np.ndarray | None = None
    palette: np.ndarray | None = None  # [run of outputs][entry]
    sparse: bool = False


def _per_output(values: np.ndarray, outputs: int, what: str) -> np.ndarray:
    """A value for each output, from an array with the weights' rank."""
    if math.prod(values.shape[1:]) > 1:
        raise Unsupported(f"{what} differ within one output's weights")
    return values.ravel().repeat(outputs // values.size)


def _column(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (codes.ndim - 1))


def _expanded(s: Schedule, layer: Weighted) -> _Stream:
    stored = layer.weights.stored
    plain = isinstance(stored, Weights) and stored.scale is None and stored.palette is None
    weights = stored.codes if isinstance(stored, Weights) and plain else layer.weights.data
    if (layer.scale != 1).any():
        with np.errstate(over="ignore", invalid="ignore"):
            weights = weights * _column(layer.scale.astype(np.float32), weights)
    if weights.itemsize > 2 and 0 < (peak := max(weights.max(), -weights.min())) < _FAINT:
        s.note(f"its weights reach only {peak:g}, and so lose most of their bits in FP16")
    codes = s.in_fp16(weights) if weights.dtype.kind == "f" else weights
    return _Stream(codes, layer.bias, sparse=isinstance(stored, Weights) and stored.sparse)


def _packed(layer: Weighted, weights: Weights, geometry: Geometry) -> _Stream:
    """Raises Unsupported, with the reason, for weights that have to be expanded."""
    outputs, codes, palette = len(weights.codes), weights.codes, weights.palette
    own = np.ones(1) if weights.scale is None else weights.scale
    scales = layer.scale * _per_output(own, outputs, "their scales")
    zeros = np.zeros(1, int) if weights.zero_point is None else weights.zero_point
    zeros = _per_output(zeros, outputs, "their zero points")
    if palette is None:
        if (zeros % 1).any():
            raise Unsupported("their zero points are no whole numbers")
        codes = codes - _column(zeros, codes).astype(np.int16) if zeros.any() else codes
        low, high = int(codes.min()), int(codes.max())
        if high - low >= 16 or weights.bits > 4:
            if low >= -128 and high < 128:
                return _as_integers(
                    layer, codes.astype(np.int8, copy=False), scales, weights.sparse
                )
            if high - low >= 256:
                raise Unsupported("their zero points take them beyond 8 bits")
        codes, palette = codes.astype(np.int16) - low, np.arange(low, high + 1.0)[None]
    elif math.prod(palette.shape[1:-1]) > 1 or np.ptp(zeros):
        raise Unsupported("their palettes differ within one output's weights")
    else:
        palette = palette.reshape(len(palette), -1) - zeros[0]
    if geometry.dilation != (1, 1) or (len(palette) > 1 and (geometry.groups > 1 or layer.phases)):
        raise Unsupported("such a palette does not suit this convolution")
    peak = scales[abs(scales).argmax()] or 1.0
    shares = scales / peak
    dwarfed = abs(layer.bias) > _LARGEST_BIAS * abs(shares)
    if dwarfed.any() or abs(palette * peak).max() > FP16_MAX:
        raise Unsupported("their scales lie too far apart")
    bias = layer.bias / np.where(shares, shares, 1)
    entries = (palette * peak).astype(np.float16)
    return _Stream(
        codes.astype(np.uint8, copy=False),
        bias,
        shares if np.ptp(shares) else None,
        entries,
        weights.sparse,
    )


def _as_integers(layer: Weighted, codes: np.ndarray, scales: np.ndarray, sparse: bool) -> _Stream:
    """The bias counts in steps of the scale. Weights that it dwarfs take larger steps."""
    least = abs(layer.bias) / (2 * _LARGEST_BIAS)
    if (coarse := abs(scales) < least).any():
        shrink = np.where(coarse, scales / np.where(coarse, least, 1), 1).astype(np.float32)
        codes, scales = (
            np.rint(codes * _column(shrink, codes)).astype(np.int8),
            np.where(coarse, least, scales),
        )
    return _Stream(codes, layer.bias / np.where(scales, scales, 1), scales, sparse=sparse)


def _stream(s: Schedule, layer: Weighted, geometry: Geometry) -> _Stream:
    weights = layer.weights.stored
    if isinstance(weights, Weights) and not (weights.scale is None and weights.palette is None):
        try:
            stream = _packed(layer, weights, geometry)
            palettes = 1 if stream.palette is None else len(stream.palette)
            if palettes <= _MOST_PALETTE_TASKS * s.config.cores:
                return stream
            raise Unsupported(f"{palettes} palettes would take too many tasks")
        except Unsupported as reason:
            s.note(f"{weights.form} weights are expanded to FP16, as {reason}")
    return _expanded(s, layer)


def _arranged(stream: _Stream, layer: Weighted, geometry: Geometry) -> _Stream:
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


def _block(s: Schedule, stream: _Stream, geometry: Geometry) -> int:
    """The channels that a core takes in a round: as many as one pass sums, if KMem holds them."""
    if geometry.depthwise:
        return 1
    config, (rows, columns) = s.config, geometry.plane
    outputs = len(stream.codes) // geometry.groups
    block = max(config.pass_channels // math.prod(stream.codes.shape[1:3]), 1)
    block = min(block, _LARGEST_BLOCK, 1 << (-(-outputs // config.cores) - 1).bit_length())
    if geometry.window.size[1] >= 3 and geometry.window.stride == (1, 1) and columns >= _WIDE_ROW:
        # Each row read serves three taps, so half a pass keeps the lanes fed, and it starts sooner.
        block = min(block, max(config.pass_channels // 2, 1))
    if rows * -(-columns // config.segment_lanes) > config.segments:  # each work unit reads it
        while block > 1 and block * (stream.codes[0].nbytes + 4) > config.kmem_bytes:
            block //= 2
    return block


def _shares(s: Schedule, stream: _Stream, geometry: Geometry) -> Iterator[tuple[range, int, int]]:
    """The outputs of each task, its cores and its block. A core has one palette in a task."""
    outputs, block = range(len(stream.codes)), _block(s, stream, geometry)
    if stream.palette is None or len(stream.palette) == 1:
        step = len(outputs) if geometry.groups > 1 else MAX_EXTENT - MAX_EXTENT % 512
        for part in (outputs[at : at + step] for at in outputs[::step]):
            yield part, s.cores(len(part) // geometry.groups), block
        return
    block = math.gcd(
        len(outputs) // len(stream.palette), 1 if geometry.depthwise else _LARGEST_BLOCK
    )
    while outputs:
        cores = min(s.config.cores, 1 << (len(outputs) // block).bit_length() - 1)
        yield outputs[: cores * block], cores, block
        outputs = outputs[cores * block :]


def weighted_tasks(
    s: Schedule, layer: Weighted, geometry: Geometry
) -> list[tuple[range, Callable[..., Task]]]:
    """Runs of output channels, each with the task that sums them in one reduction."""
    stream = _arranged(_stream(s, layer, geometry), layer, geometry)
    table, gain = layer.activation or (None, 1.0)
    scales, shift = stream.scales, 0
    if scales is not None:
        if 0 < abs(scales[scales != 0]).min(initial=1) < FP16_LEAST_NORMAL:  # they would lose bits
            shift = min(max(14 - math.frexp(abs(scales).max())[1], 0), 31)
        scales = s.in_fp16(scales * 2.0**shift)
    bias, palette = s.in_fp16(stream.bias), stream.palette
    if palette is not None and len(palette) > 1:
        palette = palette.repeat(len(bias) // len(palette), 0)
    integers = scales is not None and palette is None
    tasks: list[tuple[range, Callable[..., Task]]] = []
    for part, cores, block in _shares(s, stream, geometry):
        rows = slice(part.start, part.stop)
        kernel = pack_kernel(
            stream.codes[rows],
            bias[rows] if bias.any() else None,
            table,
            groups=geometry.groups,
            stride=geometry.window.stride,
            cores=cores,
            block_channels=block,
            sparse=stream.sparse,
            scales=scales if scales is None else scales[rows],
            palette=palette if palette is None else palette[rows if len(palette) > 1 else 0],
            small_source=max(geometry.plane) <= _SMALL_SOURCE and not geometry.depthwise,
        )
        make = partial(
            NeuralTask,
            kernel=kernel,
            window=geometry.window,
            unicast_inputs=int(geometry.depthwise),
            post_scale=layer.post_scale * gain,
            post_shift=shift,
            relu=layer.activation == RELU,
            padding_mode=PaddingMode.EDGE if layer.edge else None,
            binary_point=BinaryPoint.INTEGER_KERNEL if integers else BinaryPoint.Q16,
        )
        tasks.append((part, make))
    return tasks
