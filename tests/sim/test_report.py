"""What a report makes of its tasks' counts."""

from dataclasses import replace

import pytest

from anesim.hdl import Config
from anesim.sim.report import CAUSES, Report, summarise, task_reports

CONFIG = Config(clock_ghz=1.0, memory_gbps=10.0)  # 10,000 bytes each way in a task


def task(causes, **counts):
    assert sum(causes.values()) == 1000
    zeros = "macs saturated vanished overflowed descriptor_bytes kernel_bytes source_bytes"
    zeros += " dram_write_bytes early_bytes core_steps planar_steps"
    cycles = {f"{cause}_cycles": causes.get(cause, 0) for cause in CAUSES}
    return dict.fromkeys(zeros.split(), 0) | {"cycles": 1000, **cycles, **counts}


@pytest.fixture
def layers(monkeypatch):
    monkeypatch.setattr("anesim.sim.report.engine_joules", lambda counts, config: {})

    def by_layer(names, counts, chained=()):
        tasks = task_reports(counts, names, CONFIG)
        return Report(
            **summarise(counts, CONFIG),
            engine="native",
            config=CONFIG,
            sim_seconds=0,
            tasks=tuple(replace(each, chained=each.index in chained) for each in tasks),
            host_steps=(),
            assumptions={},
            unknown_bits={},
        ).by_layer()

    return by_layer


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"dram_write_bytes": 10_000, "core_steps": 4000}, "writing results, 100%"),
        ({"dram_write_bytes": 9300, "core_steps": 4000}, "writing results, 93%"),
        ({"dram_write_bytes": 9300, "core_steps": 15_500}, "computing, 98%"),
        ({"dram_write_bytes": 9300, "planar_steps": 980}, "computing, 98%"),
        ({"dram_write_bytes": 5000, "core_steps": 980}, "computing, 98%"),  # one core's work
        ({"kernel_bytes": 9000, "source_bytes": 500}, "reading DRAM, 95%"),
        ({"kernel_bytes": 9500, "early_bytes": 9500}, "computing, 98%"),
    ],
)
def test_a_full_channel_to_dram_is_the_bound_though_some_core_steps(layers, counts, words):
    assert layers("a", [task({"compute": 980, "source": 20}, **counts)])["a"].bound_by == words


def test_a_stall_on_the_full_channel_keeps_its_name(layers):
    stalled = task({"kernel": 600, "compute": 400}, kernel_bytes=4000, source_bytes=5000)
    assert layers("a", [stalled])["a"].bound_by == "reading weights, 60%"


def test_only_bytes_that_came_during_another_layer_are_outside_its_time(layers):
    early = task({"compute": 1000}, kernel_bytes=3000, early_bytes=1000)
    idle = task({"descriptor": 1000})
    totals = layers("abbcb", [idle, early, early, idle, early], chained=[3])
    assert totals["b"].early_bytes == 3000
    assert totals["b"].bytes_in_time == {"reads": 8000, "writes": 0}
    assert totals["c"].bound_by == "shares its cycles"
