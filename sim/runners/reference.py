"""Runs jobs on the NumPy reference."""

import time
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from ...hdl.config import PAGE_BYTES, Config
from ...hdl.errors import InputError
from ...toolchain.analysis.review import Review
from ...toolchain.formats.tensor import BAR_COUNT
from ..errors import JobFault
from ..reference import ReferenceFault, run_job
from .base import Outcome, RunOptions
from .memory import Bars, Data, Region

__all__ = ["ReferenceRunner"]


class _Array(NamedTuple):
    address: int
    contents: np.ndarray

    def read(self, offset: int, size: int) -> bytes:
        return self.contents[offset : offset + size].tobytes()

    def write(self, data: Data, offset: int) -> None:
        source = np.frombuffer(data, np.uint8)
        self.contents[offset : offset + source.size] = source


class ReferenceRunner:
    name = "reference"

    def __init__(self, config: Config) -> None:
        self.config = config
        self._arrays: dict[Region, np.ndarray] = {}

    def execute(self, review: Review, bars: Bars, options: RunOptions) -> Outcome:
        if options.from_power_up or options.max_cycles is not None:
            raise InputError("the reference engine has no cycles to trace or to limit")
        dram, address = {}, PAGE_BYTES
        for region in dict.fromkeys(region for region, _ in bars.values()):
            dram[address] = self._place(region, address)
            address += region.size + PAGE_BYTES  # a stray access finds no neighbour

        started = time.perf_counter()
        try:
            tasks = run_job(
                dram,
                [bars[bar].address if bar in bars else 0 for bar in range(BAR_COUNT)],
                address=bars[0].address,
                size=review.program.first_size,
                count=review.program.task_count,
                config=self.config,
            )
        except ReferenceFault as fault:
            raise JobFault(fault.cause, fault.task, fault.field) from None
        return Outcome([asdict(task) for task in tasks], time.perf_counter() - started)

    def free(self, region: Region) -> None:
        self._arrays.pop(region, None)

    def close(self) -> None:
        self._arrays = {}

    def _place(self, region: Region, address: int) -> np.ndarray:
        if region not in self._arrays:
            contents = np.zeros(region.size, np.uint8)
            region.move_to(_Array(address, contents))
            self._arrays[region] = contents
        region.storage = _Array(address, self._arrays[region])
        return self._arrays[region]
