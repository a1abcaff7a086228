"""A program and its tensors in device memory."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...hdl.config import PAGE_BYTES
from ...toolchain.formats.program import KERNEL_BAR, Program
from .jobs import Job

if TYPE_CHECKING:
    from .driver import Driver

__all__ = ["LoadedProgram"]


class LoadedProgram:
    """`contents` has the bytes behind each BAR from 3 up. `buffers` adds the image, as BAR 0."""

    def __init__(
        self, driver: "Driver", program: Program, contents: Mapping[int, np.ndarray]
    ) -> None:
        self.program = program
        self._driver = driver
        image = program.image
        self.buffers = {0: driver.allocate(image + bytes(-len(image) % PAGE_BYTES))}
        self.buffers |= {bar: driver.allocate(data.data) for bar, data in contents.items()}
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
        for buffer in self.buffers.values():
            self._driver.free(buffer)
