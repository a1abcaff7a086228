"""Holds a run on the RTL to the reference, byte for byte, and finds the first task that differs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...hdl.config import Config
from ...hdl.registers import Placement
from ...toolchain.analysis.review import Review
from ...toolchain.analysis.traffic import traffic
from ...toolchain.formats.descriptor import Descriptor
from ...toolchain.formats.program import Program
from ...toolchain.formats.split import AnyProgram
from ...toolchain.formats.tensor import BAR_COUNT
from ..device.driver import Driver
from ..errors import JobError
from ..reference import run_job
from ..reference.elements import STORED_AS
from ..reference.memory import Memory
from ..reference.task import BoundTask
from ..reference.tensors import Tensors
from ..runners.base import Outcome, Runner, RunOptions
from ..runners.installed import Installed, Run
from ..runners.memory import Bars, Pointer, Region
from ..runners.reference import ReferenceRunner
from ..system.engines import open_engine

__all__ = ["Difference", "run_in_lockstep"]

_Contents = Mapping[Region, np.ndarray]


class Difference(NamedTuple):
    task: int
    layer: str
    place: str  # the first word that differs, with both values
    in_overlap: bool = False  # every task is right when it runs alone


def run_in_lockstep(
    runner: Runner, program: AnyProgram, arrays: Mapping[str, np.ndarray], options: RunOptions
) -> tuple[Run, Difference | None]:
    lockstep = _Lockstep(runner)
    installed = Installed(runner if isinstance(runner, ReferenceRunner) else lockstep, program)
    try:
        return installed.run(arrays, options), lockstep.difference
    finally:
        installed.free()


class _Lockstep:
    """A `Runner` that repeats each job on the reference, until one has differed."""

    def __init__(self, rtl: Runner) -> None:
        self._rtl, self.name, self.config = rtl, rtl.name, rtl.config
        self._tasks_before = 0
        self.difference: Difference | None = None

    def execute(self, review: Review, bars: Bars, options: RunOptions) -> Outcome:
        before = {region: _bytes(region) for region, _ in bars.values()}
        outcome = self._rtl.execute(review, bars, options)
        if not self.difference and (found := self._compare(review, bars, before)):
            self.difference = found._replace(task=self._tasks_before + found.task)
        self._tasks_before += len(outcome.tasks)
        return outcome

    def free(self, region: Region) -> None:
        self._rtl.free(region)

    def close(self) -> None:
        self._rtl.close()

    def _compare(self, review: Review, bars: Bars, before: _Contents) -> Difference | None:
        copies = {region: Region(region.size) for region in before}
        for region, copy in copies.items():
            copy.write(before[region].data)
        copied = {bar: Pointer(copies[region], offset) for bar, (region, offset) in bars.items()}
        ReferenceRunner(self.config).execute(review, copied, RunOptions())
        for bar, (region, offset) in bars.items():
            got, wanted = (_bytes(each)[offset:] for each in (region, copies[region]))
            if not np.array_equal(got, wanted):
                with suppress(JobError):  # a broken chip may well fault or hang on a lone task
                    if found := _task_by_task(self.name, self.config, review, bars, before):
                        return found
                task = _last_writer(review, bar, int((got != wanted).argmax()))
                return _difference(review, task, _place(f"BAR {bar}", got, wanted), in_overlap=True)
        return None


def _task_by_task(
    engine_name: str, config: Config, review: Review, bars: Bars, before: _Contents
) -> Difference | None:
    """Runs each task as a job of its own, so that its result can be read before another's comes."""
    with open_engine(engine_name, config) as engine:
        driver, l2 = Driver(engine, config), np.zeros(config.l2_bytes, np.uint8)
        buffers = {region: driver.allocate(contents.data) for region, contents in before.items()}
        dram = {buffers[region].address: contents.copy() for region, contents in before.items()}
        bases = {bar: buffers[region].address + offset for bar, (region, offset) in bars.items()}
        listed = [bases.get(bar, 0) for bar in range(BAR_COUNT)]
        for index, offset, tasks in _steps(review.program):
            job = {"address": bases[0] + offset, "size": tasks[0].size, "count": len(tasks)}
            driver.wait(driver.submit(bases, **job))
            run_job(dram, listed, **job, config=config, l2=l2)
            place = _in_l2(driver, BoundTask(tasks[-1], listed, config), l2)
            for bar in traffic(tasks).written:
                buffer, start = buffers[bars[bar].region], bars[bar].offset
                wanted = dram[buffer.address][start:]
                got = np.frombuffer(buffer.read(start, wanted.size), np.uint8)
                place = place or _place(f"BAR {bar}", got, wanted)
            if place:
                return _difference(review, index, place)
    return None


def _steps(program: Program) -> Iterator[tuple[int, int, list[Descriptor]]]:
    """Each task with its number and its offset. A chained pair can only run together."""
    walk = enumerate(program.walk())
    for index, (offset, task) in walk:
        chained = task["L2.ResultCfg.ResultType"] == Placement.CHAINED
        yield index, offset, [task, next(walk)[1][1]] if chained else [task]


def _in_l2(driver: Driver, task: BoundTask, l2: np.ndarray) -> str:
    """Only the result's own bytes count, since the reference stages nothing around them."""
    if task.result_placement != Placement.RESIDENT:
        return ""
    marked, dtype = np.zeros_like(l2), STORED_AS[task.out_format]
    ones = np.full(task.result_shape, -1, f"i{dtype.itemsize}").view(dtype)
    Tensors(task, Memory.dram({}), Memory.l2(marked)).write(ones)
    got = l2.copy()
    edges = np.flatnonzero(np.diff(marked, prepend=0, append=0))
    for start, end in edges.reshape(-1, 2).tolist():
        got[start:end] = np.frombuffer(driver.read_l2(start, end - start), np.uint8)
        if not np.array_equal(got[start:end], l2[start:end]):
            return _place("L2", got, l2)
    return ""


def _last_writer(review: Review, bar: int, offset: int) -> int:
    for index, task in reversed([*enumerate(review.tasks)]):
        if any(start <= offset < end for start, end, _ in traffic([task]).written.get(bar, ())):
            return index
    return 0


def _place(memory: str, got: np.ndarray, wanted: np.ndarray) -> str:
    if not (wrong := got != wanted).any():
        return ""
    at = int(wrong.argmax()) & ~1
    ours, theirs = (int.from_bytes(each[at : at + 2].tobytes(), "little") for each in (got, wanted))
    return f"{memory} + {at:#x} holds {ours:#06x} on the RTL and {theirs:#06x} in the reference"


def _difference(review: Review, task: int, place: str, *, in_overlap: bool = False) -> Difference:
    return Difference(task, "".join(review.program.layers[task : task + 1]), place, in_overlap)


def _bytes(region: Region) -> np.ndarray:
    return np.frombuffer(region.read(), np.uint8)
