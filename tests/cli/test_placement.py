"""Every command works with a program of several jobs, or refuses it in one line."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.testbench import Trace

HEAD = '<ir_version: 8, opset_import: ["": 17]> m'
SPLIT = "(float[2,8] x) => (float[2,8] y) {a = Relu(x) b = Atan(a) y = Mul(b, a)}"
HOSTED = "(float[2,8] x) => (float[2,8] y) {y = Atan(x)}"


@pytest.fixture
def anesim(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, graph in (("m.onnx", SPLIT), ("host.onnx", HOSTED)):
        onnx.save(onnx.parser.parse_model(HEAD + graph), name)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_every_hand_over_counts_in_the_total(anesim):
    status, out, _ = anesim("run m.onnx --random 0 --check --report r.json")
    report = json.loads(Path("r.json").read_bytes())
    assert status == 0 and report["verdict"] == "done" and "dispatch for 2 jobs" in out
    assert "'b' (Atan): " in out and "arithmetic is not predicted" in out
    assert [row["on"] for row in report["placement"]] == ["chip", "host", "chip"]
    assert report["cycles"] == sum(task["cycles"] for task in report["tasks"])
    assert report["host_copy_bytes"] == 5 * 32  # x and a; then a, b and y
    parts = report["device_seconds"], 2 * 164e-6, 5 * 32 / 5.2e9
    assert report["total_seconds"] == pytest.approx(sum(parts))


def test_a_model_that_needs_no_job(anesim):
    status, out, _ = anesim("run host.onnx --random 0 --check --full --report r.json")
    report = json.loads(Path("r.json").read_bytes())
    assert status == 0 and "on the host: 1 of 1 layer" in out
    assert (report["verdict"], report["cycles"], report["total_seconds"]) == ("done", 0, 0)


def test_a_saved_program_runs_and_lists_its_layers(anesim):
    assert "'b' (Atan)" in anesim("compile m.onnx -o p.bin")[1]
    assert "'b' (Atan)" in anesim("run p.bin --random 0 --engine reference -o saved.npz")[1]
    anesim("run m.onnx --random 0 --engine reference -o fresh.npz")
    assert np.array_equal(np.load("saved.npz")["y"], np.load("fresh.npz")["y"])
    assert "jobs: 2" in anesim("disasm p.bin")[1]
    assert anesim("run p.bin --random 0 --placement apple")[0] == 2


@pytest.mark.slow
def test_a_waveform_shows_the_job_of_its_window(anesim):
    anesim("run m.onnx --random 0 --report r.json --vcd w.vcd --window y --trace *.retired")
    _, second = json.loads(Path("r.json").read_bytes())["tasks"]
    assert len(Trace("w.vcd").cycles) >= second["cycles"] - 1


def test_the_limit_of_cycles_holds_for_all_jobs_together(anesim):
    anesim("run m.onnx --random 0 --report r.json")
    first, second = (task["cycles"] for task in json.loads(Path("r.json").read_bytes())["tasks"])
    assert anesim(f"run m.onnx --random 0 --max-cycles {first + second // 2}")[0] == 1


def test_what_follows_one_job_refuses_several(anesim):
    status, _, err = anesim("run m.onnx --random 0 --timeline out.json")
    assert status == 2 and err.count("\n") == 1 and "one job on the chip, and this has 2" in err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(
    "command", ["run", "compile -o p.anec", "inspect", "disasm", "fix -o f.onnx"]
)
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x.tflite", "TensorFlow Lite"),
        ("x.mlpackage.zip", "unzip it"),
        ("x.mlpackage", "unzip it"),
        ("x.onnx", "unzip it"),
        ("x.pt", "PyTorch"),
    ],
)
def test_a_file_of_another_kind_is_named(anesim, command, name, message):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("Manifest.json", "{}")
    if name == "x.tflite":
        Path(name).write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    status, _, err = anesim(f"{command} {name}")
    assert status == 2 and err.count("\n") == 1 and message in err
