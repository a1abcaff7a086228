"""The chip against the published timings. The figures here are the sources', not the code's."""

import numpy as np
import pytest

from anesim.cli.experiments import (
    bandwidth,
    l2_cliff,
    lanes,
    latencies,
    littles_law,
    roofline,
    serial_dma,
)
from anesim.cli.experiments.lab import Lab

pytestmark = pytest.mark.slow

LAB = Lab("native")


def test_the_slopes_are_within_3_percent():
    results = bandwidth.measure(LAB)
    for name, gbps in {"KernelDMA": 37.99, "TileDMA": 59.08, "KernelDMA, m1": 60.87}.items():
        assert results[name].simulated == pytest.approx(gbps, rel=0.03)


def test_the_slopes_follow_littles_law():
    results = littles_law.measure(LAB)
    for name in ("KernelDMA", "TileDMA"):
        assert results[f"{name} at twice the latency"].simulated == pytest.approx(0.5, rel=0.03)
        _, law, simulated = results.series(name)
        # The chip adds a few cycles to each round trip, so it is always a little slower.
        assert (simulated < law).all() and (simulated > 0.95 * law).all()


def test_kernel_and_tile_times_add_unless_reads_overlap():
    results = serial_dma.measure(LAB)
    assert results["a"].simulated == pytest.approx(0.939, abs=0.1)
    assert results["b"].simulated == pytest.approx(0.981, abs=0.1)
    alone, _, together = results.series("T_AB")
    assert together == pytest.approx(alone, rel=0.03)
    assert (results.series("T_AB, overlap_reads").simulated < 0.92 * alone).all()


def test_16_lanes_take_at_most_a_tenth_longer_than_one():
    results = lanes.measure(LAB)
    assert 1 <= results["time of 16 lanes over 1"].simulated <= 1.1
    counts, _, kib = results.series("weights read")
    assert np.array_equal(kib, 2 * 128 * counts)


def test_the_roof_is_within_10_percent_and_no_layer_is_above_it():
    results = roofline.measure(LAB)
    assert results["roof"].simulated == pytest.approx(11, rel=0.1)
    assert results["ridge"].published == 162
    assert all(row.simulated <= row.published for row in results.rows)


def test_a_layer_slows_down_once_its_activations_outgrow_l2():
    results = l2_cliff.measure(LAB)
    assert results["speed at 2 MiB"].simulated < 0.75 * results["speed at 1 MiB"].simulated
    assert results["DRAM traffic at 2 MiB"].simulated == pytest.approx(426 / 96, rel=0.1)


def test_the_16_layer_stack_is_predicted_within_10_percent():
    on_chip = latencies.measure(LAB)["16 layers of 3×3: on the chip"].simulated
    assert on_chip + 0.164 == pytest.approx(1.918, rel=0.1)
