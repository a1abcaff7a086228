"""Runs a `Model`'s jobs on the NumPy reference."""

import time
from dataclasses import asdict

import numpy as np

from ...hdl.config import PAGE_BYTES, Config
from ...hdl.errors import InputError
from ...toolchain.analysis.review import Review
from ...toolchain.formats.program import KERNEL_BAR
from ...toolchain.formats.tensor import BAR_COUNT
from ..errors import JobFault
from ..reference import ReferenceFault, run_job
from .base import Outcome, RunOptions

__all__ = ["ReferenceRunner"]


class ReferenceRunner:
    name = "reference"

    def __init__(self, config: Config) -> None:
        self._config = config

    def execute(
        self, review: Review, buffers: dict[int, np.ndarray], options: RunOptions
    ) -> Outcome:
        if options.vcd or options.timeline or options.max_cycles is not None:
            raise InputError("the reference engine has no cycles to trace or to limit")
        program, image = review.program, review.program.image
        image += bytes(-len(image) % PAGE_BYTES)
        bars, dram, address = [0] * BAR_COUNT, {}, PAGE_BYTES
        for bar, buffer in {0: np.frombuffer(image, np.uint8).copy(), **buffers}.items():
            bars[bar], dram[address] = address, buffer
            address += buffer.size + PAGE_BYTES  # a stray access finds no neighbour
        bars[KERNEL_BAR] = bars[0] + program.kernel_offset

        started = time.perf_counter()
        try:
            tasks = run_job(
                dram,
                bars,
                address=bars[0],
                size=program.first_size,
                count=program.task_count,
                config=self._config,
            )
        except ReferenceFault as fault:
            raise JobFault(fault.cause, fault.task, fault.field) from None
        return Outcome([asdict(task) for task in tasks], time.perf_counter() - started)

    def close(self) -> None:
        """There is nothing to free."""
