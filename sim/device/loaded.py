"""A program and its tensors in device memory."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Protocol

import numpy as np

from ...hdl.config import PAGE_BYTES
from ...toolchain.formats.program import KERNEL_BAR, Program
from .buffers import Buffer
from .jobs import Job

__all__ = ["LoadedProgram"]


class Device(Protocol):
    """What a loaded program needs of a driver."""

    def allocate(self, contents: int | bytes | bytearray | memoryview) -> Buffer: ...

    def free(self, buffer: Buffer) -> None: ...

    def submit(
        self,
        bars: Mapping[int, int],
        *,
        size: int,
        count: int,
        queue: int,
        slot: int,
        address: int | None,
    ) -> Job: ...


class LoadedProgram:
    """`contents` has the bytes behind each BAR from 3 up. `buffers` adds the image, as BAR 0.

    A `Buffer` in `contents` is bound as it is and stays its owner's, so programs can share it.
    The program may be submitted any number of times before `free`.
    """

    def __init__(
        self, driver: Device, program: Program, contents: Mapping[int, np.ndarray | Buffer]
    ) -> None:
        self.program = program
        self._driver = driver
        self.buffers: dict[int, Buffer] = {}
        image = program.image
        pages = np.frombuffer(image + bytes(-len(image) % PAGE_BYTES), np.uint8)
        with ExitStack() as owned:
            for bar, data in {0: pages, **contents}.items():
                if isinstance(data, Buffer):
                    self.buffers[bar] = data
                else:
                    self.buffers[bar] = driver.allocate(data.data)
                    owned.callback(driver.free, self.buffers[bar])
            self._owned = owned.pop_all()
        self.bars = {bar: buffer.address for bar, buffer in self.buffers.items()}
        self.bars[KERNEL_BAR] = self.bars[0] + program.kernel_offset

    def submit(self, *, queue: int = 4, slot: int = 0, address: int | None = None) -> Job:
        """Rings the doorbell. The options are those of `Driver.submit`."""
        size, count = self.program.first_size, self.program.task_count
        return self._driver.submit(
            self.bars, size=size, count=count, queue=queue, slot=slot, address=address
        )

    def read(self, bar: int) -> np.ndarray:
        return np.frombuffer(self.buffers[bar].read(), np.uint8)

    def outputs(self) -> list[np.ndarray]:
        """The output tensors as memory holds them now."""
        return [tensor.unpack(self.read(tensor.bar)) for tensor in self.program.outputs]

    def free(self) -> None:
        """Unmaps the buffers that the program allocated."""
        self._owned.close()
