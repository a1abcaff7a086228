"""The check fails when the RTL and the reference part ways, and names the task where they do.

To spare a build it is the reference that is broken here. `python -m tools.mutants --check` breaks
the RTL.
"""

import json

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.sim.reference import job

CHANNELS = 4, 8, 12, 16
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 4, 6, 6] x) => (float[1, 16, 6, 6] y) {
    [first] a = Conv(x, w0) b = Relu(a) [second] c = Conv(b, w1) d = Relu(c) [third] y = Conv(d, w2)
}"""


@pytest.fixture
def check(tmp_path, capsys):
    model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for index in range(3):
        weights = random.standard_normal((CHANNELS[index + 1], CHANNELS[index], 1, 1), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index}"))
    onnx.save(model, path := tmp_path / "m.onnx")

    def check():
        report = tmp_path / "r.json"
        status = main(["run", str(path), "--random", "0", "--check", "--report", str(report)])
        return status, capsys.readouterr().out, json.loads(report.read_text())

    return check


def test_equal_bytes_pass(check):
    status, out, report = check()
    assert (status, report["verdict"]) == (0, "done")
    assert "nothing found in 3 layers; the RTL's bytes equal the reference's" in out


@pytest.mark.parametrize(("channels", "layer"), [(8, "first"), (12, "second"), (16, "third")])
def test_a_last_bit_fails_the_check_and_names_its_task(check, monkeypatch, channels, layer):
    def broken(task, *others, right=job.run_neural_task):
        result = right(task, *others)
        result.view(np.uint16)[..., -1] ^= task.out_channels == channels
        return result

    monkeypatch.setattr(job, "run_neural_task", broken)
    status, out, report = check()
    assert (status, report["verdict"]) == (1, "wrong") and report["error"] < 0.01
    task = next(task["index"] for task in report["tasks"] if task["layer"] == layer)
    assert f"first in {layer!r} (task {task}): the RTL's bytes differ from the reference's\n" in out
