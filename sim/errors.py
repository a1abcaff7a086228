"""The ways in which a job can fail, once its program and inputs have been accepted."""

from ..hdl.interface import Cause

__all__ = ["JobError", "JobFault", "JobTimeout"]

_EXPLANATIONS = {
    Cause.BURST_OVERRUN: "a packet or the header runs past the end of its descriptor",
    Cause.UNKNOWN_REGISTER: "a packet writes to an address that is no task register",
    Cause.ZERO_DIMENSION: "a dimension is zero",
    Cause.SHORT_KERNEL: "a core needs more coefficients than its stream has",
    Cause.UNIMPLEMENTED: "this mode is not implemented",
    Cause.OUTSIDE_L2: "an address lies outside L2",
    Cause.BUS_ERROR: "an address is unmapped, or the memory reported an error",
    Cause.BROKEN_CHAIN: "a chained result or source has no matching partner",
    Cause.STAGING_TOO_SMALL: "the staging area in L2 is too small for one strip",
    Cause.DMA_DISABLED: "the task needs a transfer that its DMA registers switch off",
}


class JobError(RuntimeError):
    """The job did not finish. The message is one line."""


class JobFault(JobError):
    """The chip stopped task number `task` for `cause`, and blames `field` if that is not empty."""

    def __init__(self, cause: Cause, task: int, field: str = "", layer: str = "") -> None:
        super().__init__(cause, task, field, layer)
        self.cause, self.task, self.field, self.layer = cause, task, field, layer

    def __str__(self) -> str:
        layer = f" (layer {self.layer!r})" if self.layer else ""
        field = f" at {self.field}" if self.field else ""
        return f"task {self.task}{layer}: {self.cause.name}{field}: {_EXPLANATIONS[self.cause]}"


class JobTimeout(JobError):
    """The job was still running when its budget of cycles was spent."""
