"""`--check` on a five-layer graph with one planted fault, and the commands around the compiler."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.sim import Model
from anesim.sim.check import check_model


def five_layers(net, plant, last="Relu"):
    """`plant` makes the third layer from 2 × 64 values between 0.5 and 1."""
    x = net.Sigmoid(net.Abs(net.input(2, 64), name="first"), name="second")
    x = net.Max(plant(net, x), 0.0, name="fourth")
    getattr(net, last)(x, name="fifth")
    return check_model(net.model(), net.inputs, engine="reference")


def dense(weight, where=np.s_[:]):
    def plant(net, x):
        weights = net.random(64, 8, scale=0.1)
        weights[where] = weight
        return net.MatMul(x, weights, name="planted")

    return plant


def large_product(net, x):
    factors = np.ones((2, 64), np.float32)
    factors[1, 5] = 60_000
    return net.Add(net.Mul(x, factors, name="planted"), factors)


def large_input(net, x):
    values = np.ones((2, 64), np.float32)
    values[0, 9] = 1e5
    return net.Mul(x, net.input(values=values), name="planted")


@pytest.mark.parametrize(
    ("plant", "problem", "element", "remedy"),
    [
        (dense(1000, np.s_[:, 3]), "accumulator overflow: 2 sat", "[0, 3] is inf", "by 16"),
        (large_product, "FP16 overflow in the planar engine: 1 inf", "[1, 5] is inf", "divide"),
        (dense(7e4, np.s_[6, 2]), "beyond 65504", "'weights'[2, 6] is 70000", "divide 'weights'"),
        (large_input, "beyond 65504", "'x1'[0, 9] is 100000", "divide 'x1' by 16"),
        (dense(2**-18), "vanished products: 1,024", "is 0 on the chip", "multiply the weights"),
    ],
)
def test_names_the_planted_layer(net, plant, problem, element, remedy):
    check = five_layers(net, plant)
    (finding,) = check.findings
    assert (finding.layer.name, finding.hidden_by) == ("planted", "")
    assert problem in finding.problem and element in finding.element and remedy in finding.remedy


def test_finds_an_infinity_that_a_later_layer_hides(net):
    (finding,) = five_layers(net, dense(1000, np.s_[:, 3]), last="Tanh").findings
    assert (finding.layer.name, finding.hidden_by) == ("planted", "fifth")
    net.agrees()


def test_finds_an_overflow_that_the_fused_activation_hides(net):
    (finding,) = five_layers(net, lambda n, x: n.Tanh(dense(1000, np.s_[:, 3])(n, x))).findings
    assert finding.layer.operators == "MatMul+Tanh"
    assert ", 3] is 1 on the chip" in finding.element and "from a sum of 4" in finding.element


def test_finds_a_small_loss_that_later_layers_magnify(net):
    def plant(net, x):
        only_the_faint_channel = np.eye(8, dtype=np.float32)[3] * 5000
        return net.Mul(net.Abs(dense(2**-18, np.s_[:, 3])(net, x)), only_the_faint_channel)

    (finding,) = five_layers(net, plant).findings
    assert finding.layer.name == "planted" and finding.layer.error < 0.01
    assert "vanished" in finding.problem and ", 3] is 0 on the chip" in finding.element


def test_is_quiet_where_a_healthy_layer_loses_some_products(net):
    check = five_layers(net, dense(2**-18, np.s_[:8]))
    assert check.layers[2].vanished > 0 and not check.findings


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize(
    "settings",
    [{"pads": [1, 1, 1, 0], "ceil_mode": 1}, {"auto_pad": "SAME_LOWER"}, {"ceil_mode": 1}],
)
def test_pooling_is_compared_with_the_right_windows(net, counted, settings):
    x, window = net.input(2, 2, 8, 9), {"kernel_shape": [3, 4], "strides": [2, 3], **settings}
    outputs = net.MaxPool(x, **window), net.AveragePool(x, count_include_pad=counted, **window)
    net.agrees(*outputs)
    check = check_model(net.model(*outputs), net.inputs, engine="reference")
    assert max(layer.error for layer in check.layers) < 1e-3


def test_run_check_prints_the_finding(net, tmp_path, capsys):
    five_layers(net, dense(1000))
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    assert main(["run", str(path), "--random", "1", "--engine", "reference", "--check"]) == 0
    assert "first in 'planted' (MatMul+Max): accumulator overflow" in capsys.readouterr().out


def test_a_compiled_program_runs_without_onnx(net, tmp_path):
    tokens = net.input(values=np.array([[4, 0, 2]]), declared=["batch", "tokens"])
    hidden = net.MatMul(net.Gather(net.random(5, 8), tokens), net.random(8, 6), name="hidden/0")
    onnx.save(net.model(net.Softmax(hidden, name="p"), hidden), model := tmp_path / "net.onnx")
    np.save(tmp_path / "ids.npy", net.inputs[tokens])
    assert main(["compile", str(model), "--shape", "x0=1,3", "-o", str(tmp_path / "n.anec")]) == 0

    script = (
        "import sys; sys.modules['onnx'] = None; from anesim.cli.main import main; exit(main())"
    )
    arguments = ["run", "n.anec", "-i", "x0=ids.npy", "-o", "out.npz", "--engine", "reference"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    direct = Model(model, "reference").run(net.inputs).outputs
    with np.load(tmp_path / "out.npz") as saved:
        assert list(saved) == list(direct) == ["p", "hidden/0"]
        for name, array in direct.items():
            np.testing.assert_array_equal(saved[name], array, strict=True)


def test_blames_the_epsilon_that_vanished_and_not_the_logarithm(net):
    net.Log(net.Add(net.Relu(net.input(2, 8)), 1e-10, name="planted"))
    (finding,) = check_model(net.model(), net.inputs, engine="reference").findings
    assert finding.layer.name == "planted" and "0 on the chip and 1e-10" in finding.element


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3.4e38])
def test_is_quiet_on_an_attention_mask(net, mask):
    net.Softmax(net.Add(net.input(4, 4), np.triu(np.full((4, 4), mask), 1)))
    assert not check_model(net.model(), net.inputs, engine="reference").findings


@pytest.mark.parametrize("operator", ["Mul", "MatMul"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_huge_result_is_an_overflow_whatever_its_sign(net, operator, sign):
    x = net.input(values=np.full((2, 2), 20_000, np.float32))
    getattr(net, operator)(x, np.full((2, 2), sign * 20_000.0), name="planted")
    check = check_model(net.model(), net.inputs, engine="reference")
    (finding,) = check.findings
    assert finding.layer.name == "planted" and "overflow" in finding.problem
    assert check.error == np.inf and finding.errors[1] < 1e-3


def test_finds_the_logarithm_of_zero(net):
    net.Log(net.input(values=np.float32([0, 4])), name="planted")
    (finding,) = check_model(net.model(), net.inputs, engine="reference").findings
    assert finding.layer.name == "planted" and finding.element.endswith("-inf in FP32")


@pytest.mark.parametrize("mask", [-1e9, -3.4e38])
def test_is_quiet_on_masks_that_meet_no_softmax(net, mask):
    x = net.input(1, 1, 4, 4)
    padded = net.Pad(x, np.array([0, 0, 1, 1] * 2), mask)
    outputs = net.MaxPool(padded, kernel_shape=[3, 3]), net.Add(x, np.triu(np.full((4, 4), mask)))
    assert not check_model(net.model(*outputs), net.inputs, engine="reference").findings


def test_the_verdict_says_that_its_error_leaves_out_nans(net, tmp_path, capsys):
    net.Sqrt(net.input(values=np.float32([-1, 4])))
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    np.savez(inputs := tmp_path / "x.npz", **net.inputs)
    assert main(["run", str(path), "-i", str(inputs), "--engine", "reference", "--check"]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith("is 0.00%, apart from 1 NaN")


@pytest.mark.parametrize("shape", ["x0=1,0,8", "cached=0"])
def test_a_shape_may_give_an_empty_cache(net, tmp_path, capsys, shape):
    past = net.input(1, 0, 8, declared=[1, "cached", 8])
    net.Relu(net.Concat(past, net.input(1, 1, 8), axis=1))
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    options = ["--shape", shape, "--random", "0", "--engine", "reference", "--check"]
    assert main(["run", str(path), *options]) == 0
    assert "nothing found" in (out := capsys.readouterr().out) and "(1, 1, 8)" in out
