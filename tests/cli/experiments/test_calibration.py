"""The chip against the published timings. The figures here are the sources', not the code's."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from anesim.cli.experiments import (
    bandwidth,
    decode_bandwidth,
    l2_cliff,
    lanes,
    latencies,
    littles_law,
    roofline,
    serial_dma,
)
from anesim.cli.experiments.lab import ARTICLE, Lab
from tests.chip.test_utilisation import CYCLES

pytestmark = pytest.mark.slow


def measure(experiment):
    """Draws the results too, so that no plot breaks unnoticed."""
    results, figure = experiment.measure(Lab("native")), Figure(layout="constrained")
    experiment.draw(results, figure)
    figure.savefig(io.BytesIO())
    return results


def test_the_slopes_are_within_3_percent():
    results = measure(bandwidth)
    for name, gbps in {"KernelDMA": 37.99, "TileDMA": 59.08, "KernelDMA, m1": 60.87}.items():
        assert results[name].simulated == pytest.approx(gbps, rel=0.03)


def test_the_slopes_follow_littles_law():
    results = measure(littles_law)
    for name in ("KernelDMA", "TileDMA"):
        assert results[f"{name} at twice the latency"].simulated == pytest.approx(0.5, rel=0.03)
        _, law, simulated = results.series(name)
        # The chip adds a few cycles to each round trip, so it is always a little slower.
        assert (simulated < law).all() and (simulated > 0.95 * law).all()


def test_kernel_and_tile_times_add_unless_reads_overlap():
    results = measure(serial_dma)
    assert results["a"].simulated == pytest.approx(0.939, abs=0.1)
    assert results["b"].simulated == pytest.approx(0.981, abs=0.1)
    alone, _, together = results.series("T_AB")
    assert together == pytest.approx(alone, rel=0.03)
    assert (results.series("T_AB, overlap_reads").simulated < 0.92 * alone).all()


def test_16_lanes_take_at_most_a_tenth_longer_than_one():
    results = measure(lanes)
    assert 1 <= results["time of 16 lanes over 1"].simulated <= 1.1
    counts, _, kib = results.series("weights read")
    assert np.array_equal(kib, 2 * 128 * counts)


def test_the_roof_is_within_10_percent_and_no_layer_is_above_it():
    results = measure(roofline)
    assert results["roof"].simulated == pytest.approx(11, rel=0.1)
    assert results["ridge"].published == 162
    assert all(row.simulated <= row.published for row in results.rows)


def test_a_layer_slows_down_once_its_activations_outgrow_l2():
    results = measure(l2_cliff)
    assert results["speed at 2 MiB"].simulated < 0.75 * results["speed at 1 MiB"].simulated
    assert results["DRAM traffic at 2 MiB"].simulated == pytest.approx(426 / 96, rel=0.1)


def test_the_16_layer_stack_is_predicted_within_10_percent():
    """The chip's own tests simulate it, and hold it to this count."""
    assert CYCLES["3x3 stack"] / ARTICLE.clock_ghz / 1e6 + 0.164 == pytest.approx(1.918, rel=0.1)


def test_the_short_jobs_take_what_the_manual_says(monkeypatch):
    monkeypatch.delitem(latencies._JOBS, "16 layers of 3×3")
    totals = [row.simulated for row in measure(latencies).findings if row.published]
    assert totals == pytest.approx([0.224, 0.167, 0.169], abs=0.0005)


def test_25_tokens_a_second_take_2_5_times_the_bandwidth_of_10(monkeypatch):
    monkeypatch.setattr(decode_bandwidth, "_GBPS", [18, 52])
    assert measure(decode_bandwidth)["ratio of the two"].simulated == pytest.approx(2.5, rel=0.03)
