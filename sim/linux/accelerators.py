"""What runs a submitted job: the RTL through the `Driver`, or the NumPy reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ...hdl.config import PAGE_BYTES, Config
from ...hdl.errors import InputError
from ...hdl.registers.host import BARS
from ..device.driver import Driver
from ..errors import JobError, JobFault
from ..reference import ReferenceFault, run_job
from ..system.engines import open_engine
from ..system.story import DEFAULT_TRACE

__all__ = ["Accelerator", "Counts", "Pointer", "Submission", "open_accelerator"]

Counts = list[dict[str, int]]  # for each task, as `report.summarise` takes them


class Pointer(NamedTuple):
    buffer: int  # a position in `Submission.buffers`
    offset: int = 0

    def address(self, addresses: Sequence[int]) -> int:
        return addresses[self.buffer] + self.offset


@dataclass(frozen=True)
class Submission:
    buffers: Sequence[np.ndarray]  # the job's memory; nothing is mapped between its parts
    bars: Mapping[int, Pointer]
    bootstrap: Pointer  # the first descriptor
    first_size: int
    task_count: int

    def bases(self, addresses: Sequence[int]) -> dict[int, int]:
        """The value of each BAR, given the address of each buffer."""
        return {bar: pointer.address(addresses) for bar, pointer in self.bars.items()}


class Accelerator(Protocol):
    name: str

    def run(self, job: Submission, wanted: Callable[[], bool]) -> Counts:
        """Changes the job's buffers in place, or raises `JobError`, as it may once unwanted."""


@contextmanager
def open_accelerator(
    engine: str,
    config: Config,
    *,
    vcd: Path | None = None,
    trace: Sequence[str] = (),
    max_cycles: int | None = None,
) -> Iterator[Accelerator]:
    """One simulation for all jobs. `max_cycles` is for each of them."""
    if engine == "reference":
        if vcd or max_cycles:
            raise InputError("the reference engine has no cycles to trace or to limit")
        yield _ReferenceAccelerator(config)
        return
    globs = list(trace or DEFAULT_TRACE) if vcd else []
    with open_engine(engine, config, watch=globs) as simulation:
        if vcd:
            simulation.trace(vcd, globs)
        yield _RtlAccelerator(Driver(simulation, config), max_cycles)


class _RtlAccelerator:
    """Only a job's own buffers are mapped while it runs, so a stray access faults."""

    def __init__(self, driver: Driver, max_cycles: int | None) -> None:
        self.name = driver.engine.name
        self._driver = driver
        self._max_cycles = max_cycles

    def run(self, job: Submission, wanted: Callable[[], bool]) -> Counts:
        driver = self._driver

        def stop_if_unwanted(progress: object) -> None:
            if not wanted():
                driver.reset()
                raise JobError("stopped, because the process that submitted it has ended")

        with ExitStack() as mapped:
            copies = []
            for contents in job.buffers:
                copies.append(driver.allocate(contents.data))
                mapped.callback(driver.free, copies[-1])
            addresses = [copy.address for copy in copies]
            submitted = driver.submit(
                job.bases(addresses),
                size=job.first_size,
                count=job.task_count,
                address=job.bootstrap.address(addresses),
            )
            try:
                result = driver.wait(
                    submitted, max_cycles=self._max_cycles, progress=stop_if_unwanted
                )
            finally:  # the tasks before a fault have written their results
                for contents, copy in zip(job.buffers, copies, strict=True):
                    contents[:] = np.frombuffer(copy.read(), np.uint8)
        return [task.as_counts() for task in result.tasks]


class _ReferenceAccelerator:
    name = "reference"

    def __init__(self, config: Config) -> None:
        self._config = config
        self._l2 = np.zeros(config.l2_bytes, np.uint8)

    def run(self, job: Submission, wanted: Callable[[], bool]) -> Counts:
        spans = (contents.size + PAGE_BYTES for contents in job.buffers)  # with a gap after each
        addresses = list(accumulate(spans, initial=1 << 24))
        bases = job.bases(addresses)
        try:
            tasks = run_job(
                dict(zip(addresses, job.buffers, strict=False)),
                [bases.get(bar, 0) for bar in range(BARS)],
                address=job.bootstrap.address(addresses),
                size=job.first_size,
                count=job.task_count,
                config=self._config,
                l2=self._l2,
            )
        except ReferenceFault as fault:
            raise JobFault(fault.cause, fault.task, fault.field) from None
        return [asdict(task) for task in tasks]
