"""DRAM and L2 as a task sees them: strided tensors over aligned chunks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...hdl.config import GRANULE_BYTES, LINE_BYTES
from ...hdl.errors import InputError
from ...hdl.interface import Cause
from .outcome import ReferenceFault

__all__ = ["Bytes", "Memory", "View", "check_size"]

Bytes = NDArray[np.uint8]

_ADDRESS_MASK = (1 << 32) - 1
_MAX_ELEMENTS = 1 << 27


def check_size(*shape: int) -> None:
    """Refuse a tensor that would not fit the host's memory: strides of 0 allow any size."""
    if math.prod(shape) > _MAX_ELEMENTS:
        raise InputError(
            f"the reference engine holds at most {_MAX_ELEMENTS:,} elements in a tensor, "
            f"and a task asks for {'×'.join(map(str, shape))}"
        )


class Memory:
    """Mapped regions of an address space. Touching anything else is the fault `cause`."""

    def __init__(self, regions: Mapping[int, Bytes], chunk_bytes: int, cause: Cause) -> None:
        for address, region in regions.items():
            if address % chunk_bytes or region.size % chunk_bytes:
                raise InputError(
                    f"the region of {region.size} bytes at {address:#x} "
                    f"is not aligned to {chunk_bytes} bytes"
                )
        self._chunk_bytes = chunk_bytes
        self._regions = {
            address // chunk_bytes: region.reshape(-1, chunk_bytes)
            for address, region in regions.items()
        }
        self._cause = cause

    @classmethod
    def dram(cls, regions: Mapping[int, Bytes]) -> "Memory":
        return cls(regions, LINE_BYTES, Cause.BUS_ERROR)

    @classmethod
    def l2(cls, contents: Bytes) -> "Memory":
        return cls({0: contents}, GRANULE_BYTES, Cause.OUTSIDE_L2)

    def read(self, address: int, size: int) -> Bytes:
        """Bytes from any address."""
        skip = address % self._chunk_bytes
        return self.read_rows(np.array(address - skip), skip + size)[skip:]

    def read_rows(self, starts: NDArray[np.int64], size: int) -> Bytes:
        """`size` bytes from each of the aligned addresses `starts`, along a new last axis."""
        return self._read_chunks(self._chunks(starts, size))[..., :size]

    def write_rows(self, starts: NDArray[np.int64], rows: Bytes) -> None:
        chunks = self._chunks(starts, rows.shape[-1])
        contents = self._read_chunks(chunks)
        contents[..., : rows.shape[-1]] = rows
        contents = contents.reshape(*chunks.shape, self._chunk_bytes)
        for region, inside, index in self._locate(chunks):
            region[index] = contents[inside]

    def _chunks(self, starts: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        check_size(*starts.shape, max(size // 2, self._chunk_bytes // 8))
        addresses = starts[..., None] + np.arange(0, size, self._chunk_bytes)
        return (addresses & _ADDRESS_MASK) // self._chunk_bytes

    def _read_chunks(self, chunks: NDArray[np.int64]) -> Bytes:
        contents = np.empty((*chunks.shape, self._chunk_bytes), np.uint8)
        found = np.zeros(chunks.shape, bool)
        for region, inside, index in self._locate(chunks):
            contents[inside] = region[index]
            found |= inside
        if not found.all():
            raise ReferenceFault(self._cause)
        return contents.reshape(*chunks.shape[:-1], chunks.shape[-1] * self._chunk_bytes)

    def _locate(
        self, chunks: NDArray[np.int64]
    ) -> Iterator[tuple[Bytes, NDArray[np.bool_], NDArray[np.int64]]]:
        for first, region in self._regions.items():
            inside = (chunks >= first) & (chunks < first + len(region))
            yield region, inside, chunks[inside] - first


@dataclass(frozen=True)
class View:
    """A tensor in memory, indexed by group, channel, row and column."""

    memory: Memory
    base: int
    strides: tuple[int, ...]  # of a group, a channel and a row, in bytes

    def read(self, shape: tuple[int, ...], dtype: np.dtype) -> NDArray[np.generic]:
        rows = self.memory.read_rows(self._row_starts(shape), shape[-1] * dtype.itemsize)
        return rows.view(dtype)

    def write(self, elements: NDArray[np.generic]) -> None:
        rows = np.ascontiguousarray(elements).view(np.uint8)
        self.memory.write_rows(self._row_starts(elements.shape), rows)

    def _row_starts(self, shape: tuple[int, ...]) -> NDArray[np.int64]:
        check_size(*shape)
        group, channel, row = np.indices(shape[:3], np.int64, sparse=True)
        group_stride, channel_stride, row_stride = self.strides
        return self.base + group * group_stride + channel * channel_stride + row * row_stride
