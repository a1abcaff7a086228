"""What the page holds agrees with the waveform, the report and the output."""

import json
import struct

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.cli.page import Page, frames
from anesim.hdl import Config
from anesim.sim import Model
from anesim.testbench import Trace
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.builder import Affine, Conv, build_program
from anesim.toolchain.containers import write_anec

LANE = "chip.datapath.neural.cores.core0.lanes.lane0"


@pytest.fixture
def record(tmp_path, data_of):
    def run(program, x):
        page = Page(program, Config())
        with Model(program, "native") as model:
            result = model.run([x], observer=page)
        page.write(tmp_path / "page.html", result, title="test")
        return result, data_of(tmp_path / "page.html")

    return run


def told(data):
    return " ".join(text for stage in data["journey"]["stages"] for _, text in stage["events"])


def test_the_cycles_are_the_waveforms(overflow, data_of):
    data, trace = data_of(overflow), Trace(overflow.with_suffix(".vcd"))

    def when(column):
        return (np.flatnonzero(data["frames"][column]) + data["firstCycle"]).tolist()

    steps = trace[f"{LANE}.step.enable"]
    assert [data["journey"]["overflow"]] == (trace[f"{LANE}.accumulator_overflows"] & steps).when()
    assert when("core0") == steps.when()
    arrivals = trace["chip.datapath.kernel.response.valid"].when()
    assert when("kernel_lines") == [cycle + 1 for cycle in arrivals]  # when they enter KMem
    assert when("source_lines") == trace["chip.datapath.tile.response.valid"].when()
    assert set(trace["chip.control.dma.parser.opens_packet"].when()) < set(when("words"))
    assert when("words")[0] == trace["chip.control.dma.parser.write_valid"].when()[0] - 1
    assert [data["firstCycle"]] == trace["chip.control.manager.push"].when()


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


def test_a_number_passes_the_table(record):
    x = np.float16([0.5, -0.25]).reshape(2, 1, 1)
    run, data = record(build_program(x.shape, [Conv([[3, 2]], activation="tanh")]), x)
    y = run.outputs["y"].astype(np.float16).item()
    shown = f"{y:g} ({struct.unpack('H', struct.pack('e', y))[0]:#06x})"
    terms = [row[1:] for row in data["journey"]["stages"][1]["terms"]]
    assert terms == [["0.5", "3", "1.5", "1.5"], ["-0.25", "2", "-0.5", "1"]]
    assert f"it is 1 (0x3c00). The table of 33 entries turns that into {shown}." in told(data)
    assert f"puts {shown} at" in told(data)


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


def test_a_planar_result_is_followed_too(record):
    x = np.full((2, 2, 2), 1.5)
    _, data = record(build_program(x.shape, [Affine(2, 1)]), x)
    assert "planar engine" in data["journey"]["about"]
    assert "puts 4 (0x4400) at" in told(data)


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
