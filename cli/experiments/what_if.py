"""The changes that the article wishes for, each alone and all together, on four workloads."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...toolchain.network import Network
from .lab import ARTICLE, Lab, joules, seconds
from .networks import resnet18
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, PURPLE
from .transformer import NARROWING, attention, cached_attention, decode_layer

__all__ = ["draw", "measure"]

_CHANGES: dict[str, dict[str, Any]] = {
    "overlapping reads": {"overlap_reads": True},
    "more kernel requests, 100 GB/s": {"kernel_in_flight": 12, "memory_gbps": 100.0},
    "L2 to KMem": {"l2_to_kmem": True},
}
_CHANGES["all three"] = {name: value for each in _CHANGES.values() for name, value in each.items()}

_WORKLOADS: dict[str, Callable[[], Network]] = {
    "decode": lambda: decode_layer(NARROWING),
    "attention, prompt": attention,
    "attention, KV cache": lambda: cached_attention(2),
    "ResNet-18": resnet18,
}


def _compare(lab: Lab, name: str, model: Network, results: Results) -> int:
    """Adds the model's time and energy, and each change's. Returns the output bytes changed."""
    plain, changed = lab.run(model), 0
    results.add(name, seconds(plain.report) * 1e6, "µs")
    results.add(f"{name}, energy", joules(plain.report) * 1e6, "µJ")
    for change, settings in _CHANGES.items():
        config = replace(ARTICLE, **settings)
        run = lab.run(model, config)
        results.add(f"{name}: {change}", seconds(plain.report) / seconds(run.report), "× as fast")
        energy = joules(run.report) / joules(plain.report)
        results.add(f"{name}, energy: {change}", energy, "× the energy")
        for a, b in zip(plain.outputs.values(), run.outputs.values(), strict=True):
            changed += sum(x != y for x, y in zip(a.tobytes(), b.tobytes(), strict=True))
    return changed


def measure(lab: Lab) -> Results:
    """No such chip exists, so nothing is published."""
    results = Results()
    changed = sum(_compare(lab, name, build(), results) for name, build in _WORKLOADS.items())
    results.add("output bytes that any change altered", changed)
    return results


def draw(results: Results, figure: Figure) -> None:
    figure.set_figheight(5.5)
    places, colours = np.arange(len(_WORKLOADS)), (GREEN, BLUE, PURPLE, GREY)
    panels = {"": "times as fast", ", energy": "times the energy, with DRAM"}
    for axes, (suffix, label) in zip(figure.subplots(2), panels.items(), strict=True):
        for index, (change, colour) in enumerate(zip(_CHANGES, colours, strict=True)):
            ratios = [results[f"{name}{suffix}: {change}"].simulated for name in _WORKLOADS]
            bars = axes.bar(places + (index - 1.5) * 0.22, ratios, 0.21, color=colour, label=change)
            axes.bar_label(bars, fmt="%.2f", fontsize=9, padding=2)
        axes.axhline(1, color=GREY, zorder=0, **GUIDE)
        plain = {name: results[name + suffix] for name in _WORKLOADS}
        axes.set_xticks(places, [f"{n}\n{r.simulated:.0f} {r.unit}" for n, r in plain.items()])
        axes.set(ylabel=label)
        axes.margins(y=0.15)
        axes.grid(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
