"""Clients that know only the standard header get the bits of `anesim run`."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from anesim.cli.main import main
from anesim.sim import Model
from anesim.toolchain.analysis.traffic import traffic
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.containers import write_anec

RANDOM = np.random.default_rng(15)

# A graph, and the shapes of its weights.
MODELS = {
    "difference": (
        "(float[1,3,2,5] a, float[1,3,2,5] b) => (float[1,3,2,5] y) {y = Sub(b, a)}",
        {},
    ),
    "matmul": ("(float[4,4] a) => (float[4,4] y) {y = MatMul(a, w)}", {"w": (4, 4)}),
    "product": ("(float[2,3] a, float[3,2] b) => (float[2,2] y) {y = MatMul(a, b)}", {}),
    "cnn": (
        """(float[1,3,8,8] x) => (float[1,5] y, float[1,4,4,4] pooled) {
            c = Conv<pads=[1,1,1,1]>(x, k, b)
            r = Relu(c)
            pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            f = Flatten(pooled)
            y = Gemm<transB=1>(f, w)
        }""",
        {"k": (4, 3, 3, 3), "b": (4,), "w": (5, 64)},
    ),
}


def dense(arrays):
    return b"".join(np.asarray(array, "<f2").tobytes() for array in arrays)


@pytest.fixture
def through_clients(clients, tmp_path, monkeypatch):
    """The outputs of `p.anec` from each client, with the image read where each libane reads it."""
    monkeypatch.chdir(tmp_path)

    def run(data, mode=""):
        Path("inputs").write_bytes(data)
        runs = {(name, offset) for name in clients for offset in ("0x800", "0x1000")}
        script = " && ".join(
            f"{shlex.join(clients[name])} p.anec {offset} {mode} < inputs > {name}{offset}"
            for name, offset in runs
        )
        assert main(["exec", "--", "sh", "-c", script]) == 0
        return {Path(name + offset).read_bytes() for name, offset in runs}

    return run


@pytest.mark.parametrize("name", MODELS)
def test_compiled_models(name, through_clients):
    graph, weights = MODELS[name]
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {name} {graph}')
    for key, shape in weights.items():
        values = RANDOM.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, key))
    onnx.save(model, "m.onnx")
    inputs = {
        port.name: RANDOM.normal(size=[d.dim_value for d in port.type.tensor_type.shape.dim])
        for port in model.graph.input
    }
    np.savez("x.npz", **{key: array.astype(np.float16) for key, array in inputs.items()})
    assert main(["compile", "m.onnx", "-o", "p.anec"]) == 0
    assert main(["run", "p.anec", "-i", "x.npz", "-o", "y.npz"]) == 0
    with np.load("y.npz") as outputs:
        expected = dense(outputs[port.name] for port in model.graph.output)
    assert through_clients(dense(inputs.values())) == {expected}


@pytest.mark.slow
def test_apples_programs(corpus, through_clients):
    small = (case for case in corpus.cases.values() if case.size == "small")
    cases = {case.entry["program"]: case for case in small}
    assert len(cases) >= 16
    for name, case in cases.items():
        write_anec(case.program, "p.anec")
        with Model("p.anec", "native") as model:
            before, after = model.program.buffers(case.inputs()), model.run(case.inputs()).buffers
        results = through_clients(b"".join(before.values()), "raw")
        assert results == {b"".join(after[bar] for bar in before)}, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        ("(uint8[1] a, float[1] b) => (float[1] y) {f = Cast<to=1>(a) y = Sub(f, b)}", [10, 3]),
        ("(float[1] a, int64[1] idle, float[1] b) => (float[1] y) {y = Sub(a, b)}", [10, 5, 3]),
        (
            "(float[2,2] idle, float[1] a, float[1] b) => (float[1] y) {y = Sub(a, b)}",
            [5] * 4 + [10, 3],
        ),
    ],
)
def test_inputs_that_are_cast_or_unread_keep_their_places(graph, inputs, through_clients):
    """The fork of libane numbers the BARs that tasks read first, so a task must read each."""
    program = compile_model(
        parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {graph}')
    )
    write_anec(program, "p.anec")
    assert through_clients(dense(inputs)) == {dense([7])}
    assert traffic(program.tasks()).read.keys() >= {tensor.bar for tensor in program.inputs}


def test_a_program_of_several_jobs_is_refused(clients, tmp_path, capfd):
    graph = "(float[4] x) => (float[4] y) {a = Relu(x) b = Atan(a) y = Mul(b, a)}"
    program = compile_model(
        parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {graph}')
    )
    write_anec(program, tmp_path / "p.anec")
    client = shlex.join([*clients["c"], str(tmp_path / "p.anec"), "0x1000"])
    assert main(["exec", "--engine", "reference", "--", "sh", "-c", f"{client} < /dev/null"]) != 0
    assert "split with the host needs `anesim run`" in capfd.readouterr().err
