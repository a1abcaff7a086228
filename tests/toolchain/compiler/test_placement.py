"""Models that the chip and the host share."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.parser import parse_graph

from anesim.hdl.errors import InputError
from anesim.sim import Model
from anesim.toolchain.compiler import compile_model
from anesim.toolchain.formats.program import Program


def between(net, build):
    """A product on either side of what `build` adds."""
    y = build(net.MatMul(net.input(4, 1, 8), net.weights(8, 8), name="first"))
    return net.MatMul(net.Reshape(y, [-1, 4], name="flat"), net.weights(4, 3), name="last")


def recurrent(operator, gates):
    return lambda n, x: getattr(n, operator)(
        x, n.weights(1, 4 * gates, 8), n.weights(1, 4 * gates, 4), hidden_size=4
    )


def loop(n, x):
    body = parse_graph("""body (int64 i, bool c, float[4, 1, 8] v)
        => (bool d, float[4, 1, 8] w, float[4, 1, 8] each) {
        d = Identity(c)
        t = Mul(v, first)
        w = Tanh(t)
        each = Neg(w)
    }""")
    return n.Loop(3, True, x, body=body, outputs=2)[1]


def sampled(n, x):
    return n.GridSample(n.Reshape(x, [1, 2, 4, 4]), n.random(1, 2, 2, 2, scale=0.5))


def spectrum(n, x):
    return n.STFT(n.Reshape(x, [1, 32, 1]), 8, "", 6)


HOSTED = {
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3),
    "RNN": recurrent("RNN", 1),
    "TopK": lambda n, x: n.TopK(x, [4], outputs=2)[0],
    "STFT": spectrum,
    "GridSample": sampled,
    "Loop": loop,
    "Atan": lambda n, x: n.Atan(x),  # which a pass refuses, and no front end
    "ReduceProd": lambda n, x: n.ReduceProd(x, [0]),
    "Inverse": lambda n, x: n.Inverse(
        n.Add(n.Reshape(x, [2, 4, 4]), 9 * np.eye(4)), domain="com.microsoft"
    ),
}


@pytest.mark.parametrize("operator", HOSTED)
def test_the_host_takes_one_layer_between_two_jobs(net, operator):
    between(net, lambda x: HOSTED[operator](net, x))
    report = net.agrees(tolerance=5e-3).report
    (hosted,) = (place for place in report.placement if place.on == "host")
    assert hosted.operator == operator and hosted.why
    assert report.jobs == 2
    assert [task.index for task in report.tasks] == list(range(len(report.tasks)))
    assert {"first", "last"} <= {task.layer for task in report.tasks}


def test_a_layer_that_is_folded_has_a_place_too(net):
    x = net.Relu(net.input(2, 3), name="relu")
    net.Reshape(net.Atan(x, name="atan"), net.Shape(x, name="shape"), name="same")
    places = {place.layer: place for place in net.agrees().report.placement}
    assert [(name, place.on) for name, place in places.items()] == [
        *(("relu", "chip"), ("atan", "host"), ("shape", "chip"), ("same", "chip"))
    ]
    assert places["shape"].why == places["same"].why == "it needs no work at run time"


def test_nodes_of_one_name_are_placed_apart(net):
    net.Atan(net.Tanh(net.Tanh(net.input(4))))
    for node in net.nodes:
        node.name = "same"
    places = [(place.layer, place.on) for place in net.run().report.placement]
    assert places == [("same", "chip"), ("same (2)", "chip"), ("same (3)", "host")]


def test_independent_layers_share_a_hand_over(net):
    x = net.Relu(net.input(8))
    net.Add(net.Neg(net.Atan(x)), net.Mul(net.Tan(net.Mul(x, 0.25)), x))
    assert net.agrees().report.jobs == 2


def test_a_layer_at_either_end_needs_no_second_job(net):
    net.Transpose(net.TopK(net.Relu(net.Atan(net.input(2, 8))), [3], outputs=2)[0])
    assert isinstance(net.compile(), Program)
    assert list(net.on_host().values()) == ["Atan", "TopK", "Transpose"]


def test_the_host_reads_its_inputs_unrounded(net):
    net.Mod(net.input(values=np.float32([100_001.5, 1e-9])), 4.0, fmod=1)
    run = net.run()
    assert run.report.jobs == 0 and run.report.macs == 0
    np.testing.assert_array_equal(*run.outputs.values(), np.float32([1.5, 1e-9]))


def test_integers_and_booleans_cross_in_both_directions(net):
    x = net.Relu(net.input(2, 6))
    best = net.Cast(net.ArgMax(x, axis=1), to=TensorProto.FLOAT)
    chosen = net.Where(net.Greater(x, 0.25), net.Cast(net.ArgMax(x), to=TensorProto.FLOAT), x)
    counts = net.CumSum(net.Cast(net.Greater(x, 0.25), to=TensorProto.INT32), 1)
    net.agrees(net.Mul(best, chosen), counts)


def test_products_of_integer_inputs_stay_on_the_chip(net):
    table = net.rng.integers(0, 255, (9, 8), np.uint8)
    x = net.DequantizeLinear(net.Gather(table, net.input(values=np.array([3, 5]))), 0.01)
    x = net.Softmax(net.MatMul(x, net.weights(8, 8)))
    net.Atan(net.MatMul(x, net.weights(8, 8)))
    assert set(net.on_host().values()) == {"Gather", "Atan"}


def test_shapes_follow_the_data_from_run_to_run(net):
    x = net.Relu(net.input(6))
    found = net.NonZero(x)
    picked = net.Exp(net.Gather(x, net.Squeeze(found, [0])))
    total = net.Mul(net.ReduceSum(picked), x, name="settled again")
    outputs = found, picked, total
    with Model(net.compile(*outputs), "reference") as model:
        for values in ([1, -1, 2, 0, 0, 0.5], [-1, 0, 0, 0, 1, 0], [0] * 6):
            net.inputs["x0"] = np.float32(values)
            for got, wanted in zip(model.predict(net.inputs), net.exact(*outputs), strict=True):
                np.testing.assert_allclose(got, wanted, 2e-3, strict=True)
        assert model.program.metadata["placement"][-1]["on"] == "chip"


def test_a_detectors_suppression(net):
    boxes = np.float32([[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6]]])
    scores = net.Sigmoid(net.input(values=np.float32([[[1, 2, 0.5]]])))
    net.NonMaxSuppression(net.input(values=boxes), scores, [3], [0.5])
    assert list(net.on_host().values()) == ["NonMaxSuppression"]


def test_a_branch_and_a_while_loop_follow_the_data(net):
    x = net.Abs(net.input(4), name="x")
    body = parse_graph("""body (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        w = Add(v, v)
        peak = ReduceMax <keepdims = 0> (w)
        limit = Constant <value = float {100}> ()
        d = Less(peak, limit)
    }""")
    net.Mul(net.Loop("", True, x, body=body), x, name="behind")
    assert list(net.on_host().values()) == ["Loop"]


def test_a_sequence_stays_within_onnxruntime(net):
    parts = net.SplitToSequence(net.Relu(net.input(3, 4)), name="split")
    net.Add(net.SequenceAt(parts, 0), net.SequenceAt(net.SequenceErase(parts, 1), 1))
    assert set(net.on_host().values()) == {"SplitToSequence", "SequenceAt", "SequenceErase"}
    with pytest.raises(InputError, match="an output must be a tensor"):
        net.compile(parts)


@pytest.mark.parametrize(
    "build",
    [
        lambda n: n.MaxPool(n.Relu(n.input(1, 1, 300, 300)), kernel_shape=[3, 3], outputs=2)[1],
        lambda n: n.Conv(n.input(1, 1, 3, 3, 3, 3), n.weights(2, 1, 2, 2, 2, 2)),
        lambda n: n.MatMul(n.input(140_000), n.input(140_000)),
        lambda n: n.Pow(n.Abs(n.input(4)), n.input(4)),
    ],
)
def test_what_the_compiler_refuses_falls_to_the_host(net, build):
    result = build(net)
    places = net.agrees(result, tolerance=0.02).report.placement
    assert places[-1].on == "host" and "[a limit of" in places[-1].why


def test_the_verdict_and_the_check_see_through_the_host(net):
    noise = net.RandomNormalLike(x := net.Relu(net.input(2, 8)))
    net.MatMul(net.Mul(net.Add(x, noise), 300.0), np.full((8, 2), 300.0), name="large")
    with Model(net.model(), "reference") as model:
        report = model.run(net.inputs, check=True).report
    assert report.verdict == "wrong" and report.findings[0].layer.name == "large"
    errors = {layer.operators: layer.error for layer in report.judgement.check.layers}
    assert errors["RandomNormalLike"] < 1e-3


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: n.Conv(n.input(1, 1, 20, 20), n.weights(1, 1, 17, 17)), "kernel of 17 × 17"),
        (lambda n: n.MatMul(n.input(1, 2), n.weights(2, 70_000)), "side of 70,000"),
        (lambda n: n.Relu(n.input(1, 20_000)), "width or height of 20,000"),
        (lambda n: n.Relu(n.input(1, 2, 1, 2, 1, 2)), "6 axes"),
        (lambda n: n.Conv(n.input(1, 1, 3, 3, 3), n.weights(1, 1, 2, 2, 2)), "3-D"),
    ],
)
def test_apples_reported_rules_keep_more_layers_off_the_chip(net, build, reason):
    build(net)
    assert net.compile().metadata["placement"][-1]["on"] == "chip"
    with Model(net.model(), "reference", placement="apple") as model:
        report = model.run(net.inputs).report
    assert report.verdict == "done"
    assert report.placement[-1].on == "host" and reason in report.placement[-1].why


def test_by_apples_rules_a_cheap_layer_is_not_worth_a_job(net):
    cheap = net.Relu(net.Atan(net.input(4, 4)), name="cheap")
    net.Atan(net.MatMul(net.Atan(cheap), net.weights(4, 4), name="heavy"))
    places = compile_model(net.model(), placement="apple").metadata["placement"]
    assert [place["layer"] for place in places if place["on"] == "chip"] == ["heavy"]
    with pytest.raises(InputError, match="chip or apple, not 'gpu'"):
        compile_model(net.model(), placement="gpu")
