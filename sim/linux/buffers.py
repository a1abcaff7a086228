"""The buffers of one opening of the device, in a file that the client maps."""

import ctypes
import fcntl
import mmap
import os
import struct
from dataclasses import dataclass
from itertools import count

import numpy as np

from ...hdl.config import PAGE_BYTES

__all__ = ["BufferFile", "BufferObject"]

_NAME = b"anesim-accel0"  # by which preload.c knows the device
# Offsets are aligned for any host's pages. Space is not reused, since a client may still have a
# freed buffer mapped; the file is sparse, so that costs nothing.
_ALIGNMENT = max(PAGE_BYTES, mmap.ALLOCATIONGRANULARITY)
_LOCK = "hhqqi"  # struct flock: type, whence, start, length, process
_FIRST_BYTE = struct.pack(_LOCK, fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
# A Python that was built against an old glibc has none of these, and no os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_OFD_GETLK, _F_OFD_SETLK, _F_ADD_SEALS = 36, 37, 1033
_F_SEAL_SEAL, _F_SEAL_SHRINK = 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True, eq=False)
class BufferObject:
    offset: int  # in the file
    size: int  # in whole pages
    address: int  # among the buffers of all clients


class BufferFile:
    """A file in memory, with no name in any folder. `buffers` are its parts, by handle."""

    def __init__(self) -> None:
        self._descriptor = _libc.memfd_create(_NAME, _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        fcntl.fcntl(self._descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_SEAL)
        self.inode = os.fstat(self._descriptor).st_ino
        self.buffers: dict[int, BufferObject] = {}
        self._handles = count(1)
        self._end = _ALIGNMENT

    def open_for_client(self) -> int:
        """A descriptor that holds a lock, which Linux drops with its last copy or mapping."""
        descriptor = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDWR)
        fcntl.fcntl(descriptor, _F_OFD_SETLK, _FIRST_BYTE)
        return descriptor

    @property
    def in_use(self) -> bool:
        """Whether any process can still reach the client's descriptor."""
        lock = fcntl.fcntl(self._descriptor, _F_OFD_GETLK, _FIRST_BYTE)
        return struct.unpack(_LOCK, lock)[0] != fcntl.F_UNLCK

    def allocate(self, size: int, address: int) -> int:
        """The handle of `size` new zeros."""
        end = self._end + size + -size % _ALIGNMENT
        os.ftruncate(self._descriptor, end)
        handle = next(self._handles)
        self.buffers[handle], self._end = BufferObject(self._end, size, address), end
        return handle

    def free(self, handle: int) -> None:
        with self._map(self.buffers.pop(handle)) as pages:
            pages.madvise(mmap.MADV_REMOVE)

    def view(self, buffer: BufferObject) -> np.ndarray:
        """The bytes that the client sees."""
        return np.frombuffer(self._map(buffer), np.uint8)

    def close(self) -> None:
        os.close(self._descriptor)

    def _map(self, buffer: BufferObject) -> mmap.mmap:
        return mmap.mmap(self._descriptor, buffer.size, offset=buffer.offset)
