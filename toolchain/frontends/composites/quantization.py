"""Quantised activations, which the chip holds as FP16 numbers on their grid."""

from dataclasses import dataclass

import numpy as np

from ...network import Builder, Value
from .pointwise import clip

__all__ = ["Grid"]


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

    def nearest(self, b: Builder, x: Value) -> Value:
        """The number nearest to each element. Ties go up, which takes far fewer tasks."""
        lift = self.zero_point - self.low
        lifted = b.unary("trunc", b.add(b.mul(self.clip(b, x), 1 / self.scale), lift + 0.5))
        return b.mul(b.sub(lifted, lift) if lift.any() else lifted, self.scale)

    def encode(self, b: Builder, steps: Value) -> Value:
        return b.add(steps, self.zero_point) if self.zero_point.any() else steps

    def decode(self, b: Builder, codes: Value) -> Value:
        codes = b.cast(codes, "float32")
        return b.mul(b.sub(codes, self.zero_point) if self.zero_point.any() else codes, self.scale)
