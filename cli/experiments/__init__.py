"""The article's measurements, and its what-ifs, as runs of the RTL.

Each experiment is a module with `measure(lab) -> Results` and `draw(results, figure)`. None is
imported until it is needed, because they need matplotlib.

    results = measure("roofline")
    plot("roofline", results).savefig("roofline.png")
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ...hdl.errors import InputError
from .lab import Lab
from .results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["EXPERIMENTS", "Lab", "load", "measure", "plot"]

EXPERIMENTS = {
    "accumulator": "The accumulator saturates at ±32,768",
    "sum-width": "What the accumulator's Q16.16 costs",
    "tanh": "tanh from a table of 33 entries",
    "impulse": "One non-zero entry shows the table's interpolation",
    "roofline": "Layers on the roofline",
    "bandwidth": "DMA bandwidth, from the slope of time against payload",
    "littles-law": "DMA bandwidth against the memory's latency",
    "serial-dma": "Kernel and tile traffic together",
    "lanes": "KernelDMA's streams advance side by side",
    "l2-cliff": "The cliff where activations outgrow L2",
    "latencies": "Predicted and measured time and energy",
    "decode": "Single-token decode of a 1B-parameter transformer",
    "kv-cache": "Attention over a growing KV cache, as looped tasks",
    "decode-bandwidth": "The bandwidth that 10 and 25 tokens per second take",
    "what-if": "What each change to the chip would buy",
}


def load(name: str) -> ModuleType:
    if name not in EXPERIMENTS:
        raise InputError(f"unknown experiment {name!r}; choose from {', '.join(EXPERIMENTS)}")
    return import_module(f".{name.replace('-', '_')}", __name__)


def measure(name: str, lab: Lab | None = None) -> Results:
    return load(name).measure(lab or Lab())


def plot(name: str, results: Results) -> "Figure":
    import matplotlib.style  # needs the plot extra
    from matplotlib.figure import Figure

    from .style import RC

    with matplotlib.style.context(["default", RC]):
        figure = Figure()
        figure.suptitle(EXPERIMENTS[name])
        load(name).draw(results, figure)
        figure.draw_without_rendering()  # ticks take their style when they are first drawn
    return figure
