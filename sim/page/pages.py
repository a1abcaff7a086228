"""The data of the two pages: a run, and two runs side by side."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from ...hdl.errors import InputError
from ..report import CAUSE_WORDS, Report
from ..text import counted, percent, quantity
from .cards import layer_card, run_card
from .document import Page
from .layers import Cell, Layer, layers_of, row, without_tasks
from .recorder import Recorder
from .roofline import point, roof

if TYPE_CHECKING:
    from ..compare import Costs, SideBySide

__all__ = ["comparison_page", "run_page"]

_MEASURES = {"seconds": ("Time", "s"), "joules": ("Energy", "J"), "bytes": ("DRAM traffic", "B")}


def run_page(report: Report, recorder: Recorder | None = None, *, title: str = "A run") -> Page:
    """Without the run's `recorder`, the timeline goes by tasks and there is no diagram."""
    if recorder and recorder.cycles != report.cycles:
        raise InputError("the Recorder was not the observer of this report's run")
    layers = layers_of(report)
    numbers = {layer.name: number for number, layer in enumerate(layers)}
    data = {
        "title": title,
        **_heading(report),
        "figures": _figures(report),
        "findings": [str(finding).split("\n  ") for finding in report.findings],
        "causes": CAUSE_WORDS,
        "whole": run_card(report),
        "layers": [
            row(layer, report) | {"card": layer_card(layer, report), "point": point(layer, report)}
            for layer in layers
        ],
        "withoutTasks": without_tasks(report),
        "roof": roof(report.config),
        "tasks": [{"layer": numbers[t.name], "cycles": t.cycles} for t in report.tasks],
        "turns": list(_turns(report, numbers)),
        "frames": _task_frames(report) if report.cycles else None,
        "assumptions": list(report.assumptions),
    }
    return Page("run.html", data | (recorder.data() if recorder and report.cycles else {}))


def comparison_page(comparison: "SideBySide", *, names: Sequence[str] = ("A", "B")) -> Page:
    reports = comparison.reports
    sides = [{layer.name: layer for layer in layers_of(report)} for report in reports]
    timed = all(report.cycles is not None for report in reports)
    return Page(
        "comparison.html",
        {
            "title": " and ".join(names),
            "sides": [
                {"name": name, **_heading(report), "card": run_card(report)}
                for name, report in zip(names, reports, strict=True)
            ],
            "drift": [(name, percent(error)) for name, error in comparison.drift.items()],
            "total": _measures(*comparison.total) if timed else [],
            "operators": [
                {"name": kind or "unnamed", "measures": _measures(*pair)}
                for kind, pair in comparison.by_operator.items()
                if timed
            ],
            "layers": [
                _pair(name, [side.get(name) for side in sides], reports)
                for name in sides[0] | sides[1]
            ],
        },
    )


def _heading(report: Report) -> dict[str, str]:
    config = report.config
    changes = "".join(f", {name}={value}" for name, value in config.departures().items())
    if not report.tasks:
        origin = "Computed by the host alone, since no layer runs on the chip"
    elif report.cycles is None:
        origin = "Computed by the reference engine, which counts no time, bytes or energy"
    else:
        size = f"{config.cores} cores × {config.lanes} lanes"
        origin = f"Counted on the RTL of {size}, on the {report.engine} engine"
    return {
        "origin": f"{origin} (profile {report.profile}{changes}).",
        "verdict": report.verdict.value,
        "grounds": report.headline.partition(": ")[2],
    }


def _figures(report: Report) -> dict[str, str]:
    if report.cycles is None:
        return {"Products": f"{report.macs:,}"}
    host = report.host_dispatch_seconds + report.host_copy_seconds
    return {
        "Time on the chip": quantity(report.device_seconds, "s"),
        "Dispatch and copies": quantity(host, "s"),
        "Cycles": f"{report.cycles:,}",
        "Lanes busy": f"{report.utilisation:.1%}",
        "DRAM traffic": quantity(report.dram_bytes, "B"),
        "Energy, with DRAM": quantity(report.total_joules, "J"),
    }


def _task_frames(report: Report) -> dict[str, list[int]]:
    causes = [task.cycles_by_cause or {} for task in report.tasks]
    columns = {cause: [each[cause] for each in causes] for cause in CAUSE_WORDS}
    return {"cycles": [task.cycles or 0 for task in report.tasks], **columns}


def _turns(report: Report, numbers: dict[str, int]) -> Iterator[dict[str, Any]]:
    """The host's segments and the chip's jobs in their order, without an idle first or last."""
    count = len(report.tasks)
    segments = {
        at: list(group) for at, group in groupby(report.host_segments, lambda s: s.tasks_before)
    }
    edges = [*sorted({0, *segments, count}), None]
    for job, (at, end) in enumerate(pairwise(edges), 1):
        assert at is not None
        steps = [step for segment in segments.get(at, ()) for step in segment.steps]
        if steps or 0 < at < count:
            names = (name for segment in segments[at] for name in segment.layers)
            yield {
                "on": "host",
                "title": "Host",
                "text": counted(len(steps), "step"),
                "steps": steps,
                "layers": list(dict.fromkeys(numbers[n] for n in names if n in numbers)),
            }
        if end is not None:
            text, tasks = counted(end - at, "task"), report.tasks[at:end]
            if report.cycles is not None:
                chip = quantity(sum(task.device_seconds or 0 for task in tasks), "s")
                dispatch = quantity(report.host_dispatch_seconds / report.jobs, "s")
                text += f" in {chip}, after {dispatch} of dispatch"
            yield {"on": "chip", "title": f"Job {job}", "text": text, "tasks": [at, end]}


def _measures(a: "Costs", b: "Costs") -> list[dict[str, Any]]:
    return [
        {
            "title": title,
            "sides": [(side[key] or 0, quantity(side[key], unit)) for side in (a, b)],
            "change": _change(a[key] or 0, b[key] or 0),
        }
        for key, (title, unit) in _MEASURES.items()
    ]


def _change(before: float, after: float) -> Cell:
    """It sorts by the difference, so that a small layer which doubles does not come first."""
    if before == after:
        return 0, "same"
    return after - before, f"{after / before - 1:+.1%}".replace("-", "−") if before else "new"


def _pair(name: str, pair: Sequence[Layer | None], reports: Sequence[Report]) -> dict[str, Any]:
    """The layers of one name in both runs, of which either may be missing."""
    sides = list(zip(pair, reports, strict=True))
    rows = [layer and row(layer, report) for layer, report in sides]
    present = next(filter(None, rows))
    cells: dict[str, Cell] = {}
    for heading in ("Time", "Energy", "DRAM") if "Time" in present["cells"] else ("Products",):
        a, b = (each["cells"].get(heading, (-1, "")) if each else (-1, "none") for each in rows)
        change = _change(a[0], b[0]) if min(a[0], b[0]) >= 0 else (max(b[0], 0) - max(a[0], 0), "")
        cells |= {f"{heading} A": a, f"{heading} B": b, f"{heading} change": change}
    return {
        "name": name,
        "label": present["label"],
        "cells": cells | {"Operator": present["cells"]["Operator"]},
        "cards": [layer and layer_card(layer, report) for layer, report in sides],
    }
