"""A layer takes the same tasks however its exporter spelt it, and no spelling makes it worse."""

import numpy as np
import pytest

from anesim.sim import Model
from anesim.sim.check import check_model
from anesim.toolchain.compiler import compile_network
from anesim.toolchain.compiler.canonical import canonicalize
from anesim.toolchain.compiler.canonical.algebra import Algebra, build, parse
from anesim.toolchain.compiler.canonical.spellings import RULES
from anesim.toolchain.frontends import read_model
from anesim.toolchain.network import Builder, evaluate

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EVERY = HALVES[np.isfinite(HALVES)].astype(np.float32) + 0.0


@pytest.mark.parametrize(("pattern", "result"), RULES)
def test_each_rule_holds_for_every_fp16_number(pattern, result):
    rng = np.random.default_rng(0)
    for _ in range(6):
        b = Builder()
        tensors = {name: b.input(name, EVERY.shape) for name in "xy"}
        known = tensors | dict(
            zip("abcd", rng.choice([-6, -1, 0.25, 0.5, 3], 4).tolist(), strict=True)
        )
        x = EVERY if "encode" not in pattern else np.rint(EVERY) * np.float32(known["a"])
        spelt = build(b, parse(pattern), known)
        short = Algebra([(pattern, result)]).apply(b, spelt.node)
        given = dict(zip(tensors.values(), (x, rng.permutation(EVERY)), strict=True))
        values = given | evaluate(b.network.nodes, given)
        np.testing.assert_allclose(values[short], values[spelt], rtol=3e-7)


def conv(net, x, outputs=8, taps=1, **window):
    return net.Conv(x, net.weights(outputs, 8, taps, taps), net.random(outputs), **window)


def norm(net, x, channels=8):
    return net.BatchNormalization(x, *net.random(3, channels), 1 + abs(net.random(channels)))


def flattened_group_norm(net, x, groups):
    rows = net.Reshape(x, [0, groups, -1])
    rows = net.InstanceNormalization(rows, np.ones(groups), np.zeros(groups))
    y = net.Reshape(rows, net.Shape(x))
    return net.Add(net.Mul(y, net.random(8, 1, 1)), net.random(8, 1, 1))


def group_norm(net, x, groups):
    return net.GroupNormalization(x, *net.random(2, 8), num_groups=groups)


def relu6(net, x):
    return net.Clip(net.Add(x, 3.0), 0.0, 6.0)


def thresholded(net, x):
    """As coremltools spells it."""
    x = net.Where(net.Less(x, -3.0), 0.0, x)
    return net.Mul(x, net.HardSigmoid(x, alpha=1 / 6))


def scores(net, x, scaled):
    q, k = net.Split(conv(net, x), axis=1, num_outputs=2, outputs=2)
    return net.MatMul(scaled(q), scaled(net.Transpose(k, perm=[0, 1, 3, 2])))


def through(function):
    return lambda net, x: function(net, conv(net, x))


