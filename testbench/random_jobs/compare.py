"""Runs a random job on the RTL and on the reference model, and says where they first differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...hdl.config import PAGE_BYTES
from ...sim.device.driver import Driver, JobFault, JobTimeout
from ...sim.device.loaded import LoadedProgram
from ...sim.engines import Engine
from ...sim.reference import run_job
from ...toolchain.formats.program import KERNEL_BAR
from ..events import event_counts
from .job import L2_AFTER_BAR, RandomJob

__all__ = ["Difference", "Outcome", "compare", "differences", "run_on_reference"]

_MAX_CYCLES = 20_000_000
_BAR_SPACING = 1 << 26


class Outcome(NamedTuple):
    buffers: dict[int, np.ndarray]  # by BAR, after the job
    counters: Sequence[object]  # for each task


@dataclass(frozen=True)
class Difference:
    kind: str
    task: int | None  # its index among the job's random tasks
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


def compare(job: RandomJob, engine: Engine) -> Difference | None:
    """The difference of the earliest task, if there is any. The engine is reset first."""
    got = _run_on_rtl(job, engine)
    if isinstance(got, Difference):
        return got
    found = differences(job, got, run_on_reference(job))
    return min(found, key=lambda d: len(job.tasks) if d.task is None else d.task, default=None)


def run_on_reference(job: RandomJob) -> Outcome:
    program = job.program
    image = np.frombuffer(program.image + bytes(-len(program.image) % PAGE_BYTES), np.uint8)
    buffers = {bar: buffer.copy() for bar, buffer in ({0: image} | job.buffers).items()}
    bars = [(bar + 1) * _BAR_SPACING for bar in range(32)]
    bars[KERNEL_BAR] = bars[0] + program.kernel_offset
    counters = run_job(
        {bars[bar]: buffer for bar, buffer in buffers.items()},
        bars,
        address=bars[0],
        size=program.first_size,
        count=program.task_count,
        config=job.config,
    )
    return Outcome({bar: buffers[bar] for bar in job.buffers}, counters)


def _run_on_rtl(job: RandomJob, engine: Engine) -> Outcome | Difference:
    engine.reset()
    driver = Driver(engine, job.config, stall_rate=job.stall_rate, seed=job.stall_seed)
    loaded = LoadedProgram(driver, job.program, job.buffers)
    running = loaded.submit()
    try:
        result = driver.wait(running, max_cycles=_MAX_CYCLES)
    except JobFault as fault:
        return Difference(fault.cause.name, job.index(fault.task), str(fault))
    except JobTimeout as timeout:
        return Difference("hang", job.index(len(running.tasks)), str(timeout))
    else:
        return Outcome({bar: loaded.read(bar) for bar in job.buffers}, result.tasks)
    finally:
        loaded.free()


def differences(job: RandomJob, got: Outcome, expected: Outcome) -> Iterator[Difference]:
    """Every byte of every buffer counts, and so does L2 outside the staging areas."""
    for bar, want in expected.buffers.items():
        yield from _wrong_bytes(job, bar, got.buffers[bar], want)
    ours, theirs = (event_counts(job.program, outcome.counters) for outcome in (got, expected))
    for position, wanted in theirs.items():
        for name, value in ours[position].items():
            if value != wanted[name]:
                detail = f"task {position} counts {value}, not {wanted[name]}"
                yield Difference(name, job.index(position), detail)


def _wrong_bytes(
    job: RandomJob, bar: int, got: np.ndarray, want: np.ndarray
) -> Iterator[Difference]:
    space, place = (None, "L2") if bar == L2_AFTER_BAR else (bar, f"BAR {bar}")
    wrong = got != want

    def describe(start: int, end: int) -> str:
        first = start + int(wrong[start:end].argmax()) & ~1
        words = (" ".join(f"{w:04x}" for w in b[first:][:12].view("<u2")) for b in (got, want))
        return (
            f"{np.count_nonzero(wrong[start:end])} bytes from {place} + {start:#x} + "
            f"{first - start:#x}: {' instead of '.join(words)}"
        )

    for region in job.regions:
        if region.bar == space:
            if region.writer is not None and wrong[region.start : region.end].any():
                yield Difference("result", region.writer, describe(region.start, region.end))
            if region.writer is not None or region.staging:
                wrong[region.start : region.end] = False
    if wrong.any():
        yield Difference("stray write", None, describe(0, wrong.size))
