"""A program that stays in a device's memory, and the turns that the host and the chip take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate

import numpy as np

from ...hdl.config import Config
from ...hdl.errors import InputError
from ...toolchain.formats.host import Steps, layer_places_in
from ...toolchain.formats.split import AnyProgram, SplitProgram, host_steps, one_job
from ...toolchain.formats.tensor import BAR_COUNT
from ..report import Report, host_segments
from .arrays import Inputs, bind, take
from .base import Runner, RunOptions
from .job import Job, position
from .memory import Bars, Region
from .reference import ReferenceRunner
from .rtl import RtlRunner
from .tap import tasks_of
from .totals import joined

__all__ = ["Installed", "Run", "open_runner"]

_FOR_MANY_JOBS = (
    *("max_cycles", "progress", "vcd", "trace", "window", "checkpoints", "resume", "observer"),
)


@dataclass(frozen=True)
class Run:
    """`buffers` are the bytes behind each BAR from 3 up, after its job.

    The BARs of a second job count from 32 on, those of a third from 64, and so on.
    """

    outputs: dict[str, np.ndarray]  # by name, in the program's order and logical shapes
    report: Report
    buffers: dict[int, np.ndarray]

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def open_runner(engine: str, config: Config | None) -> Runner:
    config = config or Config()
    if not isinstance(config, Config):
        raise InputError(f"config must be a Config, not {config!r}")
    return ReferenceRunner(config) if engine == "reference" else RtlRunner(engine, config)


class Installed:
    """`kernel` is a region that already holds a lone job's kernel, and that others may share."""

    def __init__(self, runner: Runner, program: AnyProgram, kernel: Region | None = None) -> None:
        self.program, self._runner = program, runner
        firsts = accumulate((job.task_count for job in program.jobs), initial=0)
        self._jobs = [
            Job(runner, job, kernel, first)
            for job, first in zip(program.jobs, firsts, strict=False)
        ]
        self._spent = _last_uses(program)
        self._placement = layer_places_in(program.metadata)
        self._host_segments = host_segments(program)

    def prepare(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Checks the inputs and takes the host's steps ahead of the first job. Gives its arrays."""
        plan = self.program.plan
        arrays = {**plan.constants, **bind(plan.inputs, inputs, plan.exact)}
        self._take_steps(plan.before, arrays)
        for cursor in plan.cursors:
            position(arrays, cursor)
        return arrays

    def run(
        self, arrays: Mapping[str, np.ndarray], options: RunOptions, kept: Bars | None = None
    ) -> Run:
        """The rest, on prepared `arrays`. The memory behind the `kept` BARs is left to the chip."""
        try:
            return self._run(arrays, options, kept)
        except BaseException:
            if options.from_power_up:  # a step of the host has failed between two watched jobs
                self._runner.close()
            raise

    def _run(self, arrays: Mapping[str, np.ndarray], options: RunOptions, kept: Bars | None) -> Run:
        program, held = self.program, dict(arrays)
        jobs = iter(zip(self._jobs, _options_by_job(program, options), strict=True))
        given = {port.name for port in program.plan.inputs}
        reports: list[Report] = []
        buffers: dict[int, np.ndarray] = {}
        for segment in program.segments[1:]:
            if isinstance(segment, tuple):
                self._take_steps(segment, held)
                continue
            job, own = next(jobs)
            result = job.run(held, given, _continued(own, reports), kept or {})
            held |= result.tensors
            buffers |= {len(reports) * BAR_COUNT + bar: b for bar, b in result.buffers.items()}
            reports.append(result.report)
        report = replace(
            joined(reports, self._runner.name, self._runner.config),
            host_steps=tuple(map(str, host_steps(program))),
            placement=self._placement,
            host_segments=self._host_segments,
        )
        outputs = {port.name: take(held, port).copy() for port in program.plan.outputs}
        return Run(outputs, report, buffers)

    def free(self) -> None:
        """Gives up the device's memory. Another run would upload the program again."""
        for job in self._jobs:
            job.free()

    def _take_steps(self, steps: Steps, arrays: dict[str, np.ndarray]) -> None:
        for step in steps:
            step.apply(arrays)
            for name in self._spent.get(id(step), ()):
                arrays.pop(name, None)


def _last_uses(program: AnyProgram) -> dict[int, list[str]]:
    """By the `id` of a step, the arrays that nothing reads after it."""
    plan, spent = program.plan, {}
    needed = {port.name for port in plan.outputs} | {cursor.array for cursor in plan.cursors}
    needed |= {tensor.name for job in program.jobs for tensor in job.inputs}
    for step in reversed(host_steps(program)):
        spent[id(step)] = [name for name in step.inputs if name not in needed]
        needed.update(step.inputs)
    return spent


def _options_by_job(program: AnyProgram, options: RunOptions) -> list[RunOptions]:
    """Several jobs are watched in one simulation, but a task or a layer in its own job's alone."""
    if not isinstance(program, SplitProgram):
        return [options]
    plain = RunOptions(max_cycles=options.max_cycles, progress=options.progress)
    for name in (option.name for option in fields(options) if option.name not in _FOR_MANY_JOBS):
        if getattr(options, name) != getattr(plain, name):
            one_job(program, f"the option {name}")
    count = len(program.jobs)
    if not isinstance(options.window, int | str):
        return [replace(options, is_first=at == 0, is_last=at == count - 1) for at in range(count)]
    if options.checkpoints or options.resume or options.observer:
        one_job(program, "with a task or a layer as the window, a checkpoint or a page")
    first, *_ = tasks_of(options.window, program.task_count, program.layers)
    index, task = program.locate(first)
    window = task if isinstance(options.window, int) else options.window
    return [replace(options, window=window) if at == index else plain for at in range(count)]


def _continued(options: RunOptions, earlier: Sequence[Report]) -> RunOptions:
    """The limit and the progress count the cycles of the `earlier` jobs too."""
    spent, progress = sum(report.cycles or 0 for report in earlier), options.progress
    if spent and options.max_cycles is not None:
        options = replace(options, max_cycles=max(options.max_cycles - spent, 1))
    if spent and progress:
        options = replace(options, progress=lambda n, all_: progress(spent + n, spent + all_))
    return options
