"""The article's claim that a loop of fixed tasks serves a growing cache, at next to no cost."""

import numpy as np
from matplotlib.figure import Figure

from ...toolchain.compiler import compile_model
from .lab import ARTICLE, Lab, seconds
from .published import TILE_GBPS
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, ORANGE, PURPLE
from .transformer import CACHE_BLOCK, CACHE_TOKEN_BYTES, LAYERS, cached_attention

__all__ = ["draw", "measure"]

_BLOCKS = [1, 2, 3, 4]
_PARTS = {  # the causes of the report's cycles, in groups
    "waiting for the cache": (BLUE, ["source"]),
    "computing": (GREEN, ["compute", "operand", "drain"]),
    "run-time weights through DRAM": (PURPLE, ["write", "kernel"]),
    "fetching descriptors": (GREY, ["descriptor"]),
}


def measure(lab: Lab) -> Results:
    """Times are for a token: one layer's, times the layers. Published is TileDMA's bandwidth."""
    results = Results()
    for blocks in _BLOCKS:
        report = lab.run(compile_model(cached_attention(blocks))).report
        assert report.cycles_by_cause
        tokens = blocks * CACHE_BLOCK
        at, stream = (tokens, "tokens"), LAYERS * tokens * CACHE_TOKEN_BYTES / TILE_GBPS / 1e6
        results.add("time", LAYERS * seconds(report) * 1e3, "ms", published=stream, at=at)
        results.add("tasks in a layer", len(report.tasks), at=at)
        for part, (_, causes) in _PARTS.items():
            cycles = LAYERS * sum(report.cycles_by_cause[cause] for cause in causes)
            results.add(part, cycles / ARTICLE.clock_ghz / 1e6, "ms", at=at)

    lengths, streams, times = results.series("time")
    published, simulated = (1024 * np.polyfit(lengths, y, 1)[0] for y in (streams, times))
    results.add("each 1,024 cached tokens", simulated, "ms a token", published=published)
    share = results.series("fetching descriptors").simulated[-1] / times[-1]
    results.add("fetching descriptors", 100 * share, "% of the time")
    return results


def draw(results: Results, figure: Figure) -> None:
    axes = figure.subplots()
    lengths, streams, _ = results.series("time")
    below = np.zeros(len(lengths))
    for part, (colour, _) in _PARTS.items():
        heights = results.series(part).simulated
        bars = axes.bar(lengths, heights, CACHE_BLOCK / 2, below, color=colour, label=part)
        below += heights
    tasks = results.series("tasks in a layer").simulated
    axes.bar_label(bars, [f"{count:.0f} tasks a layer" for count in tasks], padding=2)
    label = f"the cache's bytes at {TILE_GBPS} GB/s"
    axes.plot(lengths, streams, "o", color=ORANGE, label=label, **GUIDE)
    axes.set(xlabel="tokens in the cache", ylabel=f"ms a token, over {LAYERS} layers")
    axes.set(xticks=lengths, ylim=(0, 1.15 * below[-1]))
    axes.grid(False)
    axes.legend(loc="upper left")
