"""Tokens per second, from one simulated layer's weight matrices times the number of layers.

That leaves out attention, normalisation, the embedding and the output head.
"""

import math

import numpy as np
from matplotlib.figure import Figure

from ...sim.report import HOST_DISPATCH_SECONDS
from ...toolchain.compiler import compile_model
from .lab import Lab, seconds
from .published import GPU_GBPS, KERNEL_GBPS
from .results import Results
from .style import BLUE, GREY, GUIDE, ORANGE
from .transformer import LAYERS, MATRICES, NARROWING, decode_layer

__all__ = ["LAYER_BYTES", "draw", "measure", "narrow_tokens_per_second"]

LAYER_BYTES = 2 * sum(map(math.prod, MATRICES.values()))


def narrow_tokens_per_second(layer_seconds: float) -> float:
    """The whole model's rate, from the time of one narrowed layer."""
    return 1 / (LAYERS * NARROWING**2 * layer_seconds)


def measure(lab: Lab) -> Results:
    """The published values are what the article's KernelDMA bandwidth allows."""
    report = lab.run(compile_model(decode_layer())).report
    narrow = lab.time(compile_model(decode_layer(NARROWING)))
    token, allowed = LAYERS * seconds(report), KERNEL_GBPS * 1e9 / (LAYERS * LAYER_BYTES)
    assert report.utilisation

    results = Results()
    results.add("parameters", LAYERS * LAYER_BYTES / 2e9, "billion")
    results.add("one layer", seconds(report) * 1e3, "ms")
    results.add("lanes busy", 100 * report.utilisation, "%")
    results.add("decode", 1 / token, "tokens/s", published=allowed)
    results.add("with one dispatch a token", 1 / (token + HOST_DISPATCH_SECONDS), "tokens/s")
    results.add("from the narrowed layer", narrow_tokens_per_second(narrow), "tokens/s")
    for name, shape in MATRICES.items():
        size = 2 * math.prod(shape)
        time = sum(seconds(task) for task in report.tasks if task.layer == name)
        results.add(
            name, time * 1e6, "µs", published=size / KERNEL_GBPS / 1e3, at=(size / 1e6, "MB")
        )
    return results


def draw(results: Results, figure: Figure) -> None:
    matrices, rate = figure.subplots(1, 2, width_ratios=[3, 1])
    places = np.arange(len(MATRICES))
    _, published, simulated = np.hstack([results.series(name) for name in MATRICES])
    matrices.bar(
        places - 0.2,
        published,
        0.4,
        color=ORANGE,
        label=f"its bytes at the article's {KERNEL_GBPS} GB/s",
    )
    matrices.bar(places + 0.2, simulated, 0.4, color=BLUE, label="simulated")
    matrices.set_xticks(places, list(MATRICES))
    matrices.set(ylabel="time (µs)", title="one layer's weight matrices")
    matrices.legend()

    decode = results["decode"]
    bars = rate.bar([0, 1], [decode.published, decode.simulated], color=[ORANGE, BLUE])
    rate.bar_label(bars, fmt="%.2f", padding=2)
    gpu = GPU_GBPS * 1e9 / (LAYERS * LAYER_BYTES)
    rate.axhline(gpu, color=GREY, **GUIDE)
    rate.text(0.5, gpu + 1, f"at the GPU's\n{GPU_GBPS:.2f} GB/s", ha="center", color=GREY)
    rate.set(ylabel="tokens per second", title=f"times {LAYERS} layers", xticks=[], ylim=(0, 48))
    matrices.grid(False, axis="x")
    rate.grid(False)
