"""A run's report as the page shows it. All wording and rounding of figures happens here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...hdl.registers import FIELDS
from ...sim.energy import engine_joules
from ...sim.report import Counters, Report
from ...sim.text import percent, quantity
from ...toolchain.analysis.disasm import format_value
from ...toolchain.formats.descriptor import Descriptor

if TYPE_CHECKING:
    from ...sim.check import Check

__all__ = ["descriptors", "energy", "figures", "findings", "layers", "roofline"]

Cell = tuple[float | str, str]  # what to sort by, and what to show

_CONSUMERS = {
    "awake": "Being awake",
    "mac": "MAC lanes",
    "zero_mac": "MAC lanes",
    "l1_byte": "L1",
    "kmem_byte": "KMem",
    "l2_byte": "L2",
    "lookup": "Tables",
    "bus_element": "Result bus",
    "planar_element": "Planar engine",
    "dma_byte": "DMA engines",
}


def figures(report: Report) -> dict[str, str]:
    host = report.host_dispatch_seconds + report.host_copy_seconds
    return {
        "Cycles": f"{report.cycles:,}",
        "Time on the chip": quantity(report.device_seconds, "s"),
        "Time on the host": quantity(host, "s"),
        "Lanes busy": f"{report.utilisation:.1%}",
        "DRAM traffic": quantity(_traffic(report), "B"),
        "Energy": quantity(report.energy_joules, "J"),
    }


def layers(report: Report, check: "Check | None") -> list[dict[str, Any]]:
    """A row for each layer, with its tasks and its place on the roofline."""
    members = defaultdict(list)
    for task in report.tasks:
        members[task.layer or f"task {task.index}"].append(task)
    errors = check.layer_errors if check else {}
    rows = []
    for name, totals in report.by_layer().items():
        tasks, operations = members[name], 2 * totals.macs
        operator = ", ".join(dict.fromkeys(task.operator or "" for task in tasks))
        share = (totals.cycles or 0) / (report.cycles or 1)
        cells: dict[str, Cell] = {
            "Layer": (tasks[0].index, name),
            "Operator": (operator, operator),
            "Bound by": (totals.bound or "", totals.bound or ""),
            "Cycles": (totals.cycles or 0, f"{totals.cycles:,}"),
            "Share": (share, f"{share:.1%}"),
            "Lanes busy": (totals.utilisation or 0, f"{totals.utilisation:.1%}"),
            "DRAM": (_traffic(totals), quantity(_traffic(totals), "B")),
            "Energy": (totals.energy_joules or 0, quantity(totals.energy_joules, "J")),
        }
        if errors:
            cells["Error"] = _error(errors.get(name))
        rows.append(
            {
                "cells": cells,
                "tasks": [task.index for task in tasks],
                "intensity": operations / max(_traffic(totals), 1),
                "tops": operations / (totals.device_seconds or 1) / 1e12,
            }
        )
    return rows


def roofline(report: Report) -> dict[str, float]:
    config = report.config
    peak = 2 * config.cores * config.lanes * config.clock_ghz / 1000
    return {"tops": peak, "gbps": config.memory_gbps}


def energy(report: Report) -> list[tuple[str, float, str]]:
    parts: dict[str, float] = defaultdict(float)
    for event, joules in engine_joules(report.as_counts(), report.config).items():
        parts[_CONSUMERS.get(event, event)] += joules
    ranked = [*Counter(parts).most_common(), ("DRAM (outside)", report.dram_energy_joules or 0)]
    return [(name, joules, quantity(joules, "J")) for name, joules in ranked if joules]


def findings(check: "Check") -> list[list[str]]:
    """Each as a heading and its details."""
    return [str(finding).split("\n  ") for finding in check.findings]


def descriptors(report: Report, tasks: Sequence[Descriptor]) -> dict[str, Any]:
    """The fields that are not zero. Tasks have much in common, so they refer to one list."""
    settings: dict[tuple[str, int], int] = {}
    listed = []
    for counts, task in zip(report.tasks, tasks, strict=True):
        words = task.registers()
        values = ((path, f.extract(words.get(f.address, 0))) for path, f in FIELDS.items())
        own = [settings.setdefault(pair, len(settings)) for pair in values if pair[1]]
        listed.append({"layer": counts.layer, "cycles": counts.cycles, "settings": own})
    return {
        "tasks": listed,
        "settings": [(path, format_value(FIELDS[path], value)) for path, value in settings],
        "meanings": {path: FIELDS[path].meaning for path, _ in settings},
    }


def _traffic(counters: Counters) -> int:
    return (counters.dram_read_bytes or 0) + (counters.dram_write_bytes or 0)


def _error(error: float | None) -> Cell:
    return (-1, "") if error is None else (min(1e30, error), percent(error))
