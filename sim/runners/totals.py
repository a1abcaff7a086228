"""The report of several jobs together, or of none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...hdl.config import Config
from ..report import CAUSES, HostSegment, Report, TaskReport, summarise

__all__ = ["joined"]

_COUNTED = ("macs", "saturated", "vanished", "overflowed")
_TIMED = (
    *("cycles", "device_seconds", "utilisation", "energy_joules", "dram_energy_joules"),
    *("dram_read_bytes", "descriptor_bytes", "kernel_bytes", "source_bytes", "dram_write_bytes"),
)


def joined(reports: Sequence[Report], engine: str, config: Config) -> Report:
    """The counts add up, and the tasks are numbered on from job to job."""
    if not reports:
        return _idle(engine, config)
    tasks: list[TaskReport] = []
    assumptions, unknown_bits = dict[Any, list[int]](), dict[Any, list[int]]()
    segments: list[HostSegment] = []
    for report in reports:
        first = len(tasks)
        tasks += [replace(t, index=first + t.index) if first else t for t in report.tasks]
        segments += [s._replace(tasks_before=first + s.tasks_before) for s in report.host_segments]
        _unite(assumptions, report.assumptions, first)
        _unite(unknown_bits, report.unknown_bits, first)
    return replace(
        reports[0],
        **summarise([report.as_counts() for report in reports], config),
        jobs=sum(report.jobs for report in reports),
        sim_seconds=sum(report.sim_seconds for report in reports),
        host_copy_bytes=sum(report.host_copy_bytes for report in reports),
        tasks=tuple(tasks),
        host_segments=tuple(segments),
        assumptions=assumptions,
        unknown_bits=unknown_bits,
    )


def _unite(total: dict[Any, list[int]], more: Mapping[Any, Sequence[int]], first: int) -> None:
    for key, tasks in more.items():
        total.setdefault(key, []).extend(first + task for task in tasks)


def _idle(engine: str, config: Config) -> Report:
    counts: dict[str, Any] = dict.fromkeys(_COUNTED, 0)
    if engine != "reference":
        counts |= dict.fromkeys(_TIMED, 0)
        counts |= {"cycles_by_cause": dict.fromkeys(CAUSES, 0), "activity": {}}
    return Report(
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
