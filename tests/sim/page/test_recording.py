"""What the page holds agrees with the waveform, the report and the output."""

import json
import struct

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.hdl import Config, InputError
from anesim.sim import Model
from anesim.sim.page import Recorder, frames, run_page
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.containers import write_anec
from anesim.toolchain.formats import tables

pytestmark = pytest.mark.slow

LANE = "chip.datapath.neural.cores.core0.lanes.lane0"


@pytest.fixture
def record(recorded, data_of):
    def run(program, x):
        page, result = recorded(program, x)
        return result, data_of(page)

    return run


def told(data):
    return " ".join(text for stage in data["journey"]["stages"] for _, text, _ in stage["events"])


def test_the_cycles_are_the_waveforms(overflow, data_of):
    data, trace = data_of(overflow), Trace(overflow.with_suffix(".vcd"))

    def when(column):
        return (np.flatnonzero(data["frames"][column]) + data["doorbells"][0]).tolist()

    steps = trace[f"{LANE}.step.enable"]
    assert [data["journey"]["overflow"]] == (trace[f"{LANE}.accumulator_overflows"] & steps).when()
    assert when("core0") == steps.when()
    arrivals = trace["chip.datapath.kernel.response.valid"].when()
    assert when("kernel_lines") == [cycle + 1 for cycle in arrivals]  # when they enter KMem
    assert when("source_lines") == trace["chip.datapath.tile.response.valid"].when()
    assert set(trace["chip.control.dma.parser.opens_packet"].when()) < set(when("words"))
    assert when("words")[0] == trace["chip.control.dma.parser.write_valid"].when()[0] - 1
    assert data["doorbells"] == trace["chip.control.manager.push"].when()


def test_the_33rd_thousand_overflows(overflow, data_of):
    data = data_of(overflow)
    terms = data["journey"]["stages"][1]["terms"]
    assert [row[-1] for row in terms] == [*map(str, range(1000, 33000, 1000)), "32767.99998"]
    assert terms[-1][0] == data["journey"]["overflow"]
    assert "Common.Cin.Cin, to 33" in told(data)
    assert "puts infinity (0x7c00) at" in told(data)
    assert "accumulator overflow" in data["findings"][0][0]
    report = json.loads(overflow.with_suffix(".json").read_text())
    assert sum(data["frames"]["saturated"]) == report["saturated"] == 1


def test_coarse_frames_add_up_to_the_report(record, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAMES", 64)
    x = np.ones((20, 4, 24))
    layers = [Conv(np.ones((40, 20))), Conv(np.ones((3, 40))), Affine(2)]
    run, data = record(build_program(x.shape, layers), x)
    report, sums = run.report, {name: sum(counts) for name, counts in data["frames"].items()}
    assert 32 <= len(data["frames"]["cycles"]) <= 64
    assert set(data["frames"]["cycles"][:-1]) == {data["stride"]}
    assert {cause: sums[cause] for cause in report.cycles_by_cause} == report.cycles_by_cause
    assert (sums["cycles"], sums["macs"]) == (report.cycles, report.macs)
    assert 64 * sums["kernel_lines"] == report.kernel_bytes
    assert 64 * sums["source_lines"] == report.source_bytes
    assert 64 * sums["result_lines"] == report.dram_write_bytes
    assert sum(sums[f"core{k}"] for k in range(16)) == report.activity["core_steps"]


def test_weights_that_come_early_count_for_the_layer_that_uses_them(record):
    x = np.ones((8, 16, 32))
    layers = [Conv(np.ones((8, 8, 3, 3))), Affine(2), Conv(np.ones((16, 8)))]
    run, data = record(build_program(x.shape, layers), x)
    first, chained, last = run.report.tasks
    assert [task.chained for task in run.report.tasks] == [False, True, False]
    assert (first.early_bytes, chained.kernel_bytes) == (0, 0)
    assert 0 < last.kernel_bytes == last.early_bytes
    assert data["layers"][1]["cells"]["Bound by"][1] == "shares its cycles"
    assert "shares its cycles" in str(run.report)


def test_a_layer_that_fills_drams_write_channel_is_bound_by_it(record):
    x = np.ones((16, 40, 64))
    run, data = record(build_program(x.shape, [Conv(np.ones((96, 16)))]), x)
    load = run.report.dram_write_bytes / run.report.device_seconds / 68e9
    assert run.report.bound == "compute"
    assert data["layers"][0]["cells"]["Bound by"][1] == f"writing results, {load:.0%}"
    assert f"its writes take {load:.0%} of the bandwidth" in str(data["layers"][0]["card"])


def test_a_model_that_the_host_runs_alone_is_not_called_counted(record):
    onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
    graph = "g (float[1, 4] x) => (float[1, 4] y) { [bend] y = Atan(x) }"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)
    _, data = record(model, np.ones((1, 4)))
    assert data["origin"].startswith("Computed by the host alone")
    assert [layer["name"] for layer in data["layers"]] == ["bend"]


