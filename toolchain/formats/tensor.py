"""A program's input or output, and how its elements lie in DRAM."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...hdl.config import LINE_BYTES
from ...hdl.errors import InputError

__all__ = ["BAR_COUNT", "MAX_MEMORY_BYTES", "SCRATCH_BAR", "Tensor"]

BAR_COUNT = 32
SCRATCH_BAR = 3
MAX_MEMORY_BYTES = 2 << 30  # all of a program's buffers together: half of the chip's addresses
_DTYPES = ("float16", "int8", "uint8")


@dataclass(frozen=True)
class Tensor:
    """Element (n, c, y, x) lies `offset + (n, c, y, x) · strides` bytes past BAR `bar`."""

    name: str
    bar: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str = "float16"
    offset: int = 0

    def __post_init__(self) -> None:
        what = f"tensor {self.name!r}"
        if not self.name.isprintable() or not self.name:
            raise InputError(f"{what} needs a printable name")
        if self.dtype not in _DTYPES:
            raise InputError(f"{what} has type {self.dtype!r}; choose from {', '.join(_DTYPES)}")
        if not SCRATCH_BAR <= self.bar < BAR_COUNT:
            raise InputError(
                f"{what} is on BAR {self.bar}, not on {SCRATCH_BAR} to {BAR_COUNT - 1}"
            )
        if len(self.shape) != 4 or min(self.shape) < 1:
            raise InputError(f"{what} needs four positive sizes (N, C, H, W), not {self.shape}")
        if len(self.strides) != 4 or min(*self.strides, self.offset) < 0:
            raise InputError(f"{what} needs four strides and an offset that are not negative")
        if max(self.end, *self.strides) > MAX_MEMORY_BYTES:
            raise InputError(f"{what} is larger than the limit of {MAX_MEMORY_BYTES >> 20} MiB")
        span = np.dtype(self.dtype).itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride < span:
                raise InputError(f"{what} overlaps itself: {self.shape} at strides {self.strides}")
            span += stride * (size - 1)

    @classmethod
    def planar(
        cls, name: str, bar: int, shape: tuple[int, ...], dtype: str = "float16", offset: int = 0
    ) -> Self:
        """A tensor in the layout of Apple's compiler: plane after plane, each row on a new line."""
        if len(shape) != 4 or dtype not in _DTYPES:
            return cls(name, bar, shape, (), dtype)  # which says what is wrong
        _, channels, height, width = shape
        element = np.dtype(dtype).itemsize
        row = LINE_BYTES * -(-width * element // LINE_BYTES)
        strides = (channels * height * row, height * row, row, element)
        return cls(name, bar, tuple(shape), strides, dtype, offset)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """The offset of the first byte past the last element."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + last + np.dtype(self.dtype).itemsize

    def view(self, buffer: bytes | bytearray | np.ndarray) -> np.ndarray:
        """The tensor's elements in place, in the BAR's `buffer`."""
        dtype = np.dtype(self.dtype).newbyteorder("<")
        return np.ndarray(self.shape, dtype, memoryview(buffer), self.offset, self.strides)  # type: ignore[arg-type]

    def pack(self, array: np.ndarray) -> np.ndarray:
        """A new buffer of bytes that holds `array`, with zeros for padding."""
        buffer = np.zeros(self.end, np.uint8)
        self.view(buffer)[...] = np.reshape(array, self.shape)
        return buffer

    def unpack(self, buffer: bytes | bytearray | np.ndarray) -> np.ndarray:
        return self.view(buffer).copy()
