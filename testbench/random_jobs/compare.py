"""Runs a random job on the RTL and on the reference model, and says where they first differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...hdl.config import PAGE_BYTES
from ...sim.device.driver import Driver
from ...sim.device.jobs import Progress
from ...sim.device.loaded import LoadedProgram
from ...sim.errors import JobFault, JobTimeout
from ...sim.reference import ReferenceFault, run_job
from ...sim.simulator.engines import Engine
from ...sim.simulator.engines.base import RtlAssertionError
from ...toolchain.formats.program import KERNEL_BAR
from ..events import event_counts
from .dice import DTYPES
from .job import L2_AFTER_BAR, RandomJob
from .layout import Placed

__all__ = ["Difference", "Outcome", "compare", "differences", "run_on_reference"]

_MAX_CYCLES = 20_000_000
_LONGEST_STALL = 20_000
_BAR_SPACING = 1 << 26
_AXES = ("groups", "slices", "channels", "rows", "columns")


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


class _Hang(JobTimeout):
    def __init__(self, progress: Progress) -> None:
        super().__init__(f"nothing has moved for {progress.stalled} cycles")
        self.task = progress.tasks_done


def compare(job: RandomJob, engine: Engine) -> Difference | None:
    """The difference of the earliest task, if there is any. The engine is reset first."""
    try:
        expected, got = run_on_reference(job), _run_on_rtl(job, engine)
    except ReferenceFault as fault:
        return Difference("the reference faults", job.index(fault.task), str(fault))
    except JobFault as fault:
        return Difference(fault.cause.name, job.index(fault.task), str(fault))
    except _Hang as hang:
        return Difference("hang", job.index(hang.task), str(hang))
    except (JobTimeout, RtlAssertionError) as error:
        return Difference(type(error).__name__, None, str(error))
    found = differences(job, got, expected)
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


def _run_on_rtl(job: RandomJob, engine: Engine) -> Outcome:
    def require_progress(progress: Progress) -> None:
        if progress.stalled > _LONGEST_STALL:
            raise _Hang(progress)

    engine.reset()
    driver = Driver(engine, job.config, stall_rate=job.stall_rate, seed=job.stall_seed)
    loaded = LoadedProgram(driver, job.program, job.buffers)
    try:
        result = driver.wait(loaded.submit(), max_cycles=_MAX_CYCLES, progress=require_progress)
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
                where = _wrong_elements(region.tensor, wrong) if region.tensor else ""
                yield Difference(
                    "result", region.writer, describe(region.start, region.end) + where
                )
            if region.writer is not None or region.staging:
                wrong[region.start : region.end] = False
    if wrong.any():
        yield Difference("stray write", None, describe(0, wrong.size))


def _wrong_elements(tensor: Placed, wrong: np.ndarray) -> str:
    """Which indices on each axis have a wrong element."""
    offsets = tensor.offsets()
    elements = wrong[offsets] | wrong[offsets + DTYPES[tensor.operand.format].itemsize - 1]
    if not elements.any():
        return "; only between the elements"
    parts = [f"{np.count_nonzero(elements)} of {elements.size} elements"]
    for name, extent, indices in zip(_AXES, elements.shape, elements.nonzero(), strict=True):
        if len(some := np.unique(indices).tolist()) < extent:
            shown = some if len(some) <= 8 else [*some[:6], "...", some[-1]]
            parts.append(f"{name} {' '.join(map(str, shown))} of {extent}")
    return "; " + ", ".join(parts)
