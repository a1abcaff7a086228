import json

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.sim import Model
from anesim.sim.compare import compare_models

PLAIN = "(float[4, 16] x) => (float[4, 16] y) { y = MatMul(x, w) }"
LONGER = "(float[4, 16] a) => (float[4, 16] b) { g = Gemm(a, w) b = Add(g, a) }"


def model_of(graph):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g ' + graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f4"), "w"))
    return model


def test_costs_and_drift_in_total_and_by_kind_of_layer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(PLAIN), "a.onnx")
    onnx.save(model_of(LONGER), "b.onnx")
    assert main(["compare", "a.onnx", "b.onnx", "--random", "0", "--report", "c.json"]) == 0
    assert "drift of output y: 100.00%" in capsys.readouterr().out
    saved = json.loads((tmp_path / "c.json").read_text())
    assert saved["drift"] == {"y": pytest.approx(1, abs=1e-3)}
    assert saved["by_operator"].keys() - {"Transpose"} == {"MatMul", "Add"}
    assert not any(saved["by_operator"]["Add"]["a"].values())
    assert main(["run", "b.onnx", "--random", "0", "--report", "r.json"]) == 0
    report, total = json.loads((tmp_path / "r.json").read_text()), saved["total"]["b"]
    assert total["seconds"] == report["total_seconds"]
    assert total["bytes"] == report["dram_read_bytes"] + report["dram_write_bytes"]
    assert total["joules"] == pytest.approx(
        sum(k["b"]["joules"] for k in saved["by_operator"].values())
    )


def test_a_program_does_not_drift_from_its_model():
    model = model_of(PLAIN)
    program, inputs = Model(model, "reference").program, [np.ones((4, 16))]
    comparison = compare_models(model, program, inputs, engine="reference")
    assert comparison.drift == {"y": 0} and "counts no time" in str(comparison)
    assert comparison.as_json()["verdict"] == {"a": "done", "b": "not compared"}


def test_inputs_that_do_not_fit_b_are_refused_with_its_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(PLAIN), "a.onnx")
    onnx.save(model_of(PLAIN.replace("[4,", "[2,")), "b.onnx")
    assert main(["compare", "a.onnx", "b.onnx", "--random", "0"]) == 2
    assert "error: b.onnx: input 'x' must have shape [2, 16]" in capsys.readouterr().err
