"""Models as onnxruntime's quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.compiler.canonical import canonicalize
from anesim.toolchain.frontends import read_model
from anesim.toolchain.network import Weights
from anesim.toolchain.network.operators import Quantize


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.fixture
def classifier(new_net, tmp_path):
    net = new_net(opset=21)
    x = net.Conv(net.input(1, 8, 12, 12), net.weights(16, 8, 3, 3), net.random(16), pads=[1] * 4)
    x = net.MaxPool(net.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Add(x, net.Sigmoid(net.Conv(x, net.weights(16, 16, 1, 1))))
    x = net.Gemm(
        net.Flatten(net.GlobalAveragePool(x)), net.weights(256, 16), net.random(256), transB=1
    )
    net.MatMul(x, net.random(256, 256, scale=1 / 16))
    onnx.save(onnx.shape_inference.infer_shapes(net.model()), tmp_path / "float.onnx")
    return net.inputs, tmp_path / "float.onnx", tmp_path / "quantized.onnx"


def check(run_onnxruntime, inputs, original, quantized):
    (exact,) = run_onnxruntime(quantized, inputs)
    network = read_model(quantized)
    forms = [
        value.stored.form for value in network.constants() if isinstance(value.stored, Weights)
    ]
    assert forms == ["int8"] * 4
    program = compile_model(quantized)
    (y,) = Model(program, "reference").predict(inputs)
    assert abs(y - exact).max() <= 0.03 * abs(exact).max()
    assert sum(len(job.kernel) for job in program.jobs) < 0.75 * len(compile_model(original).kernel)


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt16, True),
        (QuantFormat.QOperator, QuantType.QUInt8, True),
    ],
)
def test_static_quantisation(run_onnxruntime, classifier, form, activations, per_channel):
    inputs, *paths = classifier
    options = {"per_channel": per_channel, "activation_type": activations}
    options["reduce_range"] = form == QuantFormat.QOperator  # some of these saturate regardless
    quantization.quantize_static(*paths, Samples(inputs), form, **options)
    check(run_onnxruntime, *classifier)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(run_onnxruntime, classifier, per_channel):
    quantization.quantize_dynamic(*classifier[1:], per_channel=per_channel)
    check(run_onnxruntime, *classifier)


def test_weights_with_a_zero_point(run_onnxruntime, classifier):
    quantization.quantize_dynamic(*classifier[1:], weight_type=QuantType.QUInt8)
    check(run_onnxruntime, *classifier)


def test_weights_with_a_scale_for_each_block_say_that_they_are_expanded(new_net):
    net = new_net(opset=21)
    codes, scales = net.rng.integers(-99, 99, (40, 3), np.int8), net.random(3, 3, scale=0.01)
    net.MatMul(net.input(2, 40), net.DequantizeLinear(codes, scales, axis=0, block_size=16))
    with pytest.warns(UserWarning, match="int8 weights are expanded to FP16"):
        net.agrees()


def test_a_pair_rounds_and_clips_and_a_second_one_is_dropped(net):
    def pair(x):
        return net.DequantizeLinear(net.QuantizeLinear(x, 0.5, np.uint8(2)), 0.5, np.uint8(2))

    pair(net.Transpose(pair(net.input(values=np.float32([[-9, -0.3, 0.2], [0.8, 7.4, 500]])))))
    nodes = canonicalize(net.means_the_same())[0].nodes
    assert sum(isinstance(node.operator, Quantize) for node in nodes) == 1
    np.testing.assert_array_equal(*net.run().outputs.values(), [[-1, 1], [-0.5, 7.5], [0, 126.5]])


def test_float_weights_behind_a_pair_are_packed(net):
    scale, zero = np.float32([0.01, 0.02, 0.03]), np.zeros(3, np.int8)
    codes = net.QuantizeLinear(net.random(5, 3), scale, zero, axis=1)
    net.MatMul(net.input(2, 5), net.DequantizeLinear(codes, scale, zero, axis=1))
    assert [value.stored.form for value in net.means_the_same().constants()] == ["int8"]


def test_int32_sums_that_are_not_scaled_are_left_to_the_host(net):
    codes, _, zero = net.DynamicQuantizeLinear(net.input(2, 400), outputs=3)
    sums = net.MatMulInteger(codes, np.full((400, 3), 63, np.int8), zero)
    net.agrees(sums, net.Div(net.Cast(sums, to=1), 1e4))


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator, "dynamic"])
def test_the_fp32_evaluation_rounds_as_the_file_does(run_onnxruntime, classifier, form):
    inputs, *paths = classifier
    if form == "dynamic":
        quantization.quantize_dynamic(*paths)
    else:
        quantization.quantize_static(*paths, Samples(inputs), form, reduce_range=True)
    network, (exact,) = read_model(paths[1]), run_onnxruntime(paths[1], inputs)
    y = network.evaluate(inputs)[network.outputs[0].value]
    np.testing.assert_allclose(y, exact, atol=1e-5 * abs(exact).max())


@pytest.mark.parametrize("scale", [0.0, np.inf])  # calibrating on a mask of -inf gives the latter
def test_a_scale_that_spans_no_grid_is_left_to_the_host(net, scale):
    net.DequantizeLinear(net.QuantizeLinear(net.input(4), scale, np.int8(0)), scale, np.int8(0))
    assert "a scale is zero or infinite" in net.compile().metadata["placement"][0]["why"]
