"""Every published latency and power, against the errors that docs/predictions.md promises."""

import io

import pytest
from matplotlib.figure import Figure

from anesim.cli.experiments import latencies
from anesim.cli.experiments.lab import Lab


@pytest.fixture(scope="module")
def results():
    return latencies.measure(Lab("native"))


def test_time(results):
    assert results["time: median error of the checks"].simulated <= 15
    assert results["time: worst error of the checks"].simulated <= 35


def test_energy(results):
    assert results["energy: median error of the checks"].simulated <= 25


def test_every_row_is_marked_and_drawn(results):
    roles = [row.role for row in results.findings if row.role]
    assert (roles.count("fit"), roles.count("check")) == (3 + 5, 14 + 3)
    figure = Figure(layout="constrained")
    latencies.draw(results, figure)
    figure.savefig(io.BytesIO())
