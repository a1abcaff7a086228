"""A table whose only non-zero entry is number 8. The article saw a triangle around |x| = 1."""

import numpy as np
from matplotlib.figure import Figure

from ...testbench.silicon.rig import Rig
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, ORANGE

__all__ = ["draw", "measure"]

_CORNERS = {7 / 8: 0, 1: 1, 9 / 8: 0}


def measure(lab: Lab) -> Results:
    x = np.linspace(0.75, 1.25, 65)
    y = Rig(lab.engine, ARTICLE).bypass(x.astype(np.float16)[None, None], "impulse").ravel()
    triangle = np.interp(x, list(_CORNERS), list(_CORNERS.values()))

    results = Results()
    for at, published, simulated in zip(x.tolist(), triangle.tolist(), y.tolist(), strict=True):
        results.add("output", simulated, published=published, at=(at, "x"))
    results.add("largest distance from the triangle", np.abs(y - triangle).max(), published=0)
    return results


def draw(results: Results, figure: Figure) -> None:
    x, published, y = results.series("output")
    axes = figure.subplots()
    axes.plot(x, published, color=ORANGE, label="the article's triangle")
    axes.plot(x, y, "o", color=BLUE, markersize=4, label="simulated")
    axes.set_xticks(np.arange(6, 11) / 8, ["6/8", "7/8", "1", "9/8", "10/8"])
    axes.set(xlabel="x", ylabel="output")
    axes.legend()
