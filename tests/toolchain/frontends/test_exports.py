"""Graphs in the forms that PyTorch and tf2onnx export, and awkward inputs and outputs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from anesim.sim import Model
from anesim.toolchain.containers import write_anec


def test_a_reshape_computed_from_the_inputs_shape(net):
    x = net.Relu(net.input(2, 3, 4, 5, declared=["batch", 3, "height", "width"]))
    batch = net.Unsqueeze(net.Gather(net.Shape(x), 0), [0])
    net.Pow(net.Reshape(x, net.Concat(batch, [-1], axis=0)), net.CastLike(2, x))
    net.agrees()


def test_channels_last_with_explicit_padding_is_one_convolution(net):
    x = net.Pad(net.Transpose(net.input(1, 9, 9, 3), perm=[0, 3, 1, 2]), [0, 0, 1, 0, 0, 0, 1, 2])
    x = net.Conv(x, net.weights(4, 3, 3, 3), strides=[2, 2], pads=[0, 1, 0, 0], name="conv")
    net.Identity(net.Transpose(net.Relu(x), perm=[0, 2, 3, 1]))
    assert [task.layer for task in net.agrees().report.tasks] == ["transpose0", "conv"]


@pytest.mark.parametrize(
    ("pads", "value", "settings"),
    [
        ([0, 0, 1, 1, 0, 0, 1, 1], 2.0, {}),
        ([0, 0, 1, -1, 0, 0, -2, 1], 0.0, {}),
        ([0, 0, 40, 0, 0, 0, 0, 0], 0.0, {}),
        ([1, 0, 0, 0, 0, 0, 0, 0], 0.0, {}),
        ([0, 0, 1, 1, 0, 0, 1, 1], 0.0, {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_padding_that_a_convolution_cannot_take_over(net, pads, value, settings):
    net.Conv(net.Pad(net.input(1, 2, 6, 6), pads, value), net.weights(3, 2, 3, 3), **settings)
    net.agrees()


def test_decomposed_layer_normalization_and_gelu(net):
    x = net.input(values=net.random(2, 5, 48, scale=100))
    centred = net.Sub(x, net.ReduceMean(x, [-1]))
    variance = net.ReduceMean(net.Pow(centred, 2.0), [-1])
    x = net.Add(net.Div(centred, net.Sqrt(net.Add(variance, 1e-12))), net.random(48))
    net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)
    net.agrees()


def test_an_attention_mask_through_expand_and_where(net):
    mask = net.Slice(net.input(values=np.array([[0, 1, 1, 0, 1, 0]])), [1], [6], [1])
    mask = net.Cast(net.Expand(net.Unsqueeze(mask, [1]), [1, 1, 5, 5]), to=TensorProto.FLOAT)
    hidden = net.Sub(1.0, mask)
    penalty = net.Where(net.Cast(hidden, to=TensorProto.BOOL), -3.4e38, hidden)
    net.Softmax(net.Add(net.input(1, 2, 5, 5), penalty))
    (y,) = net.agrees().outputs.values()
    assert not y[..., [2, 4]].any()


def test_every_number_but_zero_is_true(net):
    values = np.array([0, -0.0, 2**-24, -(2**-24), 0.5, -65504], np.float32)
    net.Cast(net.input(values=values), to=TensorProto.BOOL)
    np.testing.assert_array_equal(*net.run().outputs.values(), values != 0, strict=True)


def test_an_empty_cache_and_an_empty_slice(net):
    x = net.input(2, 3)
    net.Concat(net.Relu(net.input(0, 3)), x, net.Slice(x, [0], [0]), axis=0)
    net.agrees()


def test_an_initializer_that_is_listed_as_an_input(net):
    weights = net.constant(net.random(4, 3))
    net.declared.append(helper.make_tensor_value_info(weights, TensorProto.FLOAT, [4, 3]))
    net.MatMul(net.input(2, 4), weights)
    assert [port.name for port in net.compile().plan.inputs] == ["x0"]
    net.agrees()


def test_shared_outputs_with_odd_names_survive_the_container(net, tmp_path):
    y = net.Relu(net.input(3), name="two\nlines")
    names = [y, net.Identity(y, name="x0@cast"), net.Identity(y, name="../ü:0")]
    write_anec(net.compile(*names, y), tmp_path / "net.anec")
    outputs = Model(tmp_path / "net.anec", "reference").run(net.inputs).outputs
    np.testing.assert_equal(outputs, dict(zip(names, net.exact(*names), strict=True)))
