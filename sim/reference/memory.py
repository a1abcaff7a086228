"""DRAM and L2 as a task sees them: strided tensors over aligned chunks."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ...hdl.config import GRANULE_BYTES, LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from .outcome import ReferenceFault

__all__ = ["L2_SPACE", "Bytes", "Memory", "View", "check_size", "stored_shape"]

Bytes = NDArray[np.uint8]

_DRAM_SPACE, L2_SPACE = 1 << 32, 2 << 20  # addresses wrap here
_MAX_ELEMENTS = 1 << 27


def check_size(*shape: int) -> None:
    """Refuse a tensor that would not fit the host's memory: strides of 0 allow any size."""
    if math.prod(shape) > _MAX_ELEMENTS:
        raise InputError(
            f"the reference engine holds at most {_MAX_ELEMENTS:,} elements in a tensor, "
            f"and a task asks for {'×'.join(map(str, shape))}"
        )


def stored_shape(shape: tuple[int, ...], transposed: bool) -> tuple[int, ...]:
    """A shape of groups, slices, channels, rows and columns as it lies in memory."""
    return (*shape[:2], *shape[:1:-1]) if transposed else shape


class Memory:
    """Mapped regions of an address space. Touching anything else is the fault `cause`."""

    def __init__(
        self, regions: Mapping[int, Bytes], chunk_bytes: int, space_bytes: int, cause: Cause
    ) -> None:
        for address, region in regions.items():
            if address % chunk_bytes or region.size % chunk_bytes:
                raise InputError(
                    f"the region of {region.size} bytes at {address:#x} "
                    f"is not aligned to {chunk_bytes} bytes"
                )
        self._regions = dict(regions)
        self._chunk_bytes, self._space_bytes, self._cause = chunk_bytes, space_bytes, cause
        self._field = ""

    @classmethod
    def dram(cls, regions: Mapping[int, Bytes]) -> "Memory":
        return cls(regions, LINE_BYTES, _DRAM_SPACE, Cause.BUS_ERROR)

    @classmethod
    def l2(cls, contents: Bytes) -> "Memory":
        return cls({0: contents}, GRANULE_BYTES, L2_SPACE, Cause.OUTSIDE_L2)

    def blaming(self, field: str) -> "Memory":
        """The same memory, as the address in `field` reaches it."""
        other = copy.copy(self)
        other._field = field
        return other

    def read(self, address: int, size: int) -> Bytes:
        """Bytes from any address. They may be the memory's own."""
        if (found := self._stretch(address, size)) is not None:
            return found
        skip = address % self._chunk_bytes
        return self._read_chunks(self._chunks(np.array(address - skip), skip + size))[skip:][:size]

    def read_rows(self, rows: "Rows") -> Bytes:
        if (found := self._in_place(rows)) is not None:
            return found.copy()
        return self._read_chunks(self._chunks(rows.starts(), rows.size))[..., : rows.size]

    def write_rows(self, rows: "Rows", data: Bytes) -> None:
        if not rows.overlap and (found := self._in_place(rows)) is not None:
            found[...] = data
            return
        chunks = self._chunks(rows.starts(), rows.size)
        contents = self._read_chunks(chunks)
        contents[..., : rows.size] = data
        contents = contents.reshape(*chunks.shape, self._chunk_bytes)
        for region, inside, index in self._locate(chunks):
            region[index] = contents[inside]

    def _stretch(self, address: int, size: int) -> Bytes | None:
        """The bytes themselves, if one region holds them all."""
        for first, region in self._regions.items():
            if 0 <= (offset := address % self._space_bytes - first) <= region.size - size:
                return region[offset : offset + size]
        return None

    def _in_place(self, rows: "Rows") -> Bytes | None:
        last = sum((n - 1) * stride for n, stride in zip(rows.counts, rows.strides, strict=True))
        if last < 0 or (found := self._stretch(rows.base, last + rows.size)) is None:
            return None
        return as_strided(found, (*rows.counts, rows.size), (*rows.strides, 1))

    def _chunks(self, starts: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        check_size(*starts.shape, max(size // 2, self._chunk_bytes // 8))
        addresses = starts[..., None] + np.arange(0, size, self._chunk_bytes)
        return addresses % self._space_bytes // self._chunk_bytes

    def _read_chunks(self, chunks: NDArray[np.int64]) -> Bytes:
        contents = np.empty((*chunks.shape, self._chunk_bytes), np.uint8)
        found = np.zeros(chunks.shape, bool)
        for region, inside, index in self._locate(chunks):
            contents[inside] = region[index]
            found |= inside
        if not found.all():
            raise ReferenceFault(self._cause, self._field)
        return contents.reshape(*chunks.shape[:-1], chunks.shape[-1] * self._chunk_bytes)

    def _locate(
        self, chunks: NDArray[np.int64]
    ) -> Iterator[tuple[Bytes, NDArray[np.bool_], NDArray[np.int64]]]:
        for address, region in self._regions.items():
            index = chunks - address // self._chunk_bytes
            inside = (index >= 0) & (index < region.size // self._chunk_bytes)
            yield region.reshape(-1, self._chunk_bytes), inside, index[inside]


@dataclass(frozen=True)
class Rows:
    """A grid of rows of `size` bytes, at aligned addresses."""

    base: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]
    size: int

    @property
    def overlap(self) -> bool:
        """Whether two rows may share a byte."""
        span = self.size
        for stride, count in sorted(zip(self.strides, self.counts, strict=True)):
            if count > 1 and stride < span:
                return True
            span += stride * (count - 1)
        return False

    def starts(self) -> NDArray[np.int64]:
        indices = np.indices(self.counts, np.int64, sparse=True)
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return sum(steps, np.array(self.base))


@dataclass(frozen=True)
class View:
    """A tensor in memory, indexed by group, slice, channel, row and column."""

    memory: Memory
    base: int
    strides: tuple[int, ...]  # of a group, a slice, a channel and a row, in bytes
    interleave: int = 1  # so many channels share a plane, with each pixel's side by side
    transposed: bool = False  # channels and columns have changed places

    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> NDArray[np.generic]:
        check_size(*shape)
        groups, slices, channels, height, width = stored = stored_shape(shape, self.transposed)
        planes = self._read_planes(stored, dtype)
        elements = np.moveaxis(planes, 5, 3).reshape(groups, slices, -1, height, width)
        elements = elements[:, :, :channels]
        return elements.swapaxes(2, 4) if self.transposed else elements

    def write(self, elements: NDArray[np.generic]) -> None:
        elements = elements.swapaxes(2, 4) if self.transposed else elements
        rows = self._rows(elements.shape, elements.dtype)
        if self.interleave > 1:  # a last plane that is not full keeps its other channels
            planes = self._read_planes(elements.shape, elements.dtype)
            for member in range(self.interleave):
                own = elements[:, :, member :: self.interleave]
                planes[:, :, : own.shape[2], :, :, member] = own
            elements = planes.reshape(*rows.counts, -1)
        self.memory.write_rows(rows, np.ascontiguousarray(elements).view(np.uint8))

    def _rows(self, shape: tuple[int, ...], dtype: np.dtype) -> Rows:
        groups, slices, channels, height, width = shape
        counts = groups, slices, -(-channels // self.interleave), height
        return Rows(self.base, counts, self.strides, width * self.interleave * dtype.itemsize)

    def _read_planes(self, shape: tuple[int, ...], dtype: np.dtype) -> NDArray[np.generic]:
        """[group, slice, plane, row, column, channel within the plane]"""
        rows = self._rows(shape, dtype)
        return self.memory.read_rows(rows).view(dtype).reshape(*rows.counts, -1, self.interleave)
