"""Whole jobs that others timed or metered on real chips, beside what the RTL predicts."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...hdl.config import LINE_BYTES, PROFILES
from ...sim.report import Counters, Report, summarise
from ...toolchain.compiler import compile_network
from ...toolchain.formats.program import Program
from .lab import Lab, seconds
from .measured import CHECK, COUNTERS, FIT, LATENCIES, POWERS, WORKLOADS, HardwareCounters
from .results import Results, Row
from .style import BLUE, GREY

__all__ = ["draw", "measure", "simulate", "stalls"]

_UNITS = {"time": "ms", "energy": "mJ"}
_M1_LANES = 256  # MACs of one core in one of the M1's own cycles


def simulate(lab: Lab, workload: str, profile: str) -> Report:
    config = PROFILES[profile]
    return lab.run(compile_network(WORKLOADS[workload](), config), config).report


def stalls(counters: Counters) -> str:
    """The three causes that took the most cycles."""
    causes = sorted((counters.cycles_by_cause or {}).items(), key=lambda cause: -cause[1])
    return ", ".join(f"{cause} {n / (counters.cycles or 1):.0%}" for cause, n in causes[:3])


def measure(lab: Lab) -> Results:
    results = Results()
    report_of = cache(lambda workload, profile: simulate(lab, workload, profile))
    for row in LATENCIES:
        report = report_of(row.workload, row.profile)
        name, ms = f"{row.workload}, {row.profile}", row.predicted_ms(report)
        results.add(name, ms, "ms", published=row.ms, role=row.role, note=stalls(report))
    for power in POWERS:
        name = f"{power.workload}, energy of a call"
        millijoules = power.predicted_millijoules(report_of(power.workload, "m1"))
        results.add(name, millijoules, "mJ", published=power.millijoules, role=power.role)
    for workload, counters in COUNTERS.items():
        _add_counters(results, workload, report_of(workload, "m1"), counters)
    if lab.apple_resnet50:
        _add_apples_resnet50(results, lab, lab.apple_resnet50)
    for what, unit in _UNITS.items():
        errors = [abs(row.error) for row in _rows(results, unit) if row.role == CHECK]
        results.add(f"{what}: median error of the checks", 100 * float(np.median(errors)), "%")
        results.add(f"{what}: worst error of the checks", 100 * max(errors), "%")
    return results


def _add_apples_resnet50(results: Results, lab: Lab, program: Program) -> None:
    """Each task beside Apple's estimate in `ExeCycles`, which we read as microseconds."""
    name, report = "Apple's ResNet-50", lab.run(program, PROFILES["m1"]).report
    (row,) = (row for row in LATENCIES if (row.workload, row.profile) == ("ResNet-50", "m1"))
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
    results.add(f"{name}: lanes busy", 100 * (report.utilisation or 0), "%")


def _rows(results: Results, unit: str) -> list[Row]:
    return [row for row in results.findings if row.role and row.unit == unit]


def draw(results: Results, figure: Figure) -> None:
    panels = [_rows(results, unit) for unit in _UNITS.values()]
    figure.set_figheight(7.5)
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
