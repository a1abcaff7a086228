"""Fits the table of `anesim.sim.energy`: python -m tools.calibration.energy

Four loaded workloads cannot settle nine costs. So each cost starts from a published figure, and the
fit finds one factor for all of them and the least further change to each that meets the rows.
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import least_squares

from anesim.cli.experiments.lab import Lab
from anesim.cli.experiments.latencies import simulate
from anesim.cli.experiments.measured import FIT, POWERS, Power
from anesim.sim.energy import events
from anesim.sim.report import Report

# Picojoules at 7 nm from Jouppi et al., ISCA 2021: an FP16 product takes 0.34 and a sum 0.03, and
# 8 bytes take 7.5 from a small SRAM, 8.5 from one of 32 KB and 14 from one of 1 MB.
_STARTS = {
    "mac": 0.34 + 0.03,
    "zero_mac": 0.03,
    "l1_byte": 7.5 / 8 / 8,  # assumed: a register file beside the lanes, at an eighth of an SRAM
    "kmem_byte": 8.5 / 8,
    "l2_byte": 14 / 8,
    "lookup": 7.5 / 2 + 0.37,  # two knots, and the line between them
    "bus_element": 0.37 + 14 / 4,  # assumed: a scale, and wires as long as L2's
    "planar_element": 2 * 0.37,
    "dma_byte": 14 / 8,  # assumed: as an access to L2
}
_ROW_SPREAD = 0.05  # how far a row is trusted, relatively
_COST_SPREAD = 1.0  # and a starting cost, as a natural logarithm


def fit(reports: Mapping[Power, Report]) -> dict[str, float]:
    """Least squares on the logarithms of the costs."""
    counted = [events(report.as_counts(), report.config) for report in reports.values()]
    measured = np.array([row.millijoules for row in reports])
    awake = np.array([row.awake_millijoules for row in reports])
    counts = np.array([[each[name] for name in _STARTS] for each in counted]) / 1e9
    starts, size = np.array(list(_STARTS.values())), len(_STARTS)
    spread = (np.eye(size) - 1 / size) / _COST_SPREAD  # a factor common to all is free

    def misses(shifts: np.ndarray) -> np.ndarray:
        predicted = counts @ (starts * np.exp(shifts)) + awake
        return np.append((predicted / measured - 1) / _ROW_SPREAD, spread @ shifts)

    costs = starts * np.exp(least_squares(misses, np.zeros(size)).x)
    return {name: float(f"{cost:.3g}") for name, cost in zip(_STARTS, costs, strict=True)}


def main() -> None:
    lab = Lab("native")
    rows = [row for row in POWERS if row.role == FIT]
    for name, cost in fit({row: simulate(lab, row.workload, "m1") for row in rows}).items():
        print(f'    "{name}": {cost},')


if __name__ == "__main__":
    main()
