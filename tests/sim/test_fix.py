"""A fixed model is right on the chip, and means what the original meant."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

from anesim.cli.main import main
from anesim.hdl import InputError
from anesim.sim import Model
from anesim.sim.fix import fix_model
from anesim.toolchain.editing import open_editor

RANDOM = np.random.default_rng(0)
LOG_SOFTMAX = "(float[n, 3] x) => (float[n, 3] y) { p = Softmax<axis = -1>(x) y = Log(p) }"
GEMM = """(float[n, 64] x) => (float[n, 8] y) {
    s = Sigmoid(x) [sum] g = Gemm<transB = 1>(s, w, b) y = Sqrt(g)
}"""
CONV = """(float[n, 8, 4, 4] x) => (float[n, 2, 2, 4] y) {
    s = Sigmoid(x) g = Conv<pads = [1, 1, 0, 1], strides = [2, 1]>(s, w, b) y = Sqrt(g)
}"""
STREAM = """(float[n, 64] x) => (float[n, 64] y) {
    s = Sigmoid(x) g = MatMul(s, w) r = Add(g, x) y = LayerNormalization(r, b)
}"""
HALVES = """(float[n, 64] x) => (float16[n, 8] y) {
    s = Sigmoid(x) h = Cast<to = 10>(s) g = MatMul(h, w) y = Sqrt(g)
}"""
SIGMOID = "(float[n, 8] x) => (float[n, 8] y) { a = Sub(x, b) s = Sigmoid(a) y = Mul(s, w) }"


def near(size, *shape, dtype=np.float32):
    return (size * RANDOM.uniform(0.8, 1.2, shape)).astype(dtype)


def save(path, graph, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def in_onnxruntime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.float32(x)})[0].astype(float)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("graph", "opset", "weights", "x"),
    [
        (LOG_SOFTMAX, 17, {}, [[0, 20, 1]]),
        (LOG_SOFTMAX, 11, {}, [[0, 20, 1]]),
        (GEMM, 17, {"w": near(1000, 8, 64), "b": near(500, 8)}, near(1, 2, 64)),
        (CONV, 13, {"w": near(900, 2, 8, 3, 3), "b": near(500, 2)}, near(1, 1, 8, 4, 4)),
        (STREAM, 18, {"w": near(3000, 64, 64) * near(1, 64), "b": near(1, 64)}, near(1, 2, 64)),
        (HALVES, 17, {"w": near(1000, 64, 8, dtype="f2")}, near(1, 2, 64)),
        (SIGMOID, 17, {"w": near(8000, 8), "b": near(9.5, 8)}, near(1, 2, 8)),
    ],
    ids=["log-softmax", "opset 11", "gemm", "conv", "residual stream", "fp16", "table"],
)
def test_a_fixed_model_is_right_and_means_the_same(tmp_path, graph, opset, weights, x):
    original, fixed = save(tmp_path / "m.onnx", graph, opset, **weights), tmp_path / "fixed.onnx"
    fix = fix_model(original, [x], fixed)
    assert fix.error_before > 0.04 and fix.error_after < 0.01 and not fix.left
    onnx.checker.check_model(fixed, full_check=True)
    twice = np.concatenate([x, x])  # the batch is still open
    wanted = in_onnxruntime(original, twice)
    np.testing.assert_allclose(in_onnxruntime(fixed, twice), wanted, 2e-3, 1e-4)
    (got,) = Model(fixed, "reference").predict([twice])
    assert np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.01


def test_the_command_writes_log_softmax_and_says_what_it_gained(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "m.onnx", LOG_SOFTMAX)
    np.save("x.npy", [[0, 20, 1]])
    np.save("0.npy", [[0, 0, 0]])
    assert main(["fix", "m.onnx", "-i", "x.npy", "-o", "f.onnx", "--report", "r.json"]) == 0
    assert capsys.readouterr().out.startswith("fixed: with 1 edit, the outputs' error goes from")
    assert [node.op_type for node in onnx.load("f.onnx").graph.node] == ["LogSoftmax"]
    assert json.loads((tmp_path / "r.json").read_text())["error_after"] < 1e-3
    assert main(["fix", "f.onnx", "-i", "x.npy", "-o", "g.onnx"]) == 0
    assert capsys.readouterr().out.startswith("nothing to fix")
    assert main(["fix", "f.onnx", "-i", "0.npy", "-o", "g.onnx", "--tolerance", "0"]) == 1
    for destination in ("m.onnx", "x.npy", "f.mlpackage", "nowhere/f.onnx"):
        assert main(["fix", "m.onnx", "-i", "x.npy", "-o", destination]) == 2


def test_a_remedy_that_would_change_an_output_is_left_to_the_user(tmp_path):
    graph = "(float[2] x) => (float[2] y) { y = Mul(x, x) }"
    fix = fix_model(save(tmp_path / "m.onnx", graph), [[400, 1]], tmp_path / "f.onnx")
    assert str(fix).startswith("not fixed") and "not written" in fix.left[0].remedy
    with pytest.raises(InputError, match="can be rewritten"):
        open_editor(tmp_path / "m.mlmodel")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["FLOAT16", "FLOAT32"])
def test_a_package_is_fixed_as_a_package(tmp_path, precision):
    with warnings.catch_warnings(action="ignore"):
        ct = pytest.importorskip("coremltools", reason="needs the coreml extra")
        from coremltools.converters.mil.frontend.milproto.load import load

        mb, weights = ct.converters.mil.Builder, near(1000, 8, 64) * near(1, 8, 1)

        @mb.program(input_specs=[mb.TensorSpec((2, 64))], opset_version=ct.target.iOS17)
        def program(x):
            sums = mb.linear(x=mb.sigmoid(x=x), weight=weights, bias=near(100, 8))
            return mb.log(x=mb.softmax(x=mb.sqrt(x=sums)), epsilon=0.0)

        options = {"compute_precision": ct.precision[precision], "skip_model_load": True}
        model = ct.convert(program, minimum_deployment_target=ct.target.iOS17, **options)
    model.save(str(original := tmp_path / "m.mlpackage"))
    for _ in range(2):  # the second takes the place of the first
        fix = fix_model(original, [near(1, 2, 64)], fixed := tmp_path / "f.mlpackage")
    assert len(fix.applied) == 2 and fix.error_after < 0.02 and fix.drift < 2e-3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.mlpackage", "m.mlpackage"]
    again = ct.models.MLModel(str(fixed), skip_model_load=True)
    load(again.get_spec(), again.get_spec().specificationVersion, again.weights_dir)  # checks types


@pytest.mark.parametrize(
    "tail",
    [
        "r = Sqrt(g) y, i = TopK(r, k)",
        "t, i = TopK(g, k) y = Sqrt(t)",
        "r = Sqrt(g) n = NonZero(r) c = Cast<to = 1>(n) m = ReduceMax(c) y = Mul(r, m)",
    ],
)
def test_the_chips_part_is_fixed_around_the_hosts(tmp_path, tail):
    graph = f"(float[2, 64] x) => (float[n, m] y) {{ s = Sigmoid(x) g = MatMul(s, w) {tail} }}"
    original = save(tmp_path / "m.onnx", graph, w=near(1000, 64, 8), k=np.array([3]))
    fix = fix_model(original, [near(1, 2, 64)], tmp_path / "f.onnx")
    assert fix.error_before > 0.05 and fix.error_after < 0.01