PAIRS = {
    **{
        f"group norm of {groups}": (
            lambda n, x, groups=groups: flattened_group_norm(n, x, groups),
            lambda n, x, groups=groups: group_norm(n, x, groups),
        )
        for groups in (1, 2, 8)
    },
    "swish": (through(lambda n, z: n.Mul(z, n.Sigmoid(z))), through(lambda n, z: n.Tanh(z))),
    **{
        f"hard swish {index}": (through(spelling), through(lambda n, z: n.HardSwish(z)))
        for index, spelling in enumerate(
            [
                lambda n, z: n.Div(n.Mul(z, relu6(n, z)), 6.0),
                lambda n, z: n.Mul(n.Mul(relu6(n, z), float(np.float16(1 / 6))), z),
                lambda n, z: n.Mul(z, n.HardSigmoid(z, alpha=1 / 6)),
                thresholded,
                lambda n, z: n.Mul(z, n.Div(n.Min(n.Relu(n.Add(z, 3.0)), 6.0), 6.0)),
            ]
        )
    },
    "hard sigmoid": (
        through(lambda n, z: n.Div(relu6(n, z), 6.0)),
        through(lambda n, z: n.HardSigmoid(z, alpha=1 / 6)),
    ),
    "gelu": (
        through(lambda n, z: n.Mul(n.Mul(z, n.Add(n.Erf(n.Div(z, 2**0.5)), 1.0)), 0.5)),
        through(lambda n, z: n.Gelu(z)),
    ),
    "norm behind a concat": (
        lambda n, x: n.Relu(norm(n, n.Concat(conv(n, x), conv(n, x, 4), axis=1), 12)),
        lambda n, x: n.Concat(n.Relu(conv(n, x)), n.Relu(conv(n, x, 4)), axis=1),
    ),
    "norm ahead of a convolution": (
        lambda n, x: conv(n, norm(n, n.Relu(conv(n, x))), taps=3),
        lambda n, x: conv(n, n.Relu(conv(n, x)), taps=3),
    ),
    "scale behind a transpose": (
        lambda n, x: n.Mul(n.Transpose(conv(n, x), perm=[0, 2, 3, 1]), n.random(8)),
        lambda n, x: n.Transpose(conv(n, x), perm=[0, 2, 3, 1]),
    ),
    "scaled queries and keys": (
        lambda n, x: scores(n, x, lambda part: n.Mul(part, 0.6)),
        lambda n, x: scores(n, x, lambda part: part),
    ),
    "normalize": (
        lambda n, x: n.Div(x, n.Tile(n.Max(n.ReduceL2(x, [3]), 1e-12), [1, 1, 1, 10])),
        lambda n, x: n.Div(x, n.Expand(n.Clip(n.ReduceL2(x, [3]), 1e-12), n.Shape(x))),
    ),
    "global average": (
        lambda n, x: n.AveragePool(x, kernel_shape=[6, 10]),
        lambda n, x: n.GlobalAveragePool(x),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_both_spellings_take_the_same_tasks(new_net, name):
    shapes = []
    for spelling in PAIRS[name]:
        net = new_net(opset=21)
        spelling(net, net.input(1, 8, 6, 10))
        fields = ("Common.Cfg.TaskType", "Common.Cout.Cout", "Common.OutDim.Wout")
        shapes.append([[task[field] for field in fields] for task in net.compile().tasks()])
        net.agrees(tolerance=5e-3)
    assert shapes[0] == shapes[1]


def on_chip(function, x, *, canonical):
    """`function` of each of `x`, either as its one table or with a task for each operator."""
    b = Builder()
    given = b.input("x", x.shape)
    given.is_summed = canonical
    b.output("y", function(b, given))
    program = compile_network(b.finish())
    assert (program.task_count == 1) == canonical
    return Model(program, "reference").predict([x])[0]


def worst_miss(function, *, canonical):
    """Over every FP16 number: absolute up to a result of 1, and relative above."""
    x = EVERY.reshape(248, 256)
    exact = function(b := Builder(), b.constant(x.astype(float))).data
    return (
        abs(on_chip(function, x, canonical=canonical) - exact) / np.maximum(abs(exact), 1)
    ).max()


def test_the_table_for_x_times_its_sigmoid_misses_by_no_more_than_they_do():
    def swish(b, x):
        return b.mul(x, b.unary("sigmoid", x))

    assert worst_miss(swish, canonical=True) <= worst_miss(swish, canonical=False) < 0.0056


def test_the_table_for_hard_swish_keeps_to_its_bound():
    def hard_swish(b, x):
        return b.mul(x, b.unary("hard_sigmoid", x, 1 / 6, 0.5))

    assert worst_miss(hard_swish, canonical=True) < 0.0021


@pytest.mark.parametrize("limit", [1e4, 30000.0, 20.0])
def test_a_curve_that_differs_anywhere_is_not_taken_for_a_function(net, limit):
    z = net.MatMul(net.input(values=np.float32([[32000, 20000, 1, -2]])), np.eye(4))
    capped = net.Min(z, limit)
    net.agrees(
        net.Div(net.Mul(capped, relu6(net, capped)), 6.0),
        net.Mul(capped, net.HardSigmoid(z, alpha=1 / 6)),
    )


def test_a_norm_stays_out_of_a_padded_convolution(net):
    conv(net, norm(net, net.Relu(conv(net, net.input(1, 8, 5, 5)))), taps=3, pads=[1] * 4)
    net.agrees()


@pytest.mark.parametrize("name", PAIRS)
def test_a_check_holds_each_rewritten_layer_to_the_right_values(new_net, name):
    net = new_net(opset=21)
    PAIRS[name][0](net, net.input(1, 8, 6, 10))
    layers = check_model(net.model(), net.inputs, engine="reference").layers
    assert max(layer.error for layer in layers) < 0.01


@pytest.mark.parametrize("seed", range(30))
def test_the_canonical_form_means_the_same(new_net, seed):
    net = new_net(seed)
    kinds = [
        lambda x: conv(net, x),
        lambda x: net.Conv(x, net.weights(8, 2, 1, 1), group=4),
        lambda x: net.MatMul(x, net.random(8, 8, scale=0.3)),
        lambda x: net.Concat(conv(net, x, 3), conv(net, x, 5), axis=1),
        lambda x: norm(net, x),
        lambda x: net.Sub(x, net.random(8)),
        lambda x: net.Div(x, 2 + abs(net.random(8, 1))),
        lambda x: net.Mul(net.random(8, 1, 1), x),
        lambda x: net.Relu(x),
        lambda x: net.Concat(
            net.Mul(net.Slice(x, [0], [4], [1]), 0.3), net.Slice(x, [4], [8], [1]), axis=1
        ),
        lambda x: net.Concat(
            net.Mul(net.Slice(x, [0], [4], [3]), 0.3), net.Slice(x, [3], [7], [3]), axis=3
        ),
        lambda x: net.Add(x, net.Tanh(x)),
        lambda x: net.Transpose(x, perm=[0, *(1 + net.rng.permutation(3)).tolist()]),
        lambda x: net.Reshape(net.Add(net.Reshape(x, [64, 8]), net.random(8)), [1, 8, 8, 8]),
    ]
    x = net.input(1, 8, 8, 8)
    for kind in net.rng.choice(kinds, 10):
        x = kind(x)
    network = read_model(net.model())
    results = [
        each.evaluate(net.inputs)[each.outputs[0].value]
        for each in (network, canonicalize(network)[0])
    ]
    np.testing.assert_allclose(*results, atol=1e-5 * abs(results[0]).max())
