import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.parser import parse_graph

from anesim.hdl.errors import InputError
from anesim.toolchain.network import Builder, Origin, Unsupported, onnx_graph, rewrite
from anesim.toolchain.network.foreign import onnx_model, onnx_node
from anesim.toolchain.network.onnx_graph import OnnxGraph


def evaluated(b, values, **arrays):
    for index, value in enumerate(values):
        b.output(f"y{index}", value)
    results = b.finish().evaluate(arrays)
    return [results[value].tolist() for value in values]


def test_the_evaluation_runs_a_node_with_two_results():
    b = Builder()
    x = b.input("x", (4,))
    with b.source("best", "topk"):
        made = onnx_node(b, "TopK", [x, [2]], [((2,), "float32"), ((2,), "int64")], "it sorts")
    assert evaluated(b, made, x=[1, 7, 3, 5]) == [[7, 5], [1, 3]]
    assert evaluated(b, made, x=[9, 7, 3, 8]) == [[9, 8], [0, 3]]
    assert b.network.on_host == {Origin("best", "topk"): "it sorts"}


def test_only_the_host_reads_a_shape_that_depends_on_the_data():
    b = Builder()
    (found,) = onnx_node(b, "NonZero", [b.input("x", (3,))], [(None, "int64")], "")
    assert found.is_open
    with pytest.raises(Unsupported, match="depends on the data"):
        b.add(found, 1)
    made = onnx_node(b, "Add", [found, 1], [(None, "int64")], "")
    assert evaluated(b, made, x=[2, 0, 2]) == [[[1, 3]]]


def test_a_wrong_shape_is_an_error():
    b = Builder()
    made = onnx_node(b, "NonZero", [b.input("x", (3,))], [((1, 3), "int64")], "")
    with pytest.raises(InputError, match=r"gives the shape \[1, 2\], not \[1, 3\]"):
        evaluated(b, made, x=[2, 0, 2])


def test_random_numbers_are_the_same_at_every_run():
    b = Builder()
    made = onnx_node(b, "RandomNormal", [], [((3,), "float32")], "", shape=[3])
    assert not made[0].is_constant
    assert evaluated(b, made) == evaluated(b, made) != [[0, 0, 0]]


def test_no_rule_rewrites_a_layer_on_the_host():
    b = Builder()
    x = b.input("x", (3,))
    with b.source("kept", "Exp"):
        b.on_host("it overflows")
        b.output("y", b.unary("exp", x))
    network, _ = rewrite(b.finish(), lambda b, node, operands: operands[0])
    assert [node.name for node in network.nodes] == ["kept"]
    assert list(network.on_host.values()) == ["it overflows"]


def graph_of(node):
    outputs = [helper.make_empty_tensor_value_info("y")]
    return helper.make_graph([node], "graph", [], outputs)


@pytest.mark.parametrize("nested", [False, True])
def test_a_graph_reads_no_file(tmp_path, monkeypatch, nested):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").write_bytes(b"1234")
    tensor = TensorProto(dims=[4], data_type=TensorProto.UINT8, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="other")
    graph = graph_of(helper.make_node("Constant", [], ["y"], value=tensor))
    if nested:
        graph = graph_of(helper.make_node("If", ["c"], ["y"], then_branch=graph, else_branch=graph))
    with pytest.raises(Unsupported, match="refers to data in another file"):
        OnnxGraph(onnx_model(graph, {"": 21}).SerializeToString()).run([])


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(onnx_graph, "MAX_LOOP_SECONDS", 0.05)

    graph = parse_graph("""g (bool go, float x) => (float y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c)
            w = Neg(v)
        }>
    }""")
    endless = OnnxGraph(onnx_model(graph, {"": 21}).SerializeToString())
    with pytest.raises(Unsupported, match=r"passes the limit of 0\.05 s"):
        endless.run([np.array(True), np.array(1.0)])
