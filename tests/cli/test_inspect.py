"""`anesim inspect`, and what `anesim compile` says of a file."""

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


@pytest.fixture
def blocked():
    graph = GraphBuilder()
    x = graph.node("Conv", "wide", graph.input("x", 1, 1, 300, 300), np.ones((1, 1, 200, 200), "f"))
    for index in range(200):
        x = graph.node("Hardmax", f"hard{index}", x)
    graph.node("NonZero", "y", x)
    return graph


def test_every_blocker_is_named_once_with_a_count(anesim, blocked):
    status, out, _ = anesim(blocked, "inspect m.onnx")
    hard, nonzero, conv = out.splitlines()[-3:]
    assert status == 2 and "because of 202 nodes" in out
    assert hard.startswith("  200 × 'hard0' (Hardmax)") and "our compiler" in hard
    assert "(NonZero)" in nonzero and "the M1" in nonzero and "'wide' (Conv)" in conv


def test_a_run_is_refused_as_briefly(anesim, blocked):
    status, _, err = anesim(blocked, "run m.onnx --random 0")
    assert status == 2 and len(err) < 600 and "\\n" not in err
    assert all(operator in err for operator in ("Conv", "Hardmax", "NonZero"))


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
