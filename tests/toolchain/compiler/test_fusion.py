"""What shares a task, and what stays in L2."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import NonlinearMode, Placement
from anesim.toolchain.formats.tables import TANH


def test_the_articles_scale_and_offset_fold_into_weight_and_bias(net):
    z = net.Conv(net.input(1, 1, 2, 2), np.full((1, 1, 1, 1), 4.0), [-2.0])
    net.Add(net.Div(z, 2.0), 1.0)
    program = net.compile()
    (task,) = program.tasks()
    assert program.kernel == np.float16(2).tobytes().ljust(64, b"\0")
    assert (task["NE.MACCfg.BiasMode"], task["NE.PostScale"]) == (0, 0x3C00)


def test_bias_normalization_and_table_share_the_convolutions_task(net):
    z = net.Conv(net.input(1, 4, 5, 5), net.weights(6, 4, 3, 3), net.random(6))
    net.Tanh(net.BatchNormalization(z, *net.random(3, 6), 1 + abs(net.random(6))))
    program = net.compile()
    (task,) = program.tasks()
    assert (task["NE.MACCfg.BiasMode"], task["NE.MACCfg.NonlinearMode"]) == (1, NonlinearMode.TABLE)
    assert program.kernel.startswith(TANH.encode())
    net.agrees()


def test_a_result_with_a_second_reader_is_not_fused_away(net):
    z = net.MatMul(net.input(3, 4), net.random(4, 5))
    net.agrees(z, net.Relu(z))
    net.agrees(net.Add(net.Mul(z, 3.0), z))


def test_a_scale_along_another_axis_stays_out_of_the_weights(net):
    net.Mul(net.Conv(net.input(1, 4, 4, 4), net.weights(4, 4, 1, 1)), net.random(4))
    assert len(net.agrees().report.tasks) == 2


def test_intermediates_stay_in_l2_while_they_fit(net):
    x = net.input(1, 8, 32, 32)
    for channels in (8, 40, 8, 8):
        x = net.Conv(x, net.weights(channels, 40 if len(net.nodes) == 2 else 8, 3, 3), pads=[1] * 4)
    for l2_bytes, wide in ((2 << 20, Placement.RESIDENT), (64 << 10, Placement.DMA)):
        config = Config(l2_bytes=l2_bytes)
        places = [task["L2.ResultCfg.ResultType"] for task in net.compile(config=config).tasks()]
        assert places == [Placement.RESIDENT, wide, Placement.RESIDENT, Placement.DMA]
        net.agrees(config=config)


@pytest.mark.parametrize("divisor", [255.0, 1000.0])
def test_a_small_factor_does_not_make_the_products_vanish(net, divisor):
    net.Div(net.MatMul(net.input(4, 512), net.random(512, 8, scale=0.03)), divisor)
    net.agrees()


def test_factors_that_would_overflow_the_weights_stay_out_of_them(net):
    x = net.input(values=net.random(4, 8, scale=0.01))
    net.Mul(net.MatMul(x, np.full((8, 2), 4.0)), [30000.0, 1.0])
    net.agrees()
