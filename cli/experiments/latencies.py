"""Whole jobs that others timed or metered on real chips, beside what the RTL predicts."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...hdl.config import LINE_BYTES, PROFILES
from ...sim.energy import AWAKE_WATTS
from ...sim.report import Counters, Report, summarise
from ...toolchain.formats.program import Program
from ...toolchain.frontends import read_model
from ...toolchain.network import Network
from .lab import Lab, seconds
from .measured import CHECK, COUNTERS, FIT, LATENCIES, POWERS, TIMM, WORKLOADS, HardwareCounters
from .results import Results, Row
from .style import BLUE, GREY

__all__ = ["draw", "measure", "network_of", "simulate", "stalls"]

_UNITS = ("ms", "mJ")
_MOST_STATED = 0.5  # of a measurement, if the row is to say much of the chip
_M1_LANES = 256  # MACs of one core in one of the M1's own cycles


def network_of(workload: str, timm: Path | None) -> Network:
    if timm and workload in TIMM:
        return read_model(timm / f"{workload}-{TIMM[workload]}.onnx")
    return WORKLOADS[workload]()


def simulate(lab: Lab, workload: str, profile: str) -> Report:
    return lab.run(network_of(workload, lab.timm), PROFILES[profile]).report


def work_millijoules(report: Report) -> float:
    """The job's own energy, above that of being awake."""
    assert report.energy_joules is not None
    return 1e3 * (report.energy_joules - AWAKE_WATTS * seconds(report))


def stalls(counters: Counters) -> str:
    """The three causes that took the most cycles."""
    causes = sorted((counters.cycles_by_cause or {}).items(), key=lambda cause: -cause[1])
    return ", ".join(f"{cause} {n / (counters.cycles or 1):.0%}" for cause, n in causes[:3])


def measure(lab: Lab) -> Results:
    results = Results()
    report_of = cache(lambda workload, profile: simulate(lab, workload, profile))
    for row in LATENCIES:
        if lab.timm or row.workload not in TIMM:
            report = report_of(row.workload, row.host.profile)
            results.add(
                f"{row.workload}, {row.host.name}",
                row.predicted_ms(report),
                "ms",
                published=row.ms,
                role=row.role,
                stated=row.host_share(report),
                note=stalls(report),
            )
    for power in POWERS:
        work, awake = work_millijoules(report_of(power.workload, "m1")), power.awake_millijoules
        name, whole, role = f"{power.workload}, energy of", power.millijoules, power.role
        results.add(
            f"{name} a call", work + awake, "mJ", published=whole, role=role, stated=awake / whole
        )
        if whole > awake:  # all but the row that defines being awake
            results.add(f"{name} the job", work, "mJ", published=whole - awake, role=role, stated=0)
    for workload, counters in COUNTERS.items():
        _add_counters(results, workload, report_of(workload, "m1"), counters)
    if lab.apple_resnet50:
        _add_apples_resnet50(results, lab, lab.apple_resnet50)

    times, energies = ([r for r in _rows(results, unit) if r.role == CHECK] for unit in _UNITS)
    for what, rows in {
        "time": [row for row in times if (row.stated or 0) <= _MOST_STATED],
        "time, with the rows that are mostly the host's": times,
        "energy of a call": [row for row in energies if row.stated],
        "energy of the job": [row for row in energies if not row.stated],
    }.items():
        if errors := [100 * abs(row.error) for row in rows]:
            results.add(f"{what}: checks", len(errors), "rows")
            results.add(f"{what}: median error", float(np.median(errors)), "%")
            results.add(f"{what}: worst error", max(errors), "%")
    return results


def _add_apples_resnet50(results: Results, lab: Lab, program: Program) -> None:
    """Each task beside Apple's estimate in `ExeCycles`, which we read as microseconds."""
    name, report = "Apple's ResNet-50", lab.run(program, PROFILES["m1"]).report
    (row,) = (row for row in LATENCIES if (row.workload, row.host.profile) == ("ResNet-50", "m1"))
    results.add(name, row.predicted_ms(report), "ms", published=row.ms, note=stalls(report))
    _add_counters(results, name, report, COUNTERS["ResNet-50"])

    estimates = [task["Header.Size.ExeCycles"] for task in program.tasks()]
    firsts = [index for index, estimate in enumerate(estimates) if estimate]
    misses = []
    for first, end in pairwise([*firsts, len(estimates)]):  # a chained pair has one estimate
        counts = [task.as_counts() for task in report.tasks[first:end]]
        ours, at = Counters(**summarise(counts, report.config)), (first, "task")
        micros, theirs = seconds(ours) * 1e6, estimates[first]
        results.add(f"{name}: ExeCycles", micros, "µs", published=theirs, at=at, note=stalls(ours))
        misses.append(abs(micros / theirs - 1))
    results.add(f"{name}: all ExeCycles", seconds(report) * 1e6, "µs", published=sum(estimates))
    results.add(f"{name}: median error of a task", 100 * float(np.median(misses)), "%")


def _add_counters(results: Results, name: str, report: Report, m1: HardwareCounters) -> None:
    """Our busy cycles and traffic beside the M1's counters."""
    assert report.activity and report.dram_read_bytes and report.dram_write_bytes
    busy = report.activity["core_steps"] * report.config.lanes / _M1_LANES
    for what, unit, ours, theirs in (
        ("cores busy", "M cycles", busy, m1.busy_cycles),
        ("read", "MB", report.dram_read_bytes, m1.lines_read * LINE_BYTES),
        ("written", "MB", report.dram_write_bytes, m1.lines_written * LINE_BYTES),
    ):
        results.add(f"{name}: {what}", ours / 1e6, unit, published=theirs / 1e6)
    results.add(f"{name}: cycles", report.cycles or 0)
    results.add(f"{name}: lanes busy", 100 * (report.utilisation or 0), "%")


def _rows(results: Results, unit: str) -> list[Row]:
    return [row for row in results.findings if row.role and row.unit == unit]


def draw(results: Results, figure: Figure) -> None:
    panels = [_rows(results, unit) for unit in _UNITS]
    figure.set_figheight(11)
    for axes, rows in zip(
        figure.subplots(2, sharex=True, height_ratios=list(map(len, panels))), panels, strict=True
    ):
        _draw_errors(axes, rows)
    figure.axes[0].legend(loc="best")
    figure.axes[1].set(xlabel="predicted over measured, less one (%)")


def _draw_errors(axes: Axes, rows: Sequence[Row]) -> None:
    for role, colour in ((CHECK, BLUE), (FIT, GREY)):
        chosen = {place: row for place, row in enumerate(rows) if row.role == role}
        errors = [100 * row.error for row in chosen.values()]
        bars = axes.barh(list(chosen), errors, color=colour, label=role)
        labels = [f"{r.simulated:.3g} for {r.published:.3g} {r.unit}" for r in chosen.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(range(len(rows)), [row.quantity for row in rows], fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.35, y=0.01)
    axes.grid(axis="y", visible=False)
