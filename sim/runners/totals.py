"""The report of several jobs together, or of none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...hdl.config import Config
from ...toolchain.formats.host import LayerPlace
from ..report import CAUSES, Report, summarise

__all__ = ["RunReport", "joined"]

_COUNTED = ("macs", "saturated", "vanished", "overflowed")
_TIMED = (
    *("cycles", "device_seconds", "utilisation", "energy_joules", "dram_energy_joules"),
    *("dram_read_bytes", "descriptor_bytes", "kernel_bytes", "source_bytes", "dram_write_bytes"),
)


@dataclass(frozen=True, kw_only=True)
class RunReport(Report):
    jobs: int = 1  # each costs a dispatch
    placement: tuple[LayerPlace, ...] = ()  # if the compiler noted it

    @property
    def host_dispatch_seconds(self) -> float:
        return self.jobs * self.config.dispatch_us / 1e6

    @property
    def total_seconds(self) -> float | None:
        """The chip's time with every hand-over, but without the host's own arithmetic."""
        if self.device_seconds is None:
            return None
        return self.device_seconds + self.host_dispatch_seconds + self.host_copy_seconds

    def as_json(self) -> dict[str, Any]:
        placement = [place._asdict() for place in self.placement]
        own = {"total_seconds": self.total_seconds, "jobs": self.jobs, "placement": placement}
        return own | super().as_json()


def joined(reports: Sequence[RunReport], engine: str, config: Config) -> RunReport:
    """The counts add up, and the tasks are numbered on from job to job."""
    if not reports:
        return _idle(engine, config)
    tasks, assumptions, unknown_bits = [], dict[Any, list[int]](), dict[Any, list[int]]()
    for report in reports:
        first = len(tasks)
        tasks += [replace(t, index=first + t.index) if first else t for t in report.tasks]
        _unite(assumptions, report.assumptions, first)
        _unite(unknown_bits, report.unknown_bits, first)
    return replace(
        reports[0],
        **summarise([report.as_counts() for report in reports], config),
        jobs=sum(report.jobs for report in reports),
        sim_seconds=sum(report.sim_seconds for report in reports),
        host_copy_bytes=sum(report.host_copy_bytes for report in reports),
        tasks=tuple(tasks),
        assumptions=assumptions,
        unknown_bits=unknown_bits,
    )


def _unite(total: dict[Any, list[int]], more: Mapping[Any, Sequence[int]], first: int) -> None:
    for key, tasks in more.items():
        total.setdefault(key, []).extend(first + task for task in tasks)


def _idle(engine: str, config: Config) -> RunReport:
    counts: dict[str, Any] = dict.fromkeys(_COUNTED, 0)
    if engine != "reference":
        counts |= dict.fromkeys(_TIMED, 0)
        counts |= {"cycles_by_cause": dict.fromkeys(CAUSES, 0), "activity": {}}
    return RunReport(
        **counts,
        engine=engine,
        config=config,
        sim_seconds=0.0,
        jobs=0,
        tasks=(),
        host_steps=(),
        assumptions={},
        unknown_bits={},
    )