def test_every_job_is_recorded(network, data_of):
    data, report = data_of(network.page), network.report
    assert len(data["doorbells"]) == report.jobs == 2 and data["stride"] > 1
    sums = {name: sum(counts) for name, counts in data["frames"].items()}
    assert {cause: sums[cause] for cause in report.cycles_by_cause} == report.cycles_by_cause
    assert sum(sums[f"core{k}"] for k in range(16)) == report.activity["core_steps"]
    before, between, after = report.host_segments
    assert (before.tasks_before, after.tasks_before) == (0, len(report.tasks))
    assert between.layers == ("bend",) and report.tasks[between.tasks_before - 1].layer == "soft"


@pytest.mark.parametrize(
    ("table", "x", "words"),
    [
        (tables.SIGMOID, -0.875, "knot 15, which is 0.377441 at -0.5, and knot 14, which is"),
        (tables.TANH, -5, "looks up 5 and negates. 5 takes no knots: it is at or past 4"),
        (tables.RSQRT, 10, "set aside, which leaves 0.625."),
        (tables.line_table((0.25, 0), (1, 0)), -2, "gives 0.25 × (-2) + 0: -0.5 (0xb800)"),
    ],
)
def test_a_number_passes_the_table(record, table, x, words):
    x = np.float16(x).reshape(1, 1, 1)
    run, data = record(build_program(x.shape, [Conv([[1.0]], activation=table)]), x)
    y = run.outputs["y"].astype(np.float16).item()
    shown = f"{y:g} ({struct.unpack('H', struct.pack('e', y))[0]:#06x})"
    assert words in told(data) and f"puts {shown} at" in told(data)
    entering = data["journey"]["stages"][2]["events"][1][0]
    assert np.flatnonzero(data["frames"]["lookups"]).tolist() == [entering - data["doorbells"][0]]


def test_a_recorder_belongs_to_one_run(network):
    program = article_program(np.ones((3, 8)))
    recorder = Recorder(program, Config())
    with pytest.raises(InputError, match="not the observer of this report's run"):
        run_page(network.report, recorder)
    with Model(program, "native") as model:
        model.run([np.ones((8, 4))], observer=recorder)
        with pytest.raises(InputError, match="records one run"):
            model.run([np.ones((8, 4))], observer=recorder)


@pytest.mark.parametrize(
    ("weights", "inputs", "result"),
    [("int8", "int8", "int8"), ("int8", "float16", "float16"), ("float16", "uint8", "float16")],
)
def test_integers_are_shown_as_integers(record, weights, inputs, result):
    x = np.array([7, 3], inputs).reshape(2, 1, 1)
    conv = Conv(np.array([[-5, 2]], weights), dtype=result)
    _, data = record(build_program(x.shape, [conv], dtype=inputs), x)
    terms = [row[1:] for row in data["journey"]["stages"][1]["terms"]]
    assert terms == [["7", "-5", "-35", "-35"], ["3", "2", "6", "-29"]]
    assert "puts -29 (" in told(data)


def test_a_later_sum_is_followed_if_it_overflows(record):
    x = np.ones((2, 12, 16))
    x[:, 8, 0] = 20000
    _, data = record(build_program(x.shape, [Conv([[1, 1]])]), x)
    assert "channel 0, row 8, column 0" in data["journey"]["about"]
    assert "puts infinity" in told(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--html", "page.html", "--engine", "reference"], "recorded from the RTL"),
        (["--html", "article.anec"], "would be overwritten"),
        (["--html", "absent/page.html"], "folder does not exist"),
    ],
)
def test_a_page_that_cannot_be_written_is_refused(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_anec(article_program(np.ones((3, 8))), "article.anec")
    assert main(["run", "article.anec", "--random", "0", *options]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["article.anec"]
