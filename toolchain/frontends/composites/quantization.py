"""Quantised tensors. Weights stay packed, and activations are FP16 numbers on their grid."""

from dataclasses import dataclass

import numpy as np

from ...network import Builder, Value, Weights
from .pointwise import clip

__all__ = ["Grid", "packed_weights"]


def packed_weights(
    codes: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, bits: int = 8
) -> Weights:
    """The M1 has no zero point for weights, so it is taken out of the codes where they allow."""
    limit = 1 << (bits - 1)
    blocks = zip(zero_point.shape[::-1], codes.shape[::-1], strict=False)
    if zero_point.any() and all(count in (1, size) for count, size in blocks):
        centred = codes.astype(np.int16) - zero_point.astype(np.int16)
        if -limit <= centred.min() and centred.max() < limit:
            return Weights.quantized(centred.astype(np.int8), scale, bits=bits)
    return Weights.quantized(codes, scale, zero_point, bits=bits)


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers `scale * (code - zero_point)`, for the codes from `low` to `high`.

    `scale` and `zero_point` are FP32 arrays that broadcast against the tensor.
    """

    scale: np.ndarray
    zero_point: np.ndarray
    low: int
    high: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and all(
            np.array_equal(mine, vars(other)[name]) for name, mine in vars(self).items()
        )

    def clip(self, b: Builder, x: Value) -> Value:
        ends = [self.scale * (code - self.zero_point) for code in (self.low, self.high)]
        return clip(b, x, np.minimum(*ends), np.maximum(*ends))

    def steps(self, b: Builder, x: Value) -> Value:
        """`code - zero_point` for the number nearest to each element. Clipped, none overflows."""
        return b.unary("round", b.div(self.clip(b, x), self.scale))

    def encode(self, b: Builder, steps: Value) -> Value:
        return b.add(steps, self.zero_point) if self.zero_point.any() else steps

    def decode(self, b: Builder, codes: Value) -> Value:
        codes = b.cast(codes, "float32")
        return b.mul(b.sub(codes, self.zero_point) if self.zero_point.any() else codes, self.scale)
