"""The memory bandwidth that decoding needs."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from ...hdl.config import MAX_KERNEL_IN_FLIGHT
from .decode import LAYER_BYTES, narrow_tokens_per_second
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREY, GUIDE, ORANGE
from .transformer import LAYERS, NARROWING, decode_layer

__all__ = ["draw", "measure"]

_GBPS = [18, 32, 52, 68, 84, 100, 136]
_SLOW, _FAST = 10, 25  # tokens per second


def measure(lab: Lab) -> Results:
    """Kernel DMA gets all the requests that it can hold, so that the memory is the limit."""
    program, results = decode_layer(NARROWING), Results()
    for gbps in _GBPS:
        config = replace(ARTICLE, memory_gbps=gbps, kernel_in_flight=MAX_KERNEL_IN_FLIGHT)
        rate = narrow_tokens_per_second(lab.time(program, config))
        proportional = gbps * 1e9 / (LAYERS * LAYER_BYTES)
        results.add("decode", rate, "tokens/s", published=proportional, at=(gbps, "GB/s"))
    rates = results.series("decode").simulated
    slow, fast = np.interp([_SLOW, _FAST], rates, _GBPS, left=np.nan, right=np.nan)
    results.add(f"bandwidth for {_SLOW} tokens/s", slow, "GB/s")
    results.add(f"bandwidth for {_FAST} tokens/s", fast, "GB/s")
    results.add("fastest decode", rates.max(), "tokens/s")
    return results


def draw(results: Results, figure: Figure) -> None:
    gbps, proportional, rates = results.series("decode")
    axes = figure.subplots()
    axes.plot(gbps, proportional, color=ORANGE, label="article: in proportion", **GUIDE)
    axes.plot(gbps, rates, "o-", color=BLUE, label="simulated")
    for rate in (_SLOW, _FAST):
        needed = results[f"bandwidth for {rate} tokens/s"].simulated
        axes.plot([0, needed, needed], [rate, rate, 0], color=GREY, linewidth=0.8)
        axes.text(needed + 1, 1, f"{needed:.1f} GB/s", color=GREY)
    axes.set(xlabel="memory bandwidth (GB/s)", ylabel="tokens per second", xlim=0, ylim=0)
    axes.legend(loc="upper left")
