"""Single nodes with attributes or sizes that exporters seldom write."""

import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto

from anesim.hdl.errors import InputError
from anesim.toolchain.compiler import compile_model


def test_an_edge_pad_of_opset_9_ignores_its_value(new_net):
    net = new_net(opset=9)
    net.Pad(net.input(2, 3), pads=[1, 0, 0, 2], mode="edge", value=1.0)
    net.agrees()


@pytest.mark.parametrize(("start", "end"), [(-9, -99), (9, -99), (3, 2**63 - 1), (-1, -(2**63))])
def test_a_slice_backwards_clamps_its_start(net, start, end):
    bounds = [start], [end], [0], [-1]
    net.Add(net.Slice(net.input(5), *bounds), net.Slice(net.random(5), *bounds))
    net.agrees()


@pytest.mark.parametrize("sizes", [[0, 2, 3], [2, 0, 3]])
def test_a_split_with_an_unused_empty_part(net, sizes):
    parts = net.Split(net.Relu(net.input(5)), sizes, outputs=3)
    net.agrees(*(part for part, size in zip(parts, sizes, strict=True) if size))


def test_a_product_of_nothing_is_its_bias(net):
    net.Gemm(net.input(2, 0), net.input(0, 2), net.input(2))
    net.agrees()


def test_gemm_keeps_alpha_out_of_its_weights(net):
    net.Gemm(net.input(values=np.float32([[1 / 64]])), [[100.0]], alpha=1024.0)
    assert net.run().outputs["gemm0"] == 1600


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (7, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0])),
        (9, lambda n, x: n.Upsample(x, [1.0, 1, 2, 1.5], mode="linear")),
        (10, lambda n, x: n.Resize(x, [1.0, 1, 0.6, 2.5])),
        (11, lambda n, x: n.Resize(x, np.float32([]), np.float32([]), [1, 4, 3, 11])),
        (19, lambda n, x: n.Resize(x, "", [0.4, 0.7], axes=[2, 3], mode="linear", antialias=1)),
        (11, lambda n, x: n.LogSoftmax(x, axis=2)),
        (
            18,
            lambda n, x: n.ConvTranspose(
                x, n.random(4, 2, 3, 3), auto_pad="SAME_LOWER", strides=[2, 2]
            ),
        ),
        (
            18,
            lambda n, x: n.ConvTranspose(
                x, n.random(4, 2, 3, 3), output_shape=[12, 14], strides=[2, 2]
            ),
        ),
        (18, lambda n, x: n.Einsum(n.Slice(x, [1], [7], [3]), equation="...ii")),
        (18, lambda n, x: n.GatherND(x, n.rng.integers(-6, 6, (1, 4, 3, 1)), batch_dims=2)),
        (18, lambda n, x: n.ScatterND(x, [[0, 2], [0, -1]], n.input(2, 6, 7))),
        (
            18,
            lambda n, x: n.ScatterElements(
                x, np.full((1, 4, 1, 7), -2), n.input(1, 4, 1, 7), axis=2
            ),
        ),
        (18, lambda n, x: n.SimplifiedLayerNormalization(x, n.random(7))),
        (18, lambda n, x: n.Trilu(x, -1, upper=0)),
    ],
)
def test_attributes(new_net, opset, build):
    net = new_net(opset=opset)
    build(net, net.Relu(net.input(1, 4, 6, 7)))
    net.means_the_same()
    net.agrees()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_long_sound_is_resized_in_bands(net, mode):
    net.Resize(net.input(1, 1, 1, 3000), "", [1.0, 1, 1, 1.5], mode=mode)
    net.agrees()


@pytest.mark.parametrize("reverse", [0, 1])
def test_a_long_running_sum_goes_in_blocks(net, reverse):
    net.CumSum(net.input(1300, 2), 0, reverse=reverse, exclusive=reverse)
    net.agrees()


def test_norms_of_large_elements_do_not_overflow(net):
    values = net.random(1, 576, 1, 2)
    values[0, 5] = 7000
    x = net.input(values=values)
    net.agrees(net.ReduceL2(x, [1]), net.ReduceLogSumExp(x, [1]))
    net.agrees(net.LpNormalization(x, axis=1))
    net.agrees(net.LRN(x, size=5), tolerance=0.01)


def test_positions_and_a_final_argmax_run_on_the_host(net):
    mask = net.input(values=np.array([[0, 1, 1, 1] * 3]))
    positions = net.Add(net.CumSum(mask, 1), 5000)
    angles = net.Mul(net.Cast(net.Unsqueeze(positions, [2]), to=TensorProto.FLOAT), [1.0, 0.3])
    y = net.Mul(net.Cos(angles), net.input(1, 12, 2))
    steps = " ".join(net.agrees(y, net.ArgMax(y, axis=1), positions).report.host_steps)
    assert "cos" in steps and "arg" in steps


@pytest.mark.parametrize(
    "build",
    [
        lambda n: n.Slice(n.Relu(n.input(70_000)), [-1], [-(10**9)], [0], [-1]),
        lambda n: n.Pad(n.Relu(n.input(1)), [0, 1 << 28]),
        lambda n: n.Pad(n.Relu(n.input(2)), [0, 1 << 28], mode="reflect"),
        lambda n: n.Add(n.input(1), n.Pad([1.0], [0, 1 << 28])),
        lambda n: n.MaxPool(n.input(1, 1, 4), kernel_shape=[2], pads=[0, 1 << 28]),
        lambda n: n.AveragePool(n.input(1, 1, 4), kernel_shape=[2], pads=[0, 1 << 28]),
        lambda n: n.Add(n.input(1), n.ConstantOfShape([1 << 29])),
        lambda n: n.Add(n.input(1), n.Range(0.0, 2.0**29, 1.0)),
        lambda n: n.Add(n.input(1), n.Tile([1.0, 2.0], [1 << 28])),
        lambda n: n.Resize(n.input(1, 1, 2), "", "", [1, 1, 1 << 28]),
        lambda n: n.CumSum(n.input(1, declared=[1 << 28]), 0),
        lambda n: n.Conv(n.input(1, declared=[10**6, 1, 4, 4]), n.random(1, 1, 3, 3)),
    ],
)
def test_huge_sizes_get_an_answer_or_a_refusal_in_little_memory(net, build):
    build(net)
    tracemalloc.start()
    try:
        compile_model(net.model())
    except InputError as error:
        assert "limit" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 200 << 20
