"""Chooses the most compact form in which the cores can stream a layer's weights."""

import math
from dataclasses import dataclass

import numpy as np

from ...network import FP16_LEAST_NORMAL, FP16_MAX, Unsupported, Weights
from ...network.windows import Conv
from ..fused import Weighted
from ..moves import Moves

__all__ = ["Stream", "stream_of"]

_LARGEST_BIAS = 2.0**14  # as a term of a sum
_LARGEST_INTEGER_BIAS = 2.0**29  # and of a sum of integers
_FAINT = FP16_LEAST_NORMAL / 8  # a weight below this keeps fewer than 8 of its bits
_MOST_PALETTE_TASKS = 512


@dataclass(frozen=True)
class Stream:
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


def _expanded(s: Moves, layer: Weighted) -> Stream:
    stored = layer.weights.stored
    plain = isinstance(stored, Weights) and stored.scale is None and stored.palette is None
    weights = stored.codes if isinstance(stored, Weights) and plain else layer.weights.data
    if weights.itemsize > 2 and 0 < (peak := max(weights.max(), -weights.min())) < _FAINT:
        s.note(f"its weights reach only {peak:g}, and so lose most of their bits in FP16")
    codes = s.in_fp16(weights) if weights.dtype.kind == "f" else weights
    scales = layer.scale if (layer.scale != 1).any() else None
    bias = layer.bias / np.where(layer.scale, layer.scale, 1)
    return Stream(codes, bias, scales, sparse=isinstance(stored, Weights) and stored.sparse)


def _packed(layer: Weighted, weights: Weights, integer_input: bool) -> Stream:
    """Raises Unsupported, with the reason, for weights that have to be expanded."""
    outputs, codes, palette = len(weights.codes), weights.codes, weights.palette
    own = np.ones(1) if weights.scale is None else weights.scale
    own = _per_output(own, outputs, "their scales")
    scales = layer.scale * own
    zeros = np.zeros(1, int) if weights.zero_point is None else weights.zero_point
    zeros = _per_output(zeros, outputs, "their zero points")
    if palette is None:
        if (zeros % 1).any():
            raise Unsupported("their zero points are no whole numbers")
        codes = codes - _column(zeros, codes).astype(np.int16) if zeros.any() else codes
        low, high = int(codes.min()), int(codes.max())
        if high - low >= 16 or weights.bits > 4:
            if low >= -128 and high < 128:
                codes = codes.astype(np.int8, copy=False)
                return _as_integers(layer, codes, scales, weights.sparse, integer_input)
            if high - low >= 256:
                raise Unsupported("their zero points take them beyond 8 bits")
        codes, palette = codes.astype(np.int16) - low, np.arange(low, high + 1.0)[None]
    elif math.prod(palette.shape[1:-1]) > 1 or np.ptp(zeros):
        raise Unsupported("their palettes differ within one output's weights")
    else:
        palette = palette.reshape(len(palette), -1) - zeros[0]
    conv = layer.conv or Conv(())
    dilated = any(sweep.reach > sweep.taps for sweep in conv.sweeps)
    grouped = conv.groups > 1 and codes.shape[:2] != (conv.groups, 1)
    if dilated or (len(palette) > 1 and (grouped or layer.phases)):
        raise Unsupported("such a palette does not suit this convolution")
    peak = float(own[abs(own).argmax()]) or 1.0  # the layer's scales stay out of the sums
    shares = scales / peak
    dwarfed = abs(layer.bias) > _LARGEST_BIAS * abs(shares)
    if dwarfed.any() or abs(palette * peak).max() > FP16_MAX:
        raise Unsupported("their scales lie too far apart")
    bias = layer.bias / np.where(shares, shares, 1)
    entries = (palette * peak).astype(np.float16)
    return Stream(
        codes.astype(np.uint8, copy=False),
        bias,
        shares if (shares != 1).any() else None,
        entries,
        weights.sparse,
    )


def _as_integers(
    layer: Weighted, codes: np.ndarray, scales: np.ndarray, sparse: bool, integer_input: bool
) -> Stream:
    """The bias counts in steps of the scale. Weights that it dwarfs take larger steps."""
    least = abs(layer.bias) / (_LARGEST_INTEGER_BIAS if integer_input else 2 * _LARGEST_BIAS)
    if (coarse := abs(scales) < least).any():
        shrink = np.where(coarse, scales / np.where(coarse, least, 1), 1).astype(np.float32)
        codes, scales = (
            np.rint(codes * _column(shrink, codes)).astype(np.int8),
            np.where(coarse, least, scales),
        )
    return Stream(codes, layer.bias / np.where(scales, scales, 1), scales, sparse=sparse)


def stream_of(s: Moves, layer: Weighted, *, integer_input: bool) -> Stream:
    weights = layer.weights.stored
    if isinstance(weights, Weights) and not (weights.scale is None and weights.palette is None):
        try:
            stream = _packed(layer, weights, integer_input)
            palettes = 1 if stream.palette is None else len(stream.palette)
            if palettes <= _MOST_PALETTE_TASKS * s.config.cores:
                return stream
            raise Unsupported(f"{palettes} palettes would take too many tasks")
        except Unsupported as reason:
            s.note(f"{weights.form} weights are expanded to FP16, as {reason}")
    return _expanded(s, layer)
