"""Corners of single operators that the random graphs do not reach."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import TaskType
from anesim.sim.reference import fp16, mac


@pytest.mark.parametrize("constant", [True, False])
def test_a_matmul_has_the_bits_of_one_unsplit_sum(net, constant):
    a, b = net.random(5, 3000), net.random(3000, 37, scale=0.02)
    net.MatMul(net.input(values=a), b if constant else net.input(values=b))
    (y,) = net.run().outputs.values()
    sums = mac.dot(b.T.astype(float), a.T.astype(float)).values.T
    assert np.array_equal(y.astype(np.float16).view(np.uint16), fp16.encode(sums))


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(net, mode):
    net.Conv(net.input(2, 3, 8, 9), net.weights(5, 3, 4, 3), auto_pad=mode, strides=[1, 2])
    net.agrees()


@pytest.mark.parametrize(("patch", "on_chip"), [(16, False), (32, False), (32, True)])
def test_a_patch_embedding_wastes_no_sums(net, patch, on_chip):
    x = net.Neg(net.input(2, 3, 32, 64)) if on_chip else net.input(2, 3, 32, 64)
    net.Conv(x, net.weights(4, 3, patch, patch), strides=[patch, patch])
    assert net.agrees().report.macs == 4 * net.inputs["x0"].size


@pytest.mark.parametrize("stride", [1, 2, 5])
@pytest.mark.parametrize("tall", [False, True])
def test_windows_slide_further_than_a_descriptor_counts(net, stride, tall):
    def along(size, other=1):
        return [size, other] if tall else [other, size]

    window = {"strides": along(stride), "pads": along(4, 0) + along(3, 0)}
    x = net.input(1, 1, *along(33_000))
    net.agrees(
        net.Conv(x, net.weights(1, 1, *along(9)), **window),
        net.MaxPool(x, kernel_shape=along(5), **window),
    )


def test_reductions_longer_than_a_descriptor_counts(net):
    logits, tall = net.input(values=net.random(2, 50_257, scale=3)), net.input(33_000, 2)
    net.agrees(
        net.Softmax(logits),
        net.ReduceMax(logits),
        net.ReduceSum(tall, [0]),
        net.ReduceMean(net.Mul(tall, tall)),
    )


def test_more_output_channels_than_a_descriptor_counts(net):
    net.Gemm(net.input(1, 2), net.random(2, 140_000), net.random(140_000))
    assert net.agrees().report.macs == 280_000


def test_small_factors_keep_their_bits(net):
    net.Div(net.input(values=net.random(3, scale=1e4)), [1e6, 2e6, 3e6])
    net.agrees()


@pytest.mark.parametrize("exponent", [-3, -1.5, -1, -0.5, 0, 0.5, 1, 2, 2.5, 3])
def test_power(net, exponent):
    net.Pow(net.input(values=abs(net.random(3, 40)) + 0.5), float(exponent))
    net.agrees(tolerance=5e-3)


def test_a_factor_beyond_fp16_takes_both_of_the_planar_scales(net):
    x = net.input(values=net.random(50, scale=0.001))
    net.agrees(large := net.Mul(x, 3e6), net.Mul(large, 1e-7))


def test_squares_beyond_fp16_stay_inside_a_mean(net):
    x = np.ones((2, 384), np.float32)
    x[:, 7] = 900
    net.ReduceMean(net.Pow(net.input(values=x), 2.0), [1])
    (task,) = net.compile().tasks()
    assert task["Common.Cfg.TaskType"] == TaskType.REDUCE
    net.agrees()


@pytest.mark.filterwarnings("error")
def test_a_mask_of_minus_flt_max_removes_its_tokens(net):
    mask = net.Cast(net.input(values=np.array([[1, 1, 0, 1, 0]])), to=1)
    net.Softmax(net.Add(net.input(3, 5), net.Mul(net.Sub(1.0, mask), -3.4e38)))
    (y,) = net.agrees().outputs.values()
    assert not y[:, [2, 4]].any()


def test_gathers_on_the_host_and_on_the_chip(net):
    embedded = net.Gather(net.random(11, 6), net.input(values=np.array([[3, -1, 0, 10]])))
    net.Gather(net.Relu(embedded), [[2, 0], [-1, 2]], axis=2)
    steps = net.agrees().report.host_steps
    assert [step.split(" = ")[1].split("(")[0] for step in steps] == ["gather", "cast"]


def test_rows_longer_than_a_descriptor_allows(net):
    x = net.input(70_000, 2)
    net.agrees(net.Relu(net.MatMul(x, net.random(2, 3))), net.Add(x, net.input(70_000, 1)))


def test_outputs_that_no_task_would_write(net):
    x = net.input(3, 4)
    y = net.Relu(x)
    net.agrees(x, y, net.Transpose(y), net.ConstantOfShape([2, 3]), net.Expand(y, [2, 1, 1]))


@pytest.mark.parametrize("depth", [24, 64])
def test_run_time_weights_go_through_l2_where_the_chip_can_read_them(net, depth):
    net.MatMul(net.Relu(net.input(3, 40, depth)), net.Relu(net.input(3, depth, 36)))
    runs = []
    for switch in (False, True):
        config = Config(l2_to_kmem=switch)
        sums = [task for task in net.compile(config=config).tasks() if task["Header.Flags.TDE"]]
        assert {task["KernelDMASrc.CoeffDMAConfig[0].FromL2"] for task in sums} == {switch}
        runs += net.agrees(config=config).outputs.values()
    assert np.array_equal(*runs)


@pytest.mark.parametrize("size", [6, 14, 31])
def test_an_average_of_large_values_does_not_overflow(net, size):
    x = net.input(values=1000 - abs(net.random(1, 2, 32, 32, scale=100)).round())
    net.AveragePool(x, kernel_shape=[size, size])
    net.agrees()


@pytest.mark.parametrize("function", ["mean", "max"])
@pytest.mark.parametrize(("image", "taps"), [((85, 40), (40, 33)), ((200,), (64,))])
def test_wide_pools_that_tile_the_image(b, function, image, taps):
    b.agrees(b.pool(function, b.given(2, 3, *image), taps, strides=taps))


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "groups"), [(128, 1, 1, 2), (64, 16, 1, 1), (37, 3, 2, 4)]
)
def test_long_filters_in_one_dimension(b, taps, stride, dilation, groups):
    weights, pads = b.random(8, 4 // groups, taps), [(taps // 2, 5)]
    window = {"strides": [stride], "dilations": [dilation], "pads": pads, "groups": groups}
    b.agrees(b.conv(b.given(2, 4, 100), weights, **window))
