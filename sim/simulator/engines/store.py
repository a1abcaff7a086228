"""The bytes behind the memory system. Its timing and its page table are RTL."""

import ctypes
from collections.abc import Iterator, Mapping

import numpy as np

from ....hdl.errors import InputError

__all__ = ["CHUNKS", "CHUNK_BYTES", "LINE_BYTES", "STORE_PORTS", "ByteStore"]

LINE_BYTES = 64  # as in runner.c

# Their widths, in the order of `enum store_port` in runner.c.
STORE_PORTS = {
    "store_read": 1,
    "store_read_line": 26,
    "store_read_data": 8 * LINE_BYTES,
    "store_write": 1,
    "store_write_line": 26,
    "store_write_data": 8 * LINE_BYTES,
    "store_write_strobe": LINE_BYTES,
}

_ADDRESS_SPACE = 1 << 32
CHUNK_BYTES = 1 << 20  # CHUNK_BITS in runner.c
CHUNKS = _ADDRESS_SPACE // CHUNK_BYTES


class ByteStore:
    """4 GiB that read as zero until written, and take memory only where they were written."""

    def __init__(self) -> None:
        self._chunks: dict[int, np.ndarray] = {}
        self.table = (ctypes.c_void_p * CHUNKS)()  # for the C loop

    def read(self, address: int, size: int) -> bytes:
        result = np.zeros(size, np.uint8)
        for index, inside, outside in _pieces(address, size):
            if index in self._chunks:
                result[outside] = self._chunks[index][inside]
        return result.tobytes()

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        source = np.frombuffer(data, np.uint8)
        for index, inside, outside in _pieces(address, len(source)):
            self.allocate(index)[inside] = source[outside]

    def write_masked(self, address: int, size: int, data: int, strobe: int) -> None:
        """Writes those bytes of a little-endian word whose bits are set in `strobe`."""
        old, new = self.read(address, size), data.to_bytes(size, "little")
        self.write(address, bytes((new if strobe >> at & 1 else old)[at] for at in range(size)))

    def dump(self) -> dict[int, bytes]:
        """A copy of each chunk that exists."""
        return {index: chunk.tobytes() for index, chunk in self._chunks.items()}

    def load(self, chunks: Mapping[int, bytes]) -> None:
        """Goes back to a `dump`, whose chunks may lack the zeros at their ends."""
        for index in {*self._chunks, *chunks}:
            chunk, data = self.allocate(index), np.frombuffer(chunks.get(index, b""), np.uint8)
            chunk[: len(data)], chunk[len(data) :] = data, 0

    def allocate(self, index: int) -> np.ndarray:
        """The chunk at an index of `table`, which exists from now on."""
        if index not in self._chunks:
            self._chunks[index] = np.zeros(CHUNK_BYTES, np.uint8)
            self.table[index] = self._chunks[index].ctypes.data
        return self._chunks[index]


def _pieces(address: int, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk that a range touches, with the part of the chunk and the part of the range."""
    if not 0 <= address <= address + size <= _ADDRESS_SPACE:
        raise InputError(f"{size} bytes at {address:#x} do not fit the 32-bit address space")
    done = 0
    while done < size:
        index, offset = divmod(address + done, CHUNK_BYTES)
        length = min(size - done, CHUNK_BYTES - offset)
        yield index, slice(offset, offset + length), slice(done, done + length)
        done += length
