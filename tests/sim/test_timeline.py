import json
from itertools import pairwise

import numpy as np

from anesim.hdl.config import Config
from anesim.hdl.interface import Activity, Phase
from anesim.sim.report import TaskReport
from anesim.sim.system.timeline import Timeline


def activity(**fields):
    return Activity.const({"phase": Phase.COMPUTE, **fields}).as_bits()


def nanoseconds(event):
    """Start and length, as the strictest of Perfetto's readers takes them."""
    return int(event["ts"] * 1000), round(event["dur"] * 1000)


def rows_of(timeline, lengths, path):
    counts = dict.fromkeys(("macs", "saturated", "vanished", "overflowed"), 0)
    tasks = [TaskReport(index=i, layer='a"b', cycles=n, **counts) for i, n in enumerate(lengths)]
    timeline.write(path, tasks)
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return {
        name: [event for event in events if event["ph"] == "X" and event["tid"] == tid]
        for tid, name in names.items()
    }


def test_slices_are_exact_in_a_short_run(tmp_path):
    timeline = Timeline(Config(cores=2, clock_ghz=1.0))
    timeline.record(0, activity(phase=Phase.DESCRIPTOR))
    timeline.record(10, activity(cores=0b11))
    timeline.record(12, activity(cores=0b10, source_line=1))
    timeline.record(15, activity(phase=Phase.WRITE))
    rows = rows_of(timeline, [20], tmp_path / "t.json")
    spans = {name: list(map(nanoseconds, events)) for name, events in rows.items() if events}
    assert spans == {
        "Tasks": [(0, 20)],
        "ControlDMA": [(0, 10)],
        "TileDMASrc": [(12, 3)],
        "Core 0": [(10, 2)],
        "Core 1": [(10, 5)],
        "Stall: write": [(15, 5)],
    }
    assert rows["Tasks"][0]["name"] == 'a"b'
    assert "Core 2" not in rows


def test_neighbours_never_overlap_in_whole_nanoseconds(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 40, 5000).tolist()
    timeline = Timeline(Config())
    timeline.record(0, activity())
    spans = list(map(nanoseconds, rows_of(timeline, lengths, tmp_path / "t.json")["Tasks"]))
    assert all(start + length == after for (start, length), (after, _) in pairwise(spans))
    assert sum(spans[-1]) == round(sum(lengths) / 2.686)


def test_a_long_run_is_coarsened_and_loses_no_busy_cycle(tmp_path):
    timeline = Timeline(Config(), max_slices=500)
    busy = np.random.default_rng(0).random(200_000) < 0.3
    values = activity(), activity(planar=1)
    for cycle, on in enumerate(busy.tolist()):
        timeline.record(cycle, values[on])
    slices = rows_of(timeline, [len(busy)], tmp_path / "t.json")["Planar engine"]
    assert 1 < len(slices) <= 500
    assert sum(event["args"]["busy_cycles"] for event in slices) == busy.sum()
