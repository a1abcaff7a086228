"""Saved programs of several jobs, or of none."""

import json
import struct
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.parser import parse_function

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.analysis.disasm import disassemble, listing
from anesim.toolchain.containers.anec import encode_anec
from anesim.toolchain.network.foreign import onnx_model
from anesim.toolchain.network.onnx_graph import OnnxGraph

HEADER = 0x1000


@pytest.fixture
def split(net):
    best, _ = net.TopK(net.Relu(net.input(2, 4), name="first"), [2], outputs=2)
    image = net.Reshape(net.Neg(best), [1, 1, 1, 2, 1, 2])
    windows = net.Conv(image, net.weights(1, 1, 1, 2, 1, 1), pads=[1, 0, 1, 0, 1, 0, 1, 0])
    return net.compile(net.Exp(windows), net.NonZero(best))


def predict(program, net):
    return Model(program, "reference").predict(net.inputs)


def test_it_gives_the_same_bits_under_any_name(split, net, load):
    again = load(encode_anec(split), ".bin")
    assert len(again.jobs) == 3 and again.metadata == split.metadata
    assert encode_anec(again) == encode_anec(split)
    for got, wanted in zip(predict(again, net), predict(split, net), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_program_of_no_job_is_saved_too(net, load):
    net.Atan(net.input(3))
    program = load(encode_anec(net.compile()), ".anec")
    assert program.jobs == ()
    np.testing.assert_allclose(*predict(program, net), *net.exact(), 1e-6)


def test_its_tasks_are_numbered_through(split):
    segments = disassemble(split)["segments"]
    assert [segment["on"] for segment in segments] == ["host", "chip"] * 3 + ["host"]
    numbers = [task["index"] for segment in segments[1::2] for task in segment["tasks"]]
    assert numbers == list(range(split.task_count))
    assert sum(line.startswith("task ") for line in listing(split)) == split.task_count
    last = split.patched(numbers[-1], "Common.Cin.Cin", 7)
    assert last.jobs[:2] == split.jobs[:2] and last.tasks()[-1]["Common.Cin.Cin"] == 7


def graph_of(*nodes, initializers=(), functions=()):
    ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("y", "x")]
    graph = helper.make_graph(nodes, "graph", ports, outputs, initializers)
    return onnx_model(graph, {"": 21, "com.microsoft": 1, "own": 1}, functions).SerializeToString()


def in_a_file():
    tensor = TensorProto(name="t", dims=[2, 2], data_type=1, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="other")
    return graph_of(helper.make_node("Identity", ["t"], ["y"]), initializers=[tensor])


def huge():
    shape = helper.make_tensor("shape", TensorProto.INT64, [1], [1 << 30])
    return graph_of(helper.make_node("ConstantOfShape", ["shape"], ["y"]), initializers=[shape])


def recursive():
    text = '<domain: "own", opset_import: ["own": 1]> f (a) => (b) { b = own.f(a) }'
    node = helper.make_node("f", ["x"], ["y"], domain="own")
    return graph_of(node, functions=[parse_function(text)])


def cached():
    settings = {"embed_mode": 0, "ep_cache_context": "other"}
    return graph_of(helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft", **settings))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (in_a_file, "refers to data in another file"),
        (cached, "no operator 'EPContext'"),
        (huge, "onnxruntime failed"),
        (recursive, "onnxruntime cannot run it"),
        (lambda: b"\x14\0\0\0ORTM" + bytes(40), "damaged"),
        (lambda: graph_of(helper.make_node("Neg", ["x"], ["y"])), "gives the shape"),
    ],
)
def test_a_hostile_graph_is_refused(split, net, load, tmp_path, monkeypatch, data, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").write_bytes(bytes(16))
    graph = OnnxGraph(data())
    steps = tuple(replace(step, graph=step.graph and graph) for step in split.between[0])
    hostile = load(encode_anec(replace(split, between=(steps, *split.between[1:]))), ".anec")
    with pytest.raises(InputError, match=message):
        predict(hostile, net)


def variations(value):
    """`value` with one member missing or of another kind."""
    yield from (None, -1, 1 << 40, "x", [], [[7]], {})
    members = enumerate(value) if isinstance(value, list) else ()
    for key, member in value.items() if isinstance(value, dict) else members:
        for other in variations(member):
            changed = value.copy()
            changed[key] = other
            yield changed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_value_anywhere_in_its_description_runs_or_is_refused(split, net, load):
    trailer = encode_anec(split)[HEADER:]
    end = 24 + struct.unpack_from("<Q", trailer, 16)[0]
    for variation in list(variations(json.loads(trailer[24:end])))[::3]:
        text = json.dumps(variation).encode()
        body = text + trailer[end:]
        image = trailer[:12] + struct.pack("<IQ", zlib.crc32(body), len(text)) + body
        with suppress(InputError):
            predict(load(struct.pack("<Q", len(image)).ljust(HEADER, b"\0") + image, ".anec"), net)


def test_a_damaged_or_shortened_file_is_refused(split, load):
    data = encode_anec(split)
    for damaged in (data[:-1], data[:-0x800], data[:-9] + b"\xff" + data[-8:]):
        with pytest.raises(InputError, match=r"truncated|damaged"):
            load(damaged, ".anec")
