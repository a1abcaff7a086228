"""A submitted job, and the ways in which it can end."""

from dataclasses import dataclass, field

from ..hdl.interface import Cause
from ..hdl.registers import FIELDS, REGISTERS
from ..hdl.registers.host import HOST_FIELDS
from .buffers import Buffer
from .counters import Counters

__all__ = ["Job", "JobError", "JobFault", "JobResult", "JobTimeout", "Progress", "blamed_field"]

_EXPLANATIONS = {
    Cause.BURST_OVERRUN: "a packet or header runs past the end of its descriptor",
    Cause.UNKNOWN_REGISTER: "a packet names no register",
    Cause.ZERO_DIMENSION: "a dimension is zero",
    Cause.SHORT_KERNEL: "the coefficient stream is too short",
    Cause.UNIMPLEMENTED: "this mode is not implemented",
    Cause.OUTSIDE_L2: "an address lies outside L2",
    Cause.BUS_ERROR: "an address is unmapped, or the memory reported an error",
    Cause.BROKEN_CHAIN: "a chained task has no partner that fits",
    Cause.STAGING_TOO_SMALL: "the staging area in L2 is too small",
    Cause.DMA_DISABLED: "a transfer that the task needs is switched off",
}
_FIELD_AT = {(f.address, f.lsb): path for path, f in (FIELDS | HOST_FIELDS).items()}
_REGISTER_AT = {address: path for path, address in REGISTERS.items()}


def blamed_field(cause: Cause, address: int, bit: int) -> str:
    """The name of the field, or failing that the register, that a fault points at."""
    if cause == Cause.UNKNOWN_REGISTER:
        return f"{address:#x}"
    register = _REGISTER_AT.get(address, f"{address:#x}")
    if cause == Cause.BURST_OVERRUN and bit == 0:  # a packet, which starts at a whole register
        return register
    return _FIELD_AT.get((address, bit), register)


@dataclass(frozen=True)
class JobResult:
    """`totals.cycles` runs from the doorbell, or the end of the job before, to the interrupt."""

    totals: Counters
    tasks: list[Counters]


@dataclass(frozen=True)
class Progress:
    """How far the running job has come."""

    cycles: int
    tasks_done: int
    macs: int
    result_bytes: int


@dataclass(eq=False)
class Job:
    """The handle that `Driver.submit` returns. The driver fills it in as the job runs."""

    queue: int
    slot: int
    bootstrap: Buffer | None
    tasks: list[Counters] = field(default_factory=list)
    totals: Counters | None = None
    fault: tuple[Cause, int, str] | None = None
    reported: bool = False  # its event has been read


class JobError(RuntimeError):
    """A job did not run to its end. The chip is ready for the next."""


class JobFault(JobError):
    """The chip stopped a job. `result` counts what it did until then."""

    def __init__(self, cause: Cause, task: int, field: str, result: JobResult) -> None:
        super().__init__(cause, task, field, result)
        self.cause = cause
        self.task = task
        self.field = field
        self.result = result

    def __str__(self) -> str:
        why = _EXPLANATIONS[self.cause]
        return f"task {self.task} faulted with {self.cause.name} at {self.field}: {why}"


class JobTimeout(JobError):
    """A job used up its cycles, so the chip was reset. It had not moved for `stalled` of them."""

    def __init__(self, cycles: int, task: int, stalled: int) -> None:
        super().__init__(cycles, task, stalled)
        self.cycles = cycles
        self.task = task
        self.stalled = stalled

    def __str__(self) -> str:
        return f"the job ran out of cycles in task {self.task}, after {self.cycles:,}"
