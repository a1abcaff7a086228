"""Functions, branches, initializers and external data, against onnxruntime."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.frontends import open_model, read_model

HEAD = '<domain: "local", opset_import: ["": 20, "local": 1]>'


def function(text):
    return onnx.parser.parse_function(HEAD + text)


def branch(operator, *inputs):
    result = helper.make_tensor_value_info(f"{operator}_result", onnx.TensorProto.FLOAT, None)
    return helper.make_graph([helper.make_node(operator, inputs, [result.name])], "b", [], [result])


def test_local_functions_take_attributes_defaults_and_absent_inputs(net):
    net.functions += [
        function("leak <a: float = 0.5> (x) => (y) { y = LeakyRelu <alpha: float = @a> (x) }"),
        function("block (x, low) => (y) { t = local.leak(x) \n y = Clip(t, low) }"),
    ]
    x = net.leak(net.input(2, 5), a=0.25, domain="local")
    net.agrees(x, net.block(x, domain="local"), net.block(x, -0.01, domain="local"))


def test_the_host_takes_only_the_node_within_a_function(net):
    net.functions.append(function("f (x) => (y) { y = Det(x) }"))
    net.f(net.input(2, 2), domain="local", name="call")
    assert net.on_host() == {"call/y": "Det"}


@pytest.mark.parametrize(
    ("callee", "message"), [(lambda n: n, "nest more than 32"), (lambda n: n + 1, "65535 nodes")]
)
def test_functions_cannot_expand_without_end(net, callee, message):
    for n in range(30):
        call = f"local.f{callee(n)}"
        net.functions.append(function(f"f{n} (x) => (y) {{ t = {call}(x) \n y = {call}(t) }}"))
    net.f0(net.input(2), domain="local")
    with pytest.raises(InputError, match=message):
        net.compile()


@pytest.mark.parametrize("rows", [2, 3])
def test_a_branch_on_a_shape(net, rows):
    x = net.Relu(net.input(rows, 4))
    condition = net.Equal(net.Gather(net.Shape(x), 0), 2)
    net.If(condition, then_branch=branch("Mul", x, x), else_branch=branch("Neg", x))
    net.agrees()


def test_a_branch_on_an_input_is_compiled_for_its_value(net):
    x, flag = net.input(4), net.input(values=np.array(True))
    net.If(flag, then_branch=branch("Abs", x), else_branch=branch("NonZero", x))
    assert list(read_model(net.model(), inputs=net.inputs).fixed) == [flag]
    with pytest.raises(InputError, match="constant, so give a value for the input 'x1'"):
        compile_model(net.model())


def test_a_bound_computed_from_an_integer_input_is_compiled_in(net):
    start = net.input(values=np.array([2]))
    net.Slice(net.Relu(net.input(9)), start, net.Add(start, [3]))
    assert list(net.means_the_same().fixed) == [start]
    net.agrees()


def test_activations_are_never_computed_at_compile_time(net):
    embedded = net.Gather(net.random(9, 32), net.input(values=np.array([2, 5])))
    peak = net.ReduceMax(embedded, keepdims=0)
    assert not net.means_the_same(net.Clip(embedded, "", peak)).fixed
    net.If(net.Less(peak, 0.0), then_branch=branch("Abs", peak), else_branch=branch("Neg", peak))
    assert "depends on the data [a limit of the M1" in net.agrees().report.placement[-1].why


@pytest.mark.parametrize("indices", [[1, 6], [[0, 1], [2, 0]]])
def test_a_sparse_initializer(net, indices):
    net.MatMul(net.input(2, 4), "w")
    model, values = net.model(), numpy_helper.from_array(np.float32([2, -3]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [4, 3])
    model.graph.sparse_initializer.append(sparse)
    (y,) = Model(compile_model(model), "reference").predict(net.inputs)
    np.testing.assert_allclose(y, net.inputs["x0"][:, [2, 0, 1]] * [-3, 2, 0], atol=0.01)


@pytest.mark.parametrize("operator", ["MatMul", "Conv"])
def test_an_initializer_that_is_listed_as_an_input_may_be_overridden(net, operator, tmp_path):
    weights = net.constant(net.random(3, 3, 3))
    net.declared.append(helper.make_tensor_value_info(weights, onnx.TensorProto.FLOAT, [3, 3, 3]))
    getattr(net, operator)(net.input(3, 3, 3), weights)
    onnx.save(net.model(), path := tmp_path / "net.onnx")
    model = Model(path, "reference")
    for override in ({}, {weights: net.random(3, 3, 3)}, {weights: net.random(3, 3, 3)}):
        net.inputs |= override
        np.testing.assert_allclose(*model.predict(net.inputs), *net.exact(), atol=0.02)


def test_an_output_listed_twice_comes_twice(net):
    outputs = [y := net.Relu(net.input(3)), net.Neg(y), y]
    got = Model(net.compile(*outputs), "reference").predict(net.inputs)
    np.testing.assert_equal(got, net.exact(*outputs))


@pytest.fixture
def saved(net, tmp_path):
    """A model in `blobs`, whose weights are in a file beside it."""
    net.MatMul(net.input(2, 3), net.random(3, 4))
    (folder := tmp_path / "blobs").mkdir()
    onnx.save(
        net.model(), folder / "a", save_as_external_data=True, location="data", size_threshold=0
    )
    return folder


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_external_data_behind_links(net, saved, tmp_path, link):
    (snapshot := tmp_path / "snapshot").mkdir()
    link(saved / "a", path := snapshot / "model.onnx")
    link((saved / "data").rename(saved / "b"), snapshot / "data")
    assert open_model(path).files() == {path, snapshot / "data"}
    np.testing.assert_allclose(
        *Model(path, "reference").predict(net.inputs), *net.exact(), atol=0.01
    )
    (snapshot / "data" if link is os.link else saved / "b").unlink()
    with pytest.raises(InputError, match=r"snapshot/data is missing"):
        compile_model(path)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../blobs/data", "must lie in its folder"),
        ("/data", "must lie in its folder"),
        ("da\0ta", "must lie in its folder"),
        (".", "not a regular file"),
        ("loop", "Too many levels"),
    ],
)
def test_external_data_elsewhere_is_refused(saved, location, message):
    model = onnx.load(saved / "a", "protobuf", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (saved / "a").write_bytes(model.SerializeToString())
    (saved / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=message):
        compile_model(saved / "a")


def test_a_chain_that_no_job_could_hold_is_refused_before_it_is_read(net):
    x = net.input(1)
    for _ in range(70_000):
        x = net.Unknown(x)
    with pytest.raises(InputError, match="the limit of 65535 nodes"):
        compile_model(net.model())
