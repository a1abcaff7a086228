"""Compressed constants, kept as their file stores them, so that the chip can stream them so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .blockers import Unsupported

__all__ = ["Weights"]


@dataclass(frozen=True, eq=False)
class Weights:
    """`scale * (palette[codes] - zero_point)`, where any part but `codes` may be absent.

    `scale` and `zero_point` have the rank of `codes`. Along each axis, one of their entries serves
    a block of neighbouring codes: all of them, one, or any equal share. `palette` has such axes
    too, and then one for its entries. `sparse` says that the zeros are left out of the file.
    """

    codes: np.ndarray
    bits: int
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    palette: np.ndarray | None = None
    sparse: bool = False

    def __post_init__(self) -> None:
        for blocks in self._block_shapes():
            if (
                len(blocks) != self.codes.ndim
                or not all(blocks)
                or np.mod(self.shape, blocks).any()
            ):
                raise Unsupported(f"{list(blocks)} blocks do not divide {list(self.shape)} weights")
        if self.palette is not None and self.codes.max(initial=0) >= self.palette.shape[-1]:
            raise Unsupported(f"an index lies outside a palette of {self.palette.shape[-1]}")

    @classmethod
    def quantized(
        cls, codes: np.ndarray, scale: ArrayLike, zero_point: ArrayLike = 0, *, bits: int = 8
    ) -> Self:
        """Integers of `bits` bits. `scale` and `zero_point` gain leading axes as in NumPy."""
        zero = np.array(zero_point, np.int32, ndmin=codes.ndim) if np.any(zero_point) else None
        return cls(codes, bits, np.array(scale, np.float32, ndmin=codes.ndim), zero)

    @classmethod
    def palettized(cls, codes: np.ndarray, palette: ArrayLike) -> Self:
        entries = np.array(palette, np.float32, ndmin=codes.ndim + 1)
        return cls(codes, max((entries.shape[-1] - 1).bit_length(), 1), palette=entries)

    @classmethod
    def pruned(cls, weights: "np.ndarray | Weights") -> "Weights":
        """Weights whose zeros are worth leaving out."""
        if isinstance(weights, np.ndarray):
            return cls(weights, 8 * weights.itemsize, sparse=True)
        return replace(weights, sparse=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def form(self) -> str:
        """Such as "int8" or "sparse 4-bit palette"."""
        kind = "float" if self.codes.dtype.kind == "f" else "int"
        plain = f"{kind}{self.bits}" if self.palette is None else f"{self.bits}-bit palette"
        return "sparse " * self.sparse + plain

    @property
    def stored_bytes(self) -> int:
        """The size of the codes, with one mask bit for each if they are sparse."""
        kept = np.count_nonzero(self.dense()) if self.sparse else self.codes.size
        return -(-(int(kept) * self.bits + self.sparse * self.codes.size) // 8)

    def dense(self) -> np.ndarray:
        """The values, in FP32."""
        if self.palette is None:
            values = self.codes.astype(np.float32)
        else:
            blocks = np.indices(self.palette.shape[:-1], sparse=True)
            values = self.palette[(*map(self._spread, blocks), self.codes)]
        if self.zero_point is not None:
            values -= self._spread(self.zero_point)
        if self.scale is not None:
            values *= self._spread(self.scale)
        return values

    def transpose(self, axes: Sequence[int]) -> Self:
        return self._rearranged(lambda a: a.transpose(*axes, *range(len(axes), a.ndim)))

    def reshape(self, shape: Sequence[int]) -> Self | None:
        """The same weights in a new shape, if that keeps each axis along which blocks differ."""
        old = list(zip(accumulate(self.shape, mul), self.shape, strict=True))
        new = list(zip(accumulate(shape, mul), shape, strict=True))
        for blocks in self._block_shapes():
            if any(count > 1 and axis not in new for axis, count in zip(old, blocks, strict=True)):
                return None

        def reshaped(array: np.ndarray) -> np.ndarray:
            counts = {axis: n for axis, n in zip(old, array.shape, strict=False) if n > 1}
            return array.reshape(*(counts.get(axis, 1) for axis in new), *array.shape[len(old) :])

        return self._rearranged(reshaped, self.codes.reshape(shape))

    def take(self, indices: np.ndarray, axis: int) -> Self:
        """The weights at a list of `indices` along `axis`."""

        def taken(array: np.ndarray) -> np.ndarray:
            block = self.shape[axis] // array.shape[axis]
            return array if array.shape[axis] == 1 else array.take(indices // block, axis)

        return self._rearranged(taken, self.codes.take(indices, axis))

    def _rearranged(
        self, move: Callable[[np.ndarray], np.ndarray], codes: np.ndarray | None = None
    ) -> Self:
        scale, zero_point, palette = (
            part if part is None else move(part)
            for part in (self.scale, self.zero_point, self.palette)
        )
        codes = move(self.codes) if codes is None else codes
        return replace(self, codes=codes, scale=scale, zero_point=zero_point, palette=palette)

    def _block_shapes(self) -> list[tuple[int, ...]]:
        shapes = [part.shape for part in (self.scale, self.zero_point) if part is not None]
        return shapes if self.palette is None else [*shapes, self.palette.shape[:-1]]

    def _spread(self, blocks: np.ndarray) -> np.ndarray:
        """`blocks` with an entry for each code, on the axes where they differ."""
        for axis, (count, size) in enumerate(zip(blocks.shape, self.shape, strict=True)):
            if 1 < count < size:
                blocks = blocks.repeat(size // count, axis)
        return blocks
