"""A report's layers, on the chip and on the host, and their rows in the table."""

from collections import defaultdict
from typing import Any, NamedTuple

from ...toolchain.formats.host import NO_WORK
from ..report import Report, Totals
from ..text import percent, printable, quantity

__all__ = ["Cell", "Layer", "layers_of", "row", "without_tasks"]

Cell = tuple[float | str, str]  # what to sort by, and what to show

_LABEL_WIDTH = 52
_BLANK: Cell = (-1, "")


class Layer(NamedTuple):
    """One that the host runs has no `tasks` and no `totals`."""

    name: str
    operator: str
    tasks: list[int]
    totals: Totals | None
    counted_in: str  # the layer whose tasks run at once with all of its own, and count for both
    why: str  # the host does it, or a part of it
    error: float | None  # against FP32, if the run was checked


def layers_of(report: Report) -> list[Layer]:
    """In the order in which they begin."""
    members = defaultdict(list)
    for task in report.tasks:
        members[task.name].append(task)
    check, why = report.judgement.check, {place.layer: place.why for place in report.placement}
    errors = {**{c.name: c.error for c in check.layers}, **check.layer_errors} if check else {}
    begins: dict[str, tuple[int, bool]] = {}
    layers = {}
    for segment in reversed(report.host_segments):
        begins |= dict.fromkeys(segment.layers, (segment.tasks_before, False))
    for name, operator, on, reason in report.placement:
        if on == "host" and reason != NO_WORK:
            layers[name] = Layer(name, operator, [], None, "", reason, errors.get(name))
    for name, totals in report.by_layer().items():
        tasks = [task.index for task in members[name]]
        operator = ", ".join(dict.fromkeys(task.operator or "" for task in members[name]))
        reason = why.get(name, "").replace(NO_WORK, "")
        partner = report.tasks[tasks[0] - 1].name if totals.chained else ""
        layers[name] = Layer(name, operator, tasks, totals, partner, reason, errors.get(name))
        begins[name] = tasks[0], True
    last = len(report.tasks), False
    return sorted(layers.values(), key=lambda layer: begins.get(layer.name, last))


def without_tasks(report: Report) -> list[tuple[str, str, str]]:
    """The model's layers that `layers_of` leaves out, each with its operator and the reason."""
    listed = {task.layer for task in report.tasks}
    return [
        (name, operator, why or "another layer's task does its work")
        for name, operator, on, why in report.placement
        if name not in listed and (on == "chip" or why == NO_WORK)
    ]


def row(layer: Layer, report: Report) -> dict[str, Any]:
    totals, cells = layer.totals, dict[str, Cell]()
    if report.cycles is None:
        cells["Products"] = (totals.macs, f"{totals.macs:,}") if totals else (-1, "on the host")
    elif totals is None:
        cells = dict.fromkeys(("Time", "Share", "Bound by", "Lanes busy", "DRAM", "Energy"), _BLANK)
        cells |= {"Time": (-1, "on the host"), "Bound by": ("", "")}
    else:
        share = (totals.cycles or 0) / report.cycles
        cells = {
            "Time": (totals.device_seconds or 0, quantity(totals.device_seconds, "s")),
            "Share": (share, f"{share:.1%}"),
            "Bound by": (totals.bound_by, totals.bound_by),
            "Lanes busy": (totals.utilisation or 0, f"{totals.utilisation:.1%}"),
            "DRAM": (totals.dram_bytes, quantity(totals.dram_bytes, "B")),
            "Energy": (totals.total_joules, quantity(totals.total_joules, "J")),
        }
    if report.judgement.check:
        error = layer.error
        cells["Error"] = _BLANK if error is None else (min(1e30, error), percent(error))
    return {
        "name": layer.name,
        "label": printable(layer.name, _LABEL_WIDTH),
        "cells": cells | {"Operator": (layer.operator, printable(layer.operator, _LABEL_WIDTH))},
        "tasks": layer.tasks,
        "causes": totals and totals.cycles_by_cause,
    }
