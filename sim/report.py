"""What a run counted. Every cycle and byte is read from the chip's counter registers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from ..hdl.config import Config
from ..hdl.interface import Phase

__all__ = ["HOST_DISPATCH_SECONDS", "Counters", "Report", "TaskReport", "summarise", "task_reports"]

# What a submission costs the host, as ANEForge measured on an M1 Max. Stated, never simulated.
HOST_DISPATCH_SECONDS = 0.164e-3


@dataclass(frozen=True, kw_only=True)
class Counters:
    """The counts of one task or of a job. The reference engine leaves the timed ones None."""

    macs: int  # useful ones: no idle lanes, biases or skipped zeros
    saturated: int  # accumulators that overflowed
    vanished: int  # products of non-zero operands that rounded to zero
    overflowed: int  # planar results that are infinite
    cycles: int | None = None
    device_seconds: float | None = None
    utilisation: float | None = None  # `macs` over one MAC per lane and cycle
    cycles_by_cause: Mapping[str, int] | None = None  # computing, or each stall; sums to `cycles`
    dram_read_bytes: int | None = None  # the next three together
    descriptor_bytes: int | None = None
    kernel_bytes: int | None = None
    source_bytes: int | None = None
    dram_write_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class TaskReport(Counters):
    index: int
    layer: str | None


@dataclass(frozen=True, kw_only=True)
class Report(Counters):
    """A job's counts from doorbell to interrupt, which are the sums over its `tasks`."""

    engine: str
    config: Config
    sim_seconds: float  # wall time of the simulation alone, with no build
    tasks: tuple[TaskReport, ...]
    host_steps: tuple[str, ...]
    assumptions: Mapping[str, Sequence[int]]  # each with the tasks that rest on it
    unknown_bits: Mapping[tuple[str, int], Sequence[int]]  # register and mask, with their tasks

    def as_json(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            **{counter.name: getattr(self, counter.name) for counter in fields(Counters)},
            "sim_seconds": self.sim_seconds,
            "host_dispatch_seconds": HOST_DISPATCH_SECONDS,
            "config": asdict(self.config),
            "host_steps": list(self.host_steps),
            "assumptions": [
                {"assumption": text, "tasks": list(tasks)}
                for text, tasks in self.assumptions.items()
            ],
            "unknown_bits": [
                {"register": register, "mask": mask, "tasks": list(tasks)}
                for (register, mask), tasks in self.unknown_bits.items()
            ],
            "tasks": [{"index": t.index, "layer": t.layer} | asdict(t) for t in self.tasks],
        }


def summarise(tasks: Sequence[Mapping[str, int]], config: Config) -> dict[str, Any]:
    """The attributes of `Counters` for some tasks together, from their raw counts.

    Those go by the names of the attributes, and by `<cause>_cycles`.
    """
    totals: dict[str, Any] = {name: sum(task[name] for task in tasks) for name in tasks[0]}
    if cycles := totals.get("cycles"):
        causes = (phase.name.lower() for phase in Phase)
        totals["cycles_by_cause"] = {cause: totals.pop(f"{cause}_cycles") for cause in causes}
        totals["device_seconds"] = cycles / (config.clock_ghz * 1e9)
        totals["utilisation"] = totals["macs"] / (cycles * config.cores * config.lanes)
        reads = ("descriptor_bytes", "kernel_bytes", "source_bytes")
        totals["dram_read_bytes"] = sum(totals[name] for name in reads)
    return totals


def task_reports(
    tasks: Sequence[Mapping[str, int]], layers: Sequence[str], config: Config
) -> tuple[TaskReport, ...]:
    return tuple(
        TaskReport(index=i, layer=layers[i] if layers else None, **summarise([counts], config))
        for i, counts in enumerate(tasks)
    )
