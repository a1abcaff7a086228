"""A layer's weights, which are floats, integers with scales, or indices into a palette."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....network import Value, Weights
from ....network.operators import require
from ..tensors import unpack
from .registry import Mil

__all__ = ["bias_of", "weights_of"]

_ROUNDING = 1e-3  # of a code: how far FP32 may have moved a zero point that was whole


def weights_of(mil: Mil, stored: Any, shape: Sequence[int] = (-1,), axis: int = 0) -> Value:
    """From a protobuf `WeightParams`. Scales go along `axis`."""
    if stored.rawValue or stored.int8RawValue:
        return mil.b.constant(_quantized(stored, tuple(shape), axis))
    if stored.float16Value:
        return mil.b.constant(np.frombuffer(stored.float16Value, "<f2").reshape(shape))
    return mil.b.constant(np.array(stored.floatValue, np.float32).reshape(shape))


def bias_of(mil: Mil, p: Any, size: int) -> Value | None:
    """Biases are never streamed, so theirs is expanded if it is quantised."""
    return mil.b.constant(weights_of(mil, p.bias, [size]).data) if p.hasBias else None


def _quantized(stored: Any, shape: tuple[int, ...], axis: int) -> Weights:
    scheme, bits = stored.quantization, stored.quantization.numberOfBits
    require(1 <= bits <= 8, f"its weights have {bits} bits")
    if stored.int8RawValue:
        codes = np.frombuffer(stored.int8RawValue, np.int8).reshape(shape)
    else:
        packed = np.frombuffer(stored.rawValue, np.uint8)
        count = packed.size * 8 // bits if -1 in shape else math.prod(shape)
        codes = unpack(packed, bits, count, "big").reshape(shape)
    if scheme.HasField("lookupTableQuantization"):
        return Weights.palettized(codes, list(scheme.lookupTableQuantization.floatValue))
    along, linear = [-1 if at == axis else 1 for at in range(codes.ndim)], scheme.linearQuantization
    require(
        {len(linear.scale), len(linear.bias) or 1} <= {1, codes.shape[axis]}, "its scales differ"
    )
    scale, bias = (np.reshape(list(x) or [0.0], along) for x in (linear.scale, linear.bias))
    if not scale.all():  # a channel whose weights all equal its bias
        codes, scale = codes * (scale != 0), np.where(scale, scale, np.where(bias, -bias, 1))
    zero = -bias / scale
    if np.allclose(zero, np.rint(zero), 0, _ROUNDING) and abs(zero).max() < 2**31:
        return Weights.quantized(codes, scale, np.rint(zero), bits=bits)
    return Weights(codes, bits, scale.astype(np.float32), zero.astype(np.float32))
