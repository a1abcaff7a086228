"""The table that Core ML compiles for tanh, against tanh in double precision."""

import numpy as np
from matplotlib.figure import Figure

from ...testbench.silicon import load_probes
from ...testbench.silicon.rig import Rig, table_words
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREY, GUIDE, ORANGE, PUBLISHED

__all__ = ["draw", "measure"]

_KNOTS = slice(4, 37)  # of the table's words: tanh(i / 8) for i from 0 to 32


def measure(lab: Lab) -> Results:
    x = np.arange(-5, 5, 1 / 256)
    y = Rig(lab.engine, ARTICLE).bypass(x.astype(np.float16).reshape(1, -1, 256), "tanh").ravel()
    entries = table_words("tanh").view(np.float16)[_KNOTS].tolist()
    # The last entry is never a result: from 4 on, the table's limit gives 1.
    knots = {index / 8: entry for index, entry in enumerate(entries[:-1])}

    results = Results()
    for at, value in zip(x.tolist(), y.tolist(), strict=True):
        results.add("tanh", value, published=knots.get(at), at=(at, "x"))
    _, published, simulated = results.series("tanh")
    results.add("knots that give their entry", np.sum(simulated == published), published=len(knots))
    guide = float(load_probes()["guide-tanh-max-error"].published)
    results.add("largest error", np.abs(y - np.tanh(x)).max(), published=guide)
    return results


def draw(results: Results, figure: Figure) -> None:
    x, published, y = results.series("tanh")
    curve, error = figure.subplots(2, 1, sharex=True)
    curve.plot(x, y, color=BLUE, linewidth=2.5, label="simulated")
    curve.plot(x, np.tanh(x), color="black", label="double precision", **GUIDE)
    curve.plot(x, published, label="article's entries", **PUBLISHED | {"markersize": 6})
    curve.set(ylabel="tanh(x)")
    error.axhline(0, color=GREY, linewidth=0.8)
    error.plot(x, y - np.tanh(x), color=BLUE, linewidth=0.7)
    bound = results["largest error"].published
    assert bound
    error.hlines([-bound, bound], -5, 5, ORANGE, label="ANE guide's largest error", **GUIDE)
    error.set(xlabel="x", ylabel="signed error", ylim=(-0.002, 0.002))
    figure.legend(loc="outside lower center", ncols=4)
