"""The NumPy builder and the tasks beneath it. Small integers keep every result exact."""

import numpy as np
import pytest

from anesim.hdl.config import Config
from anesim.hdl.errors import InputError
from anesim.hdl.registers import Placement
from anesim.sim import Model
from anesim.toolchain.builder import Affine, Conv, build_program


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def convolve(x, weights, stride=1, padding=0, groups=1):
    x = np.pad(x.astype(float), ((0, 0), (padding, padding), (padding, padding)))
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[2:], (1, 2))
    parts = zip(
        np.split(windows[:, ::stride, ::stride], groups), np.split(weights, groups), strict=True
    )
    return np.concatenate([np.einsum("iyxrc,oirc->oyx", *part) for part in parts])


def run(x, layers, config=None):
    program = build_program(x.shape, layers, dtype=x.dtype.name, config=config)
    return Model(program, "reference", config).predict([x])[0][0], program.tasks()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("outputs", "groups", "stride"), [(70, 1, 1), (9, 3, 2), (6, 6, 2)])
def test_convolution(outputs, groups, stride, sparse):
    x, weights, bias = integers(6, 7, 21), integers(outputs, 6 // groups, 3, 2), integers(outputs)
    geometry = {"stride": stride, "padding": 1, "groups": groups}
    y, _ = run(x, [Conv(weights, bias, activation="relu", sparse=sparse, **geometry)])
    assert np.array_equal(y, np.maximum(convolve(x, weights, **geometry) + bias[:, None, None], 0))


def test_int8_convolution_scales_and_clamps():
    x, weights = integers(8, 4, 4, dtype=np.int8), integers(5, 8, 3, 3, dtype=np.int8)
    y, _ = run(x, [Conv(weights, scale=8, dtype="int8")])
    assert y.dtype == np.int8
    assert np.array_equal(y, np.clip(8 * convolve(x, weights), -128, 127))


@pytest.mark.parametrize(("l2_bytes", "between"), [(2 << 20, "RESIDENT"), (4 << 10, "DMA")])
def test_a_chain_stays_in_l2_if_it_fits(l2_bytes, between):
    x, first, second = integers(3, 9, 100), integers(4, 3, 3, 3), integers(2, 4, 3, 3)
    layers = [Conv(first, padding=1), Affine(0.5, 1, relu=True), Conv(second, stride=2)]
    y, tasks = run(x, layers, Config(l2_bytes=l2_bytes))
    assert np.array_equal(
        y, convolve(np.maximum(convolve(x, first, padding=1) / 2 + 1, 0), second, 2)
    )
    places = [Placement(task["L2.ResultCfg.ResultType"]).name for task in tasks]
    assert places == ["CHAINED", between, "DMA"]


def test_a_row_as_large_as_l2_is_staged_in_strips():
    (task,) = build_program((256, 1, 4096), [Affine(2)]).tasks()
    assert task["L2.SourceRowStride.Stride"] == 1 << 20


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Conv(integers(2, 3)), "do not fit 200 channels"),
        (Conv(integers(2, 200), integers(3)), "cannot take a bias"),
        (Conv(integers(2, 200), stride=3), "a stride is 1 or 2"),
        (Conv(integers(2, 200), padding=(1, 1, 1)), "one integer or two"),
        (Conv(integers(0, 200)), "do not fit 200 channels"),
        (Affine(np.ones(200)), "one scale for all"),
        (Conv(integers(2, 200), scale=np.ones(2)), "one scale for all"),
        (Affine(1e5), "a scale of 100000 is beyond FP16"),
        (Conv(integers(2, 200), scale=1e-8), "a scale of 1e-08 is 0 in FP16"),
        (Conv(integers(2, 200), [0, 100_000]), "a bias of 100000 is beyond FP16"),
        (Conv(np.full((2, 200), -7e4)), "a weight of -70000 is beyond FP16"),
        (Conv(integers(2, 200), padding=-1), "from 0 up, not -1"),
        (integers(2, 200), "a Conv or an Affine, not ndarray"),
        (Conv(integers(2, 200), activation="swish"), "not 'swish'"),
        (Conv(integers(2, 200, 5, 5)), "larger than its input"),
        (Conv(integers(2, 200, 3, 3)), "one tile needs 9600 bytes of L2"),
    ],
)
def test_refusals(layer, message):
    with pytest.raises(InputError, match=message):
        build_program((200, 4, 4), [layer], config=Config(l2_bytes=4 << 10))
