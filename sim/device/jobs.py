"""What the driver tells about a job."""

from dataclasses import dataclass, field

from ...hdl.interface import Cause
from ...hdl.registers import FIELDS, REGISTERS
from ...hdl.registers.host import HOST_FIELDS
from ..errors import JobFault
from .buffers import Buffer
from .counters import Counters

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
    stalled: int  # cycles since it last moved a word or computed


@dataclass(eq=False)
class Job:
    """The handle that `Driver.submit` returns. The driver fills it in, even if the job faults."""

    queue: int
    slot: int
    bootstrap: Buffer | None
    tasks: list[Counters] = field(default_factory=list)
    totals: Counters | None = None
    fault: JobFault | None = None
    reported: bool = False  # its event has been read
