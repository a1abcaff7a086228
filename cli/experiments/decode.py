"""Tokens per second: of a large model from one layer's weight matrices, and of a whole small one.

The first leaves out attention, normalisation and the output head. The second leaves out nothing.
"""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...toolchain.llama import FORMS, PARTS
from . import whole_model
from .lab import Lab, seconds
from .published import GPU_GBPS, KERNEL_GBPS
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, ORANGE, PUBLISHED, PURPLE
from .transformer import LAYERS, MATRICES, NARROWING, decode_layer

__all__ = ["LAYER_BYTES", "draw", "measure", "narrow_tokens_per_second"]

LAYER_BYTES = 2 * sum(map(math.prod, MATRICES.values()))


def narrow_tokens_per_second(layer_seconds: float) -> float:
    """The whole model's rate, from the time of one narrowed layer."""
    return 1 / (LAYERS * NARROWING**2 * layer_seconds)


def measure(lab: Lab) -> Results:
    """The published values are what the article's KernelDMA bandwidth allows."""
    report = lab.run(decode_layer()).report
    narrow = lab.time(decode_layer(NARROWING))
    token, allowed = LAYERS * seconds(report), KERNEL_GBPS * 1e9 / (LAYERS * LAYER_BYTES)
    assert report.utilisation

    results = Results()
    results.add("parameters", LAYERS * LAYER_BYTES / 2e9, "billion")
    results.add("one layer", seconds(report) * 1e3, "ms")
    results.add("lanes busy", 100 * report.utilisation, "%")
    results.add("decode", 1 / token, "tokens/s", published=allowed)
    results.add("with one dispatch a token", 1 / (token + report.host_dispatch_seconds), "tokens/s")
    results.add("from the narrowed layer", narrow_tokens_per_second(narrow), "tokens/s")
    for name, shape in MATRICES.items():
        size = 2 * math.prod(shape)
        time = sum(seconds(task) for task in report.tasks if task.layer == name)
        results.add(
            name, time * 1e6, "µs", published=size / KERNEL_GBPS / 1e3, at=(size / 1e6, "MB")
        )
    for form in FORMS:
        _measure_whole(lab, form, results)
    return results


def _measure_whole(lab: Lab, form: str, results: Results) -> None:
    report = whole_model.step(lab, form, whole_model.CAPACITY)
    allowed = KERNEL_GBPS * 1e9 / whole_model.streamed_bytes(form)
    results.add(f"whole model, {form}", 1 / seconds(report), "tokens/s", published=allowed)
    for part, time in whole_model.milliseconds_by_part(report).items():
        results.add(f"whole model, {form}: {part}", time, "ms")


def draw(results: Results, figure: Figure) -> None:
    figure.set_figwidth(11)
    matrices, rate, whole = figure.subplots(1, 3, width_ratios=[3, 1, 2])
    _draw_whole(results, whole)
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
    matrices.margins(y=0.2)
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


def _draw_whole(results: Results, axes: Axes) -> None:
    below = np.zeros(len(FORMS))
    for part, colour in zip(PARTS, (BLUE, PURPLE, GREEN), strict=True):
        times = [results[f"whole model, {form}: {part}"].simulated for form in FORMS]
        bars = axes.bar(FORMS, times, 0.6, below, color=colour, label=part)
        below += times
    rates = [results[f"whole model, {form}"] for form in FORMS]
    axes.bar_label(bars, [f"{rate.simulated:.0f} tokens/s" for rate in rates], padding=2)
    allowed = [1e3 / (rate.published or np.nan) for rate in rates]
    axes.plot(FORMS, allowed, label=f"the weights at {KERNEL_GBPS} GB/s", **PUBLISHED)
    axes.set(ylabel="ms a token", title="all of SmolLM2-135M", ylim=(0, 1.55 * below[0]))
    axes.grid(False, axis="x")
    axes.legend(loc="upper right")
