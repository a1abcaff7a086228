"""Times a kernel payload A, a tile payload B and a task that reads both, and regresses."""

from dataclasses import replace
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from ...toolchain.builder import Conv, build_program
from ...toolchain.formats.program import Program
from .lab import ARTICLE, Lab
from .results import Results
from .style import BLUE, GREEN, GREY, GUIDE, PUBLISHED
from .workloads import KIB, kernel_stream, tile_stream, weights

__all__ = ["draw", "measure"]

_PUBLISHED = {"c": 0.001, "a": 0.939, "b": 0.981}  # the article gives c no unit; we take ms
_GROUPS, _DEPTH = 4, 2048
_KERNELS = [n * KIB for n in (1024, 2048, 3072)]
_TILES = [n * KIB for n in (1024, 1536, 2048)]
_CHIPS = {"": ARTICLE, ", overlap_reads": replace(ARTICLE, overlap_reads=True)}


def _both(kernel: int, tile: int) -> Program:
    """A grouped matrix product. It has at most 128 pixels, so that it uses each weight once."""
    outputs, pixels = kernel // (2 * _DEPTH), tile // (2 * _DEPTH * _GROUPS)
    layer = Conv(weights(outputs, _DEPTH), groups=_GROUPS)
    return build_program((_GROUPS * _DEPTH, 1, pixels), [layer])


def measure(lab: Lab) -> Results:
    """The chip with overlapping reads is the control: it shows that the method can tell."""
    t_a = [lab.time(kernel_stream(size)) * 1e3 for size in _KERNELS]
    t_b = [lab.time(tile_stream(size)) * 1e3 for size in _TILES]
    terms = np.array([(1, a, b) for a, b in product(t_a, t_b)])
    article = terms @ list(_PUBLISHED.values())
    programs = [_both(*sizes) for sizes in product(_KERNELS, _TILES)]

    results = Results()
    for name, times, sizes in (("T_A", t_a, _KERNELS), ("T_B", t_b, _TILES)):
        for time, size in zip(times, sizes, strict=True):
            results.add(name, time, "ms", at=(size / KIB, "KiB"))
    for suffix, config in _CHIPS.items():
        t_ab = [lab.time(program, config) * 1e3 for program in programs]
        real = config is ARTICLE
        for (_, a, b), time, published in zip(terms.tolist(), t_ab, article.tolist(), strict=True):
            at = (a + b, "ms of T_A + T_B")
            results.add(f"T_AB{suffix}", time, "ms", published=published if real else None, at=at)
        fit = np.linalg.lstsq(terms, np.array(t_ab))[0]
        for (name, published), value, unit in zip(
            _PUBLISHED.items(), fit, ("ms", "", ""), strict=True
        ):
            results.add(name + suffix, value, unit, published=published if real else None)
    return results


def draw(results: Results, figure: Figure) -> None:
    def formula(c: float, a: float, b: float) -> str:
        return f"${c:.3f} {a:+.3f}\\,T_A {b:+.3f}\\,T_B$"

    axes = figure.subplots()
    total, published, _ = results.series("T_AB")
    span = [0.9 * total.min(), 1.04 * total.max()]
    axes.plot(span, span, color=GREY, label="the two times add", **GUIDE)
    axes.plot(total, published, label=f"article's fit: {formula(**_PUBLISHED)}", **PUBLISHED)
    for suffix, colour, marker in zip(_CHIPS, (BLUE, GREEN), "os", strict=True):
        fit = formula(*(results[name + suffix].simulated for name in _PUBLISHED))
        times = results.series(f"T_AB{suffix}").simulated
        axes.plot(total, times, marker, color=colour, label=f"simulated{suffix}: {fit}")
    axes.set(
        xlabel="kernel $T_A$ + tile $T_B$, each alone (ms)",
        ylabel="$T_{AB}$, both in one task (ms)",
    )
    axes.legend()
