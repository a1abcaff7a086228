"""`anesim inspect`, and what `anesim compile` says of a file."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from tests.onnx_graphs import GraphBuilder

WEIGHTS = np.ones((64, 32), np.float32)


@pytest.fixture
def anesim(tmp_path, monkeypatch, capsys):
    """Saves a graph as m.onnx, with `dims` for symbols, and runs a command on it."""
    monkeypatch.chdir(tmp_path)

    def run(graph, line, dims=()):
        model = graph.model("m", {"y": None})
        for value, symbols in zip(model.graph.input, dims, strict=False):
            for axis, symbol in symbols.items():
                value.type.tensor_type.shape.dim[axis].dim_param = symbol
        onnx.save(model, "m.onnx")
        return main(line.split()), *capsys.readouterr()

    return run


def test_a_model_that_runs_shows_its_weights(anesim):
    graph = GraphBuilder()
    packed = graph.node("DequantizeLinear", "w", WEIGHTS.T.astype(np.int8), np.float32(0.1))
    graph.node("MatMul", "y", graph.node("MatMul", "a", graph.input("x", 1, 64), WEIGHTS), packed)
    status, out, err = anesim(graph, "inspect m.onnx", [{0: "batch"}])
    assert (status, err) == (0, "")
    rows = [line.split() for line in out.splitlines()]
    assert ["float32", "1", "2,048", "8,192"] in rows and ["int8", "1", "2,048", "2,048"] in rows
    assert "(1, 64) (assumed" in out and "it runs" in out
    assert "(5, 64)\n" in anesim(graph, "inspect m.onnx --shape batch=5", [{0: "batch"}])[1]


def test_a_decoder_gets_a_mask_that_fits_its_cache(anesim):
    graph = GraphBuilder()
    past, new = graph.input("past", 1, 2, 1, 8), graph.input("new", 1, 1, 8)
    new = graph.node("Expand", "heads", new, [1, 2, 1, 1])
    graph.node(
        "MatMul", "y", graph.input("mask", 1, 1), graph.node("Concat", "k", past, new, axis=2)
    )
    status, out, _ = anesim(graph, "inspect m.onnx", [{2: "past"}, {1: "tokens"}, {1: "total"}])
    assert status == 0 and "'past': float32 (1, 2, 0, 8) (assumed" in out


def test_each_layer_on_the_host_is_listed_with_its_reason(anesim):
    graph = GraphBuilder()
    weights = np.ones((1, 400, 8), "f"), np.ones((1, 400, 100), "f")
    x = graph.node("LSTM", "lstm", graph.input("x", 4, 1, 8), *weights, hidden_size=100)
    peak = graph.node("ReduceMax", "peak", x, keepdims=0)
    graph.node("Atan", "y", graph.node("Range", "steps", np.float32(0), peak, np.float32(0.1)))
    status, out, _ = anesim(graph, "inspect m.onnx --profile a14 --report r.json")
    assert status == 0 and "on the host: 3 of 4 layers" in out and "not predicted" in out
    assert "'lstm' (LSTM): each step" in out and "'y' (Atan): the shape of an operand" in out
    assert "'y': float32 in a shape that depends on the data" in out
    report = json.loads(Path("r.json").read_bytes())
    assert [row["on"] for row in report["placement"]] == ["host", "chip", "host", "host"]
    assert report["weights"] == {"float32": {"tensors": 2, "elements": 43200, "bytes": 172800}}
    assert report["host_dispatch_seconds"] == pytest.approx(434e-6)


def test_it_answers_for_a_mac(anesim):
    graph = GraphBuilder()
    x = graph.node("Conv", "wide", graph.input("x", 1, 1, 20, 20), np.ones((1, 1, 17, 17), "f"))
    graph.node("Relu", "y", x)
    _, out, _ = anesim(graph, "inspect m.onnx")
    assert "on the host" not in out and "on a Mac: 1 more layer would run on the CPU" in out
    assert "'wide' (Conv): reported: a kernel of 17 × 17 passes 29 × 13" in out
    assert "on the host: 1 of 2 layers" in anesim(graph, "inspect m.onnx --placement apple")[1]


def test_a_guessed_shape_is_blamed_rather_than_the_compiler(anesim):
    graph = GraphBuilder()
    graph.node("Reshape", "y", graph.node("Relu", "r", graph.input("x", 1, 77)), [7, 11])
    status, out, _ = anesim(graph, "inspect m.onnx", [{1: "length"}])
    assert status == 2 and "the assumed shapes may be wrong" in out and "compiler" not in out


@pytest.fixture
def blocked():
    graph = GraphBuilder()
    x = graph.node("Tan", "ahead", graph.input("x", 1, 64))
    for index in range(200):
        x = graph.node("Mystery", f"unknown{index}", x)
    graph.node("NonZero", "y", graph.node("MatMul", "product", x, WEIGHTS))
    return graph


def test_it_looks_behind_what_nothing_can_run(anesim, blocked):
    status, out, _ = anesim(blocked, "inspect m.onnx")
    assert status == 2 and "because of 200 nodes" in out and "200 × 'unknown0' (Mystery)" in out
    assert "'ahead' (Tan)" in out and "'y' (NonZero)" in out and "8,192" in out


def test_a_run_is_refused_as_briefly(anesim, blocked):
    status, _, err = anesim(blocked, "run m.onnx --random 0")
    assert status == 2 and len(err) < 600 and "\\n" not in err and "Mystery" in err


@pytest.mark.parametrize(("inputs", "needs_anesim"), [(2, False), (30, True)])
def test_compile_says_when_libane_cannot_bind_a_file(anesim, inputs, needs_anesim):
    graph = GraphBuilder()
    total = graph.node("Sum", "sum", *(graph.input(f"x{i}", 4, 4) for i in range(inputs)))
    graph.node("MatMul", "y", total, WEIGHTS[:4, :4])
    status, out, err = anesim(graph, "compile m.onnx -o m.anec")
    assert status == 0 and ("needs anesim" in out + err) == needs_anesim


def test_compile_says_when_host_steps_remain(anesim):
    graph = GraphBuilder()
    graph.node("ArgMax", "y", graph.node("Relu", "r", graph.input("x", 4, 4)))
    assert "needs anesim" in anesim(graph, "compile m.onnx -o m.anec")[1]


def two_layers():
    graph = GraphBuilder()
    wide = graph.node("MatMul", "wide", graph.input("x", 40, 64), np.ones((64, 2048), np.float32))
    graph.node("ReduceMax", "y", graph.node("Relu", "relu", wide), axes=[1])
    return graph


def test_the_estimate_is_labelled_and_near_the_run(anesim):
    status, out, _ = anesim(two_layers(), "inspect m.onnx --report estimate.json")
    assert status == 0 and "estimate, not simulated" in out
    assert out.partition("costliest layers")[2].splitlines()[1].split()[0] == "wide"
    anesim(two_layers(), "run m.onnx --random 0 --report run.json")
    guess, run = (json.loads(Path(f"{name}.json").read_text()) for name in ("estimate", "run"))
    for key, slack in {"cycles": 0.1, "total_seconds": 0.1, "energy_joules": 0.2}.items():
        assert guess[f"estimated_{key}"] == pytest.approx(run[key], rel=slack)
    parts = (layer["estimated_cycles"] for layer in guess["estimated_layers"])
    assert sum(parts) == guess["estimated_cycles"]


def test_a_dump_needs_no_output_file(anesim):
    status, out, _ = anesim(two_layers(), "compile m.onnx --dump network")
    assert status == 0 and "activation=relu) %0  # 'wide'" in out
    status, out, _ = anesim(two_layers(), "compile m.onnx --dump schedule -o m.anec")
    assert status == 0 and "'wide' (MatMul), about" in out and "L2 + 0x" in out
    assert Path("m.anec").exists()
    status, _, err = anesim(two_layers(), "compile m.onnx")
    assert status == 2 and "--dump" in err
