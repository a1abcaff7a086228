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
    what_if,
)
from anesim.cli.experiments.lab import Lab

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


def test_short_jobs_stand_beside_their_measurements(monkeypatch):
    """tools/networks/test_predictions.py runs all rows."""
    short = ("GEMM 64×256×256", "GEMM 128×1024×1024", "3×3, 16 to 64 channels")
    for table in ("LATENCIES", "POWERS"):
        rows = [row for row in getattr(latencies, table) if row.workload in short]
        monkeypatch.setattr(latencies, table, rows)
    monkeypatch.setattr(latencies, "COUNTERS", {})
    results = measure(latencies)
    rows = [row for row in results.findings if row.role]
    assert [row.role for row in rows] == ["fit", "check", "check", "fit", "check", "check"]
    assert [row.published for row in rows[:3]] == [0.164, 0.405, 0.191]
    assert all(abs(row.error) < 0.35 for row in rows[:5])
    worst = max(abs(row.error) for row in rows[1:3])
    everything = "time, with the rows that are mostly the host's"
    assert results[f"{everything}: worst error"].simulated == 100 * worst
    assert all(row.stated > 0.5 for row in rows[:3])
    assert not any(row.quantity.startswith("time: ") for row in results.findings)


def test_decoding_is_bound_by_the_memorys_bandwidth(monkeypatch):
    monkeypatch.setattr(decode_bandwidth, "_GBPS", [18, 52])
    _, in_proportion, rates = measure(decode_bandwidth).series("decode")
    assert rates == pytest.approx(in_proportion, rel=0.1)


def test_a_faster_memory_saves_time_and_a_little_energy(monkeypatch):
    faster = "more kernel requests, 100 GB/s"
    monkeypatch.setattr(what_if, "_WORKLOADS", {"decode": what_if._WORKLOADS["decode"]})
    changes = {name: {} for name in what_if._CHANGES} | {faster: what_if._CHANGES[faster]}
    monkeypatch.setattr(what_if, "_CHANGES", changes)  # the others would each take a build
    results = measure(what_if)
    assert results[f"decode: {faster}"].simulated > 1.7
    assert 0.7 < results[f"decode, energy: {faster}"].simulated < 1
    assert results["output bytes that any change altered"].simulated == 0
