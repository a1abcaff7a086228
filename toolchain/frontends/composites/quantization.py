"""Quantised activations. Their codes are whole numbers of a floating-point type."""

from dataclasses import dataclass

import numpy as np

from ...network import Builder, Value
from ...network.operators import Quantize

__all__ = ["Grid", "decode"]

_BYTE_CODES = 256


def _is_uniform(scale: np.ndarray, zero_point: np.ndarray) -> bool:
    return scale.size == zero_point.size == 1 and scale.item() > 0


def decode(b: Builder, codes: Value, scale: np.ndarray, zero_point: np.ndarray) -> Value:
    """`scale * (codes - zero_point)`."""
    numbers = b.cast(codes, "float32")
    if codes.is_constant or not _is_uniform(scale, zero_point):
        return b.mul(b.sub(numbers, zero_point), scale)
    return b.unary("decode", numbers, scale.item(), zero_point.item())


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers `scale * (code - zero_point)`, for the codes from `low` to `high`.

    `scale` and `zero_point` are FP32 arrays that broadcast against the tensor.
    """

    scale: np.ndarray
    zero_point: np.ndarray
    low: int
    high: int

    def _quantizer(self) -> Quantize:
        return Quantize(self.scale.item(), int(self.zero_point.item()), self.low, self.high)

    def quantize(self, b: Builder, x: Value) -> tuple[Value, Value]:
        """The number nearest to each element, and its code."""
        if not x.is_constant:
            if self.high - self.low >= _BYTE_CODES:
                b.on_host("FP16 cannot count the steps of a grid of more than 8 bits")
            elif not _is_uniform(self.scale, self.zero_point):
                b.on_host("the chip can round to only one grid in a tensor")
            else:
                real = b.apply(self._quantizer(), x)
                return real, b.unary("encode", real, self.scale.item(), self.zero_point.item())
        steps = b.unary("round", b.div(x, self.scale))
        codes = b.unary("clip", b.add(steps, self.zero_point), self.low, self.high)
        return b.mul(b.sub(codes, self.zero_point), self.scale), codes

    def decode(self, b: Builder, codes: Value) -> Value:
        return decode(b, codes, self.scale, self.zero_point)
