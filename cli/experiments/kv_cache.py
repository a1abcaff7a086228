"""The article's claim that a loop of fixed tasks serves a growing cache, at next to no cost.

Beside one layer of a large model, multiplied up, stands a whole small one with its cache in place.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...toolchain.llama import FORMS
from . import whole_model
from .lab import ARTICLE, Lab, seconds
from .published import TILE_GBPS
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, ORANGE, PURPLE
from .transformer import CACHE_BLOCK, CACHE_TOKEN_BYTES, LAYERS, cached_attention

__all__ = ["draw", "measure"]

_BLOCKS = [1, 2, 3, 4]
_CAPACITIES = [whole_model.CAPACITY, whole_model.CAPACITY + 1024]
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
        report = lab.run(cached_attention(blocks)).report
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
    for form in FORMS:
        _measure_whole(lab, form, results)
    return results


def _measure_whole(lab: Lab, form: str, results: Results) -> None:
    model, name = whole_model.MODEL, f"whole model, {form}"
    for tokens in _CAPACITIES:
        time = 1e3 * seconds(whole_model.step(lab, form, tokens))
        results.add(name, time, "ms", at=(tokens, "tokens"))
    lengths, _, times = results.series(name)
    token_bytes = 2 * 2 * model.layers * model.kv_heads * model.head_width
    simulated, published = np.polyfit(lengths, times, 1)[0], token_bytes / TILE_GBPS / 1e6
    name += ": each 1,024 cached tokens"
    results.add(name, 1024 * simulated, "ms a token", published=1024 * published)


def draw(results: Results, figure: Figure) -> None:
    figure.set_figwidth(11)
    axes, whole = figure.subplots(1, 2, width_ratios=[3, 2])
    _draw_whole(results, whole)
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
    axes.set(title="attention alone, from one layer", xticks=lengths, ylim=(0, 1.15 * below[-1]))
    axes.grid(False)
    axes.legend(loc="upper left")


def _draw_whole(results: Results, axes: Axes) -> None:
    for form, colour in zip(FORMS, (BLUE, GREEN, PURPLE), strict=True):
        lengths, _, times = results.series(f"whole model, {form}")
        axes.plot(lengths, times, "o-", color=colour, label=f"{form} weights")
    axes.set(xlabel="tokens in the cache", ylabel="ms a token", title="all of SmolLM2-135M")
    axes.set(xticks=_CAPACITIES, ylim=(0, None))
    axes.legend(loc="lower right")
