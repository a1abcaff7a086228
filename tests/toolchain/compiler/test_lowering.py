"""Layers in the tasks that Apple's compiler gives them, and the functions spelled out for them."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.registers import NeuralOpMode, PaddingMode, Placement, TaskType
from anesim.sim import Model
from anesim.toolchain.compiler.observe import ObservedProgram
from anesim.toolchain.formats import tables
from anesim.toolchain.network import composite
from tests.cliffs import find_cliffs

NEURAL, _, UNARY, BINARY, SCALE_BIAS, REDUCE, BINARY_REDUCE = TaskType


def column(program, field):
    return [task[field] for task in program.tasks()]


def types(program):
    return column(program, "Common.Cfg.TaskType")


@pytest.mark.parametrize(
    ("norm", "rows", "tasks"),
    [
        (composite.rms_norm, 3, [BINARY_REDUCE, BINARY]),
        (composite.layer_norm, 3, [REDUCE, BINARY, REDUCE, BINARY]),
        (composite.layer_norm, 1, [REDUCE, BINARY_REDUCE, SCALE_BIAS]),
    ],
)
def test_the_squares_of_a_norm_never_reach_memory(b, norm, rows, tasks):
    x = b.random(rows, 576)
    x[:, 7] = 7000
    assert types(b.agrees(norm(b, b.given(values=x), [-1], 1e-5))) == tasks


def test_a_spelled_out_norm_takes_the_same_tasks(b):
    x = b.given(values=b.random(3, 576, scale=2000))
    power = b.reduce("mean", b.binary("pow", x, 2.0), [-1])
    assert types(b.agrees(b.div(x, b.unary("sqrt", b.add(power, 1e-6))))) == [BINARY_REDUCE, BINARY]


@pytest.mark.parametrize(("axis", "fold"), [(-1, REDUCE), (1, NEURAL)])
def test_a_softmax_is_five_tasks(b, axis, fold):
    program = b.agrees(b.softmax(b.given(1, 32, 4, 40), axis))
    assert types(program) == [fold, BINARY, NEURAL, fold, BINARY]


def attention(b, heads, queries, keys, width=64):
    q, k, v = (b.given(1, heads, tokens, width) for tokens in (queries, keys, keys))
    return composite.attention(b, q, k, v, np.tri(queries, keys, keys // 2, dtype=bool))


@pytest.mark.parametrize(("heads", "queries", "keys"), [(3, 150, 197), (5, 33, 70), (2, 1, 40)])
def test_tiles_keep_the_scores_in_l2_and_change_no_bit(b, heads, queries, keys):
    config = Config(l2_bytes=128 << 10)
    program = b.agrees(attention(b, heads, queries, keys), config=config, tolerance=5e-3)
    softmax = [t for t in program.tasks() if t["NE.MACCfg.NonlinearMode"] or t["PE.Cfg.SecSrc"]]
    assert all(task["L2.ResultCfg.ResultType"] != Placement.DMA for task in softmax) or queries == 1
    untiled = Model(ObservedProgram(b.network, config).program, "reference", config)
    assert np.array_equal(untiled.predict(b.arrays)[0], b.run.outputs["y0"])


@pytest.mark.parametrize("settings", [{"cores": 1, "lanes": 8}, {"cores": 4, "kmem_bytes": 1024}])
def test_attention_on_a_small_chip(b, settings):
    config = Config(l2_bytes=16 << 10, accumulators=4, **settings)
    y = composite.layer_norm(b, attention(b, 2, 50, 70, 24), [-1], 1e-5)
    b.agrees(b.matmul(y, b.random(24, 40)), config=config, tolerance=5e-3)


def test_shared_keys_are_not_repeated(b):
    q, k, v = b.given(1, 6, 1, 64), b.given(1, 2, 96, 64), b.given(1, 2, 96, 64)
    program = b.agrees(composite.attention(b, q, k, v))
    assert program.scratch_bytes < k.size


def test_a_single_key_head_is_read_once(b):
    program = b.agrees(b.matmul(b.given(1, 6, 2, 96), b.given(1, 1, 96, 64)))
    assert set(column(program, "Common.GroupConvCfg.NumGroups")) == {1}


def test_a_spelled_out_gelu_joins_its_layer_with_apples_knots(b):
    x = b.add(b.matmul(b.given(1, 4), b.random(4, 4)), b.random(4))
    y = b.mul(b.mul(x, b.add(b.unary("erf", b.div(x, 2**0.5)), 1.0)), 0.5)
    program = b.agrees(y, tolerance=0.01)
    assert program.task_count == 2 and program.kernel.startswith(tables.GELU.encode())


@pytest.mark.parametrize(
    ("table", "case"), [(tables.GELU, "eiln/gelu.bin"), (tables.SILU, "silu_1024x375.bin")]
)
def test_the_knots_are_those_of_apples_programs(corpus, table, case):
    assert table.encode() in corpus.program(case).kernel


def test_what_turns_out_constant_on_the_chip_folds_on(b):
    x = b.softmax(b.given(2, 5), -1)
    ones = b.unary("relu", b.binary("pow", x, 0.0))
    assert b.agrees(b.mul(x, ones)).task_count == 5


def test_upsampling_is_one_task_with_output_phases(b):
    centres = (np.arange(16) + 0.5) / 2 - 0.5
    bilinear = np.stack([np.interp(centres, range(8), row) for row in np.eye(8)], 1)
    x = b.given(1, 3, 8, 8)
    x.is_summed = True
    program = b.agrees(
        composite.resample(b, x, {2: bilinear, 3: bilinear}),
        composite.resample(b, x, dict.fromkeys((2, 3), np.eye(8).repeat(2, 0))),
        composite.conv_transpose(
            b, x, b.random(3, 5, 4, 4), b.random(5), strides=[2, 2], pads=[(1, 1)] * 2
        ),
    )
    assert column(program, "Common.ConvCfg.Ox") == column(program, "Common.ConvCfg.Oy") == [2] * 3
    assert column(program, "L2.L2Cfg.PaddingMode")[0] == PaddingMode.EDGE


def test_an_average_of_sums_is_one_task(b):
    x = b.conv(b.given(1, 5, 9, 9), b.random(5, 5, 1, 1))
    program = b.agrees(b.pool("mean", x, [3, 3], strides=[2, 2]))
    assert column(program, "NE.MACCfg.OpMode") == [NeuralOpMode.CONVOLVE] * 2


def test_small_planes_set_small_source_mode(b):
    x = b.conv(b.given(1, 4, 14, 14), b.random(8, 4, 1, 1))
    program = b.agrees(b.conv(x, b.random(9, 8, 3, 3), strides=[2, 2], pads=[(1, 1)] * 2))
    assert column(program, "Common.Cfg.SmallSourceMode") == [0, 1]


def test_a_dilation_past_the_largest_window(b):
    window = {"dilations": [18, 36], "pads": [(18, 18), (36, 36)], "groups": 2}
    b.agrees(b.conv(b.given(1, 4, 20, 40), b.random(6, 2, 3, 3), **window))


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2), (3, 4)])
def test_dilated_rows_become_channels(b, stride, groups):
    window = {"dilations": [6, 5], "pads": [(6, 2), (5, 5)], "strides": [stride] * 2}
    weights = b.random(4, 4 // groups, 3, 3)
    program = b.agrees(b.conv(b.given(2, 4, 20, 21), weights, groups=groups, **window))
    assert max(column(program, "Common.ConvCfg.Kh")) == 1


@pytest.mark.parametrize("dilation", [3, 4, 6, 8])
def test_a_dilation_is_no_cliff(b, dilation):
    window = {"dilations": [dilation] * 2, "pads": [(dilation, dilation)] * 2}
    b.output("y", b.conv(b.given(1, 64, 56, 56), b.random(64, 64, 3, 3), **window))
    assert not find_cliffs(b.finish(), Config())


def test_windows_in_three_dimensions(b):
    x, window = b.given(2, 4, 5, 6, 7), {"strides": [2, 1, 2], "pads": [(1, 1)] * 3}
    b.agrees(
        b.conv(x, b.random(6, 2, 3, 2, 3), groups=2, **window),
        *(b.pool(kind, x, [2, 3, 2], dilations=[2, 1, 1], **window) for kind in ("max", "mean")),
    )


@pytest.mark.parametrize("function", ["floor", "ceil", "round", "trunc", "sign"])
def test_rounding_is_exact_for_every_fp16_number(b, function):
    numbers = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    numbers = numbers[np.isfinite(numbers)].astype(np.float32)
    b.agrees(b.unary(function, b.unary("neg", b.given(values=numbers))), tolerance=0)


@pytest.mark.parametrize("function", ["less", "less_equal", "greater", "greater_equal", "equal"])
def test_comparisons_tell_neighbours_apart(b, function):
    numbers = np.array([-np.inf, -65504, -1, -(2.0**-24), 0, 2.0**-24, 1, 1 + 2.0**-10, np.inf])
    x, y = b.given(values=numbers[:, None]), b.given(values=numbers)
    b.agrees(b.binary(function, x, y), b.binary(function, x, 1.0), tolerance=0)


@pytest.mark.parametrize("function", ["sin", "cos", "softplus", "mish", "sinh", "cosh", "silu"])
def test_smooth_functions(b, function):
    b.agrees(b.unary(function, b.given(values=b.random(2000, scale=2))), tolerance=5e-3)
