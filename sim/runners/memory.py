"""Memory that stays on the device from job to job, whichever engine runs them."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ...hdl.config import PAGE_BYTES

__all__ = ["Bars", "Data", "Pointer", "Region", "Storage"]

Data = bytes | bytearray | memoryview

_MOVED_BYTES = 16 << 20  # at a time, so that moving the weights takes no third copy of them


class Storage(Protocol):
    """Bytes in one simulation's memory. They can still be read after it has ended."""

    @property
    def address(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes: ...

    def write(self, data: Data, offset: int) -> None: ...


class Region:
    """Whole pages that start as zeros. A runner gives them `storage` at their first job."""

    def __init__(self, size: int) -> None:
        self.size = size + -size % PAGE_BYTES
        self.storage: Storage | None = None
        self._early_writes: list[tuple[Data, int]] = []

    def write(self, data: Data, offset: int = 0) -> None:
        """Before the first job `data` is not copied, and so must not change."""
        if self.storage is None:
            self._early_writes.append((data, offset))
        else:
            self.storage.write(data, offset)

    def read(self) -> bytearray:
        if self.storage is not None:
            return bytearray(self.storage.read(0, self.size))
        contents = bytearray(self.size)
        for data, offset in self._early_writes:
            contents[offset : offset + memoryview(data).nbytes] = data
        return contents

    def gather(self) -> None:
        """Takes the contents back, so that the next move is one write, however they came about."""
        self._early_writes, self.storage = [(self.read(), 0)], None

    def move_to(self, storage: Storage) -> None:
        """Takes the contents to `storage`, which is zeroed. An interruption loses nothing."""
        if self.storage is None:
            for data, offset in self._early_writes:
                storage.write(data, offset)
        else:
            for offset in range(0, self.size, _MOVED_BYTES):
                size = min(_MOVED_BYTES, self.size - offset)
                storage.write(self.storage.read(offset, size), offset)
        self.storage, self._early_writes = storage, []


class Pointer(NamedTuple):
    region: Region
    offset: int = 0

    @property
    def address(self) -> int:
        assert self.region.storage is not None
        return self.region.storage.address + self.offset

    def moved(self, distance: int) -> "Pointer":
        return Pointer(self.region, self.offset + distance)


Bars = Mapping[int, Pointer]
