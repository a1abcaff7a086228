"""A program that the host and the chip run in turns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...hdl.errors import InputError
from .descriptor import Descriptor
from .host import HostPlan, HostStep, Steps, layer_places_in
from .program import Program
from .tensor import MAX_MEMORY_BYTES

__all__ = ["AnyProgram", "SplitProgram", "host_steps", "one_job"]


@dataclass(frozen=True, kw_only=True)
class SplitProgram:
    """Several jobs, or none. `between[i]` are the host's steps from job `i` to the next.

    The jobs' tensors take and give the arrays of the `plan`. Tasks are numbered through all jobs.
    """

    plan: HostPlan
    jobs: tuple[Program, ...]
    between: tuple[Steps, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)  # JSON values

    def __post_init__(self) -> None:
        if len(self.between) != len(self.jobs[1:]):
            raise InputError(f"{len(self.between)} host segments between {len(self.jobs)} jobs")
        if self.plan.states or self.plan.cursors or any(job.host for job in self.jobs):
            raise InputError("only a program of one job has states, or a job a plan of its own")
        if (total := sum(job.memory_bytes for job in self.jobs)) > MAX_MEMORY_BYTES:
            limit = MAX_MEMORY_BYTES >> 20
            raise InputError(f"the program needs {total >> 20} MiB; the limit is {limit} MiB")

    @property
    def segments(self) -> tuple[Steps | Program, ...]:
        """The host's steps and the chip's jobs in their order. Steps come first and last."""
        hosts = (self.plan.before, *self.between)
        turns = (part for turn in zip(hosts, self.jobs, strict=False) for part in turn)
        return (*(turns if self.jobs else hosts), self.plan.after)

    @property
    def task_count(self) -> int:
        return sum(job.task_count for job in self.jobs)

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(name for job in self.jobs for name in job.layers or [""] * job.task_count)

    def tasks(self) -> list[Descriptor]:
        return [task for job in self.jobs for task in job.tasks()]

    def locate(self, task: int) -> tuple[int, int]:
        """The job that holds a task, and the task's number within it."""
        within = task
        for index, job in enumerate(self.jobs):
            if 0 <= within < job.task_count:
                return index, within
            within -= job.task_count
        raise InputError(f"there is no task {task}: the program has {self.task_count}")

    def patched(self, index: int, key: str | int, value: int | float | str) -> Self:
        """As `Program.patched`."""
        (at, task), jobs = self.locate(index), list(self.jobs)
        jobs[at] = jobs[at].patched(task, key, value)
        return replace(self, jobs=tuple(jobs))


AnyProgram = Program | SplitProgram


def host_steps(program: AnyProgram) -> list[HostStep]:
    return [step for steps in program.segments if isinstance(steps, tuple) for step in steps]


def one_job(program: AnyProgram, user: str) -> Program:
    """`program`, or an error that says why the `user`, such as "a timeline", cannot take it."""
    if isinstance(program, Program):
        return program
    hosted = [place for place in layer_places_in(program.metadata) if place.on == "host"]
    raise InputError(
        f"{user} needs a program of one job on the chip, and this has {len(program.jobs) or 'none'}"
        + (": `anesim inspect` lists its layers on the host" if hosted else "")
    )
