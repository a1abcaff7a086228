"""What the driver tells about a job."""

import warnings
from dataclasses import dataclass, field

from ...hdl.config import Config
from ...hdl.interface import Cause
from ...hdl.registers import FIELDS, REGISTERS
from ...hdl.registers.host import HOST_FIELDS, LOG_ENTRIES
from ..errors import JobFault
from ..report import Counters
from .buffers import Buffer
from .counters import counters_of

__all__ = ["Job", "JobResult", "Progress", "blamed_field"]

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
    """`totals.cycles` runs from the doorbell, or the end of the job before, to the interrupt.

    The first `unlogged` tasks read as zero, because the chip's log was overwritten before the
    driver read it. The next task includes their counts; if there is none, `totals` is zero too.
    """

    totals: Counters
    tasks: list[Counters]
    unlogged: int = 0


@dataclass(frozen=True)
class Progress:
    """How far the running job has come."""

    cycles: int
    tasks_done: int
    macs: int
    result_bytes: int
    stalled: int  # cycles since it last moved a word or computed


@dataclass(eq=False)
class Job:
    """The handle that `Driver.submit` returns. The driver fills it in, even if the job faults."""

    queue: int
    slot: int
    bootstrap: Buffer | None
    count: int  # of its descriptors
    pushed: int  # the engine's cycle, just after the doorbell
    tasks: list[Counters] = field(default_factory=list)
    totals: Counters | None = None
    fault: JobFault | None = None
    reported: bool = False  # its event has been read

    def result(self, config: Config) -> JobResult:
        """The counts of a job that has ended without a fault."""
        zero = counters_of({}, config)
        logged = self.tasks if self.totals else []
        if unlogged := self.count - len(logged):
            warnings.warn(
                f"over {LOG_ENTRIES} tasks ended outside Driver.wait, so the job's first "
                f"{unlogged} have no counters of their own",
                stacklevel=3,
            )
        return JobResult(self.totals or zero, [zero] * unlogged + logged, unlogged)
