"""Little's law: a DMA engine moves its bytes in flight once for each latency of the memory."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from ...hdl.config import LINE_BYTES
from .bandwidth import slope
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREEN, GUIDE
from .workloads import KIB, kernel_stream, tile_stream

__all__ = ["draw", "measure"]

_PAYLOADS = [256 * KIB, 768 * KIB]
_LATENCIES = [ARTICLE.memory_latency * halves // 2 for halves in (2, 3, 4, 6)]
_STREAMS = {  # each with its lines in flight
    "KernelDMA": (kernel_stream, ARTICLE.cores * ARTICLE.kernel_in_flight),
    "TileDMA": (tile_stream, ARTICLE.tile_in_flight),
}


def _law(lines: int, latency: np.ndarray | int) -> np.ndarray:
    return np.divide(lines * LINE_BYTES * ARTICLE.clock_ghz, latency)


def measure(lab: Lab) -> Results:
    """Nobody can change silicon's latency, so the published values are the law's."""
    results, usual = Results(), ARTICLE.memory_latency
    for name, (stream, lines) in _STREAMS.items():
        gbps = {}
        for latency in _LATENCIES:
            config = replace(ARTICLE, memory_latency=latency)
            gbps[latency], _ = slope(lab, stream, _PAYLOADS, config)
            law = float(_law(lines, latency))
            results.add(name, gbps[latency], "GB/s", published=law, at=(latency, "cycles"))
        results.add(
            f"{name} at twice the latency", gbps[2 * usual] / gbps[usual], "×", published=0.5
        )
    return results


def draw(results: Results, figure: Figure) -> None:
    axes = figure.subplots()
    span = np.linspace(0.95 * _LATENCIES[0], 1.05 * _LATENCIES[-1])
    for (name, (_, lines)), colour in zip(_STREAMS.items(), (BLUE, GREEN), strict=True):
        latencies, _, gbps = results.series(name)
        axes.plot(latencies, gbps, "o", color=colour, label=f"{name}, simulated")
        law = f"Little's law for {lines} lines in flight"
        axes.plot(span, _law(lines, span), color=colour, label=law, **GUIDE)
    axes.set(xlabel="memory latency (cycles)", ylabel="GB/s", xticks=_LATENCIES, ylim=0)
    axes.legend(loc="upper right")
