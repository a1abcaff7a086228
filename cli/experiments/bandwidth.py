"""The article's method: time a read-bound job at several payloads, and invert the slope."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...hdl.config import PROFILES, Config
from ...toolchain.formats.program import Program
from .lab import ARTICLE, Lab
from .published import GPU_GBPS, KERNEL_GBPS, M1_WEIGHT_GBPS, TILE_GBPS
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, ORANGE, PURPLE
from .workloads import MIB, kernel_stream, tile_stream

__all__ = ["draw", "measure", "slope"]

_PAYLOADS = [n * MIB for n in (1, 2, 3, 4)]
_STREAMS = {
    "KernelDMA": (kernel_stream, ARTICLE, KERNEL_GBPS),
    "TileDMA": (tile_stream, ARTICLE, TILE_GBPS),
    "KernelDMA, m1": (kernel_stream, PROFILES["m1"], M1_WEIGHT_GBPS),
}


def slope(
    lab: Lab, stream: Callable[[int], Program], payloads: Sequence[int], config: Config
) -> tuple[float, list[float]]:
    """The fitted GB/s, and each payload's seconds."""
    times = [lab.time(stream(payload), config) for payload in payloads]
    return 1e-9 / np.polyfit(payloads, times, 1)[0], times


def measure(lab: Lab) -> Results:
    results = Results()
    for name, (stream, config, published) in _STREAMS.items():
        gbps, times = slope(lab, stream, _PAYLOADS, config)
        results.add(name, gbps, "GB/s", published=published)
        for payload, time in zip(_PAYLOADS, times, strict=True):
            results.add(name, time * 1e6, "µs", at=(payload / MIB, "MiB"))
    return results


def draw(results: Results, figure: Figure) -> None:
    lines, bars = figure.subplots(1, 2)
    span = np.array([0, _PAYLOADS[-1] / MIB])
    for name, colour, marker in zip(_STREAMS, (BLUE, GREEN, PURPLE), "osx", strict=True):
        payloads, _, times = results.series(name)
        lines.plot(span, np.polyval(np.polyfit(payloads, times, 1), span), c=colour, linewidth=1)
        lines.plot(payloads, times, marker, color=colour, label=name)
    lines.plot(span, span * MIB / GPU_GBPS / 1e3, color=GREY, label="the GPU's slope", **GUIDE)
    lines.set(xlabel="payload (MiB)", ylabel="simulated time (µs)", xlim=0, ylim=0)
    lines.legend()

    places = np.arange(len(_STREAMS))
    for shift, colour, column in ((-0.2, ORANGE, "published"), (0.2, BLUE, "simulated")):
        heights = [getattr(results[name], column) for name in _STREAMS]
        drawn = bars.bar(places + shift, heights, 0.4, color=colour, label=column)
        bars.bar_label(drawn, fmt="%.2f", fontsize=8.5, padding=2)
    bars.axhline(GPU_GBPS, color=GREY, **GUIDE)
    bars.text(2.4, GPU_GBPS + 1.5, f"GPU: {GPU_GBPS:.2f} GB/s", ha="right", color=GREY)
    bars.set_xticks(places, list(_STREAMS))
    bars.set(ylabel="GB/s", ylim=(0, 100))
    bars.grid(False)
    bars.legend(loc="upper left")
