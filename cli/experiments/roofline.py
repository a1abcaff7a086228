"""Single layers, from DRAM to DRAM, against the article's roofline."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from .lab import Lab, tera_ops
from .published import DRAM_GBPS, KERNEL_GBPS, PEAK_TOPS
from .results import Results
from .style import BLUE, GREY, GUIDE, ORANGE, log_ticks
from .workloads import convolutions, matrix_product

__all__ = ["draw", "measure"]

_RIDGE = 162  # OP/byte
_LAYERS = {
    "matrix-vector": partial(matrix_product, 1, 1024, 1024),
    "GEMM, 4 rows": partial(matrix_product, 4, 1024, 1024),
    "GEMM, 16 rows": partial(matrix_product, 16, 1024, 1024),
    "GEMM, 128 rows": partial(matrix_product, 128, 1024, 1024),
    "1×1, 32 channels": partial(convolutions, [32, 32], 128, size=1),
    "1×1, 512 channels": partial(convolutions, [512, 512], 32, size=1),
    "3×3, 128 channels": partial(convolutions, [128, 128], 32),
    "3×3, 256 channels": partial(convolutions, [256, 256], 32),
}


def _roof(intensity: np.ndarray | float, gbps: float = DRAM_GBPS) -> np.ndarray:
    return np.minimum(PEAK_TOPS, intensity * gbps / 1e3)


def measure(lab: Lab) -> Results:
    """A layer's published value is the roof at its intensity, which counts the bytes it read."""
    results = Results()
    for name, build in _LAYERS.items():
        report = lab.run(build()).report
        assert report.dram_read_bytes
        intensity = 2 * report.macs / report.dram_read_bytes
        roof = float(_roof(intensity))
        results.add(name, tera_ops(report), "TOP/s", published=roof, at=(intensity, "OP/byte"))
    peak = max(row.simulated for row in results.rows)
    results.add("roof", peak, "TOP/s", published=PEAK_TOPS)
    results.add("ridge", peak * 1e3 / DRAM_GBPS, "OP/byte", published=_RIDGE)
    return results


def draw(results: Results, figure: Figure) -> None:
    axes = figure.subplots()
    x = np.geomspace(0.6, 10_000, 400)
    axes.plot(x, _roof(x), color=ORANGE, label=f"article: {DRAM_GBPS:g} GB/s, {PEAK_TOPS:g} TOP/s")
    kernel = f"weights alone: {KERNEL_GBPS} GB/s"
    axes.plot(x, _roof(x, KERNEL_GBPS), color=ORANGE, label=kernel, **GUIDE)
    axes.plot([_RIDGE] * 2, [PEAK_TOPS, 18], color=GREY, linewidth=1)
    axes.text(_RIDGE, 19, f"ridge: {_RIDGE} OP/byte", ha="center", va="bottom", color=GREY)
    for number, name in enumerate(_LAYERS, 1):
        (at,), _, (speed,) = results.series(name)
        axes.plot(at, speed, "o", color=BLUE, markersize=11)
        axes.plot(at, speed, marker=f"${number}$", color="white", markeredgewidth=0.3)
        label = f"{name}: {speed:#.3g} TOP/s"
        axes.plot([], [], " ", marker=f"${number}$", color=BLUE, markeredgewidth=0.3, label=label)
    log_ticks(axes, "x", [1, 10, 100, 1000, 10_000])
    log_ticks(axes, "y", [0.1, 1, 10])
    axes.set(xlabel="operations per byte read from DRAM", ylabel="TOP/s", ylim=(0.02, 30))
    axes.margins(x=0)
    axes.legend(loc="lower right")
