"""The article's probe of the accumulator's range: 256 copies of v, each times one."""

import numpy as np
from matplotlib.figure import Figure

from ...testbench.silicon.rig import Rig
from ...toolchain.builder import Conv
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREY, GUIDE, PUBLISHED

__all__ = ["draw", "measure"]

_TERMS = 256
_PUBLISHED = {127.9375: 32752, 128: np.inf, -128: -32768, -128.125: -np.inf}


def measure(lab: Lab) -> Results:
    first, last = np.array([127.5, 128.5], np.float16).view(np.uint16)
    magnitudes = np.arange(first, last + 1, dtype=np.uint16).view(np.float16)
    values = np.concatenate([-magnitudes[::-1], magnitudes])
    x = np.tile(values, (_TERMS, 1, 1))
    y = Rig(lab.engine, ARTICLE).convolve(x, [Conv(np.ones((1, _TERMS)))])
    sums = dict(zip(values.tolist(), y.ravel().tolist(), strict=True))

    results = Results()
    for v, published in _PUBLISHED.items():
        results.add(f"sum for v = {v}", sums[v], published=published)
    for v, total in sums.items():
        results.add("sum", total, published=_PUBLISHED.get(v), at=(v, "v"))
    return results


def draw(results: Results, figure: Figure) -> None:
    v, published, simulated = results.series("sum")
    infinity = 33000  # where the axis shows it
    for axes, sign in zip(figure.subplots(1, 2), (-1, 1), strict=True):
        side = v * sign > 0
        axes.plot(v[side], _TERMS * v[side], color=GREY, label="exact, and valid FP16", **GUIDE)
        sums, seen = (y[side].clip(-infinity, infinity) for y in (simulated, published))
        axes.plot(v[side], sums, "o", color=BLUE, label="simulated")
        axes.plot(v[side], seen, label="article, on an M1", **PUBLISHED)
        ticks = sign * np.array([32640, 32768, 32896, infinity])
        labels = [f"{tick:+}".replace(str(infinity), "∞").replace("-", "−") for tick in ticks]
        axes.set_yticks(ticks, labels)
        axes.set(
            xticks=sign * np.array([127.5, 128, 128.5]), xlabel="v", ylabel=f"sum of {_TERMS} × v"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
