"""One look for all plots: published values are orange and hollow, simulated ones blue and solid."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

__all__ = ["BLUE", "GREEN", "GREY", "GUIDE", "ORANGE", "PUBLISHED", "PURPLE", "RC", "log_ticks"]

# Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#666666"

PUBLISHED: dict[str, Any] = {
    "color": ORANGE,
    "linestyle": "none",
    "marker": "o",
    "markersize": 10,
    "markerfacecolor": "none",
    "markeredgewidth": 1.5,
}
GUIDE: dict[str, Any] = {"linestyle": "--", "linewidth": 1.2}

RC: dict[Any, Any] = {
    "figure.figsize": (8, 4),
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "figure.titleweight": "bold",
    "figure.dpi": 120,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.edgecolor": "none",
    "legend.framealpha": 1,
    "legend.fontsize": 9,
}


def log_ticks(axes: Axes, which: str, ticks: Any) -> None:
    """Makes axis "x" or "y" logarithmic, with these ticks alone, as plain numbers."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())
