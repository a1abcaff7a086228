"""Device memory: buffers of whole pages, with an unmapped page on either side."""

from dataclasses import dataclass, field

from ...hdl.config import PAGE_BYTES
from ...hdl.errors import InputError
from ..simulator.engines.base import Engine
from ..system.memory_timing import PAGES_PER_ROW

__all__ = ["AddressSpace", "Buffer"]

# A disabled BAR gives base 0, so leaving the bottom unmapped makes its offsets fault.
_USABLE_PAGES = range((16 << 20) // PAGE_BYTES, (1 << 32) // PAGE_BYTES)


@dataclass(frozen=True, eq=False)
class Buffer:
    """`size` bytes at device address `address`. Reading and writing them takes no cycles."""

    address: int
    size: int
    _engine: Engine = field(repr=False)

    @property
    def pages(self) -> range:
        first = self.address // PAGE_BYTES
        return range(first, first + _page_count(self.size))

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        return self._engine.memory.read(self._locate(offset, size), size)

    def write(self, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        self._engine.memory.write(self._locate(offset, memoryview(data).nbytes), data)

    def _locate(self, offset: int, size: int) -> int:
        if not 0 <= offset <= offset + size <= self.size:
            raise InputError(f"{size} bytes at offset {offset} do not fit a buffer of {self.size}")
        return self.address + offset


class AddressSpace:
    """Places buffers and keeps the memory's page table in step, at one cycle for each MiB."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rows: dict[int, int] = {}
        self._high_water = 0  # no page from here up has ever been mapped
        self.buffers: list[Buffer] = []  # by address

    def allocate(self, size: int) -> Buffer:
        """A zero-filled buffer in the lowest gap that fits."""
        if size < 0:
            raise InputError(f"cannot allocate {size} bytes")
        needed = _page_count(size) + 1
        page, position = _USABLE_PAGES.start, 0
        for other in self.buffers:
            if page + needed <= other.pages.start:
                break
            page, position = other.pages.stop + 1, position + 1
        if page + needed > _USABLE_PAGES.stop:
            raise InputError(f"no room for {size} more bytes in the device's 4 GiB")

        buffer = Buffer(page * PAGE_BYTES, size, self._engine)
        for used in range(page, min(buffer.pages.stop, self._high_water)):
            self._engine.memory.write(used * PAGE_BYTES, bytes(PAGE_BYTES))
        self._high_water = max(self._high_water, buffer.pages.stop)
        self.buffers.insert(position, buffer)
        self._toggle(buffer.pages)
        return buffer

    def free(self, buffer: Buffer) -> None:
        if buffer not in self.buffers:
            raise InputError(f"the buffer at {buffer.address:#x} is not allocated")
        self.buffers.remove(buffer)
        self._toggle(buffer.pages)

    def _toggle(self, pages: range) -> None:
        for page in pages:
            row, column = divmod(page, PAGES_PER_ROW)
            self._rows[row] = self._rows.get(row, 0) ^ 1 << column
        self._engine.set("map_write", 1)
        for row in range(pages[0] // PAGES_PER_ROW, pages[-1] // PAGES_PER_ROW + 1):
            self._engine.set("map_row", row)
            self._engine.set("map_pages", self._rows[row])
            self._engine.step()
        self._engine.set("map_write", 0)


def _page_count(size: int) -> int:
    return max(1, -(-size // PAGE_BYTES))
