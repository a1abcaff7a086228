"""Whole jobs that ANEForge timed from the host, on an M1 Max. No parameter is fitted to them."""

from functools import partial

from matplotlib.figure import Figure

from ...sim.report import HOST_DISPATCH_SECONDS
from .lab import Lab
from .results import Results
from .style import BLUE, GREY, ORANGE
from .workloads import convolutions, matrix_product

__all__ = ["draw", "measure"]

_DISPATCH_MS = HOST_DISPATCH_SECONDS * 1e3
_JOBS = {  # each with its measured milliseconds
    "16 layers of 3×3": (partial(convolutions, [64] + [256] * 16, 32), 1.918),
    "GEMM 128×1024×1024": (partial(matrix_product, 128, 1024, 1024), 0.405),
    "3×3, 16 to 64 channels": (partial(convolutions, [16, 64], 32), 0.191),
    "GEMM 64×256×256": (partial(matrix_product, 64, 256, 256), 0.164),  # the dispatch constant
}


def measure(lab: Lab) -> Results:
    results = Results()
    for name, (build, measured) in _JOBS.items():
        device = lab.time(build()) * 1e3
        results.add(f"{name}: on the chip", device, "ms")
        results.add(f"{name}: with dispatch", device + _DISPATCH_MS, "ms", published=measured)
    return results


def draw(results: Results, figure: Figure) -> None:
    axes = figure.subplots()
    for place, (name, (_, measured)) in enumerate(_JOBS.items()):
        device = results[f"{name}: on the chip"].simulated
        total = results[f"{name}: with dispatch"].simulated
        bars = [
            axes.barh(place - 0.2, measured, 0.38, color=ORANGE),
            axes.barh(place + 0.2, _DISPATCH_MS, 0.38, color=GREY),
            axes.barh(place + 0.2, device, 0.38, left=_DISPATCH_MS, color=BLUE),
        ]
        axes.bar_label(bars[0], [f"{measured:.3f}"], padding=3)
        miss = f"{total / measured - 1:+.1%}".replace("-", "−")
        axes.bar_label(bars[2], [f"{total:.3f} ({miss})"], padding=3)
    axes.set_yticks(range(len(_JOBS)), list(_JOBS))
    axes.invert_yaxis()
    axes.grid(False)
    axes.set(xlabel="latency (ms)", xlim=(0, 2.5))
    labels = ["measured on an M1 Max", "host dispatch, a stated constant", "simulated on the chip"]
    axes.legend(bars, labels, loc="lower right")
