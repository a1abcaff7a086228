"""Files, opsets, shapes and refusals."""

import numpy as np
import onnx
import pytest

from anesim.cli.main import main
from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.network import Refusal


@pytest.mark.parametrize("opset", [9, 10, 11, 12])
def test_old_opsets_keep_their_meaning(new_net, opset):
    net = new_net(opset=opset)
    x = net.Unsqueeze(net.input(2, 3, 4), axes=[1])
    x = net.Clip(x, min=-1.0, max=0.5) if opset < 11 else net.Clip(x, -1.0, 0.5)
    flat_softmax = net.Softmax(net.Dropout(x), axis=2)  # over axes 2 and 3, until opset 13
    net.agrees(
        *net.Split(flat_softmax, axis=3, split=[1, 3], outputs=2), net.ReduceSum(x, axes=[0])
    )


def test_an_fp16_file_with_external_data(new_net, tmp_path):
    net = new_net(dtype=np.float16)
    net.Gemm(net.input(2, 40), net.weights(30, 40), net.random(30), transB=1, alpha=0.75, beta=2.0)
    path = tmp_path / "net.onnx"
    onnx.save(net.model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    (y,) = Model(path, "reference").predict(net.inputs)
    np.testing.assert_allclose(y, net.exact()[0], atol=0.01, strict=True)
    (tmp_path / "weights").write_bytes(b"short")
    with pytest.raises(InputError, match="not a valid ONNX model"):
        compile_model(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match="weights"):
        compile_model(path)


def test_a_device_is_not_read():
    with pytest.raises(InputError, match="cannot read /dev/null: not a regular file"):
        compile_model("/dev/null")


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"shapes": {"x0": (5, 4)}}, (5, 4)),
        ({"shapes": {"batch": (7,)}}, (7, 4)),
        ({"inputs": {"x1": np.zeros((2, 1))}}, (2, 4)),
        ({}, r"'x0' has the open shape \[batch, 4\]; settle it with --shape"),
        ({"shapes": {"x0": (5, 3)}}, r"'x0' must have shape \[5, 4\], not \[5, 3\]"),
        ({"shapes": {"x0": (5, 4), "x1": (6, 1)}}, r"'x1' must have shape \[5, 1\], not \[6, 1\]"),
        ({"shapes": {"y": (5, 4)}}, "a shape is given for 'y'"),
        ({"shapes": {"batch": (1 << 40,)}}, "passes the limit of 2\\^29 elements"),
    ],
)
def test_symbolic_dimensions(net, options, outcome):
    x, y = net.input(1, 4, declared=["batch", 4]), net.input(1, 1, declared=["batch", 1])
    net.Reshape(net.Add(x, y), net.Shape(x))
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            compile_model(net.model(), **options)
    else:
        assert compile_model(net.model(), **options).plan.outputs[0].shape == outcome


def test_an_input_that_was_fixed_must_keep_its_value(net):
    net.Reshape(net.input(2, 3), net.input(values=np.array([3, 2])))
    (place,) = compile_model(net.model()).metadata["placement"]
    assert place["on"] == "host" and "give a value for the input 'x1'" in place["why"]
    net.agrees()
    with pytest.raises(InputError, match="compiled for another value"):
        Model(net.compile(), "reference").predict([net.inputs["x0"], np.array([1, 6])])


def test_every_bad_node_is_named_at_once(net):
    x = net.Tan(net.input(1, 2, 40, 40), name="on the host")
    x = net.Relu(net.Mystery(x, domain="com.example", name="first"))
    x = net.NonZero(net.Mystery(x, domain="com.example", name="second"), name="behind")
    net.Mystery(x, domain="com.example", name="dead")
    with pytest.raises(Refusal) as error:
        net.compile(net.Nothing(x, name="third"))
    assert [blocker.node for blocker in error.value.blockers] == ["first", "second", "third"]
    assert "cannot compile 3 nodes: 2 nodes like 'first' (Mystery)" in str(error.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n: n.Conv(n.input(1, 3, 4, 4), n.random(2, 2, 1, 1)), "do not fit"),
        (lambda n: n.Add(n.input(3), n.input(4)), "not valid ONNX"),
        (lambda n: n.Slice(n.input(3), 1, [2]), "must be lists of one length"),
        (lambda n: n.Relu("nowhere"), "which nothing before it defines"),
        (lambda n: n.ConstantOfShape([1 << 20, 1 << 20]), "passes the limit"),
    ],
)
def test_refusals(net, build, message):
    build(net)
    with pytest.raises(InputError, match=message):
        net.compile()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_compiles_or_is_refused(net, tmp_path):
    x = net.Conv(net.input(1, 2, 4, 4), net.weights(2, 2, 1, 1), strides=[1, 1], pads=[0] * 4)
    x = net.MaxPool(net.Slice(net.LeakyRelu(x, alpha=0.1), [1], [4], [2]), kernel_shape=[2, 2])
    net.Gemm(net.Reshape(net.Softmax(x, axis=1), [2, 6]), net.random(6, 1), net.random(1))
    intact, path, refused = net.model().SerializeToString(), tmp_path / "net.onnx", 0
    for _ in range(150):
        data = bytearray(intact)
        data[net.rng.integers(len(data))] ^= 1 << net.rng.integers(8)
        path.write_bytes(data)
        try:
            compile_model(path)
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused > 50


def test_a_model_is_compiled_again_when_an_axis_of_size_1_moves(net, tmp_path):
    net.Softmax(net.input(1, 5, 8, declared=["batch", "tokens", 8]), axis=1)
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    model = Model(path, "reference")
    for shape, share in (((1, 5, 8), 0.2), ((5, 1, 8), 1.0)):
        (y,) = model.predict([np.zeros(shape)])
        np.testing.assert_allclose(y, np.full(shape, share, np.float32), 2e-3, strict=True)


def test_an_input_may_lack_its_axes_of_size_1_but_not_its_list(net, tmp_path):
    net.Relu(net.input(1, 3, 1, 2))
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    assert Model(path, "reference").predict([np.ones((3, 2))])[0].shape == (1, 3, 1, 2)
    with pytest.raises(InputError, match="a list or a dict of arrays, not ndarray"):
        Model(path, "reference").predict(np.ones((1, 3, 1, 2)))


def test_old_attributes_take_the_type_of_an_fp16_model(new_net):
    net = new_net(opset=10, dtype=np.float16)
    clipped = net.Clip(net.input(2, 3), min=0.0, max=0.5)
    net.Pad(clipped, pads=[0, 1, 0, 0], value=2.0)
    wanted = np.pad(net.inputs["x0"].clip(0, 0.5), [(0, 0), (1, 0)], constant_values=2)
    np.testing.assert_allclose(*net.run().outputs.values(), wanted, atol=1e-3)


@pytest.mark.parametrize("command", [["compile"], ["run", "--random", "0"]])
def test_external_data_is_never_overwritten(net, tmp_path, command, capsys):
    net.MatMul(net.input(2, 3), net.random(3, 4))
    path, data = tmp_path / "net.onnx", tmp_path / "weights"
    onnx.save(net.model(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    before = data.read_bytes()
    assert main([*command, str(path), "-o", str(data)]) == 2
    assert data.read_bytes() == before and "would be overwritten" in capsys.readouterr().err
